#include <fmt/core.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <base/program.hpp>
#include <base/text.hpp>
#include <boost/program_options/parsers.hpp>
#include <boost/program_options/variables_map.hpp>
#include <cstdio>
#include <sstream>

namespace base {

namespace po = boost::program_options;

Exit exit_for(const bmi::Error& error) {
  return error.code == bmi::Errc::invalid_argument ? Exit::usage : Exit::failure;
}

Program::Program(std::string name, std::string synopsis, std::string examples)
    : name_(std::move(name)),
      synopsis_(std::move(synopsis)),
      examples_(std::move(examples)),
      options_("Options", 100) {}

std::optional<Exit> Program::parse(int argc, const char* const* argv) {
  options_.add_options()("verbose,v", "say more; twice for more still")("help,h", "show this help")("version",
                                                                                                    "show the version");
  po::variables_map given;
  try {
    // An abbreviation that works today would stop working when a later option shares its start.
    constexpr int style = po::command_line_style::unix_style ^ po::command_line_style::allow_guessing;
    auto parsed = po::command_line_parser(argc, argv).options(options_).style(style).run();
    operands_ = po::collect_unrecognized(parsed.options, po::include_positional);
    verbosity_ = static_cast<int>(
        std::erase_if(parsed.options, [](const po::option& option) { return option.string_key == "verbose"; }));
    po::store(parsed, given);
    po::notify(given);
  } catch (const po::error& error) {
    return misuse(error.what());
  }
  if (given.contains("help")) {
    std::ostringstream listed;
    listed << options_;
    fmt::print("{}\n\n{}\nExamples:\n{}\n", synopsis_, listed.str(), examples_);
    return Exit::success;
  }
  if (given.contains("version")) {
    fmt::print("{} {}\n", name_, PROJECT_VERSION);
    return Exit::success;
  }
  return std::nullopt;
}

bmi::LogSink Program::log_sink() const {
  auto logger = std::make_shared<spdlog::logger>(name_, std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->set_pattern(verbosity_ > 1 ? "%n: %T.%e %v" : "%n: %v");
  return [logger, verbosity = verbosity_](bmi::LogLevel level, std::string_view line) {
    const int needed = static_cast<int>(bmi::LogLevel::warning) - static_cast<int>(level);
    if (verbosity >= needed) logger->info(printable(line));
  };
}

Exit Program::report(Exit status, std::string_view message) const {
  (void)std::fputs(fmt::format("{}: {}\n", name_, printable(message)).c_str(), stderr);
  return status;
}

Exit Program::misuse(std::string_view message) const {
  return report(Exit::usage, fmt::format("{}; see {} --help", message, name_));
}

int Program::run(const std::function<Exit()>& body) const {
  Exit status = Exit::failure;
  try {
    status = body();
  } catch (const std::exception& error) {
    status = report(Exit::failure, error.what());
  }
  if ((std::fflush(stdout) != 0 || std::ferror(stdout) != 0) && status == Exit::success) {
    status = report(Exit::failure, "cannot write to standard output");
  }
  return static_cast<int>(status);
}

}  // namespace base
