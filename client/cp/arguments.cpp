#include "arguments.hpp"

#include <base/text.hpp>
#include <cli/operand.hpp>
#include <protocol/fail.hpp>
#include <protocol/threads.hpp>

namespace pfs::cp {
namespace {

constexpr std::uint64_t max_buffer_bytes = std::uint64_t{4} << 30U;

Result<std::uint64_t> size_option(std::string_view name, const std::string& text, std::uint64_t least,
                                  std::uint64_t most) {
  if (text.empty()) return 0;
  const auto size = base::parse_size(text);
  if (!size) return fail(Errc::invalid_argument, "{}: {}", name, size.error().message);
  if (*size >= least && *size <= most) return *size;
  return fail(Errc::invalid_argument, "{} must be between {} and {}", name, base::format_size(least),
              base::format_size(most));
}

Result<std::uint64_t> number_option(std::string_view name, const std::string& text) {
  const std::uint64_t number = base::whole_number<std::uint64_t>(text).value_or(0);
  if (text.empty() || number > 0) return number;
  return fail(Errc::invalid_argument, "{} takes a whole number above 0, not \"{}\"", name, text);
}

}  // namespace

void Arguments::declare(base::Program& program) {
  namespace po = boost::program_options;
  auto add = program.add_options();
  add("config", po::value(&config)->value_name("FILE"), "the pfs.toml to read");
  add("recursive,r", po::bool_switch(&rules.recursive), "copy directories, and links as links");
  add(",R", po::bool_switch(&also_recursive_), "the same as -r");
  add("preserve,p", po::bool_switch(&rules.preserve), "keep modes, owners and times");
  add("archive,a", po::bool_switch(&rules.archive), "as -r -p, and keep hard links and extended attributes");
  add("dereference,L", po::bool_switch(&rules.follow_links), "follow symbolic links in the sources");
  add("update,u", po::bool_switch(&rules.update), "skip a file unless its source is newer");
  add("sync", po::bool_switch(&rules.sync), "as -a -T -f, but copy only what differs in kind, size or time");
  add("checksum", po::bool_switch(&rules.checksum), "with --sync, compare contents in place of times");
  add("delete", po::bool_switch(&rules.deletes), "with --sync, remove what the source lacks");
  add("resume", po::bool_switch(&rules.resume), "skip what proves to be there, also inside a large file");
  add("no-target-directory,T", po::bool_switch(&rules.onto_destination), "DEST is the copy itself, not a place for it");
  add("force,f", po::bool_switch(&force), "replace local files that are write-protected");
  add("exclude", po::value(&rules.excluded)->value_name("GLOB"), "leave out names that match; may be repeated");
  add("dry-run", po::bool_switch(&rules.dry_run), "list what would be done, and change nothing");
  add("strip-size,s", po::value(&strip_)->value_name("STRIP"), "the bytes that go to each server in turn");
  add("servers,n", po::value(&servers_)->value_name("SERVERS"), "stripe each file over at most this many");
  add("copies", po::value(&copies_)->value_name("N"), "of the files that are written, in place of `copies`");
  add("buffer-size,b", po::value(&buffer_)->value_name("BUFFER"), "the most data to keep in flight");
  add("threads", po::value(&threads_)->value_name("N"), "for the network, and for the parts of a large file");
  add("time,t", po::bool_switch(&timed), "print the time and the speed");
  add("json", po::bool_switch(&json), "end with one JSON object");
  add("quiet,q", po::bool_switch(&quiet), "show no progress bar");
}

Result<void> Arguments::interpret(const base::Program& program) {
  const auto& operands = program.operands();
  if (operands.size() < 2) return Error{Errc::invalid_argument, "give a source and a destination"};
  if (std::ranges::count(operands, "") > 0) return Error{Errc::invalid_argument, "a path is empty"};
  if (!rules.sync && (rules.checksum || rules.deletes)) {
    return fail(Errc::invalid_argument, "{} needs --sync", rules.deletes ? "--delete" : "--checksum");
  }
  if (rules.sync && operands.size() > 2) return Error{Errc::invalid_argument, "--sync takes only one source"};
  if (rules.onto_destination && operands.size() > 2) return Error{Errc::invalid_argument, "-T takes only one source"};
  for (const std::string& pattern : rules.excluded) {
    if (pattern.find("**") == std::string::npos) continue;
    return fail(Errc::invalid_argument,
                "--exclude \"{}\": ** is not supported; a pattern that does not start with / matches at any depth",
                pattern);
  }
  rules.archive = rules.archive || rules.sync;
  rules.recursive = rules.recursive || also_recursive_ || rules.archive;
  rules.preserve = rules.preserve || rules.archive;
  rules.onto_destination = rules.onto_destination || rules.sync;
  force = force || rules.sync;
  rules.verbose = program.verbosity() > 0;

  const auto strip = size_option("-s", strip_, min_strip_bytes, max_strip_bytes);
  TRY(strip);
  layout.strip_bytes = static_cast<std::uint32_t>(*strip);
  const auto buffer = size_option("-b", buffer_, 1, max_buffer_bytes);
  TRY(buffer);
  client.buffer_bytes = *buffer;
  const auto threads = protocol::parse_threads(threads_);
  if (!threads) return Error{Errc::invalid_argument, "--" + threads.error().message};
  client.threads = *threads;
  const auto servers = number_option("-n", servers_);
  TRY(servers);
  layout.servers = *servers;
  const auto copies = number_option("--copies", copies_);
  TRY(copies);
  if (*copies > max_copies) return fail(Errc::invalid_argument, "--copies must be between 1 and {}", max_copies);
  layout.copies = *copies;
  return {};
}

std::string Arguments::continuation(std::span<const char* const> typed, bool creates_destination) const {
  std::string command = cli::shell_word(typed.front());
  // A sync continues by itself, and with --resume it would also read all that was up to date.
  if (!rules.resume && !rules.sync) command += " --resume";
  // Once the directory exists, a second run would copy into it.
  if (creates_destination && rules.recursive && !rules.onto_destination) command += " -T";
  for (const char* const word : typed.subspan(1)) command += " " + cli::shell_word(word);
  return command;
}

}  // namespace pfs::cp
