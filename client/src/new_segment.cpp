#include "new_segment.hpp"

namespace pfs::client {
namespace {

using namespace std::chrono_literals;
using Trouble = ServerList::Trouble;

/// How often a segment may be lost to a restart or the end of a lease. The pauses between add up to seven seconds, and
/// the keeper learns of a restart within one.
constexpr unsigned max_losses = 16;
/// After so many it is not left to the keeper to notice what is wrong with the server.
constexpr unsigned losses_before_avoiding = 10;
/// How many servers may fail it otherwise.
constexpr unsigned max_failures = 64;
/// How often one server may lack room for it. Each try leaves garbage, whose collection looks like room for the next.
constexpr std::ptrdiff_t max_tries_on_full_server = 3;

void forget_fullness(ServerList& servers) {
  for (const std::string& name : servers.with(Trouble::full)) servers.note(name, Trouble::none);
}

}  // namespace

bool NewSegment::is_full() const {
  // The piece that is still growing, and the next, may each become an extent.
  return bytes_ == capacity_ || extents_.size() + 2 > protocol::max_splice_extents ||
         pieces_ + 2 > protocol::max_splice_pieces;
}

// ---- Filling ----

Result<Bytes> NewSegment::room(std::optional<std::size_t> wanted) {
  if (!upload_ && !head_buffer_) {
    if (wanted && *wanted <= max_inline_bytes - bytes_) {
      small_head_.resize(bytes_ + *wanted);
      head_ = small_head_;
    } else {
      auto buffer = connection_.caller().pool().take();
      TRY(buffer);
      head_buffer_ = *std::move(buffer);
      head_ = head_buffer_.bytes().first(2 * max_inline_bytes);
      std::ranges::copy(std::exchange(small_head_, {}), head_.begin());
    }
  }
  const auto space = upload_ ? upload_->room() : head_.subspan(bytes_);
  TRY(space);
  return space->first(std::min<std::uint64_t>(space->size(), capacity_ - bytes_));
}

void NewSegment::end_piece() {
  if (piece_.length == 0) return;
  if (extents_.empty() || !protocol::extend(extents_.back(), piece_)) extents_.push_back(piece_);
  ++pieces_;
  piece_ = {};
}

Result<void> NewSegment::advance(std::uint64_t offset, std::size_t bytes) {
  if (piece_.length == 0 || piece_.end() != offset) {
    end_piece();
    piece_ = {.offset = offset, .source = bytes_};
  }
  piece_.length += bytes;
  bytes_ += bytes;
  if (!upload_) return bytes_ > max_inline_bytes ? upload(std::nullopt) : Result<void>();
  upload_->advance(bytes);
  return upload_->failure() ? upload(upload_->failure()) : Result<void>();
}

void NewSegment::share_window_with(NewSegment& earlier) {
  if (!upload_ || !earlier.upload_) return;
  while (earlier.upload_->writes_in_flight() > upload_->free_window()) earlier.upload_->await_oldest();
}

void NewSegment::close() {
  end_piece();
  is_closed_ = true;
  if (upload_) upload_->close();
}

// ---- Finishing ----

Result<bool> NewSegment::poll() {
  if (!upload_) return true;
  upload_->poll();
  if (upload_->failure()) TRY(upload(upload_->failure()));
  return upload_->is_sealed();
}

Result<void> NewSegment::wait() {
  while (upload_ && !upload_->is_sealed()) {
    upload_->wait();
    if (upload_->failure()) TRY(upload(upload_->failure()));
  }
  return {};
}

protocol::NewData NewSegment::describe() const {
  if (upload_) return {upload_->id(), bytes_, {}, extents_};
  const ConstBytes contents = head_.first(bytes_);
  return {protocol::SegmentId::none, bytes_, {contents.begin(), contents.end()}, extents_};
}

Result<void> NewSegment::note_lost(const Error& error) {
  return upload_ ? upload(SegmentUpload::Failure{error}) : error;
}

void NewSegment::note_committed() {
  if (upload_) upload_->note_committed();
}

// ---- Sending it, and sending it again ----

Result<void> NewSegment::judge(const SegmentUpload::Failure& failure) {
  const Errc code = failure.error.code;
  if (code == Errc::cancelled) return failure.error;
  if (code == Errc::upload_lost || code == Errc::wrong_server) {
    if (++losses_ > max_losses) return failure.error;
    if (losses_ > losses_before_avoiding) connection_.servers().note(failure.server, Trouble::failed);
    connection_.runtime().sleep(std::min<rpc::Duration>(500us * (1 << losses_), 1s));
    return {};
  }
  if (++failures_ > max_failures) return failure.error;
  if (failure.is_final && code != Errc::no_space) {
    // It was chosen as the last resort, but one that was full may have room by now.
    if (has_retried_full_ || connection_.servers().with(Trouble::full).empty()) return failure.error;
    has_retried_full_ = true;
    forget_fullness(connection_.servers());
  }
  if (code == Errc::no_space) {
    lack_of_space_ = failure.error;
    full_servers_.push_back(failure.server);
    if (std::ranges::count(full_servers_, failure.server) >= max_tries_on_full_server) return failure.error;
  } else {
    failed_servers_.push_back(failure.server);
  }
  connection_.servers().note(failure.server, code == Errc::no_space ? Trouble::full : Trouble::failed);
  return {};
}

// Those that were full are tried again once the keeper has freed room, and once more in any case.
Result<std::unique_ptr<SegmentUpload>> NewSegment::place() {
  const auto keep = reread_ ? SegmentUpload::Keep::nothing : SegmentUpload::Keep::bytes;
  const rpc::Duration timeout = connection_.config().network.timeout;
  rpc::Backoff wait_for_servers(connection_.runtime(), timeout);
  // The longest wait is for the grace time after the keeper's start.
  for (rpc::Backoff backoff(connection_.runtime(), 2 * timeout);;) {
    auto placed = placer_.place(is_closed_ ? bytes_ : capacity_, keep, failed_servers_);
    if (!placed && placed.error().code == Errc::unavailable) {
      if (wait_for_servers.pause()) continue;
      return Error{Errc::unreachable, placed.error().message};
    }
    const bool is_being_freed = !placed && placed.error().code == Errc::busy;
    if (!is_being_freed && (!placed || *placed)) return placed;
    const bool goes_on = is_being_freed ? backoff.pause() : !std::exchange(has_retried_full_, true);
    if (!goes_on) return lack_of_space_.value_or(Error{Errc::no_space, "no server that is up has room"});
    placer_.note_lack_of_room();
    forget_fullness(connection_.servers());
  }
}

Result<void> NewSegment::upload(std::optional<SegmentUpload::Failure> failure) {
  while (true) {
    if (failure) {
      placer_.forget_asked();
      if (upload_) upload_->let_go();  // Its objects may be what fills the disk.
      TRY(judge(*failure));
      if (failure->error.code == Errc::no_space) {
        connection_.lease().report_releases();
        placer_.note_lack_of_room();
      }
    }
    auto placed = place();
    TRY(placed);
    std::unique_ptr<SegmentUpload> fresh = *std::move(placed);
    TRY(upload_ && reread_ ? read_again_to(*fresh) : copy_kept_to(*fresh));
    failure = fresh->failure();
    if (failure) continue;
    if (is_closed_) fresh->close();
    upload_ = std::move(fresh);
    head_ = {};
    head_buffer_ = {};
    return {};
  }
}

Result<void> NewSegment::copy_kept_to(SegmentUpload& fresh) const {
  for (std::uint64_t done = 0; done < bytes_ && !fresh.failure();) {
    const auto space = fresh.room();
    TRY(space);
    const ConstBytes kept = upload_ ? upload_->kept_bytes(done) : head_.first(bytes_).subspan(done);
    const std::size_t count = std::min(space->size(), kept.size());
    std::memcpy(space->data(), kept.data(), count);
    fresh.advance(count);
    done += count;
  }
  return {};
}

Result<void> NewSegment::read_again_to(SegmentUpload& fresh) const {
  const auto read_piece = [&](const protocol::Extent& piece) -> Result<void> {
    for (std::uint64_t done = 0; done < piece.length && !fresh.failure();) {
      const auto space = fresh.room();
      TRY(space);
      const Bytes part = space->first(std::min<std::uint64_t>(space->size(), piece.length - done));
      TRY(reread_(piece.offset + done, part));
      fresh.advance(part.size());
      done += part.size();
    }
    return {};
  };
  for (const protocol::Extent& extent : extents_) {
    for (std::uint32_t index = 0; index < extent.count; ++index) TRY(read_piece(extent.piece(index)));
  }
  return read_piece(piece_);
}

}  // namespace pfs::client
