#include "runtime/name_query.hpp"

#include <base/blocked_signals.hpp>
#include <base/ip.hpp>
#include <thread>

namespace bmi::core {

NameAnswer resolve_name(const std::string& name) try {
  const auto addresses = base::resolve_host(name);
  TRY(addresses);
  std::vector<std::string> hosts;
  for (const base::SocketAddress& address : *addresses) hosts.push_back(address.host());
  return hosts;
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

// getaddrinfo() cannot be interrupted, so nobody joins the thread. It uses no static object, so the process may exit
// under it, and libbmi is linked with -z nodelete, so dlclose() leaves its code in place.
void resolve_on_thread(const std::shared_ptr<NameQuery>& query) try {
  const base::BlockedSignals inherited;
  std::thread([query] {
    pthread_setname_np(pthread_self(), "bmi-resolver");
    query->finish(resolve_name(query->name()));
  }).detach();
} catch (const std::system_error& error) {
  query->finish(base::fail(Errc::no_resources, "cannot start a thread to find the host {}: {}", query->name(),
                           error.code().message()));
}

}  // namespace bmi::core
