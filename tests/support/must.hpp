#pragma once

#include <bmi/result.hpp>
#include <stdexcept>

namespace test {

/// The value of `result`. An error fails the test with its message, from any thread.
template <class T, class E>
T must(bmi::Result<T, E> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return *std::move(result);
}

template <class E>
void must(const bmi::Result<void, E>& result) {
  if (!result) throw std::runtime_error(result.error().message);
}

/// The error of `result`. Success fails the test.
template <class T, class E>
E error_of(const bmi::Result<T, E>& result) {
  if (result) throw std::runtime_error("a call that should fail succeeded");
  return result.error();
}

}  // namespace test
