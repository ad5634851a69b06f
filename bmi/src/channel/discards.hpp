// How many of a peer's next messages with each tag are to be dropped.
//
// A server that hangs may never send the replies, and callers mostly number their calls. So tags in a row share an
// entry, and any number of such calls costs the same memory.
#pragma once

#include <bmi/types.hpp>
#include <map>

namespace bmi::core {

class Discards {
 public:
  static constexpr std::size_t max_runs = std::size_t{1} << 20U;

  [[nodiscard]] bool empty() const { return runs_.empty(); }
  [[nodiscard]] std::size_t runs() const { return runs_.size(); }
  [[nodiscard]] bool has(Tag tag) const { return count_of(static_cast<std::uint64_t>(tag)) > 0; }
  /// Only if !empty().
  [[nodiscard]] Tag lowest() const { return Tag{runs_.begin()->first}; }

  // If one of these throws std::bad_alloc, no count has changed.

  void add(Tag tag);
  /// Only if has().
  void remove(Tag tag);

 private:
  struct Run {
    std::uint64_t last;
    std::uint64_t count;  ///< For each tag in it. Never 0.
  };
  using Runs = std::map<std::uint64_t, Run>;  ///< By first tag.

  [[nodiscard]] std::uint64_t count_of(std::uint64_t tag) const;
  void set(std::uint64_t tag, std::uint64_t count);
  /// If a run goes on from before `tag`, ends it there and starts another.
  void split_at(std::uint64_t tag);
  /// Makes the run that starts at `tag` part of the one before, if the two touch and agree.
  void join_at(std::uint64_t tag);

  Runs runs_;
};

}  // namespace bmi::core
