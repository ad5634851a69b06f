// Real programs under test, and the folders that they work in. Whatever goes wrong throws.
#pragma once

#include <sys/types.h>

#include <base/descriptor.hpp>
#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace test {

/// Long enough for a loaded machine under a sanitizer. No passing test waits it out.
inline constexpr std::chrono::seconds patience{120};

/// Polls until `done()`, and throws, naming `what`, if that takes longer than `patience`.
void wait_until(const std::string& what, const std::function<bool()>& done);

[[nodiscard]] std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view text);

/// A new folder under $TMPDIR, removed with all that it holds.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::string operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// The path of one of the project's programs.
[[nodiscard]] std::string program(const std::string& name);

struct Outcome {
  int status = 0;  ///< The exit status, or minus the signal that ended it.
  std::string out;
  std::string err;
};

struct Setup {
  std::vector<std::string> environment;  ///< "NAME=VALUE" sets a variable, and "NAME" unsets it.
  std::string input = "/dev/null";
  std::string folder;            ///< Its working folder. Empty: ours.
  std::function<void()> before;  ///< Runs in the child just before the exec, to set a limit, say.
};

/// A child, which is killed when this object or the thread that made it ends.
class Process {
 public:
  explicit Process(const std::vector<std::string>& command, const Setup& setup = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// Waits for the line "ready ADDRESSES" on stdout, and returns the addresses.
  std::string ready();
  void signal(int number) const;
  [[nodiscard]] bool is_running();
  Outcome wait();

  /// All that it has written so far.
  [[nodiscard]] std::string out() const;
  [[nodiscard]] std::string err() const;

  // While it runs.
  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] std::size_t descriptors() const;
  /// A field of /proc/PID/status, such as "VmHWM". Sizes come in KiB.
  [[nodiscard]] std::size_t status_field(const std::string& name) const;

 private:
  std::string name_;
  base::Descriptor out_;
  base::Descriptor err_;
  pid_t pid_ = -1;
  std::optional<int> status_;
};

inline Outcome run(const std::vector<std::string>& command, const Setup& setup = {}) {
  return Process(command, setup).wait();
}

}  // namespace test
