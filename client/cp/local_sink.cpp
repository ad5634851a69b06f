#include "local_sink.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "access.hpp"

namespace pfs::cp {
namespace {

constexpr std::uint64_t writeback_bytes = std::uint64_t{8} << 20U;
constexpr unsigned private_mode = 0600;

bool replaces_file(const Making& making) {
  return making.old != nullptr && making.old->kind == Kind::file && making.old->nature == Item::Nature::ordinary;
}

class LocalSink final : public StreamSink {
 public:
  LocalSink(Publisher::Finished file, const Making& making, Publisher& publisher, Tally& tally)
      : StreamSink(file.draft.descriptor(), file.directory->shown() / file.draft.name(), tally),
        publisher_(publisher),
        file_(std::move(file)),
        source_(making.source),
        preserves_(making.preserve) {
    may_stall = false;
    if (replaces_file(making)) old_ = *making.old;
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

  Result<void> commit() override {
    if (ends_in_hole_ && ftruncate(descriptor(), static_cast<off_t>(size)) != 0) return local_error("write", shown());
    // This comes before the times are set, as a write that reaches a server later would move them.
    if (!file_.directory->file_system().is_native() && !check_close(descriptor())) return local_error("write", shown());
    TRY(give_attributes());
    file_.size = size;
    publisher_.add(std::move(file_));
    return {};
  }

 private:
  [[nodiscard]] int descriptor() const { return file_.draft.descriptor(); }

  Result<void> give_attributes() {
    if (old_ && !inherit_access(descriptor(), file_.directory->at(), *old_, preserves_ ? &source_ : nullptr)) {
      return local_error("keep the access rights of", shown());
    }
    if (!old_ && preserves_ && file_.directory->hands_down_acl() && !remove_acls(descriptor(), Kind::file)) {
      return local_error("give attributes to", shown());
    }
    if (preserves_ ? set_attributes(descriptor(), source_) : set_times(descriptor(), source_)) return {};
    if (!is_refusal()) return local_error("give attributes to", shown());
    // As under cp, a file system that refuses attributes still gets the data, and only -p makes that a failure.
    if (preserves_) tally().fail(local_error("give attributes to", shown()));
    return {};
  }

  Publisher& publisher_;
  Publisher::Finished file_;
  Attributes source_;
  bool preserves_;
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
                                                const Making& making, Publisher& publisher, Tally& tally) {
  auto draft = create_draft(*directory, name, making);
  if (!draft) return directory->error_of("create", name);
  Publisher::Finished file{std::move(directory), *std::move(draft), making.old != nullptr};
  return {std::make_unique<LocalSink>(std::move(file), making, publisher, tally)};
}

}  // namespace pfs::cp
