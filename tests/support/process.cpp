#include "support/process.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

namespace test {
namespace {

namespace fs = std::filesystem;

std::string contents(const base::Descriptor& file) { return read_file("/proc/self/fd/" + std::to_string(file.get())); }

std::vector<std::string> environment_with(const std::vector<std::string>& changes) {
  std::vector<std::string> all;
  for (char** entry = environ; *entry != nullptr; ++entry) all.emplace_back(*entry);
  for (const std::string& change : changes) {
    const std::string start = change.substr(0, change.find('=')) + "=";
    std::erase_if(all, [&](const std::string& entry) { return entry.starts_with(start); });
    if (change.starts_with(start)) all.push_back(change);
  }
  return all;
}

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

void wait_until(const std::string& what, const std::function<bool()>& done) {
  const auto start = std::chrono::steady_clock::now();
  while (!done()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > patience) throw std::runtime_error("gave up waiting for " + what);
    std::this_thread::sleep_for(std::chrono::microseconds(500) + std::min(waited, {std::chrono::seconds(1)}) / 50);
  }
}

std::string read_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream text;
  text << file.rdbuf();
  return std::move(text).str();
}

void write_file(const fs::path& path, std::string_view text) {
  if (!(std::ofstream(path, std::ios::binary) << text << std::flush)) {
    throw std::runtime_error("cannot write " + path.string());
  }
}

Folder::Folder() {
  std::string name = fs::temp_directory_path() / "bmi-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::system_error(errno, std::generic_category(), name);
  path_ = name;
}

Folder::~Folder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string program(const std::string& name) { return PROGRAM_DIR "/" + name; }

Process::Process(const std::vector<std::string>& command, const Setup& setup)
    : name_(command.front()), out_(memfd_create("stdout", MFD_CLOEXEC)), err_(memfd_create("stderr", MFD_CLOEXEC)) {
  const std::vector<std::string> environment = environment_with(setup.environment);
  const std::vector<char*> arguments = pointers_to(command);
  const std::vector<char*> variables = pointers_to(environment);
  fcntl(out_.get(), F_SETFL, O_APPEND);
  fcntl(err_.get(), F_SETFL, O_APPEND);
  pid_ = fork();
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid_ > 0) return;
  const bool arranged = dup2(open(setup.input.c_str(), O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0 &&
                        dup2(out_.get(), STDOUT_FILENO) >= 0 && dup2(err_.get(), STDERR_FILENO) >= 0 &&
                        (setup.folder.empty() || chdir(setup.folder.c_str()) == 0);
  if (arranged && setup.before) setup.before();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (arranged) execvpe(arguments.front(), arguments.data(), variables.data());
  _exit(127);
}

Process::~Process() {
  if (status_) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string Process::ready() {
  const std::string word = "ready ";
  std::string text;
  wait_until(name_ + " to be ready", [&] {
    const bool running = is_running();
    text = out();
    if (text.find('\n', text.find(word)) != std::string::npos) return true;
    if (!running) throw std::runtime_error(name_ + " ended before it was ready: " + err());
    return false;
  });
  text.erase(0, text.find(word) + word.size());
  return text.substr(0, text.find('\n'));
}

void Process::signal(int number) const {
  if (status_) return;
  kill(pid_, number);
  // Some of its threads run on for a while after the signal has been sent.
  siginfo_t change{};
  if (number == SIGSTOP) waitid(P_PID, static_cast<id_t>(pid_), &change, WSTOPPED | WEXITED | WNOWAIT);
}

bool Process::is_running() {
  if (int raw = 0; !status_ && waitpid(pid_, &raw, WNOHANG) == pid_) {
    status_ = WIFEXITED(raw) ? WEXITSTATUS(raw) : -WTERMSIG(raw);
  }
  return !status_;
}

Outcome Process::wait() {
  wait_until(name_ + " to end", [this] { return !is_running(); });
  return {*status_, out(), err()};
}

std::string Process::out() const { return contents(out_); }
std::string Process::err() const { return contents(err_); }

std::size_t Process::descriptors() const {
  return static_cast<std::size_t>(std::distance(fs::directory_iterator("/proc/" + std::to_string(pid_) + "/fd"), {}));
}

std::size_t Process::status_field(const std::string& name) const {
  const std::string text = read_file("/proc/" + std::to_string(pid_) + "/status");
  return std::stoul(text.substr(text.find("\n" + name + ":") + name.size() + 2));
}

}  // namespace test
