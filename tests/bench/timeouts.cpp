// Calls that time out and are discarded, between a client and a server on one thread.
//
//   timeouts METHOD late|never|scattered CALLS
//
//   late       each reply comes after its call has timed out
//   never      no reply comes
//   scattered  likewise, but no two tags are in a row
//
// Prints the resident KiB after a tenth as many calls to warm up, and at the end. Fails unless one more call then gets
// its own reply.
#include <fmt/core.h>

#include <algorithm>
#include <bmi/bmi.hpp>
#include <fstream>
#include <map>

#include "support/must.hpp"

namespace {

using namespace std::chrono_literals;
using test::must;

constexpr std::size_t calls_at_once = 100;

enum class Mode { late, never, scattered };

Mode parse_mode(const std::string& word) {
  if (word == "late") return Mode::late;
  if (word == "never") return Mode::never;
  if (word == "scattered") return Mode::scattered;
  throw std::runtime_error("there is no mode " + word);
}

std::size_t resident_kib() {
  std::ifstream rollup("/proc/self/smaps_rollup");  // Exact, which the counts in `status` are not.
  std::string word;
  while (rollup >> word && word != "Rss:") continue;
  std::size_t kib = 0;
  if (!(rollup >> kib)) throw std::runtime_error("cannot read the resident size");
  return kib;
}

class Calls {
 public:
  Calls(const std::string& method, Mode mode)
      : mode_(mode),
        server_(must(bmi::Context::open({.listen = method + "://127.0.0.1:0", .methods = {method}}))),
        client_(must(bmi::Context::open({.methods = {method}}))),
        peer_(must(client_.lookup(to_string(server_.addresses())))) {}
  Calls(const Calls&) = delete;
  Calls& operator=(const Calls&) = delete;
  ~Calls() {
    (void)client_.close({});  // With no time to wait, as nobody polls the other end.
    (void)server_.close({});
  }

  void time_out(std::size_t calls) {
    for (std::size_t made = 0; made < calls; made += calls_at_once) {
      for (std::size_t index = 0; index < calls_at_once; ++index) call(200us);
      poll_until([&] { return exposures_.empty() && requests_.size() == calls_at_once; });
      if (mode_ == Mode::late) {
        for (const bmi::Arrival& request : requests_) reply_to(request);
      }
      requests_.clear();
      poll_until([&] { return server_.counters().operations == 0; });
    }
    if (answered_ > 0) throw std::runtime_error("a call that should time out was answered");
  }

  void expect_answer() {
    call(30s);
    poll_until([&] { return !requests_.empty(); });
    const bmi::Arrival& request = requests_.front();
    must(server_.post_send(request.peer, request.tag, request.data));
    poll_until([&] { return exposures_.empty(); });
    if (answered_ != 1 || !std::ranges::equal(std::span(room_).first(request.data.size()), request.data)) {
      throw std::runtime_error("the last call did not get its reply");
    }
  }

 private:
  enum Step : std::uint8_t { exposing, requesting, receiving };

  void call(std::chrono::microseconds time_allowed) {
    time_allowed_ = time_allowed;
    last_tag_ += mode_ == Mode::scattered ? 2 : 1;
    const bmi::Tag tag{last_tag_};
    const bmi::Exposure& exposure = exposures_[tag] = must(client_.expose(peer_, data_, {.user = exposing}));
    must(client_.post_unexpected(peer_, tag, exposure.token.bytes, {.user = requesting}));
  }

  void reply_to(const bmi::Arrival& request) { must(server_.post_send(request.peer, request.tag, late_reply_)); }

  void on_client(const bmi::Completion& ended) {
    if (ended.user == receiving) return on_reply(ended);
    if (ended.error) throw std::runtime_error(ended.error->message);
    if (ended.user == requesting)
      must(client_.post_receive(peer_, ended.tag, room_, {receiving, bmi::Clock::now() + time_allowed_}));
  }

  void on_reply(const bmi::Completion& receive) {
    if (!receive.error) {
      ++answered_;
    } else if (receive.error->code != bmi::Errc::timed_out) {
      throw std::runtime_error(receive.error->message);
    } else {
      must(client_.discard(peer_, receive.tag));
    }
    client_.end_exposure(exposures_.extract(receive.tag).mapped());
  }

  template <class Done>
  void poll_until(Done done) {
    for (const auto limit = bmi::Clock::now() + 30s; !done();) {
      if (bmi::Clock::now() > limit) throw std::runtime_error("the calls make no progress");
      for (const bmi::Completion& ended : std::span(batch_).first(client_.test(batch_))) on_client(ended);
      (void)server_.test(batch_);
      while (auto request = server_.take_arrival()) requests_.push_back(std::move(*request));
    }
  }

  Mode mode_;
  std::array<std::byte, 4096> data_{};
  std::array<std::byte, 256> late_reply_{};
  std::array<std::byte, 256> room_{};
  std::map<bmi::Tag, bmi::Exposure> exposures_;  ///< Of the calls under way.
  std::vector<bmi::Arrival> requests_;
  std::array<bmi::Completion, 64> batch_;
  bmi::Context server_;
  bmi::Context client_;
  bmi::PeerId peer_;
  std::chrono::microseconds time_allowed_{};
  std::uint64_t last_tag_ = 0;
  std::size_t answered_ = 0;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const Mode mode = parse_mode(words.at(1));
  const std::size_t count = std::stoul(words.at(2));
  Calls calls(words.at(0), mode);
  calls.time_out(count / 10);
  const std::size_t warm_kib = resident_kib();
  calls.time_out(count);
  const std::size_t last_kib = resident_kib();
  calls.expect_answer();
  fmt::print("{} {}\n", warm_kib, last_kib);
} catch (const std::exception& error) {
  std::fprintf(stderr, "timeouts: %s\n", error.what());
  return 1;
}
