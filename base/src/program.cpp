#include <fmt/core.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <base/program.hpp>
#include <base/text.hpp>
#include <boost/program_options/parsers.hpp>
#include <boost/program_options/variables_map.hpp>
#include <cstdio>
#include <span>
#include <sstream>

namespace base {

namespace po = boost::program_options;

namespace {

using Words = std::span<const char* const>;

bool takes_value(const po::options_description& known, const std::string& name) {
  const po::option_description* const option = known.find_nothrow(name, false);
  return option != nullptr && option->semantic()->min_tokens() > 0;
}

/// Whether the next word is the value of this one, as after "--config" or "-rs", but not "--config=f" or "-s1M".
bool needs_next_word(const po::options_description& known, std::string_view word) {
  if (word.starts_with("--")) return takes_value(known, std::string(word.substr(2)));
  for (std::size_t at = 1; at < word.size(); ++at) {
    if (takes_value(known, {'-', word[at]})) return at + 1 == word.size();
  }
  return false;
}

po::parsed_options parse_options(const po::options_description& known, Words words) {
  // An abbreviation that works today would stop working when a later option shares its start.
  constexpr int style = po::command_line_style::unix_style ^ po::command_line_style::allow_guessing;
  const std::vector<std::string> copies(words.begin(), words.end());
  return po::command_line_parser(copies).options(known).style(style).run();
}

/// Returns the options, and adds the other words to `operands`.
/// Boost gets one option at a time and no operand. It takes each word from the front of a vector and keeps several
/// copies of it, so the names from a large glob would cost it quadratic time and much memory.
po::parsed_options split_words(const po::options_description& known, Words words, std::vector<std::string>& operands) {
  po::parsed_options all = parse_options(known, {});
  operands.reserve(words.size());
  while (!words.empty()) {
    const std::string_view word = words.front();
    if (word == "--") {
      operands.insert(operands.end(), words.begin() + 1, words.end());
      break;
    }
    std::size_t taken = 1;
    if (word.size() > 1 && word.starts_with('-')) {
      if (words.size() > 1 && needs_next_word(known, word)) taken = 2;
      po::parsed_options some = parse_options(known, words.first(taken));
      std::ranges::move(some.options, std::back_inserter(all.options));
    } else {
      operands.emplace_back(word);
    }
    words = words.subspan(taken);
  }
  return all;
}

}  // namespace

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
    const Words words(argv, static_cast<std::size_t>(argc));
    auto parsed = split_words(options_, words.subspan(words.empty() ? 0 : 1), operands_);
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
