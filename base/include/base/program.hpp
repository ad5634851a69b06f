// What every program does alike: its command line, its log and its exit status.
#pragma once

#include <bmi/options.hpp>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/value_semantic.hpp>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace base {

enum class Exit { success = 0, failure = 1, usage = 2 };

/// `usage` for a wrong call or configuration, otherwise `failure`.
[[nodiscard]] Exit exit_for(const bmi::Error& error);

class Program {
 public:
  /// --help shows `synopsis`, the options, then `examples`.
  Program(std::string name, std::string synopsis, std::string examples);

  /// Adds to --help, --version and -v. Bind each option to a variable; parse() fills them.
  boost::program_options::options_description_easy_init add_options() { return options_.add_options(); }

  /// Returns a status if the program is done: after --help, --version or a wrong call.
  [[nodiscard]] std::optional<Exit> parse(int argc, const char* const* argv);
  [[nodiscard]] const std::vector<std::string>& operands() const { return operands_; }
  /// How many times -v was given.
  [[nodiscard]] int verbosity() const { return verbosity_; }

  /// Writes warnings to stderr; info too under -v, and debug under -vv. Safe from any thread.
  [[nodiscard]] bmi::LogSink log_sink() const;

  /// Writes "NAME: MESSAGE" to stderr as printable text, and returns `status`.
  [[nodiscard]] Exit report(Exit status, std::string_view message) const;
  [[nodiscard]] Exit report(const bmi::Error& error) const { return report(exit_for(error), error.message); }
  /// As report(), with a pointer to --help.
  [[nodiscard]] Exit misuse(std::string_view message) const;

  /// The body of main(): runs `body`, and turns an exception or a failed write to stdout into an error.
  [[nodiscard]] int run(const std::function<Exit()>& body) const;

 private:
  std::string name_;
  std::string synopsis_;
  std::string examples_;
  boost::program_options::options_description options_;
  std::vector<std::string> operands_;
  int verbosity_ = 0;
};

}  // namespace base
