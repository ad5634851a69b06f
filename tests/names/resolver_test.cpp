// Contexts under a name server that never answers. It must run in namespaces of its own: see CMakeLists.txt.
#include <bmi.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include <base/ip.hpp>
#include <bmi/bmi.hpp>
#include <catch2/catch.hpp>
#include <csignal>
#include <fstream>
#include <future>
#include <set>

#include "support/must.hpp"
#include "support/process.hpp"

namespace {

using namespace std::chrono_literals;
using test::must;

constexpr std::size_t max_queries = 32;

/// The resolver reads our hosts file, and then asks a server that only listens.
class SilentNameServer {
 public:
  SilentNameServer() {
    REQUIRE(std::ranges::all_of(base::interface_addresses(), [](const auto& own) { return own.interface == "lo"; }));
    const auto address = base::SocketAddress::parse("127.0.0.1", 53).value();
    REQUIRE(bind(socket_.get(), address.get(), address.length()) == 0);
    replace("hosts", "127.0.0.1 listed\n");
    replace("nsswitch.conf", "hosts: files dns\n");
    replace("resolv.conf", "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n");
  }
  SilentNameServer(const SilentNameServer&) = delete;
  SilentNameServer& operator=(const SilentNameServer&) = delete;
  ~SilentNameServer() {
    for (const std::string& path : replaced_) umount2(path.c_str(), MNT_DETACH);
  }

  /// The first label of each name that it has been asked for.
  const std::set<std::string>& asked() {
    constexpr std::size_t header_bytes = 12;
    for (;;) {
      Query query;
      socklen_t length = sizeof query.from;
      const ssize_t size =
          recvfrom(socket_.get(), query.bytes.data(), query.bytes.size(), MSG_DONTWAIT, &query.from, &length);
      if (size <= 0) break;
      query.bytes.resize(static_cast<std::size_t>(size));
      asked_.insert(query.bytes.substr(header_bytes + 1, static_cast<std::size_t>(query.bytes.at(header_bytes))));
      unanswered_.push_back(query);
    }
    return asked_;
  }

  /// Breaks its silence, to say that none of those names exists.
  void deny_all() {
    asked();
    for (Query& query : std::exchange(unanswered_, {})) {
      query.bytes.replace(2, 2, "\x81\x83");  // The flags of a response, with the code NXDOMAIN.
      sendto(socket_.get(), query.bytes.data(), query.bytes.size(), 0, &query.from, sizeof query.from);
    }
  }

  void set_hosts(std::string_view text) const { test::write_file(folder_ / "hosts", text); }
  /// From now on, a name that is not in the hosts file does not exist.
  void stop_asking() const { test::write_file(folder_ / "nsswitch.conf", "hosts: files\n"); }

 private:
  struct Query {
    sockaddr from{};
    std::string bytes = std::string(512, 0);
  };

  void replace(const std::string& name, std::string_view text) {
    test::write_file(folder_ / name, text);
    replaced_.push_back("/etc/" + name);
    REQUIRE(mount((folder_ / name).c_str(), replaced_.back().c_str(), nullptr, MS_BIND, nullptr) == 0);
  }

  test::Folder folder_;
  std::vector<std::string> replaced_;
  base::Descriptor socket_{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  std::set<std::string> asked_;
  std::vector<Query> unanswered_;
};

/// /proc's status of each thread that is resolving a name.
std::vector<std::string> resolver_threads() {
  std::vector<std::string> found;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream file(task.path() / "status");
    std::string status;
    std::getline(file, status, '\0');
    if (status.starts_with("Name:\tbmi-resolver")) found.push_back(status);
  }
  return found;
}

bool blocks(const std::string& status, int signal) {
  const std::uint64_t mask = std::stoull(status.substr(status.find("SigBlk:") + 7), nullptr, 16);
  return ((mask >> static_cast<unsigned>(signal - 1)) & 1U) != 0;
}

bmi::Context open_client(std::chrono::milliseconds timeout = 30s) {
  return must(bmi::Context::open({.methods = {"tcp"}, .timeout = timeout}));
}

std::string port_of(const bmi::Context& server) { return std::to_string(server.addresses().front().port.value()); }

/// Sends a message to `address`, and waits until one of `servers` has it.
void tell(bmi::Context& client, const std::string& address, std::span<bmi::Context> servers) {
  must(client.post_unexpected(must(client.lookup(address)), bmi::Tag{7}, {}));
  test::wait_until("a message to " + address, [&] {
    (void)client.test({});
    return std::ranges::any_of(servers, [](bmi::Context& server) {
      (void)server.wait({}, 1ms);
      const auto arrival = server.take_arrival();
      return arrival && !arrival->departure;
    });
  });
}

/// As a destructor would, but with no wait for the goodbye of a peer that this same thread has to poll.
void close_now(bmi::Context& context) { (void)context.close(0s); }

// A query that gets no answer takes 150 s. So if its thread is still there afterwards, no call has waited for it.
TEST_CASE_METHOD(SilentNameServer, "names are resolved side by side, and nothing waits for them") {
  const std::size_t threads_before = resolver_threads().size();
  {
    bmi::Context server = must(bmi::Context::open({.listen = "tcp://127.0.0.1:0", .methods = {"tcp"}}));
    bmi::Context client = open_client();
    std::vector<bmi::PeerId> peers;
    for (int number = 0; number < 100; ++number) {
      peers.push_back(must(client.lookup("tcp://n" + std::to_string(number))));
      must(client.post_unexpected(peers.back(), {}, {}));
    }
    test::wait_until("the queries", [&] { return asked().size() >= max_queries; });
    for (int repeat = 0; repeat < 5; ++repeat) tell(client, "tcp://127.0.0.1:" + port_of(server), {&server, 1});
    CHECK_THAT(client.pending().front().waiting_for, Catch::Contains("the name server has not answered"));
    for (const bmi::PeerId peer : std::span(peers).first(50)) client.release(peer);
    close_now(server);
  }
  CHECK(asked().size() == max_queries);
  const auto threads = resolver_threads();
  CHECK(threads.size() == threads_before + max_queries);
  CHECK(std::ranges::all_of(threads, [](const auto& one) { return blocks(one, SIGINT) && blocks(one, SIGTERM); }));
}

TEST_CASE_METHOD(SilentNameServer, "a post fails at its timeout while the query goes on") {
  bmi::Context client = open_client(200ms);
  must(client.post_unexpected(must(client.lookup("tcp://silent")), {}, {}));
  bmi::Completion done;
  REQUIRE(client.wait({&done, 1}, test::patience) == 1);
  CHECK(done.error.value().code == bmi::Errc::unreachable);
  CHECK_THAT(done.error->message, Catch::Contains("host silent: the name server has not answered"));
}

TEST_CASE_METHOD(SilentNameServer, "a listener whose name gets no answer fails at its timeout") {
  const bmi::Error error =
      test::error_of(bmi::Context::open({.listen = "tcp://silent:0", .methods = {"tcp"}, .timeout = 200ms}));
  CHECK(error.code == bmi::Errc::unreachable);
  CHECK_THAT(error.message, Catch::Contains("host silent: the name server has not answered"));
}

// The sanitizers cannot follow a child of many threads that starts more.
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
TEST_CASE_METHOD(SilentNameServer, "a child resolves names while its parent's queries hang") {
  bmi::Context parent = open_client();
  for (std::size_t number = 0; number < max_queries; ++number) must(parent.lookup("tcp://n" + std::to_string(number)));
  test::wait_until("the queries", [&] { return asked().size() == max_queries; });
  const pid_t child = fork();
  if (child == 0) {
    alarm(static_cast<unsigned>(test::patience.count()));
    const auto opened = bmi::Context::open({.listen = "tcp://listed:0", .methods = {"tcp"}});
    _exit(opened ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}
#endif

TEST_CASE_METHOD(SilentNameServer, "a group serves a name and an address that come late, and a forwarded port") {
  stop_asking();
  std::vector<bmi::Context> group =
      must(bmi::Context::open_group({.listen = "tcp://127.0.0.1:4000,tcp://192.0.2.1:4000,tcp://late:4000",
                                     .methods = {"tcp"},
                                     .reachable_at = "tcp://door:5000"},
                                    2));
  CHECK(to_string(group[0].addresses()) == "tcp://127.0.0.1:4000");
  set_hosts("127.0.0.2 late\n127.0.0.1 listed\n192.0.2.9 door\n");
  REQUIRE(test::run({"/bin/sh", "-c",
                     "ip address add 192.0.2.1 dev lo && ip address add 192.0.2.9 dev lo && nft '"
                     "add table ip n; add chain ip n o { type nat hook output priority -100; };"
                     "add rule ip n o ip daddr 192.0.2.9 tcp dport 5000 dnat to 192.0.2.1:4000'"})
              .status == 0);
  for (const char* const address : {"tcp://192.0.2.1:4000", "tcp://late:4000", "tcp://door:5000"}) {
    bmi::Context client = open_client();
    tell(client, address, group);
    close_now(client);
  }
  for (bmi::Context& member : group) close_now(member);
}

TEST_CASE_METHOD(SilentNameServer, "a classic lookup fails for a host that does not exist") {
  stop_asking();
  REQUIRE(BMI_initialize(nullptr, nullptr, 0) == 0);
  BMI_addr_t address = 0;
  CHECK(BMI_addr_lookup(&address, "tcp://late:1") == -BMI_EHOSTNTFD);
  CHECK(BMI_addr_lookup(&address, "tcp://late:1,tcp://listed:1") == 0);
  set_hosts("127.0.0.2 late\n");
  CHECK(BMI_addr_lookup(&address, "tcp://late:1") == 0);
  CHECK(BMI_finalize() == 0);
}

TEST_CASE_METHOD(SilentNameServer, "a classic lookup that waits for the name server holds up no other thread") {
  REQUIRE(BMI_initialize(nullptr, nullptr, 0) == 0);
  auto lookup = std::async(std::launch::async, [] {
    BMI_addr_t address = 0;
    return BMI_addr_lookup(&address, "tcp://silent:1");
  });
  test::wait_until("the query", [&] { return asked().contains("silent"); });
  BMI_addr_t address = 0;
  CHECK(BMI_addr_lookup(&address, "tcp://listed:1") == 0);
  CHECK(lookup.wait_for(0s) == std::future_status::timeout);
  test::wait_until("the lookup", [&] {
    deny_all();
    return lookup.wait_for(0s) == std::future_status::ready;
  });
  CHECK(lookup.get() == -BMI_EHOSTNTFD);
  CHECK(BMI_finalize() == 0);
}

}  // namespace
