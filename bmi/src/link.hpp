// The core's side of one connection: it takes the method's events, and queues what cannot be sent yet.
#pragma once

#include "handshake.hpp"
#include "methods.hpp"
#include "pieces.hpp"

namespace bmi::core {

class Channel;
class Dialler;
class Engine;

class Link final : public method::LinkEvents {
 public:
  Link(Engine& engine, OpenMethod& method, Role role);

  void adopt(std::unique_ptr<method::Link> transport);
  /// Ends the handshake.
  void join(Channel& channel);

  [[nodiscard]] OpenMethod& method() const { return method_; }
  [[nodiscard]] Role role() const { return role_; }
  [[nodiscard]] const method::LinkInfo& info() const { return *info_; }
  [[nodiscard]] Channel* channel() const { return channel_; }
  [[nodiscard]] RailCounters& rail() const { return *rail_; }
  [[nodiscard]] Handshake& handshake() const { return *handshake_; }
  [[nodiscard]] std::uint64_t token() const { return token_; }
  [[nodiscard]] bool opened() const { return opened_; }
  /// Whether anything has come over it since the handshake.
  [[nodiscard]] bool heard() const { return heard_; }
  [[nodiscard]] Clock::time_point born() const { return born_; }
  [[nodiscard]] std::string name() const { return method_.name + " " + info().device; }

  /// Not for use inside an event. What is started through it leaves at the next flush().
  [[nodiscard]] method::Link& transport() {
    unflushed_ = true;
    return *transport_;
  }

  /// Sends now or not at all. Not for use inside an event.
  [[nodiscard]] bool try_send(ConstBytes head, ConstBytes body) {
    if (full_ || (!outbox_.empty() && !drain_outbox())) return false;
    full_ = !transport().send(head, body);
    return !full_;
  }
  /// Sends in order, when there is room.
  void queue(ConstBytes head, ConstBytes body = {});
  /// Offers the queued frames to the transport, and returns whether it has room for more.
  [[gnu::noinline]] bool drain_outbox();
  [[nodiscard]] bool full() const { return full_; }
  void flush();
  /// As flush(), for a link that has no channel to guard it.
  void flush_handshake() noexcept;
  [[nodiscard]] bool drained() { return outbox_.empty() && transport().drained(); }

  /// Keeps the first cause, and has the engine destroy the link once it is out of the method's poll.
  [[gnu::noinline]] void fail(Error cause);
  [[nodiscard]] const std::optional<Error>& cause() const { return cause_; }
  /// After this nothing touches memory through the link.
  void close_transport();

  void note_copying(const Error& why);
  void trim();

  Hook all;    ///< Among the engine's links, or those in their handshake.
  Hook dirty;  ///< Among those that have failed, or have a handshake frame to send.
  Pieces pieces;
  Dialler* dialler = nullptr;  ///< Who wants to hear how the link fares.

  // For the handshake.
  std::uint64_t offered_epoch = 0;
  bool introduction = false;  ///< Dialled only to learn addresses.
  bool turned_away = false;
  bool known = false;  ///< Not counted among the engine's strangers.

 private:
  void on_open() override;
  void on_frame(ConstBytes frame) override;
  void on_room() override;
  void on_done(method::RequestId request, bool whole) override;
  void on_failed(Error cause) override;

  void mark_dirty();

  Engine& engine_;
  OpenMethod& method_;
  std::unique_ptr<method::Link> transport_;
  const method::LinkInfo* info_ = nullptr;
  std::unique_ptr<method::LinkInfo> last_info_;  ///< Stands in once the transport is closed.
  Channel* channel_ = nullptr;
  RailCounters* rail_ = nullptr;
  Role role_;
  bool opened_ = false;
  bool heard_ = false;
  bool full_ = false;
  bool unflushed_ = false;
  bool copying_noted_ = false;
  std::vector<std::byte> outbox_;  ///< Frames, each after its size.
  std::unique_ptr<Handshake> handshake_;
  std::uint64_t token_ = 0;
  Clock::time_point born_;
  std::optional<Error> cause_;
};

}  // namespace bmi::core
