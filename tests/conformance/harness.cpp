#include "conformance/harness.hpp"

#include <poll.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <thread>

namespace conformance {
namespace {

bmi::Options with_log(bmi::Options options, std::vector<std::string>& warnings) {
  options.log = [&warnings](bmi::LogLevel level, std::string_view line) {
    if (level == bmi::LogLevel::warning) warnings.emplace_back(line);
  };
  return options;
}

}  // namespace

bmi::Options listener_options() {
  const char* const given = std::getenv("BMI_TEST_LISTEN");
  bmi::Options options{.listen = given != nullptr ? given : "tcp://127.0.0.1:0"};
  options.methods = {must(bmi::parse_addresses(options.listen)).front().method};
  return options;
}

bmi::Options dialler_options() {
  bmi::Options options = listener_options();
  options.listen.clear();
  return options;
}

SecretFile::SecretFile(const std::string& text) : path(std::filesystem::temp_directory_path() / "bmi-secret-XXXXXX") {
  ::close(mkstemp(path.data()));
  std::ofstream(path) << text;
}

SecretFile::~SecretFile() { unlink(path.c_str()); }

bmi::Options with_secret(bmi::Options options, const SecretFile& secret) {
  options.secret_file = secret.path;
  return options;
}

Node::Node(bmi::Options options) : context_(must(bmi::Context::open(with_log(std::move(options), warnings)))) {}

void Node::poll() {
  std::array<bmi::Completion, 32> batch;
  for (std::size_t count = batch.size(); count == batch.size();) {
    count = context_.test(batch);
    for (const auto& completion : std::span(batch).first(count)) {
      if (!completions.emplace(completion.op, completion).second) FAIL("an operation completed twice");
    }
  }
  while (auto arrival = takes_arrivals ? context_.take_arrival() : std::nullopt)
    arrivals.push_back(std::move(*arrival));
}

Cluster::~Cluster() {
  std::vector<std::jthread> closers;
  for (Node& node : nodes_) closers.emplace_back([&node] { (void)node->close(); });
}

std::vector<Node*> Cluster::add_group(bmi::Options options, std::size_t count) {
  std::vector<Node*> group;
  for (bmi::Context& context : must(bmi::Context::open_group(std::move(options), count))) {
    group.push_back(&nodes_.emplace_back(std::move(context)));
  }
  return group;
}

void Cluster::step() {
  std::vector<pollfd> sleepers;
  bool all_armed = true;
  for (Node& node : nodes_) {
    if (node.paused) continue;
    all_armed = all_armed && node->arm();
    sleepers.push_back({node->descriptor(), POLLIN, 0});
  }
  if (all_armed) ::poll(sleepers.data(), sleepers.size(), 10);
  for (Node& node : nodes_) {
    if (!node.paused) node.poll();
  }
}

void Cluster::run_until(const std::function<bool()>& done) {
  for (const auto deadline = bmi::Clock::now() + patience; !done(); step()) {
    if (bmi::Clock::now() < deadline) continue;
    for (Node& node : nodes_) {
      for (const auto& line : node.warnings) UNSCOPED_INFO(line);
      const auto pending = node->pending();
      if (!pending.empty()) UNSCOPED_INFO(pending.size() << " pending; one waits for " << pending.front().waiting_for);
    }
    FAIL("gave up waiting");
  }
}

void Cluster::run_for(bmi::Clock::duration time) {
  run_until([end = bmi::Clock::now() + time] { return bmi::Clock::now() >= end; });
}

bmi::Completion Cluster::await(const End& end, OpId op) {
  run_until([&] { return end.node.has_ended(op); });
  return end.node.completions.at(op);
}

std::size_t Cluster::finish(const End& end, OpId op) {
  const bmi::Completion completion = await(end, op);
  if (completion.error) FAIL(completion.error->message);
  return completion.size;
}

Errc Cluster::failure(const End& end, OpId op) {
  const bmi::Completion completion = await(end, op);
  REQUIRE(completion.error);
  return completion.error->code;
}

bmi::Arrival Cluster::next_arrival(Node& node) {
  run_until([&] { return !node.arrivals.empty(); });
  bmi::Arrival arrival = std::move(node.arrivals.front());
  node.arrivals.pop_front();
  return arrival;
}

Ends Cluster::connect(Node& dialler, Node& listener) {
  const End from{dialler, must(dialler->lookup(listener.address()))};
  finish(from, from.tell(0));
  return {from, {listener, next_arrival(listener).peer}};
}

Ends Cluster::connect(Node& dialler, const std::vector<Node*>& group, const std::string& address) {
  const End from{dialler, must(dialler->lookup(address))};
  finish(from, from.tell(0));
  const auto has_heard = [](const Node* member) { return !member->arrivals.empty(); };
  run_until([&] { return std::ranges::any_of(group, has_heard); });
  Node& member = **std::ranges::find_if(group, has_heard);
  return {from, {member, next_arrival(member).peer}};
}

Ends Cluster::pair(bool reversed) {
  Node& listener = add(listener_options());
  const Ends ends = connect(add(dialler_options()), listener);
  return reversed ? Ends{ends.to, ends.from} : ends;
}

void Cluster::exchange(const Ends& ends, std::size_t size, std::uint64_t tag) {
  const Data& sent = pattern(size, size + tag);
  Data& got = room(size);
  const OpId receive = ends.to.receive(tag, got);
  REQUIRE(finish(ends.from, ends.from.send(tag, sent)) == size);
  REQUIRE(finish(ends.to, receive) == size);
  REQUIRE(test::holds(got, size + tag));
  kept_.resize(kept_.size() - 2);
}

bmi::Result<void> Cluster::close(Node& node) {
  node.paused = true;
  auto closing = std::async(std::launch::async, [&] { return node->close(); });
  run_until([&] { return closing.wait_for(0s) == std::future_status::ready; });
  node.poll();
  return closing.get();
}

}  // namespace conformance
