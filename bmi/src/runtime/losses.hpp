// Completed sends that may not have arrived, and of which no call has told yet. close() reports them.
#pragma once

#include <fmt/core.h>

#include <bmi/result.hpp>

namespace bmi::core {

class Losses {
 public:
  void add(const Error& loss) {
    if (count_ == 0) first_ = loss;
    ++count_;
  }

  /// The first loss, with the number of the others; or success.
  Result<void> take_report() {
    const std::size_t count = std::exchange(count_, 0);
    if (count == 0) return {};
    if (count > 1) first_->message += fmt::format(" (and {} more such losses)", count - 1);
    return *std::move(first_);
  }

 private:
  std::optional<Error> first_;
  std::size_t count_ = 0;
};

}  // namespace bmi::core
