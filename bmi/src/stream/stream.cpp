#include "stream/stream.hpp"

#include <base/check.hpp>

namespace bmi::core {

void Stream::append(wire::RecordKind kind, std::uint64_t word, ConstBytes body) {
  Scatter memory;
  memory.assign(body);
  append_in_parts(wire::RecordHeader::of(kind, word, body.size()), memory);
}

void Stream::append_message(wire::RecordKind kind, Tag tag, const Scatter& message) {
  append_in_parts(wire::RecordHeader::of(kind, static_cast<std::uint64_t>(tag), message.size()), message);
  messages_end_ = replay_.end();
}

void Stream::append_in_parts(const wire::RecordHeader& header, const Scatter& body) {
  replay_.reserve(sizeof header + body.size());
  replay_.append(wire::bytes_of(header));
  body.walk(0, body.size(), [&](const Scatter::Segment& segment) {
    replay_.append(segment.bytes);
    return true;
  });
  replay_.plan_run(window_bytes);
}

bool Stream::send_frame(Link& link, ConstBytes bytes) {
  const wire::StreamHeader header{wire::FrameKind::stream, hurried_ && !are_messages_delivered(), sent_, received_};
  if (!link.try_send(wire::bytes_of(header), bytes)) return false;
  on_frame_sent(link, bytes.size());
  return true;
}

void Stream::transmit(Link& carrier) {
  const std::size_t room = carrier.info().frame_bytes - sizeof(wire::StreamHeader);
  while (unsent() > 0) {
    ConstBytes bytes = replay_.from(sent_);
    bytes = bytes.first(std::min(bytes.size(), room));
    if (!send_frame(carrier, bytes)) break;
  }
  left_ = std::max(left_, sent_);
}

void Stream::send_acknowledgement(Link& link) {
  if (send_frame(link, {})) must_acknowledge_ = false;
}

void Stream::hurry() {
  hurried_ = true;
  if (!are_messages_delivered()) must_acknowledge_ = true;  // The frame carries our request for one.
}

bool Stream::accumulate(ConstBytes& bytes) {
  const auto fill_to = [&](std::size_t size) {
    const ConstBytes more = bytes.first(std::min(bytes.size(), size - std::min(size, partial_.size())));
    partial_.insert(partial_.end(), more.begin(), more.end());
    bytes = bytes.subspan(more.size());
  };
  wire::RecordHeader header;
  fill_to(sizeof header);
  if (ConstBytes held = partial_; !wire::take(held, header)) return true;
  if (header.size() > wire::max_record_bytes) return false;
  fill_to(sizeof header + header.size());
  return true;
}

void Stream::abandon() {
  sent_ = replay_.end();
  left_ = replay_.end();
  replay_.drop_to(replay_.end());
  partial_.clear();
  trim();
}

void Stream::trim() {
  replay_.trim();
  if (partial_.empty()) partial_.shrink_to_fit();
}

void Stream::check_invariants() const {
  BMI_CHECK(acknowledged() <= sent_ && sent_ <= left_ && left_ <= end());
  BMI_CHECK(messages_end_ <= end());
  BMI_CHECK(reported_ <= received_);
  BMI_CHECK(partial_.size() < sizeof(wire::RecordHeader) + wire::max_record_bytes);
}

}  // namespace bmi::core
