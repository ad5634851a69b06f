/* What each call does, in a process that talks to itself. */
#include <errno.h>

#include "harness.h"

enum { small = 16384, large = (16 << 20) + 1 };

static void constants(void) {
  CHECK(BMI_EPERM == 0x40000081 && BMI_EMSGSIZE == 0x400000aa && BMI_ECONNRESET == 0x400000bb);
  CHECK(BMI_ECANCEL == 0x60000081 && BMI_ETRYAGAIN == 0x60000087);
  CHECK(BMI_DROP_ADDR == 1 && BMI_GET_UNEXP_SIZE == 10 && BMI_TCP_GET_PORT == 18);
  CHECK(bmi_errno_to_pvfs(EPERM) == BMI_EPERM && bmi_errno_to_pvfs(-ECONNRESET) == -BMI_ECONNRESET);
  CHECK(bmi_errno_to_pvfs(EMSGSIZE) == BMI_EMSGSIZE && bmi_errno_to_pvfs(0) == 0);
}

static void initialize_is_counted(void) {
  int (*const three_arguments)(const char*, const char*, int) = BMI_initialize;
  CHECK(BMI_get_info(0, BMI_CHECK_INIT, NULL) < 0 && BMI_finalize() < 0);
  const BMI_addr_t self = start_alone(0);
  CHECK(three_arguments(NULL, NULL, 0) == 0);
  CHECK(INITIALIZE(NULL, address_at(host, 1), BMI_INIT_SERVER) == -BMI_EALREADY);
  CHECK(BMI_finalize() == 0);
  send_unexpected(self, 1);
  CHECK(take_unexpected(1) == self);
  CHECK(BMI_finalize() == 0);
  CHECK(BMI_get_info(0, BMI_CHECK_INIT, NULL) < 0 && BMI_open_context(&context) < 0);
  start_client();
  CHECK(BMI_get_info(0, BMI_CHECK_INIT, NULL) == 0 && BMI_finalize() == 0);
}

static void wrong_calls(void) {
  bmi_op_id_t id = 7;
  BMI_addr_t addr = 0;
  CHECK(INITIALIZE(NULL, NULL, BMI_INIT_SERVER) == -BMI_EINVAL);
  CHECK(INITIALIZE("bmi_gm", address_at(host, 0), BMI_INIT_SERVER) == -BMI_ENOPROTOOPT);
  const BMI_addr_t self = start_alone(0);
  CHECK(LOOKUP(&addr, "node1:3334") == -BMI_EINVAL && LOOKUP(&addr, NULL) == -BMI_EINVAL);
  char too_long[BMI_MAX_ADDR_LEN + 2] = {0};
  CHECK(LOOKUP(&addr, memset(too_long, 'x', BMI_MAX_ADDR_LEN + 1)) == -BMI_ENAMETOOLONG);
  CHECK(BMI_post_send(&id, self + 1, "", 1, BMI_EXT_ALLOC, 0, NULL, context, NULL) == -BMI_EINVAL && id == 0);
  CHECK(BMI_post_send(&id, self, "", 1, BMI_EXT_ALLOC, 0, NULL, context + 1, NULL) == -BMI_EINVAL);
  CHECK(BMI_post_send(&id, self, "", -1, BMI_EXT_ALLOC, 0, NULL, context, NULL) == -BMI_EINVAL);
  CHECK(BMI_post_send(&id, self, NULL, 1, BMI_EXT_ALLOC, 0, NULL, context, NULL) == -BMI_EINVAL);
  CHECK(BMI_memalloc(self, -1, BMI_SEND) == NULL && BMI_memfree(self, &id, 8, BMI_SEND) == -BMI_EINVAL);
  CHECK(strcmp(BMI_addr_rev_lookup(self + 1), "unknown") == 0);
  CHECK(BMI_finalize() == 0);
}

static void options(void) {
  int number = 0;
  const BMI_addr_t self = start_alone(0);
  struct bmi_optimistic_buffer_info hint = {&number, sizeof number, BMI_IO_READ};
  CHECK(BMI_get_info(self, BMI_CHECK_MAXSIZE, &number) == 0 && number == 16 << 20);
  CHECK(BMI_get_info(self, BMI_GET_UNEXP_SIZE, &number) == 0 && number == 16384);
  CHECK(BMI_get_info(self, BMI_DROP_ADDR_QUERY, &number) == 0 && number == 0);
  CHECK(BMI_set_info(self, BMI_OPTIMISTIC_BUFFER_REG, &hint) == 0);
  CHECK(BMI_set_info(0, BMI_FORCEFUL_CANCEL_MODE, NULL) == 0);
  CHECK(BMI_get_info(0, 999, &number) == -BMI_ENOSYS && BMI_set_info(0, 999, &number) == -BMI_ENOSYS);
  CHECK(BMI_finalize() == 0);
}

static int lists_methods(const char* expected, int count) {
  char* methods = NULL;
  const int listed = BMI_get_info(0, BMI_TRANSPORT_METHODS_STRING, (void*)&methods) == count;
  const int matches = listed && strcmp(methods, expected) == 0;
  free(methods);
  return matches;
}

static void methods_string(void) {
  setenv("BMI_METHODS", "tcp,missing,shm", 1);
  CHECK(lists_methods("tcp,shm,", 2));
  setenv("BMI_METHODS", "tcp", 1);
  start_client();
  CHECK(lists_methods("tcp,", 1));
  CHECK(BMI_finalize() == 0 && lists_methods("tcp,", 1));

  /* A program that was compiled with OrangeFS's own header asks by this number. */
  char* methods = NULL;
  CHECK(BMI_get_info(0, 16, (void*)&methods) == 1 && strcmp(methods, "tcp,") == 0);
  free(methods);
}

#ifdef ORANGEFS_DIALECT
static void ib_port_option(void) {
  const int flags = BMI_INIT_SERVER | BMI_TCP_BIND_SPECIFIC;
  char list[32];
  snprintf(list, sizeof list, "bmi_%s", method);
  CHECK(BMI_initialize(list, address_at(host, 0), flags, "other=1,ib_port=1") == 0 && BMI_finalize() == 0);
  const int no_such_port = BMI_initialize(list, address_at(host, 0), flags, "ib_port=9");
  CHECK(strcmp(method, "ib") == 0 ? no_such_port < 0 : no_such_port == 0 && BMI_finalize() == 0);
}
#endif

static void matching(void) {
  static char sent[small];
  static char got[small];
  const bmi_msg_tag_t top_tag = 0x7fffffff;
  const BMI_addr_t self = start_alone(0);
  fill(sent, small, 1);
  CHECK(finish(post_send(self, top_tag, sent, small)) == small);
  finish(post_send(self, 5, "first", 5));
  finish(post_send(self, 5, "too long", 8));
  finish(post_send(self, 5, "third", 5));
  memset(sent, 0, small);
  CHECK(finish(post_receive(self, 5, got, 100)) == 5 && memcmp(got, "first", 5) == 0);
  CHECK(await(post_receive(self, 5, got, 7)).error == -BMI_EMSGSIZE);
  CHECK(finish(post_receive(self, 5, got, 5)) == 5 && memcmp(got, "third", 5) == 0);
  CHECK(finish(post_receive(self, top_tag, got, small)) == small && holds(got, small, 1));
  CHECK(BMI_finalize() == 0);
}

static void lists_and_library_memory(void) {
  bmi_op_id_t sending = 0;
  bmi_op_id_t receiving = 0;
  bmi_size_t actual = -1;
  const BMI_addr_t self = start_alone(0);
  char* const from = BMI_memalloc(self, large, BMI_SEND);
  char* const into = BMI_memalloc(self, large + 50, BMI_RECV);
  CHECK(from != NULL && into != NULL);
  fill(from, large, 2);
  const void* const sources[] = {from, from + 10, from + 10};
  const bmi_size_t source_sizes[] = {10, 0, large - 10};
  void* const targets[] = {into + large - 5000, into};
  const bmi_size_t target_sizes[] = {5000, large - 5000};
  CHECK(BMI_post_send_list(&sending, self, sources, source_sizes, 3, large + 1, BMI_PRE_ALLOC, 1, NULL, context,
                           NULL) == -BMI_EINVAL);
  CHECK(BMI_post_send_list(&sending, self, sources, source_sizes, 3, large, BMI_PRE_ALLOC, 1, NULL, context, NULL) ==
        0);
  CHECK(BMI_post_recv_list(&receiving, self, targets, target_sizes, 2, large, &actual, BMI_PRE_ALLOC, 1, NULL, context,
                           NULL) == 0);
  CHECK(finish(sending) == large && finish(receiving) == large);
  CHECK(memcmp(targets[0], from, 5000) == 0 && memcmp(into, from + 5000, large - 5000) == 0);

  struct BMI_unexpected_info info;
  int count = 0;
  CHECK(BMI_post_sendunexpected_list(&sending, self, sources, source_sizes, 3, small, BMI_PRE_ALLOC, 2, NULL, context,
                                     NULL) == 0);
  CHECK(BMI_testunexpected(1, &count, &info, patience_ms) == 1 && info.size == small && holds(info.buffer, small, 2));
  CHECK(finish(sending) == small && BMI_unexpected_free(self, info.buffer) == 0);
  CHECK(BMI_post_sendunexpected(&sending, self, from, large, BMI_PRE_ALLOC, 2, NULL, context, NULL) == -BMI_EMSGSIZE);
  CHECK(BMI_memfree(self, from, large, BMI_SEND) == 0 && BMI_memfree(self, into, large + 50, BMI_RECV) == 0);

  for (int round = 0; round < 2; ++round) {
    char* const reused = BMI_memalloc(self, 100, BMI_RECV);
    CHECK(reused[0] == 0 && reused[99] == 0);
    memset(reused, 1, 100);
    CHECK(BMI_memfree(self, reused, 100, BMI_RECV) == 0);
  }
  CHECK(BMI_finalize() == 0);
}

static void testsome_cancel_and_stale_ids(void) {
  char room[3];
  bmi_op_id_t ids[3] = {0};
  bmi_error_code_t errors[3];
  bmi_size_t sizes[3];
  void* users[3];
  int indices[3];
  int count = -1;
  const BMI_addr_t self = start_alone(0);
  ids[0] = post_receive(self, 0, room, 1);
  CHECK(BMI_post_recv(&ids[2], self, room + 1, 2, sizes, BMI_EXT_ALLOC, 2, room, context, NULL) == 0);
  CHECK(BMI_testsome(3, ids, &count, indices, errors, sizes, users, 20, context) == 0 && count == 0);
  CHECK(BMI_test(ids[0], &count, errors, sizes, users, 0, context) == 0 && count == 0);
  finish(post_send(self, 2, "x", 1));
  CHECK(BMI_testsome(3, ids, &count, indices, errors, sizes, users, patience_ms, context) == 1 && count == 1);
  CHECK(indices[0] == 2 && errors[0] == 0 && sizes[0] == 1 && users[0] == room);

  CHECK(BMI_test(ids[2], &count, errors, sizes, NULL, 0, context) < 0);
  CHECK(BMI_cancel(ids[2], context) == 0);
  CHECK(BMI_cancel(ids[0], context) == 0);
  CHECK(BMI_testsome(1, ids, &count, indices, errors, sizes, NULL, patience_ms, context) == 1);
  CHECK(errors[0] == -BMI_ECANCEL);

  /* A receive that had its message before the cancel keeps its real result. */
  ids[0] = post_receive(self, 3, room, 1);
  finish(post_send(self, 3, "y", 1));
  send_unexpected(self, 4);
  take_unexpected(4);
  CHECK(BMI_cancel(ids[0], context) == 0 && finish(ids[0]) == 1);
  CHECK(BMI_finalize() == 0);
}

static void contexts_sort_completions(void) {
  bmi_context_id others[BMI_MAX_CONTEXTS];
  bmi_op_id_t posted = 0;
  bmi_op_id_t ids[2];
  bmi_error_code_t errors[2];
  bmi_size_t sizes[2];
  void* users[2];
  char room = 0;
  int count = 0;
  const BMI_addr_t self = start_alone(0);
  for (int index = 1; index < 16; ++index) CHECK(BMI_open_context(&others[index]) == 0);
  CHECK(BMI_open_context(&others[0]) < 0);
  CHECK(BMI_post_recv(&posted, self, &room, 1, sizes, BMI_EXT_ALLOC, 1, &room, others[15], NULL) == 0);
  finish(post_send(self, 1, "a", 1));
  CHECK(BMI_testcontext(2, ids, &count, errors, sizes, users, 50, context) == 0 && count == 0);
  CHECK(BMI_testcontext(2, ids, &count, errors, sizes, users, patience_ms, others[15]) == 1 && count == 1);
  CHECK(ids[0] == posted && errors[0] == 0 && sizes[0] == 1 && users[0] == &room && room == 'a');

  CHECK(BMI_post_recv(&posted, self, &room, 1, sizes, BMI_EXT_ALLOC, 1, NULL, others[15], NULL) == 0);
  BMI_close_context(others[15]);
  finish(post_send(self, 1, "b", 1));
  CHECK(finish(post_receive(self, 1, sizes, 1)) == 1 && room == 'a');
  CHECK(BMI_testcontext(2, ids, &count, errors, sizes, NULL, 0, others[15]) < 0);
  CHECK(BMI_open_context(&others[15]) == 0 && BMI_finalize() == 0);
}

static void testcontext_yields_to_unexpected(void) {
  bmi_op_id_t id = 0;
  bmi_error_code_t error = 0;
  bmi_size_t size = 0;
  int count = 0;
  int off = 0;
  const BMI_addr_t self = start_alone(0);
  send_unexpected(self, 1);
  /* The case's alarm rings before a wait of this length ends. */
  CHECK(BMI_testcontext(1, &id, &count, &error, &size, NULL, 10 * patience_ms, context) == 0);
  CHECK(BMI_set_info(0, BMI_TCP_CHECK_UNEXPECTED, &off) == 0);
  char* const memory = BMI_memalloc(self, 2 << 20, BMI_RECV);
  post_send(self, 2, memory, 1 << 20);
  post_receive(self, 2, memory + (1 << 20), 1 << 20);
  for (int ended = 0; ended < 2; ++ended) {
    CHECK(BMI_testcontext(1, &id, &count, &error, &size, NULL, patience_ms, context) == 1 && size == 1 << 20);
  }
  take_unexpected(1);
  CHECK(BMI_memfree(self, memory, 2 << 20, BMI_RECV) == 0 && BMI_finalize() == 0);
}

static void many_unexpected(void) {
  const BMI_addr_t self = start_alone(0);
  for (bmi_msg_tag_t tag = 0; tag < 200; ++tag) send_unexpected(self, tag);
  for (bmi_msg_tag_t tag = 0; tag < 200; ++tag) take_unexpected(tag);
  CHECK(BMI_finalize() == 0);
}

const struct Case call_cases[] = {
    {"constants have their classic values", constants},
    {"initialize is counted", initialize_is_counted},
    {"wrong calls are refused", wrong_calls},
    {"options", options},
    {"the methods are listed at any time", methods_string},
#ifdef ORANGEFS_DIALECT
    {"ib_port= chooses the port", ib_port_option},
#endif
    {"messages match by tag, in order", matching},
    {"lists, and memory from the library", lists_and_library_memory},
    {"testsome, cancel and stale ids", testsome_cancel_and_stale_ids},
    {"contexts only sort completions", contexts_sort_completions},
    {"testcontext returns early for an unexpected message, unless told not to", testcontext_yields_to_unexpected},
    {"unexpected messages wait their turn", many_unexpected},
    {NULL, NULL}};
