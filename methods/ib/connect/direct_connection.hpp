// A connection that is made with datagrams: see datagram.hpp.
#pragma once

#include "ib/connect/direct_port.hpp"

namespace bmi::ib {

class DirectConnection final : public Connection, private DatagramHandler {
 public:
  /// The dialler's end.
  DirectConnection(std::shared_ptr<DirectPort> port, const DirectAddress& listener);
  /// The listener's end.
  DirectConnection(std::shared_ptr<DirectPort> port, const DirectPort::Request& request);
  ~DirectConnection() override;

  Result<void> find_path() override;
  Result<void> request(const ibv_qp& pair, const Hello& offer) override;
  Result<void> accept(const ibv_qp& pair, const Hello& agreed) override;
  void refuse(Refusal why) override;
  Result<Transition> transition_to(ibv_qp_state state) const override;
  [[nodiscard]] std::optional<std::string> why_cut_off(const Port& port) const override;
  [[nodiscard]] bool has_ended() const override { return state_ == State::ended; }
  void tick(Clock::time_point now) override;
  void on_dead_path() override { handle_ = nullptr; }

 private:
  //   knocking   -> requesting  the listener is present
  //   requesting -> connected   it has answered; a listener's end starts here
  //   any        -> ended       it is refused, the peer closes it, or a step goes unanswered
  enum class State : std::uint8_t { knocking, requesting, connected, ended };

  void on_datagram(const Datagram& datagram, const DatagramPeer& from) override;
  void adopt(const Datagram& theirs);
  void end(Error cause);
  /// Makes it the datagram to repeat, and sends it.
  void begin_step(Datagram::Kind kind);
  void send_step(Clock::time_point now);

  std::shared_ptr<DirectPort> port_;
  FabricAddress own_;  ///< The port's, when the connection was made.
  Role role_;
  State state_;
  DatagramPeer peer_;
  Datagram ours_;
  std::shared_ptr<const AddressHandle> handle_;  ///< Kept for the last word.
  unsigned tries_ = 0;
  Clock::time_point sent_at_;

  // Of the peer's end of the link.
  std::uint32_t peer_queue_pair_ = 0;
  std::uint32_t peer_first_packet_ = 0;
  bool peer_needs_global_route_ = false;
};

}  // namespace bmi::ib
