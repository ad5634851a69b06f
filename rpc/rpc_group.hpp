// The network threads of one client. Each has a context of its own, which is opened when a call first asks for it.
#pragma once

#include <map>
#include <pfs/config.hpp>

#include "rpc_client.hpp"

namespace pfs::rpc {

class RpcGroup final : public Transport {
 public:
  /// Opens the first context. 0 `threads`: as many as the host calls for.
  static Result<std::unique_ptr<Transport>> open(const bmi::Options& network, bmi::LogLevel waits, std::size_t threads);
  RpcGroup(bmi::Options network, bmi::LogLevel waits, std::size_t threads);

  void send(CallPtr call) override;
  void interrupt() override;
  std::vector<bmi::RailCounters> rails() override;
  std::size_t threads() override;

 private:
  /// Every context has the same to say of the ports and the servers. This passes on what the first of them says.
  class SharedLog {
   public:
    explicit SharedLog(bmi::LogSink sink) : sink_(std::move(sink)) {}
    [[nodiscard]] bmi::LogSink sink_for(ThreadIndex thread);

   private:
    struct Said {
      ThreadIndex thread;
      Instant at;
    };

    bmi::LogSink sink_;
    std::mutex mutex_;
    std::map<std::string, Said, std::less<>> said_;
  };

  Result<RpcClient*> open_client(ThreadIndex thread);
  RpcClient& client_for(ThreadIndex thread);
  void spread(const RoutePtr& route);

  bmi::Options network_;
  bmi::LogLevel waits_;
  std::atomic<std::size_t> threads_;
  SharedLog log_;
  LostServers lost_;
  std::atomic<bool> interrupted_ = false;
  /// By thread. Null until it is first asked for, and the first client if it could not be opened.
  std::array<std::atomic<RpcClient*>, max_threads> chosen_{};
  std::atomic<bool> has_several_ = false;

  std::mutex opening_;
  std::mutex mutex_;
  std::vector<RoutePtr> routes_;  ///< The last that a call had, by index.
  std::vector<std::unique_ptr<RpcClient>> clients_;
};

}  // namespace pfs::rpc
