#include "cluster.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <base/text.hpp>
#include <numeric>
#include <random>
#include <sstream>
#include <support/must.hpp>
#include <support/pattern.hpp>

namespace test {

namespace {

/// Stderr, less libbmi's word that a link is down, which comes or not as a killed server's links close.
std::string complaints_in(const Outcome& outcome) {
  std::string kept;
  std::istringstream lines(outcome.err);
  for (std::string line; std::getline(lines, line);) {
    if (!has(line, ": link to ")) kept += line + "\n";
  }
  return kept;
}

}  // namespace

std::string own_host() {
  std::random_device random;
  return fmt::format("127.{}.{}.{}", 2 + random() % 250, random() % 256, 1 + random() % 250);
}

Cluster::Cluster(std::size_t servers, std::string settings) : settings_(std::move(settings)) {
  write_file(folder / "secret", "a secret");
  std::vector<std::size_t> order(servers);
  std::iota(order.begin(), order.end(), 0);
  configure(order);
  for (const std::size_t index : order) start(index);
}

void Cluster::configure(const std::vector<std::size_t>& order) const {
  std::string text = "secret_file = 'secret'\n" + settings_ + "\n";
  for (const std::size_t index : order) {
    text += fmt::format("[[server]]\nname = 's{0}'\naddress = '{1}'\ndata = 'data/s{0}'\n", index, address(index));
  }
  write_file(folder / "pfs.toml", text);
}

void Cluster::start(std::size_t server, const Setup& how) {
  servers_.resize(std::max(servers_.size(), server + 1));
  Setup full = setup(how.environment);
  full.before = how.before;
  servers_[server].reset();
  servers_[server] = launch("pfs-server", {"--name", "s" + std::to_string(server)}, full);
  servers_[server]->ready();
}

void Cluster::await_up(std::size_t server) const {
  const std::string name = "s" + std::to_string(server);
  pfs::Client watcher = client();
  wait_until(name + " to be up", [&] {
    return std::ranges::any_of(must(watcher.status()).servers, [&](const pfs::ServerStatus& status) {
      return status.name == name && status.state == pfs::ServerState::up;
    });
  });
}

void Cluster::join(std::size_t server, const Setup& how) {
  start(server, how);
  await_up(server);
}

std::string Cluster::address(std::size_t server) const { return fmt::format("tcp://{}:{}", host, 23400 + server); }

std::vector<fs::path> Cluster::objects(std::size_t server) const {
  std::vector<fs::path> found;
  for (const char* const part : {"incoming", "objects"}) {
    if (!fs::exists(data(server) / part)) continue;
    for (const auto& entry : fs::recursive_directory_iterator(data(server) / part)) {
      // The folders between have names of two digits.
      if (entry.path().filename().string().size() >= 16) found.push_back(entry.path());
    }
  }
  return found;
}

std::vector<fs::path> Cluster::objects() const {
  std::vector<fs::path> found;
  for (std::size_t index = 0; index < servers_.size(); ++index) {
    std::ranges::move(objects(index), std::back_inserter(found));
  }
  return found;
}

void Cluster::await_objects(std::size_t count) const {
  wait_until(fmt::format("the servers to hold {} objects", count), [&] { return objects().size() == count; });
}

Setup Cluster::setup(const Words& environment) const {
  Setup how{{"PFS_CONFIG=" + folder / "pfs.toml", "XDG_CONFIG_HOME=" + folder / "config",
             "XDG_DATA_HOME=" + folder / "share", "BMI_METHODS", "BMI_DEVICES", "BMI_TIMEOUT", "BMI_SECRET_FILE"}};
  how.environment.insert(how.environment.end(), environment.begin(), environment.end());
  how.folder = folder.path();
  return how;
}

std::unique_ptr<Process> Cluster::launch(const std::string& name, Words words, const Setup& how) const {
  words.insert(words.begin(), program(name));
  return std::make_unique<Process>(words, how);
}

Outcome Cluster::cp(const Words& words, const Words& environment) const {
  return launch("pfs-cp", words, setup(environment))->wait();
}

Outcome Cluster::pfs(const Words& words, const Words& environment) const {
  return launch("pfs", words, setup(environment))->wait();
}

pfs::Client Cluster::client() const {
  pfs::Config config = must(pfs::load_config(folder / "pfs.toml"));
  config.network.timeout = patience;
  return must(pfs::Client::open(config));
}

Outcome Cluster::shell(const std::string& script) const {
  return run({"bash", "-euo", "pipefail", "-c", "umask 022; PATH=$0:$PATH; " + script, program("")}, setup());
}

std::string Cluster::make_file(const std::string& name, std::size_t size, std::uint64_t seed) const {
  std::string contents(size, '\0');
  fill(std::as_writable_bytes(std::span(contents)), seed);
  fs::create_directories(fs::path(folder / name).parent_path());
  write_file(folder / name, contents);
  return contents;
}

std::string Cluster::remote(const std::string& path) const { return succeeds(cp({"pfs:" + path, "-"})); }

std::string succeeds(const Outcome& outcome) {
  INFO(outcome.err);
  INFO(base::printable(outcome.out.substr(0, 1000)));
  REQUIRE(complaints_in(outcome).empty());
  REQUIRE(outcome.status == 0);
  return outcome.out;
}

void fails(const Outcome& outcome, int status, const Words& parts) {
  INFO(outcome.err);
  REQUIRE(outcome.status == status);
  CHECK(std::ranges::count(complaints_in(outcome), '\n') == 1);
  for (const std::string& part : parts) CHECK_THAT(outcome.err, Catch::Contains(part));
}

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

Words names_in(const fs::path& folder) {
  Words names;
  for (const auto& entry : fs::directory_iterator(folder)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

std::string continuation_in(const Outcome& outcome) {
  const std::string lead = "to continue, run: ";
  REQUIRE_THAT(outcome.err, Catch::Contains(lead));
  return outcome.err.substr(outcome.err.find(lead) + lead.size());
}

Feed::Feed(const std::string& path) {
  REQUIRE(mkfifo(path.c_str(), 0600) == 0);
  pipe_ = base::Descriptor(open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
}

void Feed::write(std::string_view data) const {
  wait_until("a pipe to be read", [&] {
    for (pollfd room{pipe_.get(), POLLOUT, 0}; !data.empty() && poll(&room, 1, 100) > 0;) {
      data.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(::write(room.fd, data.data(), data.size()), 0)));
    }
    int unread = 0;
    return data.empty() && ioctl(pipe_.get(), FIONREAD, &unread) == 0 && unread == 0;
  });
}

void obey_permissions() {
  for (const int capability : {CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH}) prctl(PR_CAPBSET_DROP, capability);
}

namespace {

void filter_call(long call, std::uint32_t action, std::uint32_t flags) {
  std::array<sock_filter, 7> steps{{
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 4, static_cast<std::uint32_t>(call)},
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, args) + 2 * sizeof(std::uint64_t)},
      {BPF_ALU | BPF_AND | BPF_K, 0, 0, flags},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, flags},
      {BPF_RET | BPF_K, 0, 0, action},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
  }};
  const sock_fprog filter{steps.size(), steps.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0)
    _exit(126);
}

}  // namespace

void refuse_call(long call, int error, std::uint32_t flags) {
  filter_call(call, SECCOMP_RET_ERRNO | static_cast<std::uint32_t>(error), flags);
}

void die_at_call(long call) {
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  filter_call(call, SECCOMP_RET_KILL_PROCESS, 0);
}

}  // namespace test
