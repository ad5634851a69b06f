// The classic API's posts and tests, and the contexts that sort their completions. Each public call returns
// what its C function does, and takes the lock itself unless it says otherwise.
#pragma once

#include <bmi.h>

#include <boost/intrusive/list.hpp>

#include "address_book.hpp"
#include "errors.hpp"
#include "shared_context.hpp"

namespace bmi::classic {

/// What every post is given, apart from its memory.
struct Post {
  enum class Kind { send, unexpected, receive };

  Kind kind;
  bmi_op_id_t* id;
  BMI_addr_t addr;
  bmi_msg_tag_t tag;
  void* user;
  bmi_context_id context;
};

/// Where a test call puts what has finished. Any array but `errors` may be null.
struct Results {
  int* count;
  bmi_error_code_t* errors;
  bmi_size_t* sizes;
  void** users;
  bmi_op_id_t* ids = nullptr;
  int* indices = nullptr;
};

class Operations {
 public:
  Operations(SharedContext& shared, AddressBook& addresses, const LogSink& log)
      : shared_(shared), addresses_(addresses), log_(log) {}

  int open_context(bmi_context_id& id);
  void close_context(bmi_context_id id);

  /// A send's memory is only read.
  int post(const Post& what, std::span<const Bytes> list);
  int cancel(bmi_op_id_t id);
  int test_some(std::span<const bmi_op_id_t> ids, const Results& results, Clock::duration limit);
  int test_context(int room, const Results& results, Clock::duration limit, bmi_context_id id);
  int test_unexpected(std::span<BMI_unexpected_info> infos, int& count, Clock::duration limit);

  /// Returns 0 once `peer` has answered, or why it has not. It claims the context itself.
  int connect(PeerId peer);

  // These need the context claimed.

  /// Forgets everything. With `counts_references`, each unexpected message adds a reference to its address.
  void reset(bool counts_references) { state_ = {.counts_references = counts_references}; }
  /// Whether a waiting unexpected message ends test_context().
  void set_check_unexpected(bool check) { state_.check_unexpected = check; }
  /// Whether an unexpected message from `peer` may be waiting.
  [[nodiscard]] bool may_have_called(PeerId peer) const;

 private:
  struct Operation : boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
    bmi_op_id_t id = 0;
    bmi_context_id context = 0;
    void* user = nullptr;
    bmi_error_code_t error = 0;
    bmi_size_t size = 0;

    [[nodiscard]] bool has_ended() const { return is_linked(); }
  };
  using Ended = boost::intrusive::list<Operation, boost::intrusive::constant_time_size<false>>;

  /// Holds the operations that the library posts for itself. No program can name it.
  static constexpr bmi_context_id own_context = -1;

  struct Unexpected {
    Arrival arrival;
    std::string peer_name;
  };

  struct State {
    bool counts_references = false;
    bool check_unexpected = true;
    std::array<std::optional<Ended>, BMI_MAX_CONTEXTS> contexts;
    Ended own_ended;  ///< Of `own_context`.
    std::unordered_map<bmi_op_id_t, Operation> operations;
    std::deque<Unexpected> unexpected;
    std::optional<Arrival> in_hand;  ///< Taken from the context, and kept here until there is memory to queue it.
    bool more_unexpected = false;    ///< The context may hold some that did not fit.
  };

  template <class IsReady>
  void progress(SharedContext::Lock& held, Clock::duration limit, IsReady is_ready);
  // These need the context claimed.
  void take(std::span<const Completion> completions);
  void take_arrivals();
  /// Makes progress if the program has not for a while, so that a send does not go to a peer that has ended.
  void catch_up();
  void hand_out(Operation& operation, const Results& results, int index = 0);
  [[nodiscard]] Ended* find_context(bmi_context_id id);
  [[nodiscard]] int report(const Error& error) const { return log_and_translate(log_, error); }

  SharedContext& shared_;
  std::optional<Context>& context_ = shared_.context();
  AddressBook& addresses_;
  const LogSink& log_;
  std::chrono::nanoseconds progressed_at_{};
  State state_;
};

}  // namespace bmi::classic
