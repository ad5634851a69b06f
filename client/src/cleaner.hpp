// What follows a change, and that no caller needs to wait for: removing dead objects, ending uploads, and telling
// servers of a new epoch. A thread does it, which starts when there is first something to do.
#pragma once

#include <map>
#include <protocol/messages.hpp>
#include <set>
#include <thread>

#include "call.hpp"

namespace pfs::client {

class Connection;

/// Safe from any thread. What it cannot do, for lack of memory too, `pfs check --reclaim` makes up for.
class Cleaner {
 public:
  enum class Objects { leave, discard };

  explicit Cleaner(Connection& connection) : connection_(connection) {}
  /// Finishes the work, but soon gives up on a silent server.
  ~Cleaner();

  void follow_up(const protocol::Change::Reply& reply) noexcept;
  void discard(const protocol::Garbage& garbage) noexcept;
  /// The keeper gets this ahead of any later request. `objects` is what to do with those that it calls garbage.
  void abort(FileId upload, Objects objects) noexcept;

 private:
  struct Abort {
    FileId upload;
    Objects objects;
    CallPtr call;
  };

  struct Work {
    bool opens_epoch = false;
    std::vector<Abort> aborts;
    std::map<std::size_t, std::vector<protocol::Discard>> discards;
    std::size_t size = 0;  ///< Of all these together.
  };

  template <class Step>
  void add(const Step& step) noexcept;
  void add_discards(Work& work, const protocol::Garbage& garbage) const;
  void run();
  void perform(Work& work);
  void finish_aborts(Work& work);
  void warn_once(std::size_t server, const Error& error);

  Connection& connection_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Work waiting_;
  bool is_ending_ = false;
  std::vector<Abort> unheard_;  ///< Aborts that did not reach the keeper. They go again with the next.

  std::set<std::size_t> warned_of_;  ///< The thread's own.
  bool has_warned_of_history_ = false;
  std::thread thread_;
};

}  // namespace pfs::client
