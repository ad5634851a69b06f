// pfs-cp: copies files and trees into, out of and within the file system.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <base/json.hpp>
#include <base/text.hpp>
#include <csignal>

#include "arguments.hpp"
#include "copier.hpp"
#include "progress_bar.hpp"

namespace pfs::cp {
namespace {

constexpr std::size_t most_drafts = 1024;

std::atomic<Tally*> running_tally;
std::atomic<int> caught_signal;

/// While it lives, the first signal stops the run, and a second ends the process at once.
class SignalTrap {
 public:
  explicit SignalTrap(Tally& tally) {
    running_tally = &tally;
    struct sigaction action{};
    action.sa_handler = [](int number) {
      const int kept = errno;
      caught_signal = number;
      if (Tally* const target = running_tally) target->stop();
      errno = kept;
    };
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);  // stdio drops a line whose write is interrupted.
    for (const int number : {SIGINT, SIGTERM, SIGPIPE}) sigaction(number, &action, nullptr);
    if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
    (void)std::signal(SIGXFSZ, SIG_IGN);
  }
  SignalTrap(const SignalTrap&) = delete;
  SignalTrap& operator=(const SignalTrap&) = delete;
  ~SignalTrap() { running_tally = nullptr; }
};

/// How many local files may wait for one sync. Each holds a descriptor, and perhaps its directory's.
std::size_t make_room_for_drafts() {
  const std::size_t drafts = std::clamp<std::size_t>(raise_descriptor_limit() / 4, 1, most_drafts);
  // Once there are threads, the kernel takes milliseconds each time that the table of descriptors grows.
  const base::Descriptor highest(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, static_cast<int>(2 * drafts - 1)));
  return drafts;
}

std::uint32_t current_umask() {
  const mode_t mask = umask(0);
  umask(mask);
  return mask;
}

void print_totals(const Arguments& arguments, const Tally& tally, std::chrono::duration<double> took, std::FILE* out) {
  if (!arguments.timed && !arguments.json) return;
  std::vector<std::string> rails;
  std::string names;
  for (const bmi::RailCounters& rail : tally.rails()) {
    const std::string device = base::printable(rail.device);
    base::JsonObject object;
    rails.push_back(object.text("method", rail.method).text("device", device).raw("bytes", rail.bytes_sent).str());
    names += (names.empty() ? " over " : ", ") + rail.method + (device == rail.method ? "" : " " + device);
  }
  const std::uint64_t files = tally.files;
  const std::uint64_t bytes = tally.bytes;
  if (arguments.timed) {
    fmt::print(out, "{} file{}, {} in {:.3f} s: {:.1f} MB/s{}\n", files, files == 1 ? "" : "s",
               base::format_size(bytes), took.count(), static_cast<double>(bytes) / 1e6 / took.count(), names);
  }
  if (arguments.json) {
    base::JsonObject object;
    object.raw("files", files).raw("bytes", bytes).raw("seconds", fmt::format("{:.6f}", took.count()));
    fmt::print(out, "{}\n", object.raw("rails", base::json_array(rails)).str());
  }
}

void carry_out(const Plan& plan, const Arguments& arguments, Sides& sides, Tally& tally) {
  std::optional<ProgressBar> bar;
  const bool shares_terminal = plan.stream && isatty(plan.stream.get()) != 0;
  if (arguments.client.announce_waits && !arguments.quiet && !arguments.rules.dry_run && !shares_terminal) {
    bar.emplace(plan, arguments.rules, tally);
  }
  copy_all(plan, arguments.rules, sides, tally);
  sides.flush();
}

/// Leaves in `unsaid` how to continue, if it saw no need to say so. A signal may yet make the run look unfinished.
base::Exit run(const base::Program& program, Arguments& arguments, std::span<const char* const> typed,
               std::string& unsaid) {
  const std::size_t drafts = make_room_for_drafts();
  const auto began = bmi::Clock::now();
  const auto& operands = program.operands();
  arguments.client.announce_waits = isatty(STDERR_FILENO) != 0;
  arguments.client.skips_lost_servers = true;

  Tally tally(program);
  cli::Clients clients(
      arguments.config, [&tally](bmi::LogLevel level, std::string_view line) { tally.log(level, line); },
      arguments.client);
  LocalSide local(tally, drafts);
  local.force = arguments.force;
  local.dry_run = arguments.rules.dry_run;
  local.finds_extended = arguments.rules.archive;
  local.umask = current_umask();
  Sides sides(clients, local, arguments.layout);
  auto plan = make_plan(operands, arguments.rules, sides, tally);
  if (!plan) tally.fail(plan.error());
  const SignalTrap trap(tally);  // Until now there was nothing to clean up.
  const bool has_begun = plan && *plan;
  const bool is_to_files = has_begun && (*plan)->to;
  const bool creates_destination = has_begun && (*plan)->creates_destination;
  if (has_begun) {
    carry_out(**plan, arguments, sides, tally);
    plan->reset();  // The destination is handed over for its sync as it ends.
    sides.finish();
  }

  tally.sum_up();
  const int number = caught_signal;
  if (number != 0 && number != SIGPIPE) tally.say("interrupted");
  const bool is_partial = tally.failures > 0 && tally.files > 0;
  if (is_partial && !tally.is_stopped()) tally.say(fmt::format("{} failed, {} copied", +tally.failures, +tally.files));
  // Once a directory is made, the same command would copy into it.
  const bool is_unfinished = is_partial || tally.is_stopped() || (tally.failures > 0 && tally.has_made_directories);
  if (is_to_files && !arguments.rules.dry_run && std::ranges::count(operands, "-") == 0) {
    unsaid = "to continue, run: " + arguments.continuation(typed, creates_destination);
    if (is_unfinished) tally.say(std::exchange(unsaid, {}));
  }
  arguments.timed = arguments.timed && has_begun;
  if (tally.status() != base::Exit::usage) {
    print_totals(arguments, tally, bmi::Clock::now() - began, operands.back() == "-" ? stderr : stdout);
  }
  return tally.status();
}

}  // namespace
}  // namespace pfs::cp

int main(int argc, char** argv) {
  pfs::hold_standard_streams();
  base::Program program("pfs-cp",
                        "Usage: pfs-cp [OPTIONS] SOURCE... DEST\n\n"
                        "Copies as cp does. Each file appears whole or not at all, and exit status 0 means that all\n"
                        "are durable. A path is local, - (stdin or stdout), pfs:/dir/file, or\n"
                        "ib://node1:3335/dir/file, which needs no configuration file.",
                        "  pfs-cp results.h5 pfs:/run7/\n"
                        "  pfs-cp -r -p -u --exclude '*.o' project pfs:/\n"
                        "  pfs-cp 'pfs:/out/*.h5' .\n"
                        "  pfs-cp --sync --delete run7 pfs:/run7\n"
                        "  (set -o pipefail; tar c data | pfs-cp - pfs:/data.new && pfs mv /data.new /data.tar)\n"
                        "  pfs-cp -t -s 4MiB -n 2 big ib://node1:3335/big");
  std::string unsaid;
  const int status = program.run([&] {
    const std::span<const char* const> typed(argv, static_cast<std::size_t>(argc));
    const auto is_since = [](std::string_view word) { return word.substr(0, word.find('=')) == "--since"; };
    if (std::any_of(typed.begin(), std::ranges::find(typed, std::string_view("--")), is_since)) {
      return program.misuse("--since is gone: use --resume in place of -u --since STAMP");
    }
    pfs::cp::Arguments arguments;
    arguments.declare(program);
    if (const auto done = program.parse(argc, argv)) return *done;
    if (const auto valid = arguments.interpret(program); !valid) return program.misuse(valid.error().message);
    return pfs::cp::run(program, arguments, typed, unsaid);
  });
  if (const int number = pfs::cp::caught_signal; number != 0) {
    if (!unsaid.empty()) (void)program.report(base::Exit::failure, unsaid);
    (void)std::raise(number);  // Dying of the signal tells a shell to leave its loop too.
  }
  return status;
}
