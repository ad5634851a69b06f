#pragma once

#include "connection.hpp"

/// A client's connection, which a forked child replaces with one of its own. Safe from any thread.
struct [[gnu::visibility("hidden")]] pfs::Client::State {
 public:
  static Result<std::unique_ptr<State>> open(Config config, const ClientOptions& options);
  /// As above, with no regard to the BMI_ variables.
  static Result<std::unique_ptr<State>> open(Config config, const ClientOptions& options, rpc::Environment environment);
  State(Config config, const ClientOptions& options, rpc::Environment environment)
      : config_(std::move(config)), options_(options), environment_(std::move(environment)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  [[nodiscard]] const Config& config() const { return config_; }
  /// This process's connection. It lasts as long as this object.
  Result<client::Connection*> connection();
  /// The one that was made last, which may be inherited.
  [[nodiscard]] client::Connection& last_connection() const { return *connection_; }
  /// Safe from a signal handler.
  void interrupt();

  /// Gives `step` this process's connection, and turns a lack of memory into its error.
  template <class Step>
  std::invoke_result_t<Step, client::Connection&> run(const Step& step) {
    return client::catching([&]() -> std::invoke_result_t<Step, client::Connection&> {
      const auto current = connection();
      TRY(current);
      return step(**current);
    });
  }

 private:
  Config config_;
  ClientOptions options_;
  rpc::Environment environment_;
  std::atomic<bool> interrupted_ = false;
  // Owned. A lock could be held at the moment of a fork, so threads of a child agree on its successor without one.
  std::atomic<client::Connection*> connection_ = nullptr;
};
