#include "mishap.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <map>
#include <thread>

namespace test {
namespace {

struct DiskCall {
  std::string name;
  bool has_descriptor = false;
};

const std::map<long, DiskCall>& disk_calls() {
  static const std::map<long, DiskCall> calls{
      {SYS_pwrite64, {"write", true}}, {SYS_pwritev, {"write", true}},    {SYS_writev, {"write", true}},
      {SYS_fsync, {"sync", true}},     {SYS_fdatasync, {"sync", true}},   {SYS_fallocate, {"allocate", true}},
      {SYS_openat, {"create"}},        {SYS_mkdirat, {"make directory"}}, {SYS_renameat, {"rename"}},
      {SYS_renameat2, {"rename"}},     {SYS_unlinkat, {"remove"}},
#ifdef SYS_rename
      {SYS_rename, {"rename"}},        {SYS_unlink, {"remove"}},
#endif
  };
  return calls;
}

/// From now on, each of those calls by this thread and its children waits for an answer on the descriptor.
base::Descriptor trap_disk_calls() {
  std::vector<sock_filter> steps{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)}};
  steps.reserve(2 * disk_calls().size() + 2);
  for (const auto& [number, call] : disk_calls()) {
    steps.push_back({BPF_JMP | BPF_JEQ | BPF_K, 0, 1, static_cast<std::uint32_t>(number)});
    steps.push_back({BPF_RET | BPF_K, 0, 0, SECCOMP_RET_USER_NOTIF});
  }
  steps.push_back({BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW});
  const sock_fprog filter{static_cast<unsigned short>(steps.size()), steps.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  base::Descriptor listener(
      static_cast<int>(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter)));
  if (!listener) throw std::system_error(errno, std::generic_category(), "seccomp");
  return listener;
}

/// Empty if the call changes nothing in `folder`.
std::string describe(const seccomp_notif& request, const fs::path& folder) {
  if (request.data.nr == SYS_openat && (request.data.args[2] & O_CREAT) == 0) return "";
  const DiskCall& call = disk_calls().at(request.data.nr);
  if (!call.has_descriptor) return call.name;
  std::error_code ignored;
  const fs::path file = fs::read_symlink(fmt::format("/proc/{}/fd/{}", request.pid, request.data.args[0]), ignored);
  return file.string().starts_with(folder.string()) ? call.name + " " + file.filename().string() : "";
}

/// A filter stays with its thread for good, so the server gets a thread of its own to be launched from.
class TrappedKeeper {
 public:
  TrappedKeeper(const Cluster& cluster, const Words& environment) {
    std::future<void> launched = launched_.get_future();
    parent_ = std::jthread([&, ended = ended_.get_future()] {
      try {
        listener = trap_disk_calls();
        process = cluster.launch("pfs-server", {"--name", "s0"}, cluster.setup(environment));
        launched_.set_value();
      } catch (...) {
        launched_.set_exception(std::current_exception());
        return;
      }
      ended.wait();
    });
    launched.get();
  }
  TrappedKeeper(const TrappedKeeper&) = delete;
  TrappedKeeper& operator=(const TrappedKeeper&) = delete;
  ~TrappedKeeper() { ended_.set_value(); }

  base::Descriptor listener;
  std::unique_ptr<Process> process;

 private:
  std::promise<void> launched_;
  std::promise<void> ended_;
  std::jthread parent_;
};

}  // namespace

Accident run_keeper_into(const Cluster& cluster, Mishap mishap, std::size_t step, const Words& environment,
                         const std::function<bool(Process& keeper)>& is_done) {
  constexpr int quiet_ms = 5;
  constexpr std::size_t max_refusals = 64;
  const TrappedKeeper trapped(cluster, environment);
  Process& keeper = *trapped.process;
  const fs::path folder = fs::canonical(cluster.data(0));
  const auto deadline = std::chrono::steady_clock::now() + patience;
  Accident accident;
  for (std::size_t refusals = 0; keeper.is_running() && refusals < max_refusals;) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("the keeper is stuck: " + keeper.err());
    pollfd waiting{trapped.listener.get(), POLLIN, 0};
    seccomp_notif request{};
    if (poll(&waiting, 1, quiet_ms) <= 0 || ioctl(waiting.fd, SECCOMP_IOCTL_NOTIF_RECV, &request) != 0) {
      if (accident.has_happened ? has(keeper.out(), "ready") : is_done(keeper)) break;
      continue;
    }
    const std::string name = describe(request, folder);
    if (!name.empty() && !accident.has_happened) {
      accident.steps.push_back(name);
      accident.has_happened = accident.steps.size() > step;
    }
    if (accident.has_happened && mishap == Mishap::kill) break;
    seccomp_notif_resp answer{request.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    if (accident.has_happened && !name.empty() && name != "remove") {
      answer = {request.id, 0, -ENOSPC, 0};
      ++refusals;
    }
    ioctl(waiting.fd, SECCOMP_IOCTL_NOTIF_SEND, &answer);
  }
  keeper.signal(SIGKILL);
  accident.outcome = keeper.wait();
  return accident;
}

bool has_in_order(const Words& steps, const Words& wanted) {
  auto next = wanted.begin();
  for (const std::string& step : steps) {
    if (next != wanted.end() && step == *next) ++next;
  }
  return next == wanted.end();
}

}  // namespace test
