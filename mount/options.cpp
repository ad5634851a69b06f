#include "options.hpp"

#include <algorithm>
#include <boost/algorithm/string/split.hpp>
#include <protocol/fail.hpp>
#include <protocol/threads.hpp>

namespace pfs::mount {
namespace {

constexpr auto kernel_options =
    std::to_array<std::string_view>({"ro", "rw", "suid", "nosuid", "dev", "nodev", "exec", "noexec", "sync", "async"});
/// A read never changes a time of access, and each change of a directory is synced, whatever these say.
constexpr auto idle_options =
    std::to_array<std::string_view>({"", "defaults", "auto", "noauto", "user", "users", "nouser", "nofail", "_netdev",
                                     "atime", "noatime", "relatime", "nodiratime", "dirsync", "default_permissions"});

bool is_idle(std::string_view option) {
  return std::ranges::count(idle_options, option) > 0 || option.starts_with("x-") || option.starts_with("X-") ||
         option.starts_with("comment=") || option.starts_with("user=");
}

}  // namespace

Result<MountOptions> parse_options(std::span<const std::string> lists, bool is_root) {
  MountOptions options{{"nosuid", "nodev", "noatime", "default_permissions"}, is_root};
  for (const std::string& list : lists) {
    std::vector<std::string> words;
    boost::split(words, list, [](char letter) { return letter == ','; });
    for (std::string& word : words) {
      if (word == "allow_other") {
        options.serves_all_users = true;
      } else if (word.starts_with("threads=")) {
        const auto threads = protocol::parse_threads(word.substr(word.find('=') + 1));
        TRY(threads);
        options.threads = *threads;
      } else if (!is_root && (word == "suid" || word == "dev")) {
        return fail(Errc::invalid_argument, "only root can mount with the option {}", word);
      } else if (std::ranges::count(kernel_options, word) > 0) {
        options.for_kernel.push_back(std::move(word));
      } else if (!is_idle(word)) {
        return fail(Errc::invalid_argument, "there is no mount option \"{}\"", word);
      }
    }
  }
  if (options.serves_all_users) options.for_kernel.emplace_back("allow_other");
  return options;
}

}  // namespace pfs::mount
