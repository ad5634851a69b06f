// The state behind the classic API. Each call returns what its C function does.
#pragma once

#include <bmi.h>

#include <bmi/memory.hpp>
#include <boost/intrusive/list.hpp>
#include <map>

#include "address_book.hpp"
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

class Library {
 public:
  /// It is never destroyed, as a program may use it from its own static objects.
  static Library& instance();

  int initialize(const char* method_list, const char* listen_addresses, int flags, const char* extras);
  int finalize();
  int open_context(bmi_context_id& id);
  void close_context(bmi_context_id id);

  int lookup(BMI_addr_t& addr, const char* text);
  const char* name_of(BMI_addr_t addr, std::string AddressBook::Entry::* field);
  int query_range(BMI_addr_t addr, const char* pattern, int prefix_bits);

  /// A send's memory is only read.
  int post(const Post& what, std::span<const Bytes> list);
  int cancel(bmi_op_id_t id);
  int test_some(std::span<const bmi_op_id_t> ids, const Results& results, Clock::duration limit);
  int test_context(int room, const Results& results, Clock::duration limit, bmi_context_id id);
  int test_unexpected(std::span<BMI_unexpected_info> infos, int& count, Clock::duration limit);

  void* allocate(std::size_t size);
  int free(void* memory);

  int get_info(BMI_addr_t addr, int option, void* parameter);
  int set_info(BMI_addr_t addr, int option, const void* parameter);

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

  /// All that ends with the last BMI_finalize.
  struct State {
    Options options;
    int flags = 0;
    bool check_unexpected = true;
    bool lookup_connects = false;  ///< Until one lookup has found its server.
    AddressBook addresses;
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
  /// Whether an unexpected message from `peer` may be waiting.
  [[nodiscard]] bool may_have_called(PeerId peer) const;

  /// Returns 0 once `peer` has answered, or why it has not. It claims the context itself.
  int connect(PeerId peer);

  void hand_out(Operation& operation, const Results& results, int index = 0);
  [[nodiscard]] Ended* find_context(bmi_context_id id);
  int change_references(BMI_addr_t addr, int option);
  void drop_address(PeerId peer);
  int admit_only_trusted();
  /// Logs the text that the code leaves out.
  [[nodiscard]] int report(const Error& error) const;

  SharedContext shared_;
  std::optional<Context>& context_ = shared_.context();
  unsigned initializations_ = 0;
  const Library* parents_ = nullptr;  ///< From before a fork. Only so that leak checkers see it is kept.
  std::chrono::nanoseconds progressed_at_{};
  LogSink log_;
  State state_;
  std::map<void*, Buffer> buffers_;
};

}  // namespace bmi::classic
