// Runs a command on a made-up host, where programs load the model in place of libibverbs and librdmacm.
//
//   model-host PROFILE COMMAND [ARGUMENT...]
//
// Exits 77 where there are no user namespaces, which with CI set is a failure.
#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <unistd.h>

#include <base/descriptor.hpp>
#include <filesystem>
#include <fstream>

#include "model/host/interfaces.hpp"
#include "model/host/sysfs.hpp"

namespace {

namespace fs = std::filesystem;

void require(bool succeeded, const std::string& what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), "cannot " + what);
}

bool enter_namespaces() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  if (unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET) != 0) return false;
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/uid_map") << fmt::format("0 {} 1", user);
  std::ofstream("/proc/self/gid_map") << fmt::format("0 {} 1", group);
  return mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

void cover(const char* folder) {
  require(mount("model", folder, "tmpfs", 0, nullptr) == 0, fmt::format("cover {}", folder));
}

/// The real /dev must not get a new folder, so it is replaced by one with only what programs need.
void replace_dev() {
  const base::Descriptor real(open("/dev", O_PATH | O_CLOEXEC));
  cover("/dev");
  for (const char* name : {"null", "zero", "full", "random", "urandom", "tty", "userfaultfd", "shm", "pts"}) {
    const fs::path source = fmt::format("/proc/self/fd/{}/{}", real.get(), name);
    const fs::path target = fs::path("/dev") / name;
    if (!fs::exists(source)) continue;
    if (fs::is_directory(source)) {
      fs::create_directory(target);
    } else {
      std::ofstream(target).flush();
    }
    require(mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr) == 0, "bind " + target.string());
  }
  fs::create_symlink("/proc/self/fd", "/dev/fd");
  int number = 0;
  for (const char* name : {"/dev/stdin", "/dev/stdout", "/dev/stderr"}) {
    fs::create_symlink(fmt::format("fd/{}", number++), name);
  }
}

void prepend(const char* variable, const std::string& item) {
  const char* const inherited = std::getenv(variable);
  setenv(variable, (inherited != nullptr ? item + ":" + inherited : item).c_str(), 1);
}

void set_environment(const model::Profile& profile) {
  prepend("LD_LIBRARY_PATH", MODEL_LIBRARY_DIR);
  prepend("LD_PRELOAD", MODEL_MEMLOCK_LIBRARY);
  prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
  setenv("BMI_MODEL_PROFILE", profile.name.c_str(), 1);
  setenv("BMI_TEST_LISTEN", fmt::format("ib://{}:0", model::first_address).c_str(), 1);
}

int skip(std::string_view why) {
  fmt::print("skipped: {}\n", why);
  const char* const ci = std::getenv("CI");
  return ci != nullptr && *ci != '\0' ? 1 : 77;
}

}  // namespace

int main(int argc, char** argv) try {
  const auto profile = argc >= 3 ? model::find_profile(argv[1]) : std::nullopt;
  if (!profile) {
    std::fputs("Usage: model-host mlx5-ib|mlx5-bond|mlx4|irdma|pod|efa COMMAND [ARGUMENT...]\n", stderr);
    return 2;
  }
  if (madvise(nullptr, 0, MADV_POPULATE_READ) != 0) return skip("the model adapter needs Linux 5.14");
  if (!enter_namespaces()) return skip("this host allows no user namespaces");
  cover("/sys/class");
  cover(fs::exists("/sys/devices/system/node") ? "/sys/devices/system/node" : "/sys/devices/system");
  replace_dev();
  model::write_host(*profile);
  model::create_interfaces(*profile);
  set_environment(*profile);
  execvp(argv[2], &argv[2]);
  require(false, fmt::format("run {}", argv[2]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "model-host: %s\n", error.what());
  return 1;
}
