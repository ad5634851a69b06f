// Listens for a group of contexts, and leaves each connection with the Placement. It has methods of its own, so a
// context whose thread is busy, or has ended, keeps nobody from the others.
#pragma once

#include <list>

#include "group/placement.hpp"
#include "runtime/clock.hpp"
#include "runtime/listeners.hpp"
#include "runtime/wait_set.hpp"
#include "wire/handshake.hpp"

namespace bmi::core {

class GroupListener final : private method::Acceptor {
 public:
  GroupListener(Options options, Credentials credentials, Platform& platform, Placement& placement);
  Result<void> open();

  /// Does what is due. If that is nothing, it sleeps for up to `limit` until there is more. One thread calls it.
  void poll(std::chrono::milliseconds limit);

  // The rest is safe from any thread.

  void wake() { wait_set_.wake(); }
  /// As in Methods, but up to a second old.
  [[nodiscard]] std::vector<Address> listening() const;
  [[nodiscard]] std::string advertisement() const;

 private:
  /// Takes the connections of one method.
  class MethodDispatcher final : public method::Dispatcher {
   public:
    MethodDispatcher(Placement& placement, std::string method) : placement_(placement), method_(std::move(method)) {}
    void dispatch(method::DiallerId dialler, std::unique_ptr<method::Incoming> connection) override {
      placement_.deliver(dialler, method_, std::move(connection));
    }
    [[nodiscard]] method::DiallerId dialler_of(ConstBytes first_frame) const override {
      return dialler_id_in(first_frame);
    }

   private:
    Placement& placement_;
    std::string method_;
  };

  method::LinkEvents& accept(std::unique_ptr<method::Link> link) override;
  [[nodiscard]] method::Passwords passwords(const Address& local) const override {
    return credentials_.passwords(local);
  }

  void tick();
  void publish_addresses();

  const Options options_;
  const Credentials credentials_;
  Platform& platform_;
  Placement& placement_;
  RoundClock clock_;
  std::list<MethodDispatcher> dispatchers_;
  Methods methods_;
  Resolver resolver_{platform_, options_.timeout};
  Listeners listeners_{options_, methods_, resolver_};
  WaitSet wait_set_{methods_, *this};
  Clock::time_point next_tick_;
  Clock::time_point next_publication_;

  mutable std::mutex mutex_;  ///< For the next two.
  std::vector<Address> listening_;
  std::string advertisement_;
};

}  // namespace bmi::core
