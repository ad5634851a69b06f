#include "local_sink.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "access.hpp"
#include "compare.hpp"
#include "local_parts.hpp"

namespace pfs::cp {
namespace {

constexpr std::uint64_t writeback_bytes = std::uint64_t{8} << 20U;
constexpr unsigned private_mode = 0600;

bool replaces_file(const Making& making) {
  return making.old != nullptr && making.old->kind == Kind::file && making.old->nature == Item::Nature::ordinary;
}

class LocalSink final : public StreamSink {
 public:
  LocalSink(Publisher::Finished file, const Making& making, bool is_resumable, Publisher& publisher, Tally& tally)
      : StreamSink(file.draft.descriptor(), file.directory->shown() / file.draft.name(), tally),
        publisher_(publisher),
        file_(std::move(file)),
        source_(making.source),
        extended_(making.extended),
        preserves_(making.preserve),
        is_resumable_(is_resumable) {
    may_stall = false;
    if (replaces_file(making)) old_ = *making.old;
  }

  Result<void> fill(Source& source, const Step& progress) override {
    struct stat status{};
    if (is_resumable_ && fstat(descriptor(), &status) != 0) return local_error("read", shown());
    if (status.st_size == 0) return source.send(*this, progress);
    const off_t wanted_bytes = std::min(status.st_size, static_cast<off_t>(source.item().size));
    if (ftruncate(descriptor(), wanted_bytes) != 0 || fstat(descriptor(), &status) != 0) {
      return local_error("write", shown());
    }
    LocalPieces held(descriptor(), status, shown());
    while (true) {
      const auto piece = held.next(hashed_piece_bytes);
      TRY(piece);
      if (piece->size == 0) return copy_range(source, {piece->offset, max_file_bytes - piece->offset}, progress);
      const auto is_same = piece->data.empty() ? Result<bool>(false) : source.holds(piece->offset, piece->data);
      TRY(is_same);
      TRY(*is_same ? progress(piece->size) : copy_range(source, *piece, progress));
    }
  }

  Result<void> write(ConstBytes data) override {
    TRY(StreamSink::write(data));
    ends_in_hole_ = ends_in_hole_ && data.empty();
    // This keeps the final sync short. It neither waits nor hides an error from that sync.
    if (size % writeback_bytes < data.size()) (void)sync_file_range(descriptor(), 0, 0, SYNC_FILE_RANGE_WRITE);
    return {};
  }

  Result<void> skip(std::uint64_t bytes) override {
    size += bytes;
    ends_in_hole_ = ends_in_hole_ || bytes > 0;
    if (lseek(descriptor(), static_cast<off_t>(size), SEEK_SET) >= 0) return {};
    if (errno == EINVAL) errno = EFBIG;
    return local_error("write", shown());
  }

  // A draft that a later run may take over is written in order, so that its length tells how far it has come.
  Result<std::uint64_t> write_parts_of(Reader& source, std::size_t threads, const Step& progress) override {
    if (is_resumable_ || !file_.draft.is_unnamed()) return 0;
    auto written = write_in_parts({descriptor(), file_.directory->file_system(), shown()}, source, threads, progress);
    TRY(written);
    TRY(skip(*written));
    return written;
  }

  Result<void> commit() override {
    if (ends_in_hole_ && ftruncate(descriptor(), static_cast<off_t>(size)) != 0) return local_error("write", shown());
    // This comes before the times are set, as a write that reaches a server later would move them.
    if (!file_.directory->file_system().is_native() && !check_close(descriptor())) return local_error("write", shown());
    // No later run takes over a draft that has its final attributes, so the long wait comes before those.
    if (is_resumable_ && !sync_file(descriptor())) return local_error("sync", shown());
    file_.draft.stop_keeping();
    TRY(give_attributes());
    if (extended_) file_.directory->give_extended(descriptor(), file_.draft.name(), *extended_, source_.mode);
    file_.size = size;
    publisher_.add(std::move(file_));
    return {};
  }

  void discard() override { file_.draft.stop_keeping(); }

 private:
  [[nodiscard]] int descriptor() const { return file_.draft.descriptor(); }

  /// Puts the source's bytes in the place of what the draft has `held`.
  Result<void> copy_range(Source& source, const Reader::Piece& held, const Step& progress) {
    size = held.offset;
    TRY(skip(0));
    source.select(held.offset, held.size);
    while (true) {
      const auto piece = source.next(usual_piece_bytes);
      TRY(piece);
      if (piece->size == 0) return {};
      if (piece->data.empty()) {
        TRY(held.data.empty() ? skip(piece->size) : erase(piece->size));
      } else {
        TRY(write(piece->data));
      }
      TRY(progress(piece->size));
    }
  }

  /// As skip(), where the draft has data.
  Result<void> erase(std::uint64_t bytes) {
    const bool is_punched = fallocate(descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                      static_cast<off_t>(size), static_cast<off_t>(bytes)) == 0;
    return is_punched ? skip(bytes) : StreamSink::skip(bytes);
  }

  /// A draft that was created private gets the mode that the umask, or its directory's ACL, leaves to a new file.
  [[nodiscard]] bool take_mode_of_new_file() const {
    const LocalDirectory& directory = *file_.directory;
    const auto model = Draft::create(directory.at(), directory.file_system(), file_.draft.name(), source_.mode & 0777U);
    struct stat status{};
    return model && fstat(model->descriptor(), &status) == 0 && set_mode(descriptor(), status.st_mode & 0777U);
  }

  Result<void> give_attributes() {
    if (is_resumable_ && !preserves_ && !old_ && !take_mode_of_new_file()) {
      return local_error("give attributes to", shown());
    }
    if (old_ &&
        !inherit_access(descriptor(), file_.directory->at(), *old_, preserves_ ? &source_ : nullptr, !extended_)) {
      return local_error("keep the access rights of", shown());
    }
    if (!old_ && preserves_ && file_.directory->hands_down_acl() && !remove_acls(descriptor(), Kind::file)) {
      return local_error("give attributes to", shown());
    }
    if (preserves_ ? set_attributes(descriptor(), source_, extended_) : set_times(descriptor(), source_)) return {};
    if (!is_refusal()) return local_error("give attributes to", shown());
    // As under cp, a file system that refuses attributes still gets the data, and only -p makes that a failure.
    if (preserves_) tally().fail(local_error("give attributes to", shown()));
    return {};
  }

  Publisher& publisher_;
  Publisher::Finished file_;
  Attributes source_;
  std::optional<ExtendedAttributes> extended_;
  bool preserves_;
  bool is_resumable_;
  std::optional<Item> old_;
  bool ends_in_hole_ = false;
};

/// Where modes cannot be changed, the one that a file is created with is all that it will have.
std::optional<unsigned> mode_if_unchangeable(const Draft& draft, const Attributes& old) {
  struct stat status{};
  if (fchmod(draft.descriptor(), private_mode) == 0 || fstat(draft.descriptor(), &status) != 0) return std::nullopt;
  return status.st_gid == old.group ? old.mode & 0777U : mode_for_another_group(old.mode);
}

std::optional<Draft> create_draft(const LocalDirectory& directory, const std::string& name, const Making& making) {
  const auto create = [&](unsigned mode) { return Draft::create(directory.at(), directory.file_system(), name, mode); };
  if (making.preserve) return create(private_mode);
  if (!replaces_file(making)) return create(making.source.mode & 0777U);
  auto draft = create(private_mode);
  const auto mode = draft ? mode_if_unchangeable(*draft, making.old->attributes) : std::nullopt;
  if (!mode) return draft;
  draft.reset();
  return create(*mode);
}

}  // namespace

Result<std::unique_ptr<Sink>> create_local_file(std::shared_ptr<LocalDirectory> directory, const std::string& name,
                                                const Making& making, Debris& debris, Publisher& publisher,
                                                Tally& tally) {
  auto resumed =
      making.resuming == Resuming::any ? Draft::resume(directory->at(), directory->file_system(), name) : std::nullopt;
  debris.clear(directory->file_system(), name, Kind::file);
  const bool is_resumable = resumed.has_value();
  auto draft = is_resumable ? std::move(resumed) : create_draft(*directory, name, making);
  if (!draft) return directory->error_of("create", name);
  Publisher::Finished file{std::move(directory), *std::move(draft), making.old != nullptr};
  return {std::make_unique<LocalSink>(std::move(file), making, is_resumable, publisher, tally)};
}

}  // namespace pfs::cp
