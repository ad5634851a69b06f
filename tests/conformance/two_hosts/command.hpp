// What a case tells one end to do, and what it hears back.
#pragma once

#include <bmi/result.hpp>
#include <cstdint>
#include <optional>
#include <string>

namespace conformance::two_hosts {

/// Messages of one tag and size. Their bytes follow from `seed`, so each end can make them without the other.
struct Messages {
  std::uint64_t tag = 1;
  std::size_t size = 0;
  std::uint64_t seed = 1;  ///< Of the first. Each further message takes the next.
  std::size_t count = 1;
  std::size_t pieces = 1;             ///< The buffers in each one's list.
  std::optional<std::size_t> room{};  ///< For each receive. None: `size`.
};

/// Names the operations that one command posted.
enum class Batch : std::size_t {};

struct Settings {
  bool listens = false;
  bool wrong_secret = false;
  std::uint64_t timeout_ms = 30'000;
};

/// `Side` says what each does, and `Pair` uses the last three.
enum class Verb {
  open,
  look_up,
  send,
  receive,
  tell,
  await,
  cancel,
  wipe,
  require_blank,
  require_arrivals,
  require_departure,
  require_no_peer,
  require_healthy,
  pause,
  resume,
  poll_once,
  buffered_bytes,
  close,
  start_actor,
  kill_actor,
  await_actor,
};

/// Both hosts run one build, so `fields` crosses the wire as it lies in memory, and `text` follows it.
template <class Fields>
struct Packet {
  Fields fields{};
  std::string text{};
};

struct CommandFields {
  Verb verb{};
  Settings settings{};
  Messages messages{};
  Batch batch{};
};

struct ReplyFields {
  std::uint64_t number = 0;
  std::optional<bmi::Errc> error{};  ///< Of an operation. Its message is the packet's text.
};

using Command = Packet<CommandFields>;
using Reply = Packet<ReplyFields>;

}  // namespace conformance::two_hosts
