// bmi-info: what this host can use, and whether each rail reaches a peer.
#include <base/fail.hpp>
#include <base/program.hpp>
#include <base/text.hpp>
#include <bmi/diagnose.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

namespace {

namespace json = boost::json;
namespace po = boost::program_options;
using base::printable;

std::string spaced(std::string name) {
  std::ranges::replace(name, '_', ' ');
  return name;
}

void print_facts(const std::vector<bmi::Fact>& facts, std::string_view indent) {
  for (const auto& [name, value] : facts) fmt::print("{}{:<22} {}\n", indent, spaced(name), printable(value));
}

void print_survey(const std::vector<bmi::MethodSurvey>& methods) {
  for (const auto& method : methods) {
    fmt::print("{}{}\n", method.method, method.error ? ": not usable: " + printable(method.error->message) : "");
    print_facts(method.facts, "  ");
    for (const auto& rail : method.rails) {
      fmt::print("  {}: {}: {}\n", printable(rail.device), rail.chosen ? "chosen" : "skipped", printable(rail.reason));
      print_facts(rail.facts, "    ");
    }
  }
}

const char* verdict(const bmi::Trial& trial) {
  if (!trial.tried) return "skipped";
  return trial.error ? "failed" : "ok";
}

void print_trials(const std::vector<bmi::Trial>& trials) {
  std::size_t width = 34;
  for (const auto& trial : trials) width = std::max(width, to_string(trial.remote).size());
  fmt::print("\n{:<12} {:<{}} {:<8} {}\n", "FROM", "TO", width, "RESULT", "DETAIL");
  for (const auto& trial : trials) {
    fmt::print("{:<12} {:<{}} {:<8} {}\n", trial.device.empty() ? "-" : printable(trial.device),
               to_string(trial.remote), width, verdict(trial),
               trial.error ? printable(trial.error->message) : "round trip " + base::format_time(trial.round_trip));
  }
}

json::object with_facts(json::object object, const std::vector<bmi::Fact>& facts) {
  for (const auto& [name, value] : facts) object.emplace(name, printable(value));
  return object;
}

json::value message_or_null(const std::optional<bmi::Error>& error) {
  return error ? json::value(printable(error->message)) : json::value();
}

json::array to_json(const std::vector<bmi::MethodSurvey>& methods) {
  json::array listed;
  for (const auto& method : methods) {
    json::array rails;
    for (const auto& rail : method.rails) {
      rails.push_back(
          with_facts({{"device", printable(rail.device)}, {"chosen", rail.chosen}, {"reason", printable(rail.reason)}},
                     rail.facts));
    }
    listed.push_back(with_facts({{"method", method.method}, {"error", message_or_null(method.error)}, {"rails", rails}},
                                method.facts));
  }
  return listed;
}

json::array to_json(const std::vector<bmi::Trial>& trials) {
  json::array listed;
  for (const auto& trial : trials) {
    const double microseconds = std::chrono::duration<double, std::micro>(trial.round_trip).count();
    listed.push_back(json::object{{"method", trial.remote.method},
                                  {"device", printable(trial.device)},
                                  {"remote", to_string(trial.remote)},
                                  {"result", verdict(trial)},
                                  {"error", message_or_null(trial.error)},
                                  {"round_trip_us", trial.error ? json::value() : json::value(microseconds)}});
  }
  return listed;
}

base::Exit inform(const base::Program& program, bool as_json, const std::string& peer) {
  bmi::Options options;
  options.log = program.log_sink();
  const auto methods = bmi::survey(options);
  if (!methods) return program.report(methods.error());
  if (!as_json) print_survey(*methods);
  const auto trials = peer.empty() ? std::vector<bmi::Trial>{} : bmi::try_peer(options, peer);
  if (as_json) {
    json::object all{{"methods", to_json(*methods)}};
    if (!peer.empty() && trials) all["trials"] = to_json(*trials);
    fmt::print("{}\n", json::serialize(all));
  } else if (!peer.empty() && trials) {
    print_trials(*trials);
  }
  if (!trials) return program.report(trials.error());

  for (const auto& method : *methods) {
    if (method.error && method.error->code != bmi::Errc::unavailable) return program.report(*method.error);
  }
  if (peer.empty()) return base::Exit::success;
  const auto tried = std::ranges::count(*trials, true, &bmi::Trial::tried);
  const auto failed = std::ranges::count_if(*trials, [](const auto& trial) { return trial.tried && trial.error; });
  if (tried == 0) return program.report(base::Exit::failure, "no rail leads to " + peer);
  if (failed > 0) return program.report(base::Exit::failure, fmt::format("{} of {} pairs failed", failed, tried));
  return base::Exit::success;
}

}  // namespace

int main(int argc, char** argv) {
  base::Program program("bmi-info",
                        "Usage: bmi-info [--json] [--peer ADDRESSES]\n\n"
                        "Shows each rail of this host, whether libbmi would use it, and why. It obeys BMI_METHODS,\n"
                        "BMI_DEVICES, BMI_INTERFACES, BMI_SECRET_FILE and the other BMI_ variables.",
                        "  bmi-info\n"
                        "  BMI_DEVICES=mlx5_1 bmi-info\n"
                        "  BMI_INTERFACES=^docker,eno1 bmi-info\n"
                        "  BMI_SECRET_FILE=/etc/pfs/secret bmi-info --peer ib://node1:3335");
  return program.run([&] {
    bool as_json = false;
    std::string peer;
    program.add_options()("json", po::bool_switch(&as_json), "print one JSON object")(
        "peer", po::value(&peer)->value_name("ADDRESSES"),
        "try each pair of local and remote rails against a running pfs-server, bmi-perf or other listener");
    if (const auto done = program.parse(argc, argv)) return *done;
    if (!program.operands().empty()) return program.misuse("unexpected argument " + program.operands().front());
    return inform(program, as_json, peer);
  });
}
