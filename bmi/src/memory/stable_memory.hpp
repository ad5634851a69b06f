// The process's list of memory that keeps its pages, which every loaded method is told of.
#pragma once

#include <bmi/method.hpp>
#include <map>
#include <mutex>

namespace bmi::core {

class StableMemory {
 public:
  static StableMemory& instance();

  void subscribe(method::Plugin& plugin);
  /// False if `memory` overlaps some that is listed.
  [[nodiscard]] bool add(ConstBytes memory);
  void remove(const std::byte* start);

 private:
  std::mutex mutex_;
  std::vector<method::Plugin*> plugins_;
  std::map<const std::byte*, std::size_t> sizes_;
};

}  // namespace bmi::core
