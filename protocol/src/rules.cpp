#include <algorithm>
#include <chrono>
#include <protocol/fail.hpp>
#include <protocol/rules.hpp>

namespace pfs::protocol {

bool is_name(std::string_view name) {
  return !name.empty() && name.size() <= max_name_bytes && name != "." && name != ".." &&
         name.find('/') == std::string_view::npos && name.find('\0') == std::string_view::npos;
}

bool is_server_name(std::string_view name) {
  const auto allowed = [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || (letter >= '0' && letter <= '9') ||
           letter == '.' || letter == '_' || letter == '-';
  };
  return !name.empty() && name.size() <= max_server_name_bytes && std::ranges::all_of(name, allowed);
}

bool is_path(std::string_view path) {
  if (path == "/") return true;
  if (!path.starts_with('/') || path.size() > max_path_bytes) return false;
  for (std::size_t depth = 1; !path.empty(); ++depth) {
    const std::string_view name = path.substr(1, path.find('/', 1) - 1);
    if (!is_name(name) || depth > max_depth) return false;
    path.remove_prefix(1 + name.size());
  }
  return true;
}

bool is_layout(const Layout& layout) {
  return layout.strip_bytes >= min_strip_bytes && layout.strip_bytes <= max_strip_bytes && !layout.servers.empty() &&
         layout.servers.size() <= max_stripe_servers && std::ranges::all_of(layout.servers, is_server_name) &&
         std::ranges::all_of(layout.servers,
                             [&](const auto& name) { return std::ranges::count(layout.servers, name) == 1; });
}

bool is_attributes(const Attributes& attributes) {
  constexpr std::uint32_t second = 1'000'000'000;
  return attributes.mode <= 07777 && attributes.accessed.nanoseconds < second &&
         attributes.modified.nanoseconds < second;
}

bool is_consistent(const Entry& entry) {
  const Storage& storage = entry.storage;
  const std::string& target = entry.link_target;
  if (!is_attributes(entry.attributes) || target.empty() == (entry.kind == Kind::link)) return false;
  if (entry.kind != Kind::file) {
    return (entry.kind == Kind::directory || entry.kind == Kind::link) && entry.size == target.size() &&
           target.size() <= max_link_bytes && target.find('\0') == std::string::npos && storage.bytes == 0 &&
           storage.holes == 0 && storage.layout.servers.empty();
  }
  const std::uint64_t list_bytes = std::uint64_t{storage.holes} * hole_bytes;
  if (entry.size > max_file_bytes || storage.holes > max_holes || storage.bytes < list_bytes) return false;
  const std::uint64_t data_bytes = storage.bytes - list_bytes;
  if (storage.holes == 0 ? data_bytes != entry.size : data_bytes >= entry.size) return false;
  return storage.bytes <= max_inline_bytes ? storage.layout.servers.empty() : is_layout(storage.layout);
}

Result<std::string> normalise(std::string_view path) {
  if (is_path(path)) return std::string(path);
  const std::string shown = path.size() > 300 ? std::string(path.substr(0, 300)) + "..." : std::string(path);
  std::string clean;
  for (std::string_view rest = path; !rest.empty();) {
    const std::string_view name = rest.substr(0, rest.find('/'));
    rest.remove_prefix(std::min(rest.size(), name.size() + 1));
    if (name == "..") {
      clean.resize(clean.empty() ? 0 : clean.rfind('/'));
    } else if (is_name(name)) {
      clean.append("/").append(name);
    } else if (!name.empty() && name != ".") {
      return fail(Errc::limit, "pfs:{}: a name has at most {} bytes, and no NUL", shown, max_name_bytes);
    }
  }
  if (clean.empty()) clean = "/";
  if (is_path(clean)) return clean;
  return fail(Errc::limit, "pfs:{}: a path has at most {} bytes and {} names", shown, max_path_bytes, max_depth);
}

std::string join(std::string_view directory, std::string_view name) {
  std::string path(directory);
  if (!path.empty() && !path.ends_with('/')) path += '/';
  return path.append(name);
}

std::string_view parent_of(std::string_view path) { return path.substr(0, std::max<std::size_t>(path.rfind('/'), 1)); }

std::string_view name_of(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool is_within(std::string_view path, std::string_view directory) {
  return directory == "/" ||
         (path.starts_with(directory) && (path.size() == directory.size() || path[directory.size()] == '/'));
}

Time time_now() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  return {now.tv_sec, static_cast<std::uint32_t>(now.tv_nsec)};
}

}  // namespace pfs::protocol
