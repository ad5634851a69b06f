#pragma once

#include <utility>

namespace base {

/// Owns a file descriptor, or none if negative.
class Descriptor {
 public:
  enum class OnFork {
    inherit,
    close,  ///< So that a child keeps no connection alive. The child must then leak this object.
  };

  Descriptor() = default;
  /// Leaves errno alone, so it can wrap the call that makes `number`.
  explicit Descriptor(int number, OnFork on_fork = OnFork::inherit);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

/// While it lives, a forked child closes a descriptor that another library owns.
class ClosedOnFork {
 public:
  explicit ClosedOnFork(int number);
  ClosedOnFork(const ClosedOnFork&) = delete;
  ClosedOnFork& operator=(const ClosedOnFork&) = delete;
  ~ClosedOnFork();

 private:
  int number_;
};

/// A descriptor of libbmi or a method, which a forked child does not keep.
[[nodiscard]] inline Descriptor private_descriptor(int number) { return Descriptor(number, Descriptor::OnFork::close); }

}  // namespace base
