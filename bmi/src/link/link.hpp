// The core's side of one connection. It passes the method's events on to its owner, and queues the
// frames that cannot be sent yet.
#pragma once

#include "runtime/methods.hpp"
#include "runtime/runtime.hpp"
#include "wire/handshake.hpp"

namespace bmi::core {

class Link;

/// Whom a link reports to: first the part that takes it through its handshake, and then its channel.
/// All but on_closed() run inside a method's poll, so they must not call the method.
class LinkOwner {
 public:
  virtual ~LinkOwner() = default;

  virtual void on_open(Link& /*link*/) {}
  /// If memory runs out, this calls Link::on_out_of_memory().
  virtual void on_frame(Link& link, ConstBytes frame) = 0;
  virtual void on_room(Link& /*link*/) {}
  virtual void on_done(Link& /*link*/, method::RequestId /*request*/, bool /*whole*/) {}
  /// Lets the owner add what it knows to the method's reason for a failure.
  [[nodiscard]] virtual Error explain(Error cause) const { return cause; }
  /// A step on the link was cut short, and the link has been failed.
  virtual void on_out_of_memory() noexcept {}
  /// The link has failed, touches no memory any more, and is about to be destroyed.
  virtual void on_closed(Link& /*link*/) noexcept {}
  [[nodiscard]] virtual bool has_failed() const { return false; }
};

/// Whoever dialled a link, and wants to hear of its end.
class LinkWatcher {
 public:
  /// Comes after the owner's on_closed().
  virtual void on_link_down(const Link& link) = 0;

 protected:
  ~LinkWatcher() = default;
};

class Link final : public method::LinkEvents, public WorkHook {
 public:
  /// How far a link has come. It can fail at any stage, and then keeps that stage until it is destroyed.
  ///   connecting  -> handshaking   the transport opens
  ///   handshaking -> joined        a channel takes it
  enum class Stage : std::uint8_t { connecting, handshaking, joined };

  /// The link puts itself on `dirty` when it has failed, or has a frame of its handshake to send.
  Link(Runtime& runtime, WorkList<Link>& dirty, OpenMethod& method, Role role, std::unique_ptr<LinkOwner> first_owner);

  void adopt(std::unique_ptr<method::Link> transport);
  /// Gives it what the handshake has settled. Comes before join().
  void identify(std::uint64_t token, RailCounters& rail);
  void join(LinkOwner& channel);
  void set_watcher(LinkWatcher* watcher) { watcher_ = watcher; }

  [[nodiscard]] OpenMethod& method() const { return method_; }
  [[nodiscard]] Role role() const { return role_; }
  [[nodiscard]] const method::LinkInfo& info() const { return *info_; }
  [[nodiscard]] const LinkOwner& owner() const { return *owner_; }
  [[nodiscard]] RailCounters& rail() const { return *rail_; }
  /// Names the link, the same at both ends.
  [[nodiscard]] std::uint64_t token() const { return token_; }
  [[nodiscard]] bool has_opened() const { return stage_ != Stage::connecting; }
  [[nodiscard]] bool has_joined() const { return stage_ == Stage::joined; }
  /// Whether anything has come over it since the handshake.
  [[nodiscard]] bool was_heard() const { return heard_; }
  /// In attentive time.
  [[nodiscard]] Clock::time_point created_at() const { return created_at_; }
  [[nodiscard]] std::string name() const { return method_.name + " " + info().device; }

  // ---- Sending. Only queue() may be used inside an event. ----

  /// What is started through it leaves at the next flush().
  [[nodiscard]] method::Link& transport() {
    unflushed_ = true;
    return *transport_;
  }

  /// Sends now or not at all.
  [[nodiscard]] bool try_send(ConstBytes head, ConstBytes body) {
    if (full_) return false;
    if (!outbox_.empty() && !drain_outbox()) return false;
    full_ = !transport().send(head, body);
    return !full_;
  }

  /// As try_send(), for bulk data. A refusal holds back only more of that.
  [[nodiscard]] bool try_send_bulk(ConstBytes head, ConstBytes body);

  /// Whether a frame that is sent now overtakes none that waits here.
  [[nodiscard]] bool is_clear() const { return !full_ && outbox_.empty(); }
  /// As in method::Link. Only while is_clear().
  [[nodiscard]] std::byte* reserve(std::size_t size) { return transport_->reserve(size); }
  void commit(std::size_t size) {
    method_.touch();
    transport_->commit(size);
  }

  /// Sends in order, when there is room.
  void queue(ConstBytes head, ConstBytes body = {});
  [[nodiscard]] bool has_queued() const { return !outbox_.empty(); }
  /// Offers the queued frames to the transport, and returns whether it has room for more.
  [[gnu::noinline]] bool drain_outbox();
  /// Whether the transport has refused a frame, and has not had room since.
  [[nodiscard]] bool is_full() const { return full_; }
  [[nodiscard]] bool is_full_for_bulk() const { return full_ || full_for_bulk_; }
  void flush();
  /// As flush(), at the link's own turn in the pump.
  void flush_handshake() noexcept;
  [[nodiscard]] bool is_drained() { return outbox_.empty() && transport().drained(); }

  // ---- The end ----

  /// Keeps the first cause. The link is destroyed at the next pump, once it is out of the method's poll.
  [[gnu::noinline]] void fail(Error cause);
  [[nodiscard]] bool has_failed() const { return cause_.has_value(); }
  [[nodiscard]] const Error& cause() const { return *cause_; }
  /// A step that was cut short may have left the link and its owner half changed, so both fail.
  [[gnu::cold]] void on_out_of_memory() noexcept;
  /// Closes the transport, and then tells the owner and the watcher.
  void close();

  /// Frees buffers that are empty.
  void trim();

  Hook in_table;

 private:
  void on_open() override;
  void on_frame(ConstBytes frame) override;
  void on_room() override;
  void on_done(method::RequestId request, bool whole) override;
  void on_failed(Error cause) override;

  void close_transport();

  LinkOwner* owner_;
  OpenMethod& method_;
  std::unique_ptr<method::Link> transport_;
  RailCounters* rail_ = nullptr;
  Role role_;
  Stage stage_ = Stage::connecting;
  bool heard_ = false;
  bool full_ = false;
  bool full_for_bulk_ = false;
  bool unflushed_ = false;
  std::optional<Error> cause_;
  std::vector<std::byte> outbox_;  ///< Frames, each after its size.

  Runtime& runtime_;
  WorkList<Link>& dirty_;
  std::unique_ptr<LinkOwner> first_owner_;
  LinkWatcher* watcher_ = nullptr;
  const method::LinkInfo* info_ = nullptr;
  std::unique_ptr<method::LinkInfo> last_info_;  ///< Stands in once the transport is closed.
  std::uint64_t token_ = 0;
  Clock::time_point created_at_;
};

}  // namespace bmi::core
