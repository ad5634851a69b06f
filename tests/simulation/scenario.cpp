#include "simulation/scenario.hpp"

namespace sim {
namespace {

enum class Weather {
  rough,   ///< Links and rails fail, but no peer is out of reach for its timeout. Nothing may be lost.
  sleepy,  ///< Nothing fails, but programs stop polling for many timeouts. Nothing may be lost.
  harsh,   ///< Peers are cut off, crash and restart. What is lost must be reported.
};

/// Messages with tag N are no longer than this table's Nth size.
constexpr std::array<std::size_t, 4> largest_message{200, 24 * kib, 200 * kib, 1200 * kib};
constexpr std::size_t smallest_message = sizeof(Message::id);
constexpr auto longest_outage = 4s;
constexpr auto longest_step = 100ms;

class Scenario {
 public:
  Scenario(std::uint64_t seed, bool verbose, Counts& counts) : world_(seed, verbose), counts_(counts) {
    const bool all_listen = world_.percent(30);
    const std::size_t contexts = !all_listen && world_.percent(35) ? world_.between(2, 3) : 1;
    const std::size_t hosts = contexts > 1 ? world_.between(3, 4) : world_.percent(70) ? 2 : 3;
    counts_.groups += contexts > 1 ? 1 : 0;
    for (std::size_t host = 0; host < hosts; ++host) {
      Program::Settings settings{
          timeout_, all_listen || host == 0, {}, weather_ == Weather::harsh, host == 0 ? contexts : 1};
      for (std::size_t other = 0; other < hosts; ++other) {
        if (other == host || !(all_listen || other == 0)) continue;
        settings.lookups[other] = world_.percent(50) ? network_.address(spared_, other) : network_.addresses(other);
      }
      programs_.emplace_back(network_, ledger_, host, std::move(settings)).start();
    }
  }

  void play() {
    if (weather_ != Weather::harsh) greet();
    require(programs_[0].imbalance() <= 1, "a group's contexts have unequal shares of its peers");
    const auto span = 1ms + world_.up_to(2s);
    for (std::size_t left = world_.between(5, 40); left > 0; --left) plan_message(span);
    for (std::size_t left = world_.below(3); left > 0; --left) plan_burst(span);
    for (std::size_t left = world_.below(3); left > 0; --left) plan_exposure(span);
    if (world_.percent(2)) world_.after(world_.up_to(span), [this] { flood(); });
    for (std::size_t left = world_.below(9); left > 0; --left) world_.after(moment_in(span), [this] { strike(); });
    run_for(std::max(span, planned_until_) + longest_step);
    run_until("every program to be back",
              [this] { return world_.now() >= calm_from_ && std::ranges::all_of(programs_, &Program::can_act); });
    weather_ == Weather::harsh ? recover() : deliver_the_rest();
    close();
    counts_.short_sends += network_.frames_built_in_place;
  }

 private:
  Clock::duration moment_in(Clock::duration span) {
    return Clock::duration(world_.below(static_cast<std::size_t>(span.count())));
  }

  /// Two hosts, of which one dials the other.
  std::pair<std::size_t, std::size_t> draw_pair() {
    for (;;) {
      const std::size_t a = world_.below(programs_.size());
      const std::size_t b = world_.below(programs_.size());
      if (programs_[a].dials(b) || programs_[b].dials(a)) return {a, b};
    }
  }

  std::optional<Clock::duration> draw_deadline() {
    return weather_ != Weather::sleepy && world_.percent(6) ? std::optional(world_.up_to(1s)) : std::nullopt;
  }

  // ---- Traffic ----

  void plan_message(Clock::duration span) {
    const auto [from, to] = draw_pair();
    const auto when = moment_in(span);
    if (world_.percent(25)) {
      const std::size_t size = world_.between(smallest_message, world_.percent(90) ? 300 : bmi::max_unexpected_bytes);
      return world_.after(when, [this, from, to, size] { programs_[from].send(to, unexpected_tag, size); });
    }
    const std::size_t tag = world_.percent(3) ? 3 : world_.below(3);
    const std::size_t size = world_.between(tag == 3 ? mib : smallest_message, largest_message[tag]);
    const std::size_t room = world_.percent(3) ? largest_message[tag] / 2 : largest_message[tag];
    world_.after(when, [this, from, to, tag, size] { programs_[from].send(to, bmi::Tag{tag}, size, draw_deadline()); });
    world_.after(world_.percent(50) ? when / 2 : moment_in(span),
                 [this, from, to, tag, room] { programs_[to].receive(from, bmi::Tag{tag}, room, draw_deadline()); });
    if (world_.percent(4))
      world_.after(moment_in(span), [this, from, to, tag] { programs_[to].discard_waiting(from, bmi::Tag{tag}); });
    if (tag >= 2 && world_.percent(25)) world_.after(when + world_.up_to(20ms), [this] { strike(); });
    if (weather_ == Weather::sleepy || !world_.percent(20)) return;
    world_.after(when + world_.up_to(longest_step),
                 [this, host = world_.percent(50) ? from : to] { programs_[host].cancel_one(); });
  }

  /// Small messages in quick succession, mostly to receives that wait for them. That is what the core's short
  /// ways are for, so a fault often comes in the midst of them.
  void plan_burst(Clock::duration span) {
    const auto [one, other] = draw_pair();
    const bool both_ways = world_.percent(50);
    const auto longest_gap = 1us + world_.up_to(4ms);
    const auto receives_at = moment_in(span);
    auto when = receives_at + world_.up_to(1ms);
    for (std::size_t left = world_.between(3, 40); left > 0; --left) {
      const auto [from, to] = both_ways && world_.percent(50) ? std::pair(other, one) : std::pair(one, other);
      const bmi::Tag tag = world_.percent(10) ? unexpected_tag : bmi::Tag{world_.below(2)};
      const std::size_t size = world_.between(smallest_message, largest_message[0]);
      if (world_.percent(60)) when += moment_in(longest_gap);
      world_.after(when, [this, from, to, tag, size] { programs_[from].send(to, tag, size); });
      if (world_.percent(3)) world_.after(when + moment_in(longest_gap), [this] { strike(); });
      if (tag == unexpected_tag) continue;
      const std::size_t room = largest_message[static_cast<std::size_t>(tag)];
      world_.after(world_.percent(95) ? receives_at : when,
                   [this, from, to, tag, room] { programs_[to].receive(from, tag, room); });
    }
    planned_until_ = std::max(planned_until_, when + longest_gap);
  }

  /// Requests come before and after its end, and faults in the midst of them.
  void plan_exposure(Clock::duration span) {
    const auto [owner, user] = draw_pair();
    const Exposure::Scene scene{
        world_, ledger_, programs_, counts_.accesses, weather_ != Weather::harsh, weather_ != Weather::sleepy};
    Exposure& exposure = exposures_.emplace_back(scene, owner, user);
    const auto opens_at = moment_in(span);
    const auto life = 1ms + world_.up_to(span);
    world_.after(opens_at, [&exposure] { exposure.open(); });
    constexpr std::array requests{&Exposure::get, &Exposure::get, &Exposure::put, &Exposure::put, &Exposure::trespass};
    for (std::size_t left = world_.between(1, 8); left > 0; --left) {
      const auto when = opens_at + moment_in(life);
      world_.after(when, [&exposure, request = requests[world_.below(requests.size())]] { (exposure.*request)(); });
      if (world_.percent(15)) world_.after(when + world_.up_to(20ms), [this] { strike(); });
      if (world_.percent(10)) world_.after(when + world_.up_to(20ms), [&exposure] { exposure.end(); });
    }
    planned_until_ = std::max(planned_until_, opens_at + life + longest_step);
  }

  /// More than a peer's budgets hold. Small messages follow, which would fit in what is left of them.
  void flood() {
    const auto [from, to] = draw_pair();
    const bool unexpected = world_.percent(50);
    const bmi::Tag tag = unexpected ? unexpected_tag : bmi::Tag{1};
    if (unexpected && weather_ != Weather::harsh) programs_[to].leave_arrivals_for(longest_step);
    for (std::size_t left = unexpected ? 100 : 600; left > 0; --left) programs_[from].send(to, tag, 16 * kib - left);
    for (std::size_t left = 20; left > 0; --left) {
      world_.after(moment_in(longest_step), [this, from, to, tag] { programs_[from].send(to, tag, smallest_message); });
    }
  }

  // ---- Faults ----

  void strike() {
    Program& program = programs_[world_.below(programs_.size())];
    if (weather_ == Weather::sleepy) return program.pause_for(world_.percent(50) ? 1min : world_.up_to(1s));
    const std::size_t fault = world_.below(weather_ == Weather::harsh ? 10 : 6);
    if (fault < 3) return network_.cut_one();
    if (fault < 5) return break_fabric();
    if (fault == 5) return program.pause_for(world_.up_to(1s));
    if (fault == 6) return program.release(world_.below(programs_.size()));
    if (fault == 7) return cut_all_fabrics();
    if (!program.can_act()) return;
    world_.percent(50) ? program.begin_close() : program.crash(world_.percent(50));
    restart_later(program);
  }

  void restart_later(Program& program) {
    world_.after(1ms + world_.up_to(longest_outage),
                 [this, &program] { program.is_running() ? restart_later(program) : program.start(); });
  }

  void break_fabric() {
    const std::size_t number = world_.below(network_.fabrics.size());
    const bool for_good = number != spared_ && world_.percent(30);
    const auto outage = world_.percent(30) ? longest_outage : world_.up_to(longest_outage);
    const auto until = world_.now() + (for_good ? 24h : outage);
    if (!for_good) calm_from_ = std::max(calm_from_, until);
    Fabric& fabric = network_.fabrics[number];
    const bool silent = world_.percent(50);
    world_.trace("fabric {} goes {} for {} ms", number, silent ? "silent" : "down", (until - world_.now()) / 1ms);
    if (silent) fabric.silent_until = std::max(fabric.silent_until, until);
    if (!silent) network_.take_down(fabric, until);
  }

  void cut_all_fabrics() {
    world_.trace("every fabric goes silent");
    calm_from_ = std::max(calm_from_, world_.now() + moment_in(2 * timeout_));
    for (Fabric& fabric : network_.fabrics) fabric.silent_until = std::max(fabric.silent_until, calm_from_);
  }

  // ---- The phases ----

  /// Sends a message along every lookup, again if it is reported lost, until each has arrived.
  void greet() {
    for (std::size_t from = 0; from < programs_.size(); ++from) {
      for (std::size_t to = 0; to < programs_.size(); ++to) {
        for (int attempts = 0; programs_[from].dials(to); ++attempts) {
          require(attempts < 3, "host {} cannot reach host {} in calm weather", from, to);
          const Message* const greeting = programs_[from].send(to, unexpected_tag, smallest_message);
          const auto limit = world_.now() + 2 * timeout_;
          run_until("a greeting", [&] { return greeting->received || greeting->failed || world_.now() > limit; });
          if (greeting->received) break;
        }
      }
    }
  }

  void deliver_the_rest() {
    run_until("every message to be delivered", [this] {
      const auto outstanding = ledger_.outstanding();
      for (const auto& [lane, count] : outstanding) {
        if (lane.tag == unexpected_tag) continue;
        for (std::size_t posted = programs_[lane.to].pending_receives(lane); posted < count; ++posted) {
          programs_[lane.to].receive(lane.from, lane.tag, largest_message[static_cast<std::size_t>(lane.tag)]);
        }
      }
      return outstanding.empty();
    });
    end_operations();
    run_until("every buffer to be freed", [this] {
      return std::ranges::none_of(programs_, [](const Program& one) { return one.buffered_bytes(); });
    });
  }

  void recover() {
    run_for(world_.up_to(2 * timeout_));
    end_operations();
    greet();
  }

  void end_operations() {
    for (Program& program : programs_) program.cancel_all();
    run_until("every operation to end",
              [this] { return std::ranges::all_of(programs_, [](const Program& one) { return one.pending() == 0; }); });
  }

  void close() {
    std::vector<bool> excused;
    excused.reserve(programs_.size());
    for (const Program& program : programs_) excused.push_back(program.has_dropped());
    const auto is_missing = [&](const Message& message) {
      return message.lane.tag == unexpected_tag && message.sent && !message.received && !excused[message.lane.to];
    };
    // Senders close first, so that none of their messages meets a context that is closing.
    for (const Message& message : ledger_.messages()) {
      if (!is_missing(message) || programs_[message.lane.from].knows_of_loss()) continue;
      close(programs_[message.lane.from]);
      excused[message.lane.from] = true;
      require(!is_missing(message) || programs_[message.lane.from].knows_of_loss(), "message {} was lost in silence",
              message.id);
    }
    for (Program& program : programs_) close(program);
    ledger_.close();
    for (const Exposure& exposure : exposures_) exposure.close();
  }

  void close(Program& program) {
    if (program.can_act()) program.begin_close();
    run_until("a close", [&] { return !program.is_running(); });
  }

  void run_for(Clock::duration time) {
    run_until("time to pass", [this, end = world_.now() + time] { return world_.now() >= end; });
  }

  void run_until(std::string_view what, const std::function<bool()>& done) {
    for (const auto limit = world_.now() + 10min; !done();) {
      if (world_.now() > limit) {
        std::string pending;
        for (const Program& program : programs_) pending += program.describe_pending();
        report_violation(fmt::format("gave up waiting for {}{}", what, pending));
      }
      world_.advance(longest_step);
      for (Program& program : programs_) program.poll();
    }
  }

  World world_;
  Counts& counts_;
  Weather weather_ = world_.percent(10) ? Weather::sleepy : world_.percent(60) ? Weather::rough : Weather::harsh;
  std::chrono::milliseconds timeout_ = weather_ == Weather::rough ? 30s : 3s;
  Network network_{world_};
  std::size_t spared_ = world_.below(network_.fabrics.size());  ///< The fabric that never fails for good.
  Clock::time_point calm_from_;
  Clock::duration planned_until_{};  ///< When the last burst or request is made.
  Ledger ledger_;
  std::deque<Program> programs_;
  std::deque<Exposure> exposures_;
};

}  // namespace

void run_scenario(std::uint64_t seed, bool verbose, Counts& counts) { Scenario(seed, verbose, counts).play(); }

}  // namespace sim
