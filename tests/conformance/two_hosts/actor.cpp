#include "conformance/two_hosts/actor.hpp"

#include <cstring>

#include "conformance/lists.hpp"

namespace conformance::two_hosts {
namespace {

/// Cuts `memory` into buffers for message `index`. The same arguments always give the same cuts.
std::vector<bmi::Bytes> lay_out(Data& memory, const Messages& messages, std::size_t index, std::size_t size) {
  if (messages.pieces == 1) {  // Seeding a generator would take longer than moving a small message.
    memory = blank(size + 16);
    return {std::span(memory).subspan(1 + (messages.seed + index) % 8, size)};
  }
  std::mt19937 random(messages.seed + index + messages.pieces);
  return scatter(memory, size, messages.pieces, random);
}

std::string describe(const Messages& messages, std::size_t index) {
  return "message " + std::to_string(index) + " of " + std::to_string(messages.size) + " bytes on tag " +
         std::to_string(messages.tag);
}

/// Compares the memory of message `index`, guards included.
void require_equal(const Data& got, const Data& expected, const Messages& messages, std::size_t index) {
  if (std::memcmp(got.data(), expected.data(), got.size()) == 0) return;
  const auto [wrong, right] = std::ranges::mismatch(got, expected);
  FAIL(describe(messages, index) << ": byte " << wrong - got.begin() << " of its memory is "
                                 << std::to_integer<int>(*wrong) << ", and should be " << std::to_integer<int>(*right));
}

void require_received(const Data& memory, const Messages& messages, std::size_t index) {
  Data expected;
  const auto pieces = lay_out(expected, messages, index, messages.room.value_or(messages.size));
  deal(test::pattern(messages.size, messages.seed + index), pieces);
  require_equal(memory, expected, messages, index);
}

Reply reply_with(std::uint64_t number) { return {.fields = {.number = number}}; }

Reply reply_with(const bmi::Error& error) { return {.fields = {.error = error.code}, .text = error.message}; }

}  // namespace

Reply Actor::execute(const Command& command) {
  const auto& [verb, settings, messages, batch] = command.fields;
  const auto posted = [&]() -> const Posted& { return batches_.at(static_cast<std::size_t>(command.fields.batch)); };
  switch (verb) {
    case Verb::open: return {.text = open(settings)};
    case Verb::look_up: peer_ = must(node()->lookup(command.text)); break;
    case Verb::send:
    case Verb::receive:
    case Verb::tell: return reply_with(post(verb, messages));
    case Verb::await: return await(posted());
    case Verb::cancel:
      for (const Operation& operation : posted().operations) node()->cancel(operation.id);
      break;
    case Verb::wipe:
      for (const Operation& operation : posted().operations) wipe(*operation.memory);
      break;
    case Verb::require_blank: require_blank(posted()); break;
    case Verb::require_arrivals: require_arrivals(messages); break;
    case Verb::require_departure:
      if (!cluster_.next_arrival(node()).departure) FAIL("a message came in place of the departure");
      break;
    case Verb::require_no_peer:
      REQUIRE(node().arrivals.empty());
      REQUIRE(node()->counters().peers == 0);
      break;
    case Verb::require_healthy: require_healthy(); break;
    case Verb::pause: node().paused = true; break;
    case Verb::resume: node().paused = false; break;
    case Verb::poll_once: return reply_with(poll_once());
    case Verb::buffered_bytes: return reply_with(node()->counters().buffered_bytes);
    case Verb::close:
      if (const auto closed = cluster_.close(node()); !closed) return reply_with(closed.error());
      break;
    case Verb::start_actor:
    case Verb::kill_actor:
    case Verb::await_actor: FAIL("that command is for the launcher");
  }
  return {};
}

Node& Actor::node() {
  if (node_ == nullptr) FAIL("the context is not open");
  return *node_;
}

std::string Actor::open(const Settings& settings) {
  // The variables are applied here, since Context::open would let them override what the case asks for.
  const bmi::Options wanted = settings.listens ? listener_options() : dialler_options();
  bmi::Options options = must(bmi::with_environment(wanted));
  options.use_environment = false;
  options.methods = wanted.methods;
  options.timeout = std::chrono::milliseconds(settings.timeout_ms);
  const SecretFile wrong("not the secret");
  node_ = &cluster_.add(settings.wrong_secret ? with_secret(options, wrong) : options);
  return node_->address();
}

std::size_t Actor::post(Verb verb, const Messages& messages) {
  Posted posted{verb, messages};
  const bool receives = verb == Verb::receive;
  const std::size_t size = receives ? messages.room.value_or(messages.size) : messages.size;
  for (std::size_t index = 0; index < messages.count; ++index) {
    Data& memory = cluster_.room(0);
    const auto pieces = lay_out(memory, messages, index, size);
    if (!receives) deal(test::pattern(size, messages.seed + index), pieces);
    posted.operations.push_back({post_one(verb, Tag{messages.tag}, pieces), &memory});
  }
  batches_.push_back(std::move(posted));
  return batches_.size() - 1;
}

OpId Actor::post_one(Verb verb, Tag tag, const std::vector<bmi::Bytes>& pieces) {
  const PeerId peer = peer_.value();
  if (verb == Verb::receive) {
    if (pieces.size() == 1) return must(node()->post_receive(peer, tag, pieces.front()));
    return must(node()->post_receive_list(peer, tag, pieces));
  }
  const std::vector<bmi::ConstBytes> sources(pieces.begin(), pieces.end());
  if (verb == Verb::tell) return must(node()->post_unexpected_list(peer, tag, sources));
  if (sources.size() == 1) return must(node()->post_send(peer, tag, sources.front()));
  return must(node()->post_send_list(peer, tag, sources));
}

Reply Actor::await(const Posted& posted) {
  const Messages& messages = posted.messages;
  for (std::size_t index = 0; index < messages.count; ++index) {
    const Operation& operation = posted.operations[index];
    const bmi::Completion completion = cluster_.await({node(), peer_.value()}, operation.id);
    if (completion.error) return reply_with(*completion.error);
    if (completion.size != messages.size) FAIL(describe(messages, index) << " ended with " << completion.size);
    if (posted.verb == Verb::receive) require_received(*operation.memory, messages, index);
  }
  return {};
}

void Actor::require_blank(const Posted& posted) {
  for (std::size_t index = 0; index < posted.operations.size(); ++index) {
    const Data& memory = *posted.operations[index].memory;
    require_equal(memory, blank(memory.size()), posted.messages, index);
  }
}

void Actor::require_arrivals(const Messages& messages) {
  for (std::size_t index = 0; index < messages.count; ++index) {
    CAPTURE(messages.tag, messages.size, index);
    const bmi::Arrival arrival = cluster_.next_arrival(node());
    if (arrival.departure) FAIL(arrival.departure->message);
    if (!peer_) peer_ = arrival.peer;
    REQUIRE(arrival.peer == *peer_);
    REQUIRE(arrival.tag == Tag{messages.tag});
    REQUIRE(arrival.data.size() == messages.size);
    REQUIRE(test::holds(arrival.data, messages.seed + index));
  }
}

void Actor::require_healthy() {
  for (const std::string& warning : node().warnings) FAIL(warning);
  for (const bmi::RailCounters& rail : node()->counters().rails) {
    CAPTURE(rail.device);
    REQUIRE(rail.method == listener_options().methods.front());
    REQUIRE(rail.errors == 0);
  }
}

std::uint64_t Actor::poll_once() {
  node().poll();
  std::uint64_t received = 0;
  for (const bmi::RailCounters& rail : node()->counters().rails) received += rail.bytes_received;
  return received;
}

}  // namespace conformance::two_hosts
