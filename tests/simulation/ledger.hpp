// Every message and buffer of a run, and the promises that they are held to.
#pragma once

#include <bmi/context.hpp>
#include <deque>

#include "simulation/world.hpp"

namespace sim {

/// An operation's memory, in one piece or scattered.
class Memory {
 public:
  Memory(World& world, std::size_t size);

  [[nodiscard]] ConstBytes whole() const { return {bytes_.get(), size_}; }
  [[nodiscard]] std::span<const Bytes> pieces() const { return pieces_; }
  void store(ConstBytes message);
  /// The first `size` bytes of the message, in place or packed into `scratch`.
  [[nodiscard]] ConstBytes load(std::size_t size, std::vector<std::byte>& scratch) const;

  /// Overwrites it, so that a late read gives wrong bytes and a late write shows.
  void retire();
  [[nodiscard]] bool was_touched_since() const;

 private:
  std::unique_ptr<std::byte[]> bytes_;
  std::size_t size_;
  std::vector<Bytes> pieces_;
};

/// Unexpected messages have a lane of their own; the others have one for each tag.
struct Lane {
  std::size_t from = 0;
  std::size_t to = 0;
  bmi::Tag tag{};

  friend auto operator<=>(const Lane&, const Lane&) = default;
};
inline constexpr bmi::Tag unexpected_tag{99};

struct Message {
  std::uint64_t id = 0;  ///< Rises in posting order. The message starts with it.
  Lane lane;
  std::size_t size = 0;
  bool sent = false;  ///< Its send has succeeded.
  bool failed = false;
  bool may_arrive_even_so = false;
  bool received = false;
  bool dropped = false;
};

class Ledger {
 public:
  /// A receive's place among those that match in posting order.
  struct Turn {
    std::uint64_t life = 0;  ///< Of the context.
    bmi::PeerId peer{};
    std::uint64_t number = 0;
  };

  /// It lasts until the end of the run.
  Memory& allocate(World& world, std::size_t size) { return memory_.emplace_back(world, size); }
  Message& compose(const Lane& lane, Memory& into);
  static void on_send_ended(Message& message, const bmi::Completion& completion);

  /// Checks that `data` is a whole message for this host and tag, which it has not had before.
  Message& on_received(std::size_t host, bmi::Tag tag, const Turn& turn, ConstBytes data);
  void on_received(const Lane& lane, const Turn& turn, const Memory& memory, std::size_t size);
  /// A message of `size` bytes was too long for its receive, or was discarded.
  void on_dropped(const Lane& lane, std::size_t size);

  [[nodiscard]] const std::deque<Message>& messages() const { return messages_; }
  /// For each lane, the messages that were sent and that no receive has met.
  [[nodiscard]] std::map<Lane, std::size_t> outstanding() const;
  /// Checks the order of all that was received, and that no retired memory was touched.
  void close() const;

 private:
  std::deque<Memory> memory_;
  std::deque<Message> messages_;
  std::map<std::tuple<Lane, std::uint64_t, bmi::PeerId>, std::map<std::uint64_t, std::uint64_t>> ids_by_turn_;
  std::vector<std::byte> scratch_;
};

}  // namespace sim
