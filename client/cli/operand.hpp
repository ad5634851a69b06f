// Paths as they are typed, and the file systems that they lead to.
#pragma once

#include <map>
#include <pfs/client.hpp>

namespace pfs::cli {

struct Operand {
  enum class Form { plain, stream, remote };

  Form form = Form::plain;
  std::string addresses;  ///< Of a server to ask. Empty: those of the configuration.
  std::string path;
};

/// "-", "pfs:/dir/file", "ib://node1:3335/dir/file", or else a plain path.
[[nodiscard]] Operand parse_operand(std::string_view text);

/// Opens each file system once, when it is first asked for.
class Clients {
 public:
  Clients(std::string config_file, bmi::LogSink log, ClientOptions options = {})
      : config_file_(std::move(config_file)), log_(std::move(log)), options_(options) {}

  [[nodiscard]] Result<Config> config() const;
  /// The client lasts as long as this object.
  Result<Client*> at(const std::string& addresses);

 private:
  std::string config_file_;
  bmi::LogSink log_;
  ClientOptions options_;
  std::map<std::string, Client> open_;
};

/// The entry at a typed path, with its real path for a name. Links on the way are followed, and the last name too
/// with `follow` or a trailing slash.
Result<Entry> find_entry(Client& client, const std::string& path, bool follow);
/// That real path, whether or not its last name exists.
Result<std::string> locate(Client& client, const std::string& path, bool follow);

/// Whether all further requests would fail as this one did.
[[nodiscard]] bool ends_the_run(const Error& error);

/// A word that a shell reads back as `text`, and that is safe in a terminal.
[[nodiscard]] std::string shell_word(std::string_view text);

}  // namespace pfs::cli
