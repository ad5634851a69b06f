#include "runtime/platform.hpp"

#include <dlfcn.h>

#include <base/clock.hpp>
#include <base/environment.hpp>
#include <base/fail.hpp>
#include <base/text.hpp>
#include <filesystem>
#include <sstream>

#include "memory/stable_memory.hpp"

namespace bmi::core {
namespace {

namespace fs = std::filesystem;

fs::path find_method_folder() {
  Dl_info self{};
  std::error_code ignored;
  if (dladdr(reinterpret_cast<void*>(&find_method_folder), &self) == 0) return {};
  return fs::absolute(self.dli_fname, ignored).parent_path() / BMI_METHOD_FOLDER;
}

// Found at load time, as the library's path may be relative to a folder that the program leaves.
const fs::path method_folder = find_method_folder();

Result<fs::path> find_method(const std::string& name) {
  const std::string file = "libbmi-" + name + ".so";
  const std::string listed(base::environment_variable("BMI_METHOD_PATH"));
  std::istringstream folders(listed);
  folders.exceptions(std::ios::badbit);  // Or a failed allocation would pass for the end of the list.
  std::error_code ignored;
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (!folder.empty() && fs::exists(fs::path(folder) / file, ignored)) return fs::path(folder) / file;
  }
  if (fs::exists(method_folder / file, ignored)) return method_folder / file;
  return base::fail(Errc::unavailable, "the method {} is not installed: {} is neither in {} nor on BMI_METHOD_PATH",
                    name, file, base::printable(method_folder.string()));
}

class RealPlatform final : public Platform {
 public:
  Clock::time_point now() override { return Clock::now(); }

  Clock::time_point coarse_now() override { return Clock::time_point(base::coarse_time()); }

  Result<method::Plugin*> load(const std::string& name) override {
    const auto path = find_method(name);
    TRY(path);
    const std::string shown = base::printable(path->string());
    void* const library = dlopen(path->c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (library == nullptr) {
      return base::fail(Errc::unavailable, "the method {} lacks a library that it needs{}: {}", name,
                        name == "ib" ? " (install rdma-core)" : "", base::printable(dlerror()));
    }
    const std::unique_ptr<void, int (*)(void*)> handle(library, dlclose);
    const auto version = reinterpret_cast<std::uint32_t (*)()>(dlsym(library, "bmi_method_version"));
    const auto plugin = reinterpret_cast<method::Plugin* (*)()>(dlsym(library, "bmi_method_plugin"));
    if (version != nullptr && version() != method::interface_version) {
      return base::fail(Errc::version,
                        "the method {} ({}) was built for interface version {}, and libbmi has {}; rebuild it", name,
                        shown, version(), method::interface_version);
    }
    if (version == nullptr || plugin == nullptr)
      return base::fail(Errc::version, "{} is not a method of libbmi", shown);
    StableMemory::instance().subscribe(*plugin());
    return plugin();
  }
};

}  // namespace

Platform& real_platform() {
  static RealPlatform platform;
  return platform;
}

}  // namespace bmi::core
