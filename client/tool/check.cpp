// check: reads every block, and counts or reclaims what no file has. recover: accepts a restored namespace first.
#include <base/text.hpp>
#include <protocol/fail.hpp>

#include "command.hpp"
#include "json.hpp"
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
    TRY(command_.for_each_entry({&path, 1}, false, [this](Client& client, const cli::Match& match) {
      return walk(client, match, Contents::include, *this);
    }));
    if (const auto sound = history ? client_.check_namespace() : history; !sound) {
      if (sound.error().code != Errc::damaged) return sound;
      is_namespace_damaged_ = true;
      note_damage(sound.error(), "/");
    }
    reclaims_ = command_.flags.reclaim && damaged_.empty() && command_.status() == base::Exit::success;
    if (!is_namespace_damaged_) TRY(count_orphans());
    return conclude();
  }

  Result<Descend> visit(const Directory& parent, Entry& entry, std::string_view path) override {
    if (entry.kind != Kind::file) return Descend::yes;
    if (const auto read = read_all(parent, std::move(entry)); !read) TRY(on_failure(read.error(), path));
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
  Result<void> read_all(const Directory& parent, Entry entry) {
    ++files_;
    bytes_ += entry.size;
    auto reader = client_.read(parent, std::move(entry));
    TRY(reader);
    while (true) {
      const auto piece = reader->next();
      TRY(piece);
      if (piece->size == 0) return {};
    }
  }

  void note_damage(const Error& error, std::string_view path) {
    damaged_.push_back(JsonObject().text("path", path).text("error", error.message).str());
    if (!command_.flags.json) fmt::print("damaged: {}\n", base::printable(error.message));
  }

  Result<void> count_orphans() {
    for (const ServerConfig& server : client_.config().servers) {
      const auto found = client_.find_orphans(server.name, reclaims_);
      if (!found) TRY(command_.go_past(found.error()));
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
      fmt::print("{}\n", object.raw("uploading", orphans_.uploading).str());
    } else {
      fmt::print("{} files, {}: {} damaged\n", files_, base::format_size(bytes_), damaged_.size());
      if (!is_namespace_damaged_) {
        fmt::print("{} orphans, {}{}\n", orphans_.objects, base::format_size(orphans_.bytes), fate_of_orphans());
      }
      if (orphans_.uploading > 0) fmt::print("{} objects are still being written\n", orphans_.uploading);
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
