#include "simulation/speed/testbed.hpp"

#include <base/check.hpp>

#include "api/engine.hpp"
#include "support/must.hpp"

namespace sim::speed {
namespace {

using Kind = bmi::core::Op::Kind;

constexpr bmi::Tag large_tag{1};
constexpr bmi::Tag small_tag{2};
/// A program with no events still polls this often, for the core's timers.
constexpr auto timer_interval = 1ms;

/// Every message uses the same memory, as the model copies no bulk data.
Bytes memory(std::size_t bytes) {
  static std::vector<std::byte> shared(16 * mib);
  BMI_CHECK(bytes <= shared.size());
  return std::span(shared).first(bytes);
}

}  // namespace

Testbed::Program::Program(Network& network, Side own_side) : side(own_side), host(network, own_side) {
  bmi::Options options{.methods = {Network::method_name}, .auth = bmi::Auth::none};
  for (std::size_t rail = 0; side == listener && rail < network.rails.size(); ++rail) {
    options.listen += (rail > 0 ? "," : "") + to_string(Network::address(rail, listener));
  }
  engine = test::must(bmi::core::Engine::open(std::move(options), host));
}

Testbed::Testbed(std::vector<Rail> rails, Verb verb) : network_(world_, std::move(rails)), verb_(verb) {
  Program& client = programs_.emplace_back(network_, dialler);
  const Program& server = programs_.emplace_back(network_, listener);
  client.peer = test::must(client.engine->peers().lookup(to_string(Network::address(0, listener))));
  test::must(client.engine->post(Kind::unexpected, client.peer, {}, ConstBytes(memory(8)), {}));
  while (server.peer == bmi::PeerId{}) step();
  idle(200ms);
}

Testbed::~Testbed() = default;

void Testbed::join_rails(std::size_t bytes) {
  send(bytes);
  std::size_t wanted = 0;
  for (const Rail& rail : network_.rails) wanted += rail.links;
  const Clock::time_point limit = world_.now() + 10s;
  for (std::size_t joined = 0; joined != wanted;) {
    BMI_CHECK(world_.now() < limit);
    idle(500ms);
    joined = 0;
    for (const auto& rail : receiver().engine->counters().rails) joined += rail.links;
  }
}

void Testbed::idle(Clock::duration time) {
  for (const auto end = world_.now() + time; world_.now() < end;) step();
}

void Testbed::set_polling(Clock::duration sender_interval, Clock::duration receiver_interval) {
  sender().poll_interval = sender_interval;
  receiver().poll_interval = receiver_interval;
}

void Testbed::stall_receiver(Clock::duration delay, Clock::duration time) {
  world_.after(delay, [this, time] { receiver().stalled_until = world_.now() + time; });
}

Clock::duration Testbed::send(std::size_t bytes) { return exchange(bytes, 1, 1); }

double Testbed::stream(std::size_t message_bytes, std::size_t depth, std::size_t total_bytes) {
  const Clock::duration took = exchange(message_bytes, depth, total_bytes / message_bytes);
  return 8 * static_cast<double>(total_bytes) / static_cast<double>(took.count());
}

Clock::duration Testbed::exchange(std::size_t message_bytes, std::size_t depth, std::size_t count) {
  const Clock::time_point start = world_.now();
  longest_small_message_ = {};
  for (Program& program : programs_) program.posted = program.completed = 0;
  while (receiver().completed < count) {
    for (Program& program : programs_) {
      for (; program.posted < std::min(count, program.completed + depth); ++program.posted) {
        post(program, large_tag, message_bytes);
      }
    }
    if (count > 1 && !small_message_sent_at_) {
      small_message_sent_at_ = world_.now();
      for (Program& program : programs_) post(program, small_tag, 8);
    }
    step();
    BMI_CHECK(world_.now() < start + 10min);
  }
  const Clock::duration took = world_.now() - start;
  while (sender().completed < count || small_message_sent_at_) step();
  return took;
}

void Testbed::post(Program& program, bmi::Tag tag, std::size_t bytes) {
  const Kind kind = &program == &sender() ? Kind::send : Kind::receive;
  test::must(program.engine->post(kind, program.peer, tag, ConstBytes(memory(bytes)),
                                  {.user = static_cast<std::uint64_t>(tag)}));
  program.has_work = true;
}

void Testbed::poll(Program& program) {
  program.polled_at = world_.now();
  program.next_poll.reset();
  std::array<bmi::Completion, 256> batch;
  const std::size_t count = program.engine->test(batch);
  program.has_work = count > 0;
  for (const bmi::Completion& completion : std::span(batch).first(count)) {
    BMI_CHECK(!completion.error);
    const bmi::Tag tag{completion.user};
    if (tag == large_tag) ++program.completed;
    if (tag != small_tag || &program != &receiver()) continue;
    longest_small_message_ = std::max(longest_small_message_, world_.now() - small_message_sent_at_.value());
    small_message_sent_at_.reset();
  }
  if (const auto arrival = program.engine->peers().take_arrival()) program.peer = arrival->peer;
}

void Testbed::step() {
  // Polls that would find nothing are left out, which saves most of the time of a run.
  for (Program& program : programs_) {
    const bool is_due = world_.now() >= program.polled_at + timer_interval;
    if (program.next_poll || !(is_due || program.has_work || !network_.pending[program.side].empty())) continue;
    const auto interval = static_cast<std::size_t>(program.poll_interval.count());
    const Clock::duration gap(world_.between(interval / 2, 3 * interval / 2));
    const Clock::duration since_poll = world_.now() - program.polled_at;
    program.next_poll = std::max(world_.now() + gap - since_poll % gap, program.stalled_until);
    world_.at(*program.next_poll, [] {});
  }
  world_.advance(timer_interval);
  for (Program& program : programs_) {
    if (program.next_poll && *program.next_poll <= world_.now()) poll(program);
  }
}

}  // namespace sim::speed
