// One context's place on one port, in one partition, for direct links. It carries the datagrams of their connections.
#pragma once

#include <bmi/options.hpp>
#include <deque>

#include "ib/connect/connection.hpp"
#include "ib/connect/datagram_queue.hpp"
#include "ib/topology/direct_address.hpp"

namespace bmi::ib {

/// Takes the datagrams of one connection.
class DatagramHandler {
 public:
  virtual void on_datagram(const Datagram& datagram, const DatagramPeer& from) = 0;

 protected:
  ~DatagramHandler() = default;
};

/// What a group's listener knows of a request that no context has taken yet. Safe from any thread.
class WaitingRequest {
 public:
  //   waiting -> refused    its context has no datagram queue pair to answer from, so the listener must
  //   waiting -> released   its context has taken it, or it was dropped
  enum class State : std::uint8_t { waiting, refused, released };

  [[nodiscard]] State state() const { return state_; }
  void refuse() { state_ = State::refused; }
  void release() {
    State expected = State::waiting;
    state_.compare_exchange_strong(expected, State::released);
  }

  /// If this errs, and the dialler is only slow, its next try is handed on anew.
  [[nodiscard]] bool is_wanted(Clock::time_point now) const { return now < wanted_until_.load(); }

  void on_asked(Clock::time_point now) { wanted_until_ = now + most_tries * pause_between_tries; }
  void on_closed() { wanted_until_ = Clock::time_point::min(); }

 private:
  std::atomic<State> state_ = State::waiting;
  std::atomic<Clock::time_point> wanted_until_;
};

class DirectPort {
 public:
  /// A dialler's first request for a connection.
  struct Request {
    Datagram datagram;
    DatagramPeer from;
  };

  /// `port` has a fabric address.
  DirectPort(std::shared_ptr<Device> device, const Port& port, Partition partition, const Options& options,
             std::shared_ptr<const Wakeup> wakeup);
  Result<void> open(const PinPolicy& policy);

  [[nodiscard]] const Device& device() const { return *device_; }
  [[nodiscard]] std::uint8_t number() const { return number_; }
  [[nodiscard]] Partition partition() const { return partition_; }
  [[nodiscard]] std::uint16_t partition_index() const { return partition_index_; }
  [[nodiscard]] const FabricAddress& fabric_address() const { return own_; }
  [[nodiscard]] bool needs_global_route() const { return needs_global_route_; }
  /// It stays the same while the port is down, so that peers still know it when the port returns.
  [[nodiscard]] DirectAddress address() const { return {own_.gid, own_.lid, queue_.number(), partition_, has_ip_}; }
  [[nodiscard]] ibv_ah_attr path_to(const DatagramPeer& peer, bool global) const;

  /// Catches up with the port.
  void follow(const Port& port);
  /// Whether strangers' knocks and requests are taken.
  void set_listening(bool listening) { listening_ = listening; }

  // ---- For its connections ----

  void add(ConnectionId id, Role role, DatagramHandler& handler) {
    connections_.emplace(std::pair(id, role), &handler);
  }
  void remove(ConnectionId id, Role role) { connections_.erase({id, role}); }
  /// Sends now, or once the neighbour has been found, or not at all. Returns the handle that it goes with, if any.
  std::shared_ptr<const AddressHandle> send(const DatagramPeer& to, const Datagram& datagram);
  /// Sends now or not at all.
  void send_with(const std::shared_ptr<const AddressHandle>& handle, const DatagramPeer& to,
                 const Datagram& datagram) noexcept;
  /// Answers a request with a refusal.
  void refuse(const DatagramPeer& to, ConnectionId id, Refusal why);

  // ---- For a group ----

  /// For the listener. Until the result is released, it takes the dialler's repetitions and its close, so a context
  /// that is busy collects one request for each link, and makes no link for a dialler that has left.
  [[nodiscard]] std::shared_ptr<WaitingRequest> let_wait(const Request& request);
  /// For the context that is handed `request`. False if it has no connection for that yet.
  [[nodiscard]] bool answer_again(const Request& request);

  // ---- For the method's poll ----

  [[nodiscard]] int descriptor() const { return queue_.descriptor(); }
  void read_event() { queue_.read_event(); }
  /// Takes a batch of datagrams, and adds the new requests among them to `requests`. If more may be left, it signals
  /// the wakeup.
  void poll(std::vector<Request>& requests);
  void tick(Clock::time_point now);
  /// Whether its queue pair has stopped for good, so that it must be replaced. irdma cannot start one twice.
  [[nodiscard]] bool is_broken() const { return broken_; }

 private:
  struct Waiting {
    std::shared_ptr<const AddressHandle> handle;
    DatagramPeer to;
    Datagram datagram;
  };

  [[nodiscard]] std::optional<std::uint16_t> find_partition() const;
  [[nodiscard]] std::optional<std::uint16_t> key_at(std::uint16_t index) const;
  void send_waiting();
  [[nodiscard]] std::shared_ptr<WaitingRequest> find_handed_on(ConnectionId id) const;
  void take(DatagramQueue::Arrival arrival, std::vector<Request>& requests);

  std::shared_ptr<Device> device_;
  std::string name_;
  std::uint8_t number_;
  Partition partition_;
  FabricAddress own_;
  std::uint8_t traffic_class_;
  std::uint8_t service_level_;
  std::shared_ptr<const Wakeup> wakeup_;
  std::uint16_t partition_index_ = 0;
  bool needs_global_route_ = false;
  bool has_ip_ = false;
  bool listening_ = false;
  bool broken_ = false;

  AddressHandles handles_;
  DatagramQueue queue_;
  std::deque<Waiting> waiting_;  ///< For their handles.
  std::map<std::pair<ConnectionId, Role>, DatagramHandler*> connections_;
  std::map<ConnectionId, std::shared_ptr<WaitingRequest>> handed_on_;
};

}  // namespace bmi::ib
