#include "client_state.hpp"

namespace pfs {
namespace {

std::atomic<unsigned> forks;
[[maybe_unused]] const int fork_counter = pthread_atfork(nullptr, nullptr, [] { ++forks; });

}  // namespace

unsigned client::fork_depth() { return forks.load(std::memory_order_relaxed); }

Result<std::unique_ptr<Client::State>> Client::State::open(Config config, const ClientOptions& options) {
  config.network.listen.clear();
  auto network = bmi::with_environment(config.network);
  if (!network) return from_network(network.error());
  config.network = *std::move(network);
  auto state = std::make_unique<State>(std::move(config), options);
  TRY(state->connection());
  return state;
}

Client::State::~State() {
  std::unique_ptr<client::Connection> last(connection_);
  if (last && last->is_inherited()) std::ignore = last.release();
}

Result<client::Connection*> Client::State::connection() {
  client::Connection* current = connection_;
  if (current != nullptr && !current->is_inherited()) return current;
  auto context = bmi::Context::open(config_.network);
  if (!context) return from_network(context.error());
  auto fresh = std::make_unique<client::Connection>(config_, options_, *std::move(context));
  if (!connection_.compare_exchange_strong(current, fresh.get())) return current;
  if (interrupted_) fresh->rpc().interrupt();
  return fresh.release();
}

void Client::State::interrupt() {
  interrupted_ = true;
  if (client::Connection& current = last_connection(); !current.is_inherited()) current.rpc().interrupt();
}

}  // namespace pfs
