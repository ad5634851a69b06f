#include "file_state.hpp"

namespace pfs {

// The end of the hold would free the locks too, but only with the next renewal.
File::State::~State() {
  const bool has_locks = holder != protocol::HeldId{} && locker == holder;
  client::attempt([&] { (void)guarded([&] { return has_locks ? set_locks({}) : flush(); }); });
}

Error File::State::explain(const Error& error) const {
  const bool is_gone = error.code == Errc::not_found;
  return client::about_path(shown,
                            is_gone ? Error{Errc::changed, "it was removed, and our lease on it ran out"} : error);
}

Error File::State::too_large() const {
  return client::about_path(shown, {Errc::limit, "a file is smaller than 8 EiB"});
}

// ---- Writing ----

/// Runs a step of the stream, whose failure loses writes that have been accepted.
template <class Step>
Result<void> File::State::on_stream(const Step& step) {
  failure = out_of_memory();  // This stands if the step throws.
  asked_at.reset();
  const auto outcome = step();
  failure = outcome ? std::nullopt : std::optional(explain(outcome.error()));
  if (!failure) return {};
  stream.reset();
  return *failure;
}

client::WriteStream::Options File::State::stream_options() const {
  return {.striping = view.node().striping, .file = [id = file] { return Result<FileId>(id); }, .locker = locker};
}

Result<void> File::State::write(std::uint64_t offset, bmi::ConstBytes data) {
  if (offset > max_file_bytes || data.size() > max_file_bytes - offset) return too_large();
  if (data.empty()) return {};
  if (!stream) {
    std::vector<std::string> servers = view.node().servers;
    stream.emplace(connection, stream_options());
    stream->placer().prefer(std::move(servers));
    written_start = written_end = offset;
  }
  written_start = std::min(written_start, offset);
  written_end = std::max(written_end, offset + data.size());
  return on_stream([&] { return stream->write(offset, data); });
}

Result<void> File::State::flush() {
  asked_at.reset();
  if (!stream) return {};
  TRY(on_stream([this] { return stream->flush(); }));
  stream.reset();
  return {};
}

Result<std::uint64_t> File::State::append(bmi::ConstBytes data) {
  if (data.size() > max_append_bytes) return client::about_path(shown, {Errc::limit, "an append has at most 64 MiB"});
  TRY(flush());
  if (data.empty()) {
    TRY(refresh(0, 0));
    return view.node().size;
  }
  static_assert(max_append_bytes <= client::max_segment_bytes);
  client::WriteStream::Options options = stream_options();
  options.mode = protocol::Splice::Mode::append;
  options.reread = [data](std::uint64_t offset, bmi::Bytes room) -> Result<void> {
    std::ranges::copy(data.subspan(offset, room.size()), room.begin());
    return {};
  };
  client::WriteStream single(connection, std::move(options));
  single.placer().prefer(view.node().servers);
  const auto written = single.write(0, data);
  const auto offset = written ? single.flush() : written.error();
  return offset ? offset : explain(offset.error());
}

Result<void> File::State::edit(protocol::Action action) {
  TRY(flush());
  auto pending = client::start_edit(connection, protocol::edit_of(file, std::move(action), locker));
  const auto edited = pending ? client::finish_edit(*pending) : pending.error();
  if (!edited) return explain(edited.error());
  return edited->outcome == Errc::ok ? Result<void>() : explain(bare_refusal(edited->outcome));
}

// ---- Reading ----

Result<void> File::State::refresh(std::uint64_t offset, std::uint64_t size) {
  const rpc::Instant now = connection.runtime().now();
  TRY(view.refresh(offset, size));
  asked_at = now;
  return {};
}

Result<std::size_t> File::State::read(std::uint64_t offset, bmi::Bytes room) {
  const std::uint64_t end = offset + std::min<std::uint64_t>(room.size(), UINT64_MAX - offset);
  if (stream && offset < written_end && end > written_start) TRY(flush());
  if (!is_fresh() || end > view.node().size) TRY(refresh(offset, room.size()));
  auto count = view.read(offset, room);
  if (!count || *count == room.size() || !stream || written_end <= offset + *count) return count;
  TRY(flush());  // The file ends where it does only because our writes further on are not part of it yet.
  return read(offset, room);
}

// ---- Locks ----

Result<void> File::State::send_locks(protocol::SetLocks action) {
  TRY(flush());
  auto changed = client::change_and_describe(connection, {protocol::edit_of(file, std::move(action), locker)}, {file});
  if (!changed) return explain(changed.error());
  if (protocol::Found& found = changed->described.front(); found.outcome == Errc::ok) view.note(std::move(found.node));
  return {};
}

Result<void> File::State::set_locks(std::span<const Lock> locks) {
  if (locks.size() > max_locks) return client::about_path(shown, fail(Errc::limit, "a file takes {} locks", max_locks));
  if (!std::ranges::all_of(locks, [](const Lock& lock) { return protocol::is_valid(lock); })) {
    return client::about_path(shown, {Errc::invalid_argument, "a lock has at least one byte, within 8 EiB"});
  }
  if (holder == protocol::HeldId{}) {
    const protocol::HeldId drawn{connection.runtime().random() | 1U};
    auto hold = connection.lease().hold(drawn);
    if (!hold) return explain(hold.error());
    holder = drawn;
    holder_hold = *std::move(hold);
  }
  // If the outcome is in doubt, or a step throws, only the end of this holder makes sure that it has no locks.
  client::Lease::Hold hold = std::move(holder_hold);
  const protocol::HeldId own = std::exchange(holder, {});
  auto outcome = client::catching([&] { return send_locks({own, {locks.begin(), locks.end()}}); });
  if (!outcome && outcome.error().code != Errc::locked) {
    if (locker != protocol::HeldId{}) failure = outcome.error();
    return outcome;
  }
  holder = own;
  holder_hold = std::move(hold);
  if (outcome) locker = locks.empty() ? protocol::HeldId{} : own;
  view.set_locker(locker);
  return outcome;
}

Result<std::optional<Lock>> File::State::find_lock(const Lock& wanted) {
  const auto reply = connection.ask_keeper(protocol::FindLock{file, holder, wanted});
  if (!reply) return explain(reply.error());
  if (reply->outcome != Errc::ok) return explain(bare_refusal(reply->outcome));
  return reply->obstacle;
}

}  // namespace pfs
