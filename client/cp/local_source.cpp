#include "local_source.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <protocol/rules.hpp>
#include <thread>

#include "access.hpp"
#include "compare.hpp"
#include "extended.hpp"

namespace pfs::cp {
namespace {

/// The clock that stamps files ticks at least every 10 ms.
constexpr int most_milliseconds_to_a_tick = 20;

class LocalSource final : public Source {
 public:
  LocalSource(base::Descriptor file, const struct stat& status, Item item, ShownPath shown)
      : file_(std::move(file)),
        status_(status),
        item_(std::move(item)),
        shown_(std::move(shown)),
        pieces_(file_.get(), status, shown_) {}

  [[nodiscard]] const Item& item() const override { return item_; }

  Result<ExtendedAttributes> extended_attributes() override {
    if (item_.extended_attributes == 0) return ExtendedAttributes();
    auto found = read_extended(file_.get(), is_portable);
    if (!found) return local_error("read the extended attributes of", shown_);
    return *std::move(found);
  }

  Result<void> send(Sink& sink, const Step& progress) override {
    TRY(send_descriptor(file_.get(), status_, shown_, sink, progress));
    return check_unchanged();
  }

  // A smaller file may be one of /proc or /sys, which read differently each time.
  [[nodiscard]] Reread rereader() override {
    if (item_.nature != Item::Nature::ordinary || item_.size <= max_inline_bytes) return {};
    return [this](std::uint64_t offset, Bytes room) -> Result<void> {
      const auto is_whole = read_at(file_.get(), offset, room, shown_);
      TRY(is_whole);
      // This may come during the commit, when send() has made its own check.
      return *is_whole ? check_unchanged() : changed_under_copy(shown_);
    };
  }

  void select(std::uint64_t offset, std::uint64_t size) override { pieces_.select(offset, size); }

  Result<Reader::Piece> next(std::size_t piece_bytes) override {
    auto piece = pieces_.next(piece_bytes);
    if (piece && piece->size == 0) TRY(check_unchanged());
    return piece;
  }

  Result<bool> holds(std::uint64_t offset, ConstBytes data) override {
    buffer_.resize(usual_piece_bytes);
    while (!data.empty()) {
      const Bytes ours = std::span(buffer_).first(std::min(buffer_.size(), data.size()));
      const auto is_whole = read_at(file_.get(), offset, ours, shown_);
      TRY(is_whole);
      if (!*is_whole || std::memcmp(ours.data(), data.data(), ours.size()) != 0) return false;
      offset += ours.size();
      data = data.subspan(ours.size());
    }
    return true;
  }

 private:
  [[nodiscard]] Result<void> check_unchanged() const {
    if (item_.nature != Item::Nature::ordinary) return {};
    struct stat status{};
    if (fstat(file_.get(), &status) != 0) return local_error("read", shown_);
    Item now;
    describe(now, status);
    // A writer can put the time back, but not that of the last status change. Losing a name moves that one too.
    const bool is_touched = now.status_changed != item_.status_changed && status.st_nlink == status_.st_nlink;
    if (now.size == item_.size && now.attributes.modified == item_.attributes.modified && !is_touched) return {};
    return changed_under_copy(shown_);
  }

  base::Descriptor file_;
  struct stat status_;
  Item item_;
  ShownPath shown_;
  LocalPieces pieces_;
  std::vector<std::byte> buffer_;
};

/// A second change within one tick of the clock leaves a file's time as it is. So one that has only just changed is
/// read after that tick, and then any later change shows.
Time await_tick_after(Time modified) {
  Time past = just_past();
  if (past >= modified || modified > protocol::time_now()) return past;
  for (int waited = 0; past < modified && waited < most_milliseconds_to_a_tick; ++waited) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    past = just_past();
  }
  return past;
}

/// The same, where times go in steps of whole seconds.
Time await_step_after(Time modified, std::int64_t step_seconds) {
  constexpr int pause_milliseconds = 10;
  const auto end_of_last_step = [&] {
    const std::int64_t now = just_past().seconds;
    return Time{now - now % step_seconds - 1, 999'999'999};
  };
  Time past = end_of_last_step();
  if (modified > protocol::time_now()) return past;
  const std::int64_t most_milliseconds = step_seconds * 1000 + most_milliseconds_to_a_tick;
  for (int waited = 0; past < modified && waited < most_milliseconds; waited += pause_milliseconds) {
    std::this_thread::sleep_for(std::chrono::milliseconds(pause_milliseconds));
    past = end_of_last_step();
  }
  return past;
}

}  // namespace

Result<std::unique_ptr<Source>> open_local_file(const LocalDirectory& directory, const Item& file) {
  const bool is_input = file.nature == Item::Nature::standard_input;
  // Without O_NONBLOCK, opening a pipe would wait for its writer, deaf to an interrupt.
  const int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | (file.followed ? 0 : O_NOFOLLOW);
  base::Descriptor opened(is_input ? dup(STDIN_FILENO) : openat(directory.at(), file.name.c_str(), flags));
  struct stat status{};
  if (!opened || fstat(opened.get(), &status) != 0) return directory.error_of("open", file.name);
  ShownPath shown = directory.shown() / file.name;
  if (file.nature == Item::Nature::ordinary && !S_ISREG(status.st_mode)) {
    return fail(Errc::changed, "{}: it was replaced while it was being copied", shown.text());
  }
  Item item = file;
  describe(item, status);
  if (item.identity() != file.identity() || item.status_changed != file.status_changed) item.extended_attributes = 1;
  if (is_input) {
    item.nature = file.nature;
    item.attributes = file.attributes;
  }
  if (item.nature != Item::Nature::ordinary) {
    item.seen = just_past();
  } else if (!drop_acl_mask(opened.get(), item.attributes)) {
    return directory.error_of("read the ACL of", file.name);
  } else if (item.attributes.modified.nanoseconds == 0 && item.status_changed.nanoseconds == 0) {
    // No program can choose the second of these times, so the file system keeps only seconds. FAT keeps even ones.
    item.seen = await_step_after(item.attributes.modified, directory.file_system().is_native() ? 1 : 2);
  } else {
    item.seen = await_tick_after(item.attributes.modified);
  }
  return {std::make_unique<LocalSource>(std::move(opened), status, std::move(item), std::move(shown))};
}

}  // namespace pfs::cp
