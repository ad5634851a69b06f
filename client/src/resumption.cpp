#include "resumption.hpp"

namespace pfs::client {

Resumption::Resumption(Connection& connection, FileId draft, std::uint64_t draft_bytes, WriteStream& stream)
    : connection_(connection),
      draft_(draft),
      draft_bytes_(draft_bytes),
      stream_(stream),
      view_(connection, draft, ""),
      buffer_(std::min<std::uint64_t>(protocol::Digest::max_bytes, draft_bytes)) {
  if (draft_bytes_ > 0)
    (void)view_.refresh(0, 0);  // If that fails, the draft seems empty, and nothing in it is trusted.
}

Result<void> Resumption::edit_draft(protocol::Action action) {
  protocol::Edit edit = protocol::edit_of(draft_, std::move(action));
  edit.is_for_draft = true;
  auto pending = start_edit(connection_, std::move(edit));
  const auto edited = pending ? finish_edit(*pending) : pending.error();
  TRY(edited);
  if (edited->outcome != Errc::ok) return bare_refusal(edited->outcome);
  ++edits_;
  return {};
}

// The stream's writes all lie before the cut, so it does not matter whether they have been spliced in.
Result<void> Resumption::stop_comparing() {
  draft_bytes_ = offset_;
  return edit_draft(protocol::Resize{offset_});
}

Result<void> Resumption::advance(std::size_t bytes) {
  gathered_ += bytes;
  return gathered_ == buffer_.size() || offset_ + gathered_ >= draft_bytes_ ? settle() : Result<void>();
}

Result<void> Resumption::settle() {
  const ConstBytes data = ConstBytes(buffer_).first(std::exchange(gathered_, 0));
  const std::size_t compared = std::min<std::uint64_t>(data.size(), draft_bytes_ - std::min(draft_bytes_, offset_));
  const auto is_same = view_.holds(offset_, data.first(compared));
  // Each further lot would wait as long for that server. Damage, though, costs only the lot that it is in.
  if (!is_same && is_same.error().code != Errc::damaged) TRY(stop_comparing());
  const std::size_t kept = is_same && *is_same ? compared : 0;
  TRY(stream_.write(offset_ + kept, data.subspan(kept)));
  offset_ += data.size();
  return {};
}

Result<void> Resumption::skip(std::uint64_t bytes) {
  TRY(settle());
  const std::uint64_t end = std::min(offset_ + bytes, draft_bytes_);
  for (std::uint64_t position = offset_; position < end;) {
    const auto piece = view_.next(position, end, end);
    if (!piece || piece->size == 0 || !piece->data.empty()) {
      view_.rest();
      TRY(edit_draft(protocol::Punch{offset_, bytes}));
      break;
    }
    position += piece->size;
  }
  offset_ += bytes;
  return {};
}

}  // namespace pfs::client
