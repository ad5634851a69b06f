// bmi-info: what this host can use, and whether each rail reaches a peer.
#include <algorithm>
#include <base/fail.hpp>
#include <base/json.hpp>
#include <base/program.hpp>
#include <base/text.hpp>
#include <bmi/diagnose.hpp>

namespace {

namespace po = boost::program_options;
using base::JsonObject;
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

void add_facts(JsonObject& object, const std::vector<bmi::Fact>& facts) {
  for (const auto& [name, value] : facts) object.text(name, printable(value));
}

std::string message_or_null(const std::optional<bmi::Error>& error) {
  return error ? base::json_string(printable(error->message)) : "null";
}

std::string to_json(const bmi::RailSurvey& rail) {
  JsonObject object;
  object.text("device", printable(rail.device)).raw("chosen", rail.chosen).text("reason", printable(rail.reason));
  add_facts(object, rail.facts);
  return object.str();
}

std::string to_json(const bmi::Trial& trial) {
  const double microseconds = std::chrono::duration<double, std::micro>(trial.round_trip).count();
  JsonObject object;
  object.text("method", trial.remote.method).text("device", printable(trial.device));
  object.text("remote", to_string(trial.remote)).text("result", verdict(trial));
  object.raw("error", message_or_null(trial.error));
  object.raw("round_trip_us", trial.error ? "null" : fmt::format("{:.3f}", microseconds));
  return object.str();
}

std::string to_json(const bmi::MethodSurvey& method);

template <class Item>
std::string to_json(const std::vector<Item>& items) {
  std::vector<std::string> listed;
  listed.reserve(items.size());
  for (const Item& item : items) listed.push_back(to_json(item));
  return base::json_array(listed);
}

std::string to_json(const bmi::MethodSurvey& method) {
  JsonObject object;
  object.text("method", method.method).raw("error", message_or_null(method.error)).raw("rails", to_json(method.rails));
  add_facts(object, method.facts);
  return object.str();
}

base::Exit inform(const base::Program& program, bool as_json, const std::string& peer) {
  bmi::Options options;
  options.log = program.log_sink();
  const auto methods = bmi::survey(options);
  if (!methods) return program.report(methods.error());
  if (!as_json) print_survey(*methods);
  const auto trials = peer.empty() ? std::vector<bmi::Trial>{} : bmi::try_peer(options, peer);
  if (as_json) {
    JsonObject all;
    all.raw("methods", to_json(*methods));
    if (!peer.empty() && trials) all.raw("trials", to_json(*trials));
    fmt::print("{}\n", all.str());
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
