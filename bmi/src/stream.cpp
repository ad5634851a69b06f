#include "stream.hpp"

#include "link.hpp"

namespace bmi::core {

void Stream::append(wire::RecordKind kind, std::uint64_t word, ConstBytes body) {
  Scatter memory;
  memory.assign(body);
  append_in_parts(header_for(kind, word, body.size()), memory);
}

void Stream::append_in_parts(const wire::RecordHeader& header, const Scatter& body) {
  replay_.reserve(sizeof header + body.size());
  replay_.append(wire::bytes_of(header));
  body.walk(0, body.size(), [&](const Scatter::Segment& segment) {
    replay_.append(segment.bytes);
    return true;
  });
}

bool Stream::send_frame(Link& link, ConstBytes bytes) {
  const wire::StreamHeader header{wire::FrameKind::stream, hurried_ && !messages_delivered(), sent_, received_};
  if (!link.try_send(wire::bytes_of(header), bytes)) return false;
  reported_ = received_;
  link.rail().bytes_sent += bytes.size();
  return true;
}

void Stream::transmit(Link& carrier) {
  const std::size_t room = carrier.info().frame_bytes - sizeof(wire::StreamHeader);
  while (unsent() > 0) {
    ConstBytes bytes = replay_.from(sent_);
    bytes = bytes.first(std::min(bytes.size(), room));
    if (!send_frame(carrier, bytes)) break;
    sent_ += bytes.size();
  }
  left_ = std::max(left_, sent_);
}

bool Stream::send_acknowledgement(Link& link) { return send_frame(link, {}); }

bool Stream::acknowledge(std::uint64_t received) {
  if (received <= replay_.begin()) return true;
  if (received > left_) return false;
  replay_.drop_to(received);
  sent_ = std::max(sent_, received);
  return true;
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
  replay_.drop_to(sent_ = left_ = replay_.end());
  partial_.clear();
  trim();
}

void Stream::trim() {
  replay_.trim();
  if (partial_.empty()) partial_.shrink_to_fit();
}

}  // namespace bmi::core
