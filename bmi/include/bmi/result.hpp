// How every call of libbmi reports failure.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <variant>

#define BMI_EXPORT __attribute__((visibility("default")))

namespace bmi {

enum class Errc {
  invalid_argument,  ///< The call or the configuration is wrong. Repeating it cannot help.
  limit,             ///< Past a limit that docs/limits.md states.
  no_resources,      ///< Out of memory, locked memory or descriptors.
  unavailable,       ///< This host lacks the method, its libraries or an adapter.
  address_in_use,
  refused,         ///< The host answered, and nothing listens there.
  unreachable,     ///< No rail reaches the peer.
  authentication,  ///< The two sides do not hold the same secret.
  version,         ///< The peer or the plugin speaks another version.
  protocol,        ///< The peer broke the wire protocol.
  peer_lost,       ///< The peer closed, died, restarted or stayed out of reach for `timeout`.
  timed_out,
  cancelled,
  truncated,  ///< The message was longer than the receive.
  system,     ///< Any other failure of the operating system or the adapter.
  denied,     ///< A get or a put names memory, a range or a right that the peer has not exposed to us.
};

struct Error {
  Errc code;
  std::string message;  ///< One printable line: what failed, why and, where known, what to try.
};

/// A value, or the reason that there is none. Test it before using either.
template <class T, class E = Error>
class [[nodiscard]] Result {
 public:
  Result(T value) : state_(std::in_place_index<0>, std::move(value)) {}
  Result(E error) : state_(std::in_place_index<1>, std::move(error)) {}

  explicit operator bool() const { return state_.index() == 0; }
  T& operator*() & { return std::get<0>(state_); }
  const T& operator*() const& { return std::get<0>(state_); }
  T operator*() && { return std::get<0>(std::move(state_)); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }
  [[nodiscard]] const E& error() const { return std::get<1>(state_); }

 private:
  std::variant<T, E> state_;
};

template <class E>
class [[nodiscard]] Result<void, E> {
 public:
  Result() = default;
  Result(E error) : error_(std::move(error)) {}

  explicit operator bool() const { return !error_; }
  [[nodiscard]] const E& error() const { return error_.value(); }

 private:
  std::optional<E> error_;
};

}  // namespace bmi
