// One exposure of a run, the gets and puts that are aimed at it, and the promises that they are held to.
//
// Its memory has a part that is only read, and slots that are written by one put after another. So each get has one
// right answer, and so has each slot whose last put succeeded, whatever became of those before.
#pragma once

#include "simulation/program.hpp"

namespace sim {

/// How gets and puts have ended, over all runs.
struct AccessCounts {
  std::size_t whole = 0;
  std::size_t denied = 0;
  std::size_t broken_off = 0;
};

class Exposure {
 public:
  struct Scene {
    World& world;
    Ledger& ledger;
    std::deque<Program>& programs;
    AccessCounts& counts;
    bool is_calm;  ///< No peer is lost, so a request that was given its right is never denied.
    bool may_call_off;
  };

  Exposure(const Scene& scene, std::size_t owner, std::size_t user);

  /// These do nothing if the program cannot act.
  void open();
  void get();
  void put();
  /// Makes a request that must be denied.
  void trespass();
  void end();

  /// Checks what the memory held as the exposure ended.
  void close() const;

 private:
  using Data = std::vector<std::byte>;
  using Kind = bmi::core::Op::Kind;

  struct Slot {
    std::size_t offset;
    std::size_t size;
    bool is_busy = false;
    std::optional<Data> contents;  ///< None after a put that failed.
  };

  [[nodiscard]] bool is_ready();
  [[nodiscard]] bool allows(bmi::Access wanted) const {
    return access_ == wanted || access_ == bmi::Access::read_write;
  }
  [[nodiscard]] std::optional<Clock::duration> draw_deadline() const;
  /// Memory that holds `data`.
  [[nodiscard]] Memory& hold(const Data& data) const;
  [[nodiscard]] Data draw_bytes(std::size_t size) const;
  void put_into(Slot& slot);
  void post(Kind kind, std::size_t offset, Memory& memory, const std::function<void(bool)>& on_end);

  Scene scene_;
  std::size_t owner_;
  std::size_t user_;
  bmi::Access access_;
  Data initial_;
  std::size_t read_only_bytes_;
  std::deque<Slot> slots_;
  std::optional<Program::Number> number_;
  bmi::Token token_;
  bool was_in_force_ = false;
  std::optional<Data> final_;
};

}  // namespace sim
