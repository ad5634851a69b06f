#include "channel/channel.hpp"

#include <base/check.hpp>
#include <base/text.hpp>

namespace bmi::core {

Channel::Channel(Runtime& runtime, ChannelLists& lists, ChannelEvents& events, const ChannelEnds& settled)
    : ends(settled), runtime_(runtime), lists_(lists), events_(events) {}

// ---- Operations ----

void Channel::submit(Op& op) {
  op.holder = this;
  switch (op.kind) {
    case Op::Kind::receive: return receiver_.post(op);
    case Op::Kind::get: return rendezvous_.receiver().start_get(op);
    case Op::Kind::exposure: return rendezvous_.exposures().open(op);
    case Op::Kind::send:
    case Op::Kind::unexpected:
    case Op::Kind::put: return sender_.post(op);
  }
}

void Channel::post(Op& op) {
  submit(op);
  if (op.is_inbound() || op.kind == Op::Kind::exposure) return;
  const bool is_first = sent_in_round_ != runtime_.clock.round();
  sent_in_round_ = runtime_.clock.round();
  if (!is_first && stream_.unsent() < links_.batch_bytes()) {
    lists_.dirty.add(*this);
  } else {
    send_now();
  }
  steady_ = is_steady();
}

void Channel::send_now() {
  if (sender_.has_queued()) mark_dirty();
  if (!is_up()) return;
  stream_.transmit(*links_.carrier());
  links_.carrier()->flush();
  sender_.complete_left();
}

[[gnu::flatten]] void Channel::send_batch() noexcept {
  try {
    send_now();
    steady_ = steady_ && links_.carrier()->is_clear();
  } catch (const std::bad_alloc&) {
    on_out_of_memory();
  }
}

bool Channel::is_steady() const {
  const bool is_running = life_.is_open() && !life_.has_peer_said_goodbye() && is_up();
  if (!is_running || !links_.carrier()->is_clear() || sender_.has_queued()) return false;
  return stream_.sent() == stream_.left() && stream_.is_between_records() && !stream_.must_acknowledge();
}

void Channel::cancel(Op& op, Error why) {
  if (op.in_transfer.is_linked()) {
    rendezvous_.cancel(op, std::move(why));
  } else if (op.kind == Op::Kind::receive) {
    end(op, std::move(why));
  } else {
    sender_.cancel(op, std::move(why));
  }
  mark_dirty();
}

void Channel::cancel_all(std::optional<PeerId> only, const Error& why) {
  for (Op* op : operations()) {
    // The end of an exposure may have ended the peer's puts into it.
    if (op->state != Op::State::done && (!only || op->peer == *only)) cancel(*op, why);
  }
}

void Channel::force(Op& op) {
  if (has_failed()) return;  // It ends all its operations at the next pump.
  if (!op.is_inbound()) rendezvous_.sender().give_up(op);
  pump();  // Revokes what can be revoked.
  if (op.state != Op::State::done) rendezvous_.fail_links_holding(op);
}

void Channel::abort_post(Op& op) noexcept {
  end(op, out_of_memory());
  on_out_of_memory();
}

bool Channel::has_operations() const {
  return !rendezvous_.transfers().empty() || sender_.has_waiting() || receiver_.matcher().has_posted();
}

std::vector<Op*> Channel::operations() {
  std::vector<Op*> found;
  const auto add = [&](Op& op) { found.push_back(&op); };
  for (Op& op : rendezvous_.transfers()) add(op);
  sender_.for_each_waiting(add);
  receiver_.matcher().for_each_posted(add);
  return found;
}

std::string Channel::describe_wait(const Op& op) const {
  if (!is_up()) return fmt::format("a link to {}, as the last one broke: {}", name_, liveness_.last_loss());
  const Op::Transfer& transfer = op.transfer;
  switch (op.state) {
    case Op::State::posted: return fmt::format("a message from {}", name_);
    case Op::State::leaving: return fmt::format("room on {}", links_.carrier()->name());
    case Op::State::queued:
      if (!stream_.has_room()) return fmt::format("{} to acknowledge {} bytes", name_, stream_.unacknowledged());
      return fmt::format("credit: {} has yet to take earlier messages", name_);
    default: break;
  }
  if (transfer.in_grace) return fmt::format("{} to let go of its memory, as it is ending", name_);
  if (op.kind == Op::Kind::exposure) return fmt::format("its end, as it exposes memory to {}", name_);
  if (op.kind == Op::Kind::send && transfer.moved == 0) return fmt::format("{} to post a receive", name_);
  return fmt::format("its transfer with {}: {} of {} bytes, {} pieces under way", name_,
                     std::min(transfer.moved, op.size), op.size, transfer.pieces);
}

void Channel::on_arrival_taken(std::size_t size) {
  credits_.unexpected.free(cost_of(size));
  if (credits_.unexpected.is_return_due()) mark_dirty();
}

// ---- Frames in ----

// Most frames go straight on from the last, and hold eager messages whose receives are next in line.
[[gnu::flatten]] void Channel::on_frame(Link& link, ConstBytes frame) {
  ConstBytes records = frame;
  wire::StreamHeader header;
  const bool has_records = steady_ && frame.size() >= wire::min_record_frame_bytes && wire::take(records, header);
  if (!has_records || header.kind != wire::FrameKind::stream || !stream_.try_follow(header)) [[unlikely]] {
    return on_any_frame(link, frame);
  }
  note_heard(link, records.size());
  const Prediction first = predict(records);
  static_assert(Stream::acknowledge_bytes <= wire::max_record_bytes);  // So the next lines refuse a longer record.
  const bool is_all = first.receive != nullptr && first.record_bytes() == records.size();
  if (!is_all || stream_.owed() + records.size() >= Stream::acknowledge_bytes) return on_next_records(link, records);
  take(first);
}

Channel::Prediction Channel::predict(ConstBytes records) {
  wire::RecordHeader header;
  const bool is_whole = wire::take(records, header) && header.size() <= records.size();
  if (!is_whole || header.kind() != wire::RecordKind::eager) return {};
  return {receiver_.predict(Tag{header.word.value()}, header.size()), records.first(header.size())};
}

void Channel::take(const Prediction& predicted) {
  stream_.skip(predicted.record_bytes());
  receiver_.deliver_predicted(*predicted.receive, predicted.message);
}

[[gnu::flatten]] void Channel::on_next_records(Link& link, ConstBytes records) try {
  while (!records.empty()) {
    const Prediction next = predict(records);
    if (next.receive == nullptr || next.message.size() > wire::max_record_bytes) break;
    take(next);
    records = records.subspan(next.record_bytes());
  }
  if (records.empty() && stream_.owed() < Stream::acknowledge_bytes) return;
  if (!on_records(stream_.received(), records)) return reject(link, wire::FrameKind::stream, records.size());
  after_frame();
} catch (const std::bad_alloc&) {
  on_out_of_memory();
}

void Channel::on_any_frame(Link& link, ConstBytes frame) try {
  const auto kind = frame.empty() ? wire::FrameKind{} : static_cast<wire::FrameKind>(frame[0]);
  const bool is_of_stream = kind == wire::FrameKind::stream || kind == wire::FrameKind::goodbye;
  if (!is_of_stream) mark_dirty();
  const bool is_valid = is_of_stream ? on_stream_frame(link, kind, frame) : rendezvous_.on_frame(link, kind, frame);
  if (!is_valid) reject(link, kind, frame.size());
} catch (const std::bad_alloc&) {
  on_out_of_memory();
}

void Channel::reject(const Link& link, wire::FrameKind kind, std::size_t size) {
  fail(base::fail(Errc::protocol, "{} broke the wire protocol with a frame of kind {} and {} bytes on {}", name_,
                  static_cast<int>(kind), size, link.name()));
}

bool Channel::on_stream_frame(Link& link, wire::FrameKind kind, ConstBytes frame) {
  wire::StreamHeader header;
  if (!wire::take(frame, header) || !stream_.acknowledge(header.received)) return false;
  if (kind == wire::FrameKind::goodbye) {
    life_.on_peer_goodbye(header.offset);
  } else if (!frame.empty()) {
    note_heard(link, frame.size());
    if (!on_records(header.offset, frame)) return false;
  }
  if (header.acknowledge_now != 0) stream_.set_must_acknowledge(true);
  after_frame();
  fail_if_peer_left();
  return true;
}

void Channel::note_heard(Link& link, std::size_t size) {
  links_.on_heard(link);
  link.rail().bytes_received += size;
  if (!OwingHook::is_linked()) lists_.owing.push_back(*this);
}

void Channel::after_frame() {
  if (stream_.owed() >= Stream::acknowledge_bytes) stream_.set_must_acknowledge(true);
  // The peer's acknowledgement may have made room for a queued send, or be what a close waits for.
  if (stream_.must_acknowledge() || sender_.has_queued() || !life_.is_open()) mark_dirty();
  steady_ = is_steady();
}

[[gnu::flatten]] bool Channel::on_records(std::uint64_t offset, ConstBytes records) {
  return stream_.receive(offset, records, [this](const wire::RecordHeader& header, ConstBytes body) {
    if (header.kind() == wire::RecordKind::eager) return receiver_.on_eager(Tag{header.word.value()}, body);
    return on_control_record(header, body);
  });
}

bool Channel::on_control_record(const wire::RecordHeader& header, ConstBytes body) {
  mark_dirty();
  const std::uint64_t word = header.word;
  switch (header.kind()) {
    case wire::RecordKind::unexpected:
      if (!credits_.unexpected.charge(cost_of(body.size())) || Tag{word} > max_tag) return false;
      if (!has_failed()) events_.on_unexpected(*this, Tag{word}, body);
      return true;
    case wire::RecordKind::offer: {
      wire::Offer offer;
      return wire::take_whole(body, offer) && receiver_.on_offer(Tag{word}, offer);
    }
    case wire::RecordKind::finish: {
      wire::Outcome outcome{};
      return wire::take_whole(body, outcome) && rendezvous_.sender().on_finish(word, outcome);
    }
    case wire::RecordKind::put: {
      wire::Put put;
      return wire::take_whole(body, put) && !receiver_.holds_offer(word) && rendezvous_.exposures().on_put(word, put);
    }
    case wire::RecordKind::withdraw: receiver_.on_withdraw(word); return true;
    case wire::RecordKind::credit: {
      wire::Credit credit;
      return wire::take_whole(body, credit) && credits_.refund(credit);
    }
    case wire::RecordKind::link_closed:
      for (Link* link : links_.all()) {
        if (link->token() == word) link->fail({Errc::unreachable, "the peer gave the link up"});
      }
      return true;
    case wire::RecordKind::addresses:
      if (life_.is_open())
        events_.on_addresses(*this, std::string(reinterpret_cast<const char*>(body.data()), body.size()));
      return true;
    default: return false;
  }
}

void Channel::on_room(Link& /*link*/) { mark_dirty(); }

void Channel::on_done(Link& link, method::RequestId request, bool whole) {
  rendezvous_.on_done(link, request, whole);
  mark_dirty();
}

// ---- Frames out ----

void Channel::mark_dirty() {
  steady_ = false;
  if (life_.state() != Lifecycle::State::ended) lists_.dirty.add(*this);
}

void Channel::acknowledge_now() {
  if (stream_.owed() == 0) return;
  stream_.set_must_acknowledge(true);
  mark_dirty();
}

void Channel::send_record(wire::RecordKind kind, std::uint64_t word, ConstBytes body) {
  if (!life_.may_send()) return;
  stream_.append(kind, word, body);
  mark_dirty();
}

void Channel::pump() {
  if (has_failed()) return end_operations();
  rendezvous_.exposures().collect_puts();
  if (is_up()) move_traffic();
  if (stream_.has_overflowed()) fail(base::fail(Errc::protocol, "{} keeps sending, and acknowledges nothing", name_));
  steady_ = is_steady();
  if (!life_.is_closing()) return;
  if (std::optional<Error> cause = life_.advance_close(has_operations())) fail(*std::move(cause));
}

void Channel::move_traffic() {
  if (life_.is_open()) echo_.advance();
  rendezvous_.advance_receives(*links_.carrier(), links_.stuck());
  if (credits_.is_return_due()) send_record(wire::RecordKind::credit, 0, wire::bytes_of(credits_.take_freed()));
  advance_stream();  // Before bulk data, which would fill the link.
  rendezvous_.move_bytes();
  sender_.complete_left();
  if (echo_.has_step_ended() && life_.is_open()) mark_dirty();
}

void Channel::advance_stream() {
  const std::uint64_t sent_before = stream_.sent();
  sender_.transmit();
  const Link* stuck = stream_.unsent() > 0 ? links_.carrier() : nullptr;
  // An ask is leaving anyway, and shares its send. Alone, the acknowledgement would wake the peer once more.
  const bool can_ride = stream_.owed() > 0 && links_.way_back().has_queued();
  if (stream_.must_acknowledge() || can_ride) stream_.send_acknowledgement(links_.way_back());
  if (stream_.must_acknowledge() && stuck == nullptr) stuck = &links_.way_back();
  if (stream_.sent() != sent_before) stuck = nullptr;
  // A link that was passed over while it was stuck can be given pieces again.
  if (links_.stuck() != nullptr && links_.stuck() != stuck) mark_dirty();
  links_.set_stuck(stuck);
}

// ---- Links ----

void Channel::add_link(Link& link) {
  links_.make_room();
  rendezvous_.make_room_for_link();
  link.join(*this);
  links_.add(link);
  rendezvous_.add_link(link);
  choose_carrier();
  mark_dirty();
  liveness_.on_link_added(link);
}

void Channel::choose_carrier() {
  if (links_.choose_carrier()) stream_.rewind();
}

void Channel::on_closed(Link& link) noexcept {
  try {
    remove_link(link);
  } catch (const std::bad_alloc&) {
    on_out_of_memory();
  }
}

void Channel::remove_link(Link& link) {
  const bool was_carrier = links_.carrier() == &link;
  const bool interrupts_stream = was_carrier && stream_.unacknowledged() > 0;
  mark_dirty();
  links_.remove(link);
  const bool had_pieces = rendezvous_.remove_link(link);
  fail_if_peer_left();
  if (has_failed()) return;

  if (interrupts_stream) links_.on_stream_interrupted(link);
  choose_carrier();
  want_links();                                          // Even if the peer had dialled the link.
  stream_.set_must_acknowledge(stream_.received() > 0);  // The last one may have been lost with it.
  if (was_carrier && !is_up()) liveness_.on_down(link);
  if (!life_.may_send() || life_.has_peer_said_goodbye()) return;
  send_record(wire::RecordKind::link_closed, link.token(), {});
  liveness_.on_link_lost(link, interrupts_stream || had_pieces);
  if (!interrupts_stream) return;
  if (std::optional<Error> cause = liveness_.on_stream_interrupted()) fail(*std::move(cause));
}

// ---- Time ----

void Channel::tick() {
  if (!has_failed() && liveness_.has_timed_out()) {
    const std::string attempts = events_.explain_dials(*this);
    fail(base::fail(Errc::peer_lost, "lost {}: no link to it for {} ({}){}", name_,
                    base::format_time(runtime_.options.timeout), liveness_.last_loss(),
                    attempts.empty() ? "" : "; " + attempts));
  }
  if (!has_failed() && runtime_.fails_fast && liveness_.has_peer_hung_up() && events_.are_dials_refused(*this)) {
    fail(base::fail(Errc::peer_lost, "lost {}: it has ended ({})", name_, liveness_.last_loss()));
  }
  // One that has failed is still here if memory ran out as it was ending.
  if (!life_.is_open()) mark_dirty();
  if (has_failed()) return;
  if (liveness_.tick(has_operations())) trim();
}

void Channel::trim() {
  stream_.trim();
  receiver_.trim();
  rendezvous_.trim();
  // A step that has ended is the pump's to follow up.
  if (!echo_.has_step_ended() || has_failed()) echo_.trim();
  for (Link* link : links_.all()) link->trim();
}

// ---- The end ----

void Channel::close() {
  if (!life_.is_open()) return;
  life_.begin_close();
  mark_dirty();
  cancel_all(std::nullopt, connection_closed());
  stream_.hurry();
}

void Channel::fail_if_peer_left() {
  if (life_.has_peer_left()) fail(base::fail(Errc::peer_lost, "{} has closed", name_));
}

void Channel::fail(Error cause) {
  if (has_failed()) return;
  life_.fail(std::move(cause));
  mark_dirty();
  runtime_.reserve.run_with_retry([&] {
    links_.fail_all(life_.cause());
    events_.on_failed(*this);
  });
}

// The step that was cut short may have left the channel half changed, so it is ended, which also frees memory.
void Channel::on_out_of_memory() noexcept {
  runtime_.reserve.release();
  links_.fail_all(out_of_memory());
  try {
    fail(out_of_memory());
  } catch (const std::bad_alloc&) {
    runtime_.losses.add(out_of_memory());  // Its peers have not heard.
  }
}

void Channel::end(Op& op, Error why) {
  if (op.state == Op::State::posted) receiver_.matcher().unpost(op);
  if (op.state == Op::State::receiving && op.kind == Op::Kind::receive) op.needed = op.size;
  sender_.remove(op);
  runtime_.operations.fail(op, std::move(why));
}

void Channel::end_operations() {
  // Wait until every link is gone, since a link can still write into an operation's buffer.
  // remove_link() marks the channel dirty again after the last one.
  if (!links_.all().empty()) return;
  try {
    runtime_.reserve.run_with_retry([&] {
      for (Op* op : operations()) end(*op, life_.cause());
    });
  } catch (const std::bad_alloc&) {
    // This way needs no memory. Waiting for some would keep close() from ever returning.
    runtime_.operations.for_each_unfinished([&](Op& op) {
      if (op.holder == this) end(op, out_of_memory());
    });
  }
  if (life_.cause().code == Errc::no_resources) {
    // The step that ran out of memory may have been moving an operation from one queue to another.
    runtime_.operations.for_each_pending([&](Op& op) {
      if (op.holder == this) runtime_.operations.fail(op, out_of_memory());
    });
  }
  echo_.on_channel_ended();
  receiver_.on_channel_ended();
  rendezvous_.receiver().on_channel_ended();
  rendezvous_.exposures().on_channel_ended();
  stream_.abandon();
  trim();
  life_.end();
}

void Channel::check_invariants() const {
  const bool is_dirty = WorkHook::is_linked();
  BMI_CHECK(!is_dirty || runtime_.work.is_raised());
  BMI_CHECK(!steady_ || is_steady());
  if (has_failed()) return;  // Bad input or a lack of memory may have stopped it halfway through a step.
  stream_.check_invariants();
  links_.check_invariants();
  sender_.check_invariants();
  receiver_.check_invariants();
  rendezvous_.check_invariants();
  if (is_dirty || !is_up()) return;
  // No work may be left with nothing to bring the pump back to it.
  BMI_CHECK(stream_.unsent() == 0 || links_.carrier()->is_full());
  BMI_CHECK(!stream_.must_acknowledge() || links_.way_back().is_full());
  BMI_CHECK(stream_.owed() == 0 || stream_.must_acknowledge() || OwingHook::is_linked());
  BMI_CHECK(!credits_.is_return_due());
}

}  // namespace bmi::core
