// Takes a link through its handshake, and decides which channel it joins.
#pragma once

#include <map>

#include "link.hpp"

namespace bmi::core {

class Admission {
 public:
  explicit Admission(Engine& engine) : engine_(engine) {}

  [[gnu::noinline]] void on_frame(Link& link, ConstBytes frame);
  /// `channel` takes no more links.
  void forget(const Channel& channel);
  /// Turns away all who dial from now on, and tells them `why`.
  void admit_nobody(std::string why) { barred_because_ = std::move(why); }

 private:
  Result<void> on_hello(Link& link, ConstBytes frame);
  Result<void> on_challenge(Link& link, ConstBytes frame);
  Result<void> on_proof(Link& link, ConstBytes frame);
  Result<void> on_welcome(Link& link, ConstBytes frame);

  /// Finds or makes the channel that `proof` asks for, unless the verdict is against it.
  [[nodiscard]] wire::Verdict judge(const Link& link, const Voucher& proof);
  void turn_away(Link& link, const Error& why);
  void join(Link& link, Channel& channel, const Voucher& voucher);
  [[nodiscard]] Channel* find(const wire::Token& identity) const;
  Channel& find_or_make(const wire::Token& identity);

  Engine& engine_;
  std::map<wire::Token, Channel*> channels_;
  std::uint64_t last_epoch_ = 0;
  Clock::time_point warn_after_;  ///< Strangers cannot flood the log.
  std::optional<std::string> barred_because_;
};

}  // namespace bmi::core
