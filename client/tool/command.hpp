// What each command of pfs is given.
#pragma once

#include <base/json.hpp>
#include <cli/glob.hpp>
#include <cli/operand.hpp>
#include <protocol/program.hpp>

namespace pfs::tool {

using base::json_array;
using base::json_string;
using base::JsonObject;
using base::JsonStream;

struct Flags {
  std::string config;
  bool json = false;
  bool long_form = false;
  bool recursive = false;
  bool parents = false;
  bool force = false;
  bool onto_destination = false;
  bool no_clobber = false;
  bool symbolic = false;
  bool reclaim = false;
  bool prometheus = false;
  bool bandwidth = false;
  bool cancel = false;
  std::string wait;
  std::string data;
  std::string port;
};

struct Place {
  Client& client;
  std::string path;
};

class Command {
 public:
  Command(const base::Program& program, const Flags& given, std::span<const std::string> words);

  /// Takes "/dir/file", "pfs:/dir/file" or "ib://node1:3335/dir/file".
  Result<Place> place_of(const std::string& operand);
  /// Those that the one operand consists of. Empty if there is none.
  [[nodiscard]] Result<std::string> addresses() const;
  /// The file system of the one operand, or with none, of the configuration.
  Result<Client*> file_system();
  /// Takes the first operand away.
  const std::string& take_operand();
  /// Visits the entry that each operand names or, failing that, each that it matches as a glob.
  Result<void> for_each_entry(std::span<const std::string> paths, bool follow,
                              const std::function<Result<void>(Client&, const cli::Match&)>& visit);

  /// Reports a failure, so that the command can go on. One that ends the run is handed back instead.
  Result<void> go_past(const Result<void>& outcome);
  void fail(const Error& error);
  [[nodiscard]] base::Exit status() const { return status_; }
  [[nodiscard]] bool is_verbose() const { return program_.verbosity() > 0; }

  const Flags& flags;
  std::span<const std::string> operands;
  cli::Clients clients;

 private:
  const base::Program& program_;
  base::Exit status_ = base::Exit::success;
};

Result<void> list(Command& command);
Result<void> describe(Command& command);
Result<void> make_directories(Command& command);
Result<void> remove(Command& command);
Result<void> move(Command& command);
Result<void> make_link(Command& command);
Result<void> show_status(Command& command);
Result<void> forget(Command& command);
Result<void> show_space(Command& command);
Result<void> show_statistics(Command& command);
Result<void> check(Command& command);
Result<void> recover(Command& command);
Result<void> repair(Command& command);
Result<void> drain(Command& command);
Result<void> rebalance(Command& command);
Result<void> move_namespace(Command& command);
Result<void> init(Command& command);
Result<void> ping(Command& command);

}  // namespace pfs::tool
