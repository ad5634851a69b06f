#include "write_stream.hpp"

namespace pfs::client {
namespace {

/// A segment whose bytes must be kept is smaller, and smaller still when other transfers share the client's memory.
constexpr std::uint64_t max_kept_segment_bytes = std::uint64_t{16} << 20U;
constexpr std::uint64_t min_kept_segment_bytes = std::uint64_t{2} << 20U;
/// How many may be on their way to a commit while the next one fills.
constexpr std::size_t max_ended_segments = 2;

}  // namespace

WriteStream::WriteStream(Connection& connection, Options options)
    : connection_(connection), options_(std::move(options)), placer_(connection, options_.striping) {}

std::uint64_t WriteStream::next_capacity() const {
  if (options_.reread) return max_segment_bytes;
  const std::uint64_t share = max_kept_segment_bytes / connection_.transfers().count();
  return std::max(share / min_kept_segment_bytes, std::uint64_t{1}) * min_kept_segment_bytes;
}

// ---- Filling ----

void WriteStream::end_segment() {
  if (!filling_.empty() && filling_.front().bytes() > 0) {
    filling_.front().close();
    ended_.splice(ended_.end(), filling_);
    has_several_segments_ = true;
  }
  filling_.clear();
}

Result<Bytes> WriteStream::room(std::optional<std::size_t> wanted) {
  if (!filling_.empty() && filling_.front().is_full()) {
    end_segment();
    while (ended_.size() > max_ended_segments) TRY(step(Pace::wait));
  }
  if (filling_.empty()) filling_.emplace_back(connection_, placer_, options_.reread, next_capacity());
  return filling_.front().room(wanted);
}

Result<void> WriteStream::advance(std::uint64_t offset, std::size_t bytes) {
  if (bytes == 0) return {};
  NewSegment& segment = filling_.front();
  const std::uint64_t before = segment.bytes();
  TRY(segment.advance(offset, bytes));
  if (before / protocol::chunk_bytes == segment.bytes() / protocol::chunk_bytes) return {};
  if (!ended_.empty()) segment.share_window_with(ended_.back());
  if (segment.bytes() > segment.capacity() / 2) placer_.ask_ahead(segment.capacity());
  return move_on();
}

Result<void> WriteStream::write(std::uint64_t offset, ConstBytes data) {
  while (!data.empty()) {
    const auto space = room(data.size());
    TRY(space);
    const std::size_t count = std::min(space->size(), data.size());
    std::memcpy(space->data(), data.data(), count);
    TRY(advance(offset, count));
    offset += count;
    data = data.subspan(count);
  }
  return {};
}

// ---- Committing ----

Result<bool> WriteStream::step(Pace pace) {
  NewSegment& oldest = ended_.front();
  if (!splice_) {
    if (pace == Pace::wait) {
      for (NewSegment& segment : ended_) TRY(segment.poll());  // So that their seals overlap.
      TRY(oldest.wait());
    }
    auto is_ready = oldest.poll();
    if (!is_ready || !*is_ready) return is_ready;
    const auto file = options_.file();
    TRY(file);
    protocol::Edit edit = protocol::edit_of(
        *file, protocol::Splice{oldest.describe(), options_.mode, options_.copied_at}, options_.locker);
    edit.is_for_draft = options_.is_for_draft;
    auto pending = start_edit(connection_, std::move(edit));
    TRY(pending);
    splice_.emplace(*std::move(pending));
    return true;
  }
  if (pace == Pace::poll && !splice_->call()->is_settled()) return false;
  const auto edited = finish_edit(*splice_);
  splice_.reset();
  TRY(edited);
  if (edited->outcome == Errc::upload_lost) {
    TRY(oldest.note_lost(bare_refusal(edited->outcome)));
    return true;
  }
  if (edited->outcome != Errc::ok) return bare_refusal(edited->outcome);
  last_value_ = edited->value;
  ++splices_;
  oldest.note_committed();
  ended_.pop_front();
  return true;
}

Result<void> WriteStream::move_on() {
  for (NewSegment& segment : ended_) {
    if (!splice_ || &segment != &ended_.front()) TRY(segment.poll());
  }
  while (!ended_.empty()) {
    const auto has_moved = step(Pace::poll);
    TRY(has_moved);
    if (!*has_moved) break;
  }
  return {};
}

Result<std::uint64_t> WriteStream::flush() {
  end_segment();
  placer_.forget_asked();
  while (!ended_.empty()) TRY(step(Pace::wait));
  placer_.rest();
  return last_value_;
}

Result<Result<void>> WriteStream::finish_with(const std::function<Result<void>(protocol::NewData)>& commit) {
  if (filling_.empty()) return commit({});
  NewSegment& segment = filling_.front();
  segment.close();
  while (true) {
    TRY(segment.wait());
    Result<void> outcome = commit(segment.describe());
    if (outcome) segment.note_committed();
    if (outcome || outcome.error().code != Errc::upload_lost) return outcome;
    TRY(segment.note_lost(bare_refusal(Errc::upload_lost)));
  }
}

}  // namespace pfs::client
