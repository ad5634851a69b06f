// What the parts of a channel may ask of it.
#pragma once

#include "runtime/operations.hpp"
#include "wire/frames.hpp"

namespace bmi::core {

class ChannelControl : public OpHolder {
 public:
  /// Asks for a turn in the pump.
  virtual void mark_dirty() = 0;
  /// Adds one of the core's own records to the stream, unless the channel is past sending.
  virtual void send_record(wire::RecordKind kind, std::uint64_t word, ConstBytes body) = 0;
  /// Has the peer's diallers look again at which links are worth opening.
  virtual void want_links() = 0;
  /// A message has come that a probe may be waiting for.
  virtual void on_watched_message() = 0;
  /// The peer's name, for error messages.
  [[nodiscard]] virtual const std::string& name() const = 0;

 protected:
  ~ChannelControl() = default;
};

}  // namespace bmi::core
