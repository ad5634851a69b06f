#include "memory/stable_memory.hpp"

#include <base/fail.hpp>
#include <bmi/memory.hpp>

namespace bmi {
namespace core {

StableMemory& StableMemory::instance() {
  static auto* const memory = new StableMemory;  // Outlives callers' static objects.
  return *memory;
}

void StableMemory::subscribe(method::Plugin& plugin) {
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(plugins_, &plugin) > 0) return;
  plugins_.push_back(&plugin);
  for (const auto& [start, size] : sizes_) plugin.keep({start, size});
}

bool StableMemory::add(ConstBytes memory) {
  const std::scoped_lock lock(mutex_);
  const auto after = sizes_.lower_bound(memory.data() + memory.size());
  if (after != sizes_.begin() && std::prev(after)->first + std::prev(after)->second > memory.data()) return false;
  sizes_.emplace(memory.data(), memory.size());
  try {
    for (auto* plugin : plugins_) plugin->keep(memory);
  } catch (const std::bad_alloc&) {
    // The caller may unmap it now, so no method may go on trusting it.
    for (auto* plugin : plugins_) plugin->forget(memory);
    sizes_.erase(memory.data());
    throw;
  }
  return true;
}

void StableMemory::remove(const std::byte* start) {
  const std::scoped_lock lock(mutex_);
  const auto entry = sizes_.extract(start);
  for (auto* plugin : plugins_) plugin->forget({start, entry.mapped()});
}

}  // namespace core

Result<Registration> Registration::create(ConstBytes memory) try {
  if (memory.empty() || !core::StableMemory::instance().add(memory)) {
    return Error{Errc::invalid_argument, "cannot register memory that is empty, or is registered already"};
  }
  Registration registration;
  registration.data_.reset(memory.data());
  return registration;
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

void Registration::Release::operator()(const std::byte* data) const noexcept {
  core::StableMemory::instance().remove(data);
}

}  // namespace bmi
