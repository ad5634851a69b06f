// check: reads every block, and counts or reclaims what no file has.
#include <base/text.hpp>
#include <protocol/fail.hpp>

#include "command.hpp"
#include "json.hpp"

namespace pfs::tool {
namespace {

class Checker {
 public:
  explicit Checker(Command& command) : command_(command) {}

  Result<void> check(Client& client, Entry entry) {
    const std::string path = entry.name;
    if (entry.kind == Kind::link) return {};
    if (entry.kind == Kind::file) return judge(path, read_all(client, std::move(entry)));
    return judge(path,
                 for_each_child(client, path, Contents::include, [&](const std::string& child, Result<Entry> found) {
                   return found ? check(client, *std::move(found)) : judge(child, found.error());
                 }));
  }

  Result<void> count_orphans(Client& client) {
    for (const ServerConfig& server : client.config().servers) {
      const auto found = client.find_orphans(server.name, command_.flags.reclaim);
      if (!found) TRY(command_.go_past(found.error()));
      if (!found) continue;
      orphans_.objects += found->objects;
      orphans_.bytes += found->bytes;
      orphans_.uploading += found->uploading;
    }
    return {};
  }

  Result<void> conclude() const {
    const bool reclaim = command_.flags.reclaim;
    if (command_.flags.json) {
      JsonObject object;
      object.raw("files", files_).raw("bytes", bytes_).raw("damaged", json_array(damaged_));
      object.raw("orphans", orphans_.objects).raw("orphan_bytes", orphans_.bytes).raw("reclaimed", reclaim);
      fmt::print("{}\n", object.raw("uploading", orphans_.uploading).str());
    } else {
      fmt::print("{} files, {}: {} damaged\n", files_, base::format_size(bytes_), damaged_.size());
      fmt::print("{} orphans, {}{}\n", orphans_.objects, base::format_size(orphans_.bytes),
                 orphans_.objects == 0 ? ""
                 : reclaim             ? ": removed"
                                       : ": --reclaim removes them");
      if (orphans_.uploading > 0) fmt::print("{} objects are still being written\n", orphans_.uploading);
    }
    if (damaged_.empty()) return {};
    return fail(Errc::damaged, "{} damaged; copy each in again, or remove it", damaged_.size());
  }

 private:
  Result<void> read_all(Client& client, Entry entry) {
    const std::string path = entry.name;
    ++files_;
    bytes_ += entry.size;
    auto reader = client.read(path, std::move(entry));
    TRY(reader);
    while (true) {
      const auto piece = reader->next();
      TRY(piece);
      if (piece->size == 0) return {};
    }
  }

  Result<void> judge(const std::string& path, const Result<void>& outcome) {
    if (outcome || cli::ends_the_run(outcome.error())) return outcome;
    const auto& [code, message] = outcome.error();
    // Others may be at work, and what they have taken away is not damage.
    if (code == Errc::changed || code == Errc::not_found || code == Errc::not_directory) return {};
    if (code != Errc::damaged && code != Errc::system) return command_.go_past(outcome);
    damaged_.push_back(JsonObject().text("path", path).text("error", message).str());
    if (!command_.flags.json) fmt::print("damaged: {}\n", base::printable(message));
    return {};
  }

  Command& command_;
  std::uint64_t files_ = 0;
  std::uint64_t bytes_ = 0;
  std::vector<std::string> damaged_;
  Orphans orphans_;
};

}  // namespace

Result<void> check(Command& command) {
  const std::string path = command.operands.empty() ? "/" : command.operands.front();
  const auto client = command.file_system();
  TRY(client);
  Checker checker(command);
  TRY(command.for_each_entry({&path, 1}, false,
                             [&](Client& at, const Entry& entry) { return checker.check(at, entry); }));
  TRY(checker.count_orphans(**client));
  return checker.conclude();
}

}  // namespace pfs::tool
