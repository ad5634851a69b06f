// check: reads every block, and counts or reclaims what no file has. recover: accepts a restored namespace first.
#include <base/text.hpp>
#include <map>
#include <protocol/fail.hpp>

#include "health.hpp"
#include "walk.hpp"

namespace pfs::tool {
namespace {

class Checker final : public Visitor {
 public:
  Checker(Command& command, Client& client) : command_(command), client_(client) {}

  Result<void> check(const std::string& path) {
    // With the wrong namespace, sound files look damaged and their successors look like orphans.
    auto history = client_.check_history();
    if (!history && history.error().code != Errc::damaged) return history;
    const auto before = client_.status();
    TRY(before);
    bool is_whole = false;
    TRY(command_.for_each_entry({&path, 1}, false, [&](Client& client, const cli::Match& match) {
      is_whole = match.path() == "/";
      return walk(client, match, Contents::include, *this);
    }));
    if (const auto sound = history ? client_.check_namespace() : history; !sound) {
      if (sound.error().code != Errc::damaged) return sound;
      is_namespace_damaged_ = true;
      note_damage(sound.error(), "/");
    }
    if (is_namespace_damaged_) return conclude();
    if (is_whole && command_.status() == base::Exit::success) TRY(command_.go_past(client_.note_check(*before)));
    TRY(count_orphans());
    return conclude();
  }

  Result<Descend> visit(const Directory& parent, Entry& entry, std::string_view path) override {
    if (entry.kind != Kind::file) return Descend::yes;
    if (has_been_read(entry)) return Descend::no;
    const FileId file = entry.id;
    const std::uint32_t other_names = entry.links - 1;
    const auto read = read_all(parent, std::move(entry), path);
    if (read && other_names > 0) names_left_.emplace(file, other_names);
    if (!read && read.error().code == Errc::unavailable) ++unread_;
    if (!read) TRY(on_failure(read.error(), path));
    return Descend::no;
  }

  Result<void> on_failure(const Error& error, std::string_view path) override {
    // Others may be at work, and what they have taken away is not damage.
    if (error.code == Errc::changed || error.code == Errc::not_found || error.code == Errc::not_directory) return {};
    if (error.code != Errc::damaged) return command_.go_past(error);
    note_damage(error, path);
    return {};
  }

 private:
  /// Whether it was found sound under another name. A damaged file is read under each, so that all are listed.
  bool has_been_read(const Entry& entry) {
    const auto found = names_left_.find(entry.id);
    if (found == names_left_.end()) return false;
    if (--found->second == 0) names_left_.erase(found);
    return true;
  }

  Result<void> read_all(const Directory& parent, Entry entry, std::string_view path) {
    ++files_;
    bytes_ += entry.size;
    auto reader = client_.read(parent, std::move(entry));
    TRY(reader);
    while (true) {
      const auto piece = reader->next();
      TRY(piece);
      if (piece->size == 0) break;
    }
    const auto bad_copies = reader->check_copies();
    TRY(bad_copies);
    bad_copies_ += *bad_copies;
    if (*bad_copies > 0 && !command_.flags.json) fmt::print("has a bad copy: {}\n", base::printable(path));
    return {};
  }

  void note_damage(const Error& error, std::string_view path) {
    damaged_.push_back(JsonObject().text("path", path).text("error", error.message).str());
    if (!command_.flags.json) fmt::print("damaged: {}\n", base::printable(error.message));
  }

  Result<void> count_orphans() {
    const auto status = client_.status();
    TRY(status);
    report_troubles(command_, *status);
    reclaims_ = command_.flags.reclaim && damaged_.empty() && command_.status() == base::Exit::success;
    for (const ServerStatus& server : status->servers) {
      if (server.state != ServerState::up && server.state != ServerState::failing) continue;
      const auto found = client_.find_orphans(server.name, reclaims_);
      if (!found) command_.fail(found.error());
      if (!found) continue;
      orphans_.objects += found->objects;
      orphans_.bytes += found->bytes;
      orphans_.uploading += found->uploading;
    }
    return {};
  }

  [[nodiscard]] std::string_view fate_of_orphans() const {
    if (orphans_.objects == 0) return "";
    if (reclaims_) return ": removed";
    return damaged_.empty() && command_.status() == base::Exit::success ? ": --reclaim removes them"
                                                                        : ": kept until a check finds nothing wrong";
  }

  Result<void> conclude() const {
    if (command_.flags.json) {
      JsonObject object;
      object.raw("files", files_).raw("bytes", bytes_).raw("damaged", json_array(damaged_));
      object.raw("orphans", orphans_.objects).raw("orphan_bytes", orphans_.bytes).raw("reclaimed", reclaims_);
      fmt::print(
          "{}\n",
          object.raw("uploading", orphans_.uploading).raw("unread", unread_).raw("bad_copies", bad_copies_).str());
    } else {
      fmt::print("{} files, {}: {} damaged\n", files_, base::format_size(bytes_), damaged_.size());
      if (unread_ > 0) fmt::print("{} could not be read, for want of a server\n", counted(unread_, "file", "files"));
      if (!is_namespace_damaged_) {
        fmt::print("{} orphans, {}{}\n", orphans_.objects, base::format_size(orphans_.bytes), fate_of_orphans());
      }
      if (orphans_.uploading > 0) fmt::print("{} objects are still being written\n", orphans_.uploading);
    }
    if (damaged_.empty() && bad_copies_ > 0) {
      return fail(Errc::damaged,
                  "{} bad, and every file can be read; `pfs repair` waits for the mending and, if it cannot, write "
                  "those files anew",
                  counted(bad_copies_, "copy is", "copies are"));
    }
    if (damaged_.empty()) return {};
    if (is_namespace_damaged_) return Error{Errc::damaged, "the namespace is damaged, so nothing is reclaimed"};
    return fail(Errc::damaged, "{} damaged; copy each in again or, if its data is lost for good, remove it",
                damaged_.size());
  }

  Command& command_;
  Client& client_;
  std::uint64_t files_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t unread_ = 0;
  std::uint64_t bad_copies_ = 0;                ///< In files that could be read whole.
  std::map<FileId, std::uint32_t> names_left_;  ///< Of sound files with hard links: those that the walk may yet meet.
  std::vector<std::string> damaged_;
  bool is_namespace_damaged_ = false;
  bool reclaims_ = false;
  Orphans orphans_;
};

}  // namespace

Result<void> check(Command& command) {
  const auto client = command.file_system();
  TRY(client);
  return Checker(command, **client).check(command.operands.empty() ? "/" : command.operands.front());
}

Result<void> recover(Command& command) {
  const auto addresses = command.addresses();
  TRY(addresses);
  const auto client = command.file_system();
  TRY(client);
  TRY((*client)->recover());
  if (!command.flags.json) fmt::print("the namespace is accepted as it is\n");
  return Checker(command, **client).check(*addresses + "/");
}

}  // namespace pfs::tool
