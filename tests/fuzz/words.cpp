// What people type for the file system, outside pfs.toml.
#include <base/device_list.hpp>
#include <client/tool/host_list.hpp>
#include <mount/options.hpp>
#include <protocol/rules.hpp>
#include <protocol/threads.hpp>

#include "fuzz/fuzz.hpp"

namespace fuzz {

void words(Input input) {
  const std::array typed{std::string(as_text(input.rest()))};
  const std::string& text = typed.front();
  if (const auto hosts = pfs::tool::expand_hosts(typed)) {
    require(!hosts->empty() && hosts->size() <= pfs::protocol::max_servers);
  }
  if (const auto options = pfs::mount::parse_options(typed, false)) {
    require(options->threads <= pfs::max_threads && std::ranges::count(options->for_kernel, "suid") == 0);
  }
  if (const auto store = pfs::protocol::parse_store(text); store && !store->empty()) {
    require(*pfs::protocol::parse_store(*store) == *store);
  }
  if (const auto threads = pfs::protocol::parse_threads(text)) require(*threads <= pfs::max_threads);
  (void)base::DeviceList::parse_interfaces(text);
}

}  // namespace fuzz
