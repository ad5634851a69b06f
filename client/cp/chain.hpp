// A path from the top of a tree to one of its nodes.
#pragma once

#include <memory>
#include <utility>

namespace pfs::cp {

/// An immutable list that shares its start with the one that it grew from, so a step costs the same at any depth.
template <class T>
class Chain {
 public:
  Chain() = default;

  [[nodiscard]] bool is_empty() const { return !last_; }
  [[nodiscard]] const T& last() const { return last_->value; }
  [[nodiscard]] Chain without_last() const { return Chain(last_->parent); }
  [[nodiscard]] Chain with(T value) const { return Chain(std::make_shared<Node>(last_, std::move(value))); }

 private:
  struct Node {
    Node(std::shared_ptr<Node> above, T own) : parent(std::move(above)), value(std::move(own)) {}
    Node(const Node&) = delete;
    Node& operator=(const Node&) = delete;

    // Left to itself, each node would end its parent from inside its own destructor, and a long chain would overflow
    // the stack. So the outermost destructor ends them all, in a loop.
    ~Node() {
      thread_local std::shared_ptr<Node>* next_to_end = nullptr;
      if (next_to_end != nullptr) {
        *next_to_end = std::move(parent);
        return;
      }
      next_to_end = &parent;
      while (parent) std::exchange(parent, nullptr).reset();
      next_to_end = nullptr;
    }

    std::shared_ptr<Node> parent;
    T value;
  };

  explicit Chain(std::shared_ptr<Node> last) : last_(std::move(last)) {}

  std::shared_ptr<Node> last_;
};

}  // namespace pfs::cp
