// Contexts of one process that talk over the method under test, which BMI_TEST_LISTEN names by an
// address to listen on. Only the public API is used, so any method can be tested.
#pragma once

#include <bmi/bmi.hpp>
#include <catch2/catch.hpp>
#include <deque>
#include <functional>
#include <list>
#include <map>

#include "support/must.hpp"
#include "support/pattern.hpp"

namespace conformance {

using namespace std::chrono_literals;
using bmi::Errc;
using bmi::OpId;
using bmi::PeerId;
using bmi::Tag;
using test::must;
using Data = std::vector<std::byte>;

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

/// Settings for the method under test alone. Only a listener's have an address.
[[nodiscard]] bmi::Options dialler_options();
[[nodiscard]] bmi::Options listener_options();

class SecretFile {
 public:
  explicit SecretFile(const std::string& text);
  SecretFile(const SecretFile&) = delete;
  SecretFile& operator=(const SecretFile&) = delete;
  ~SecretFile();

  std::string path;
};

[[nodiscard]] bmi::Options with_secret(bmi::Options options, const SecretFile& secret);

/// A context, and all that it has reported.
class Node {
 public:
  explicit Node(bmi::Options options);
  explicit Node(bmi::Context context) : context_(std::move(context)) {}

  bmi::Context* operator->() { return &context_; }
  [[nodiscard]] std::string address() const { return to_string(context_.addresses()); }
  /// Fails the test if an operation completes twice.
  void poll();
  [[nodiscard]] bool has_ended(OpId op) const { return completions.contains(op); }

  bool paused = false;  ///< Its program is busy elsewhere.
  std::map<OpId, bmi::Completion> completions;
  std::deque<bmi::Arrival> arrivals;
  bool takes_arrivals = true;
  std::vector<std::string> warnings;

 private:
  bmi::Context context_;
};

/// A node's view of one peer.
struct End {
  Node& node;
  PeerId peer;

  [[nodiscard]] OpId send(std::uint64_t tag, bmi::ConstBytes data) const {
    return must(node->post_send(peer, Tag{tag}, data));
  }
  [[nodiscard]] OpId receive(std::uint64_t tag, bmi::Bytes room) const {
    return must(node->post_receive(peer, Tag{tag}, room));
  }
  [[nodiscard]] OpId tell(std::uint64_t tag, bmi::ConstBytes data = {}) const {
    return must(node->post_unexpected(peer, Tag{tag}, data));
  }
  [[nodiscard]] bmi::Exposure expose(bmi::Bytes memory, bmi::Access access) const {
    return must(node->expose(peer, memory, access));
  }
  [[nodiscard]] OpId get(const bmi::Token& token, std::uint64_t offset, bmi::Bytes room) const {
    return must(node->post_get(peer, token, offset, room));
  }
  [[nodiscard]] OpId put(const bmi::Token& token, std::uint64_t offset, bmi::ConstBytes data) const {
    return must(node->post_put(peer, token, offset, data));
  }
};

struct Ends {
  End from;
  End to;
};

class Cluster {
 public:
  Cluster() = default;
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster();

  Node& add(bmi::Options options) { return nodes_.emplace_back(std::move(options)); }
  Node& add_sibling(Node& node) { return nodes_.emplace_back(must(node->open_sibling())); }
  std::vector<Node*> add_group(bmi::Options options, std::size_t count);
  /// Memory that outlives every context, however the test ends.
  Data& keep(Data data) { return kept_.emplace_back(std::move(data)); }
  Data& room(std::size_t size) { return keep(Data(size)); }
  Data& pattern(std::size_t size, std::uint64_t seed) { return keep(test::pattern(size, seed)); }

  /// From the dialler to the listener.
  Ends connect(Node& dialler, Node& listener);
  /// The same, to whichever context of `group` is given the dialler.
  Ends connect(Node& dialler, const std::vector<Node*>& group, const std::string& address);
  /// A new dialler and listener, from the first to the second or, if `reversed`, back.
  Ends pair(bool reversed = false);

  /// Polls every node that is not paused. Fails the test, showing what is pending, if it takes too long.
  void run_until(const std::function<bool()>& done);
  void run_for(bmi::Clock::duration time);
  bmi::Completion await(const End& end, OpId op);
  /// Requires success, and returns the size.
  std::size_t finish(const End& end, OpId op);
  [[nodiscard]] Errc failure(const End& end, OpId op);
  bmi::Arrival next_arrival(Node& node);

  /// Moves one message, and requires that it arrive intact.
  void exchange(const Ends& ends, std::size_t size, std::uint64_t tag = 999);
  /// Closes `node` while the others go on polling.
  bmi::Result<void> close(Node& node);

  bmi::Clock::duration patience = 90s;  ///< For each wait.

 private:
  void step();

  std::list<Data> kept_;
  std::list<Node> nodes_;
};

}  // namespace conformance
