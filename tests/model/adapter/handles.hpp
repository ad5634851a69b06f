// The objects of one kind that the program holds, by the address that it was given.
#pragma once

#include <algorithm>
#include <memory>
#include <ranges>
#include <unordered_map>

#include "model/adapter/violation.hpp"

namespace model {

template <class Object>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  Object* add(std::unique_ptr<Object> object) {
    Object* const added = object.get();
    objects_.emplace(added, std::move(object));
    return added;
  }

  /// `Handle` is the struct of rdma-core from which `Object` derives.
  template <class Handle>
  [[nodiscard]] Object& at(const Handle* handle) const {
    const auto found = objects_.find(static_cast<const Object*>(handle));
    if (found == objects_.end()) {
      fatal(fmt::format("VIOLATION: a call on a {} that is destroyed, or was made before a fork", kind_));
    }
    return *found->second;
  }

  void erase(const Object& object) { objects_.erase(&object); }

  [[nodiscard]] std::size_t size() const { return objects_.size(); }
  [[nodiscard]] auto all() const {
    return objects_ | std::views::transform([](const auto& entry) -> Object& { return *entry.second; });
  }
  template <class Predicate>
  [[nodiscard]] bool any(Predicate predicate) const {
    return std::ranges::any_of(objects_, [&](const auto& entry) { return predicate(*entry.second); });
  }

 private:
  const char* kind_;
  std::unordered_map<const Object*, std::unique_ptr<Object>> objects_;
};

}  // namespace model
