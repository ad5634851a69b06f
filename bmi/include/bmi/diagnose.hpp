// What this host can use, and whether it reaches a peer: the facts behind bmi-info.
#pragma once

#include <bmi/address.hpp>
#include <bmi/options.hpp>
#include <bmi/result.hpp>
#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace bmi {

struct Fact {
  std::string name;  ///< In snake_case: "link_layer".
  std::string value;
};

struct RailSurvey {
  std::string device;
  bool chosen = false;
  std::string reason;  ///< Why it is chosen or skipped, and what would mend it.
  std::vector<Fact> facts{};
  double gigabits = 0;  ///< A second. 0 if unknown.
};

struct MethodSurvey {
  std::string method{};
  std::optional<Error> error{};  ///< Why a context cannot use it.
  std::vector<RailSurvey> rails{};
  std::vector<Fact> facts{};
  std::optional<std::size_t> pin_limit_bytes{};  ///< If it pins memory.
};

/// Describes each of `options.methods`, as a context opened with `options` would find it.
BMI_EXPORT Result<std::vector<MethodSurvey>> survey(Options options);

/// One local rail, tried against one of the peer's addresses.
struct Trial {
  std::string device;  ///< Empty if no rail could be tried.
  Address remote;
  std::optional<Error> error;
  /// False if the pair is not expected to work, as `error` explains. Either it was ruled out without any traffic, or
  /// it was a guess that met silence while one of its two ports works in another pair.
  bool tried = false;
  std::chrono::nanoseconds round_trip{};  ///< Of a small message.
  double bytes_per_second = 0;            ///< Only if measured.
};

/// Learns all addresses of the context that listens at `addresses`, and tries each from each local
/// rail: a handshake, then 64 KiB there and back. With `measure`, it also streams for that long.
/// Any context answers while it is polled; its program sees nothing.
BMI_EXPORT Result<std::vector<Trial>> try_peer(Options options, std::string_view addresses,
                                               std::chrono::milliseconds measure = {});

}  // namespace bmi
