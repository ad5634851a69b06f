/* The classic BMI API, for C and C++. docs/classic-api.md lists what differs from the original.
 *
 * Any thread may make any call. A call that returns int gives a negated BMI_E... on failure. */
#ifndef BMI_H
#define BMI_H

#include <bmi-types.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct BMI_unexpected_info {
  bmi_error_code_t error_code;
  BMI_addr_t addr;
  void* buffer; /* The caller's, until BMI_unexpected_free. */
  bmi_size_t size;
  bmi_msg_tag_t tag;
};

/* Calls are counted, and the last BMI_finalize delivers what was sent and tears down. */
int BMI_initialize(const char* method_list, const char* listen_addr, int flags);
int BMI_initialize_with_options(const char* method_list, const char* listen_addr, int flags, const char* options);
int BMI_finalize(void);

/* Contexts only sort completions. Closing one cancels its operations, and waits for them to end. */
int BMI_open_context(bmi_context_id* context);
void BMI_close_context(bmi_context_id context);

/* Does not connect, unless BMI_LOOKUP_CONNECTS is set. The same string gives the same address. */
int BMI_addr_lookup(BMI_addr_t* addr, const char* id_string);
int BMI_addr_lookup_with_options(BMI_addr_t* addr, const char* id_string, const char* options);
/* Never null. The text lasts as long as the address. */
const char* BMI_addr_rev_lookup(BMI_addr_t addr);
const char* BMI_addr_rev_lookup_unexpected(BMI_addr_t addr);
/* 1 inside and 0 outside: ("tcp://10.1.0.0", 16) or ("tcp://10.1.*", -1). Another method's peer is outside. */
int BMI_query_addr_range(BMI_addr_t addr, const char* pattern, int prefix_bits);

/* A post returns 0 and a positive id. It borrows the data until a test call has reported that id. */
int BMI_post_send(bmi_op_id_t* id, BMI_addr_t dest, const void* buffer, bmi_size_t size,
                  enum bmi_buffer_type buffer_type, bmi_msg_tag_t tag, void* user_ptr, bmi_context_id context,
                  bmi_hint hints);
int BMI_post_sendunexpected(bmi_op_id_t* id, BMI_addr_t dest, const void* buffer, bmi_size_t size,
                            enum bmi_buffer_type buffer_type, bmi_msg_tag_t tag, void* user_ptr, bmi_context_id context,
                            bmi_hint hints);
int BMI_post_recv(bmi_op_id_t* id, BMI_addr_t src, void* buffer, bmi_size_t room, bmi_size_t* actual_size,
                  enum bmi_buffer_type buffer_type, bmi_msg_tag_t tag, void* user_ptr, bmi_context_id context,
                  bmi_hint hints);
int BMI_post_send_list(bmi_op_id_t* id, BMI_addr_t dest, const void* const* buffers, const bmi_size_t* sizes, int count,
                       bmi_size_t total_size, enum bmi_buffer_type buffer_type, bmi_msg_tag_t tag, void* user_ptr,
                       bmi_context_id context, bmi_hint hints);
int BMI_post_sendunexpected_list(bmi_op_id_t* id, BMI_addr_t dest, const void* const* buffers, const bmi_size_t* sizes,
                                 int count, bmi_size_t total_size, enum bmi_buffer_type buffer_type, bmi_msg_tag_t tag,
                                 void* user_ptr, bmi_context_id context, bmi_hint hints);
int BMI_post_recv_list(bmi_op_id_t* id, BMI_addr_t src, void* const* buffers, const bmi_size_t* sizes, int count,
                       bmi_size_t total_room, bmi_size_t* actual_size, enum bmi_buffer_type buffer_type,
                       bmi_msg_tag_t tag, void* user_ptr, bmi_context_id context, bmi_hint hints);

/* Each returns 1 if something has finished, and else 0 after waiting for up to `max_idle_ms`. */
int BMI_test(bmi_op_id_t id, int* outcount, bmi_error_code_t* error_code, bmi_size_t* actual_size, void** user_ptr,
             int max_idle_ms, bmi_context_id context);
int BMI_testsome(int incount, bmi_op_id_t* ids, int* outcount, int* indices, bmi_error_code_t* error_codes,
                 bmi_size_t* actual_sizes, void** user_ptrs, int max_idle_ms, bmi_context_id context);
int BMI_testcontext(int incount, bmi_op_id_t* ids, int* outcount, bmi_error_code_t* error_codes,
                    bmi_size_t* actual_sizes, void** user_ptrs, int max_idle_ms, bmi_context_id context);
int BMI_testunexpected(int incount, int* outcount, struct BMI_unexpected_info* infos, int max_idle_ms);
int BMI_unexpected_free(BMI_addr_t addr, void* buffer);

/* The operation must still be tested. It ends with -BMI_ECANCEL or its real result. */
int BMI_cancel(bmi_op_id_t id, bmi_context_id context);

/* Zeroed memory that adapters need not register again. */
void* BMI_memalloc(BMI_addr_t addr, bmi_size_t size, enum bmi_op_type op_type);
int BMI_memfree(BMI_addr_t addr, void* buffer, bmi_size_t size, enum bmi_op_type op_type);

int BMI_get_info(BMI_addr_t addr, int option, void* parameter);
int BMI_set_info(BMI_addr_t addr, int option, void* parameter);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

/* OrangeFS passes these two calls one more argument than stand-alone BMI does. */
#define BMI_FIFTH_ARGUMENT(a, b, c, d, e, ...) e
#define BMI_initialize(...) BMI_FIFTH_ARGUMENT(__VA_ARGS__, BMI_initialize_with_options, BMI_initialize, 0)(__VA_ARGS__)
#define BMI_addr_lookup(...) \
  BMI_FIFTH_ARGUMENT(0, __VA_ARGS__, BMI_addr_lookup_with_options, BMI_addr_lookup, 0)(__VA_ARGS__)

#endif
