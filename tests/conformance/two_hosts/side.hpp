// One end as a case sees it. A case reads the same whichever host the end is on.
#pragma once

#include "conformance/harness.hpp"
#include "conformance/two_hosts/command.hpp"

namespace conformance::two_hosts {

class Side {
 public:
  /// `execute` hands a command to this end's Actor.
  explicit Side(std::function<Reply(const Command&)> execute) : execute_(std::move(execute)) {}

  /// Returns its addresses.
  std::string open(const Settings& settings) { return run({.verb = Verb::open, .settings = settings}).text; }
  void look_up(const std::string& addresses) { execute_({{.verb = Verb::look_up}, addresses}); }

  Batch send(const Messages& messages) { return post(Verb::send, messages); }
  Batch receive(const Messages& messages) { return post(Verb::receive, messages); }
  /// As unexpected messages.
  Batch tell(const Messages& messages) { return post(Verb::tell, messages); }
  void cancel(Batch batch) { run({.verb = Verb::cancel, .batch = batch}); }

  /// Requires success and, of a receive, every byte in place and every guard byte untouched.
  void finish(Batch batch) { require_success(run({.verb = Verb::await, .batch = batch})); }
  /// Requires a failure, with that code if one is given.
  void require_failure(Batch batch, std::optional<Errc> code = {}) {
    const Reply reply = run({.verb = Verb::await, .batch = batch});
    if (!reply.fields.error) FAIL("an operation that should fail succeeded");
    CAPTURE(reply.text);
    if (code) REQUIRE(*reply.fields.error == *code);
  }

  /// Reuses the batch's buffers, as a program may once the operations have ended.
  void wipe(Batch batch) { run({.verb = Verb::wipe, .batch = batch}); }
  /// Requires that nothing has written to them since they were wiped, or posted for a receive.
  void require_blank(Batch batch) { run({.verb = Verb::require_blank, .batch = batch}); }

  void require_arrivals(const Messages& messages) { run({.verb = Verb::require_arrivals, .messages = messages}); }
  void require_departure() { run({.verb = Verb::require_departure}); }
  void require_no_peer() { run({.verb = Verb::require_no_peer}); }
  /// No warning and no broken link, which failover would hide, and no method but the one under test.
  void require_healthy() { run({.verb = Verb::require_healthy}); }
  [[nodiscard]] std::uint64_t buffered_bytes() { return run({.verb = Verb::buffered_bytes}).fields.number; }

  /// It stops polling, as if its program were busy elsewhere.
  void pause() { run({.verb = Verb::pause}); }
  void resume() { run({.verb = Verb::resume}); }
  /// Polls even if it is paused, and returns the bytes that it has received so far.
  std::uint64_t poll_once() { return run({.verb = Verb::poll_once}).fields.number; }

  /// Requires that all that it sent was delivered.
  void close() { require_success(run({.verb = Verb::close})); }
  /// Closes with work in flight, which close() may or may not report.
  void abandon() { run({.verb = Verb::close}); }

 private:
  static void require_success(const Reply& reply) {
    if (reply.fields.error) FAIL(reply.text);
  }

  Reply run(const CommandFields& fields) { return execute_({fields}); }
  Batch post(Verb verb, const Messages& messages) {
    return Batch{run({.verb = verb, .messages = messages}).fields.number};
  }

  std::function<Reply(const Command&)> execute_;
};

}  // namespace conformance::two_hosts
