#include "contention.hpp"

#include <server/metadata/records.hpp>

#include "faults.hpp"
#include "invariants.hpp"
#include "locker.hpp"
#include "name_maker.hpp"

namespace sim {
namespace {

template <class Actor>
class Contention {
 public:
  explicit Contention(Stage& stage) : stage_(stage), world_(stage.world), network_(stage) {
    for (Host host = 0; host < stage.config.servers.size(); ++host) servers_.emplace_back(network_, host);
    for (std::size_t count = world_.between(2, 4); count > 0; --count) clients_[servers_.size() + count] = nullptr;
  }

  void run() {
    create_file_system();
    work_under_faults();
    stage_.director.sleep(std::max({excuses_.any_fault_until, excuses_.any_trouble_until, world_.now()}) -
                          world_.now());
    await_end_of_locks();
    live(clients_.begin()->first, [](Actor& actor) { actor.check_the_end(); });
    check_records(rows(), servers_);
  }

 private:
  [[nodiscard]] test::Image::Rows rows() const { return servers_.at(keeper_host).disk().rows(); }

  // The first use needs every server, so it comes before the faults.
  void create_file_system() {
    Process process(stage_.scheduler, clients_.begin()->first, "first user");
    require(static_cast<bool>(open_client(network_, process).make_directory("/first")), "the first use has failed");
  }

  // The thread belongs to the process, so that it is suspended with it.
  void live(Host host, const std::function<void(Actor&)>& work) {
    Process process(stage_.scheduler, host, fmt::format("host {}", host));
    clients_[host] = &process;
    auto thread = process.start([&] {
      Actor actor(network_, excuses_, process, shared_);
      work(actor);
    });
    thread.reset();
    clients_[host] = nullptr;
  }

  // The actors go on after the last fault, so that some are there to take what a suspended one has lost.
  void work_under_faults() {
    Faults faults(network_, servers_, clients_, excuses_);
    const Instant faults_end = world_.now() + 8s;
    const Instant end = faults_end + stage_.any_time(2 * stage_.timeout());
    std::vector<std::unique_ptr<rpc::Thread>> threads;
    threads.reserve(clients_.size());
    for (const auto& each : clients_) {
      threads.push_back(stage_.director.start([this, host = each.first, end] {
        while (world_.now() < end) live(host, [end](Actor& actor) { actor.work_until(end); });
      }));
    }
    while (world_.now() < faults_end) {
      stage_.director.sleep(stage_.any_time(2s));
      if (world_.percent(25)) {
        faults.suspend_client_soon();
      } else {
        faults.strike_soon();
      }
    }
    threads.clear();
  }

  void await_end_of_locks() {
    const auto is_lock = [](const auto& row) {
      return pfs::server::Table{row.first.front()} == pfs::server::Table::locks;
    };
    const Instant deadline = world_.now() + 3 * stage_.timeout();
    while (std::ranges::any_of(rows(), is_lock)) {
      require(world_.now() < deadline, "nothing collects a record of locks");
      stage_.director.sleep(1s);
    }
  }

  Stage& stage_;
  World& world_;
  Network network_;
  ServerHosts servers_;
  ClientProcesses clients_;
  Excuses excuses_;
  typename Actor::Shared shared_;
};

}  // namespace

void run_contention(Stage& stage) {
  if (stage.world.percent(60)) return Contention<Locker>(stage).run();
  // Only calls that are shorter than a delegation can show it broken.
  if (stage.world.percent(70)) stage.longest_delay = 1ms;
  Contention<NameMaker>(stage).run();
}

}  // namespace sim
