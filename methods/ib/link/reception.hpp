// Takes the requests of peers. It turns away those that it must, and gives the rest a link or, in a group's listener,
// hands them to the context that will. That context's Reception then takes them as if it had listened.
#pragma once

#include "ib/connect/incoming.hpp"
#include "ib/link/link_factory.hpp"

namespace bmi::ib {

class Reception {
 public:
  Reception(const Options& options, const LinkFactory::Sources& sources, LinkFactory& factory)
      : options_(options), sources_(sources), factory_(factory) {}

  void dispatch_to(method::Dispatcher& dispatcher) { dispatcher_ = &dispatcher; }

  // Each logs why, if it refuses the request.
  void on_request(const CmEvent& request, method::Acceptor& acceptor);
  void on_request(const std::shared_ptr<DirectPort>& direct, const DirectPort::Request& request,
                  method::Acceptor& acceptor);
  void adopt(method::Incoming& incoming, method::Acceptor& acceptor);

 private:
  /// A request that has our version and knows the password.
  struct Offer {
    Hello hello;
    method::Passwords passwords;
  };
  struct Objection {
    Refusal refusal;
    Error why;
  };

  Result<void> adopt_ip(CmIncoming& incoming, method::Acceptor& acceptor);
  Result<void> adopt_direct(const DirectIncoming& incoming, method::Acceptor& acceptor);
  Result<void> take_ip(Owned<rdma_cm_id> id, ConstBytes hello, method::Acceptor& acceptor);
  Result<void> take_direct(const std::shared_ptr<DirectPort>& direct, const DirectPort::Request& request,
                           const DirectAddress& dialled, method::Acceptor& acceptor);
  [[nodiscard]] Result<Offer, Objection> check(ConstBytes hello, const method::LinkInfo& info,
                                               const method::Acceptor& acceptor) const;
  Result<void> admit(LinkFactory::Draft draft, const Offer& offer, method::Acceptor& acceptor);
  void log_rejection(const Error& why);

  const Options& options_;
  LinkFactory::Sources sources_;
  LinkFactory& factory_;
  method::Dispatcher* dispatcher_ = nullptr;  ///< Only a group's listener has one.
  Clock::time_point next_warning_at_;
};

}  // namespace bmi::ib
