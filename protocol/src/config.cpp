// Finding the configuration, and the defaults for when there is none.
#include <unistd.h>

#include <array>
#include <base/environment.hpp>
#include <base/user_files.hpp>
#include <cstdio>
#include <memory>
#include <protocol/config.hpp>
#include <protocol/fail.hpp>

namespace pfs {
namespace protocol {
namespace {

std::string user_folder(const char* name, std::string_view below_home) {
  if (const std::string folder = base::xdg_folder(name); !folder.empty()) return folder + "/pfs";
  return fmt::format("{}/{}/pfs", base::home_folder(), below_home);
}

std::string find_config(const std::string& given) {
  if (!given.empty()) return given;
  if (std::string named(base::environment_variable("PFS_CONFIG")); !named.empty()) return named;
  for (const std::string& path : {user_config_folder() + "/pfs.toml", std::string("/etc/pfs/pfs.toml")}) {
    if (access(path.c_str(), F_OK) == 0) return path;
  }
  return {};
}

Result<Config> read_config(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  std::string text;
  std::array<char, 4096> piece{};
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0 && text.size() <= max_config_bytes) {
    text.append(piece.data(), std::fread(piece.data(), 1, piece.size(), file.get()));
  }
  if (!file || std::ferror(file.get()) != 0) {
    return Error{Errc::invalid_argument, fail_errno(errno, "cannot read the configuration {}", path).message};
  }
  return parse_config(text, path, short_host_name());
}

Result<Config> default_config() {
  return parse_config(fmt::format("[[server]]\nname = '{}'\naddress = 'tcp://127.0.0.1:3334'", default_server_name), "",
                      short_host_name());
}

/// Applies the BMI_ variables, and then settles which secret is used.
Result<bmi::Options> network_in_force(bmi::Options written) {
  const std::string own_secret = written.secret_file.empty() ? user_config_folder() + "/secret" : written.secret_file;
  // `pfs init` always writes a secret_file, so the file's own auth = "none" sets that aside. BMI_AUTH cannot.
  if (written.auth == bmi::Auth::none) written.secret_file.clear();
  auto network = bmi::with_environment(std::move(written));
  if (!network) return from_network(network.error());
  if (network->auth == bmi::Auth::secret && network->secret_file.empty()) network->secret_file = own_secret;
  return *std::move(network);
}

}  // namespace

std::string short_host_name() {
  std::array<char, 256> name{};
  (void)gethostname(name.data(), name.size() - 1);
  const std::string_view full = name.data();
  return std::string(full.substr(0, full.find('.')));
}

std::string user_config_folder() { return user_folder("XDG_CONFIG_HOME", ".config"); }
std::string user_data_folder() { return user_folder("XDG_DATA_HOME", ".local/share"); }

}  // namespace protocol

Result<Config> load_config(const std::string& file) {
  const std::string path = protocol::find_config(file);
  auto config = path.empty() ? protocol::default_config() : protocol::read_config(path);
  TRY(config);
  if (path.empty()) config->servers.front().data = protocol::user_data_folder();
  auto network = protocol::network_in_force(config->network);
  TRY(network);
  config->network = *std::move(network);
  return config;
}

}  // namespace pfs
