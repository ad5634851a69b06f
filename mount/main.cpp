// pfs-mount: mounts the file system. As mount.pfs, it is what `mount -t pfs` runs.
#include <sys/statvfs.h>
#include <syslog.h>

#include <base/blocked_signals.hpp>
#include <base/text.hpp>
#include <filesystem>
#include <protocol/fail.hpp>
#include <protocol/program.hpp>

#include "daemon.hpp"
#include "options.hpp"
#include "session.hpp"
#include "stopper.hpp"

namespace pfs::mount {
namespace {

/// Each holds a buffer for the longest request, and one for the longest answer. A killed program needs one to end.
constexpr unsigned max_workers = 1024;
constexpr unsigned max_idle_workers = 16;

struct Arguments {
  std::string config;
  std::string directory;
  std::vector<std::string> option_lists;
  bool stays_in_foreground = false;
  bool is_pretence = false;
};

/// Writes to stderr, and to syslog from when `is_detached` is set. Borrows that.
bmi::LogSink daemon_log(const base::Program& program, const std::atomic<bool>& is_detached) {
  return [&is_detached, to_stderr = program.log_sink(), verbosity = program.verbosity()](bmi::LogLevel level,
                                                                                         std::string_view line) {
    const int needed = static_cast<int>(bmi::LogLevel::warning) - static_cast<int>(level);
    if (!is_detached) {
      to_stderr(level, line);
    } else if (verbosity >= needed) {
      syslog(LOG_DAEMON | (needed > 0 ? LOG_INFO : LOG_WARNING), "%s", base::printable(line).c_str());
    }
  };
}

Result<void> serve_until_unmounted(fuse_session& session, std::optional<Mount>& mount, Client client,
                                   const std::function<void()>& on_ready) {
  const std::unique_ptr<fuse_loop_config, void (*)(fuse_loop_config*)> loop(fuse_loop_cfg_create(),
                                                                            fuse_loop_cfg_destroy);
  if (!loop) return out_of_memory();
  fuse_loop_cfg_set_max_threads(loop.get(), max_workers);
  fuse_loop_cfg_set_idle_threads(loop.get(), max_idle_workers);
  {
    const base::BlockedSignals blocked;
    mount.emplace(client, session);
  }
  std::optional<Stopper> stopper(std::in_place, session, [&] { mount->lock_waits.stop(); });
  on_ready();
  const int outcome = fuse_session_loop_mt(&session, loop.get());
  stopper.reset();
  mount->files.commit_all();
  mount.reset();
  return outcome >= 0 ? Result<void>() : fail_errno(-outcome, "cannot read the kernel's requests");
}

Result<void> run(const base::Program& program, const Arguments& arguments) {
  const auto options = parse_options(arguments.option_lists, geteuid() == 0);
  TRY(options);
  std::error_code trouble;
  const std::filesystem::path directory = std::filesystem::canonical(arguments.directory, trouble);
  // The kernel answers a stat from its cache for a while, but never this.
  struct statvfs space{};
  if (!trouble && statvfs(directory.c_str(), &space) != 0 && errno == ENOTCONN)
    trouble.assign(errno, std::generic_category());
  const bool is_directory = !trouble && std::filesystem::is_directory(directory, trouble);
  if (!trouble && !is_directory) trouble = std::make_error_code(std::errc::not_a_directory);
  if (trouble) {
    const char* const advice = trouble.value() == ENOTCONN ? "; a mount there has died, so unmount it first" : "";
    return fail(Errc::system, "cannot mount on {}: {}{}", arguments.directory, trouble.message(), advice);
  }
  auto config = load_config(arguments.config);
  // The daemon leaves its working directory, and the paths in that file start where it lies.
  if (config && !config->file.empty() && !config->file.starts_with('/')) {
    config = load_config(std::filesystem::absolute(config->file));
  }
  TRY(config);
  std::optional<Daemon> daemon;
  if (!arguments.stays_in_foreground && !arguments.is_pretence) {
    auto started = Daemon::start();
    TRY(started);
    daemon.emplace(*std::move(started));
  }
  std::atomic<bool> is_detached = false;
  config->network.log = daemon_log(program, is_detached);
  // The client comes before the mount, which may hide the files that it reads, such as the secret.
  ClientOptions client_options{.announce_waits = true, .hurries_after_loss = true};
  client_options.threads = options->threads;
  auto client = Client::open(*config, client_options);
  TRY(client);
  TRY(client->stat("/"));
  if (arguments.is_pretence) return {};

  std::optional<Mount> mount;
  const auto session = Session::create(*config, *options, mount);
  TRY(session);
  if (chdir("/") != 0) return fail_errno(errno, "cannot leave the working directory");
  TRY((*session)->mount_on(directory));
  auto served = serve_until_unmounted((*session)->get(), mount, *std::move(client), [&] {
    if (daemon) {
      is_detached = true;
      daemon->detach();
    } else {
      fmt::print("ready {}\n", base::printable(arguments.directory));
      (void)std::fflush(stdout);
    }
  });
  if (!served && is_detached) config->network.log(bmi::LogLevel::warning, served.error().message);
  return served;
}

}  // namespace
}  // namespace pfs::mount

int main(int argc, char** argv) {
  pfs::hold_standard_streams();
  pfs::raise_descriptor_limit();
  base::Program program(
      "pfs-mount",
      "Usage: pfs-mount [--config FILE] [-f] [-o OPTIONS] DIR\n"
      "       mount -t pfs FILE DIR [-o OPTIONS]\n\n"
      "Mounts the file system on DIR, and returns once that is usable. umount ends it, or\n"
      "fusermount3 -u for a user. What a program has closed or synced is durable, and any later\n"
      "open on any host sees it. A mount by root serves all users, by the files' owners and modes.\n\n"
      "OPTIONS are ro, noexec, sync, allow_other, threads=N, and for root suid and dev. The\n"
      "default is rw,nosuid,nodev.",
      "  pfs-mount /mnt/pfs\n"
      "  pfs-mount --config job.toml -f -o ro ~/data\n"
      "  echo '/etc/pfs/pfs.toml /mnt/pfs pfs _netdev 0 0' >>/etc/fstab");
  return program.run([&] {
    namespace po = boost::program_options;
    pfs::mount::Arguments arguments;
    const bool is_helper = argc > 0 && std::string_view(*argv).ends_with("mount.pfs");
    auto add = program.add_options();
    add("options,o", po::value(&arguments.option_lists)->value_name("OPTIONS"), "mount options, between commas");
    if (is_helper) {
      add("fake,f", po::bool_switch(&arguments.is_pretence), "do all but mount");
      add("no-mtab,n", "has no effect")("sloppy,s", "has no effect");
    } else {
      add("config", po::value(&arguments.config)->value_name("FILE"), "the configuration, in place of the usual one");
      add("foreground,f", po::bool_switch(&arguments.stays_in_foreground),
          "stay, log to stderr, and print \"ready DIR\"");
    }
    if (const auto done = program.parse(argc, argv)) return *done;
    const auto& operands = program.operands();
    if (operands.size() != (is_helper ? 2U : 1U)) {
      return program.misuse(is_helper ? "name a configuration and a directory" : "name one directory");
    }
    if (is_helper) arguments.config = operands.front();
    arguments.directory = operands.back();
    const auto outcome = pfs::mount::run(program, arguments);
    return outcome ? base::Exit::success : pfs::report(program, outcome.error());
  });
}
