#include "client_state.hpp"

namespace pfs {
namespace {

std::atomic<unsigned> forks;
[[maybe_unused]] const int fork_counter = pthread_atfork(nullptr, nullptr, [] { ++forks; });

}  // namespace

unsigned client::fork_depth() { return forks.load(std::memory_order_relaxed); }

Result<std::unique_ptr<Client::State>> Client::State::open(Config config, const ClientOptions& options) {
  if (options.threads > max_threads)
    return fail(Errc::invalid_argument, "a client has at most {} threads", max_threads);
  config.network.listen.clear();
  auto network = bmi::with_environment(config.network);
  if (!network) return from_network(network.error());
  config.network = *std::move(network);
  const bmi::LogLevel waits = options.announce_waits ? bmi::LogLevel::warning : bmi::LogLevel::info;
  return open(std::move(config), options, rpc::system_environment(waits, options.threads));
}

Result<std::unique_ptr<Client::State>> Client::State::open(Config config, const ClientOptions& options,
                                                           rpc::Environment environment) {
  auto state = std::make_unique<State>(std::move(config), options, std::move(environment));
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
  auto transport = environment_.open_transport(config_.network);
  TRY(transport);
  auto fresh = std::make_unique<client::Connection>(config_, options_, environment_.runtime, *std::move(transport));
  if (!connection_.compare_exchange_strong(current, fresh.get())) return current;
  if (interrupted_) fresh->caller().transport().interrupt();
  return fresh.release();
}

void Client::State::interrupt() {
  interrupted_ = true;
  if (client::Connection& current = last_connection(); !current.is_inherited())
    current.caller().transport().interrupt();
}

}  // namespace pfs
