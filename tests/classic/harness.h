/* Tests of the classic API, in C99. Each case runs in a process of its own, and may start a partner. */
#ifndef CLASSIC_HARNESS_H
#define CLASSIC_HARNESS_H

#include <bmi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef ORANGEFS_DIALECT
#define INITIALIZE(methods, listen, flags) BMI_initialize(methods, listen, flags, NULL)
#define LOOKUP(addr, text) BMI_addr_lookup(addr, text, NULL)
#else
#define INITIALIZE(methods, listen, flags) BMI_initialize(methods, listen, flags)
#define LOOKUP(addr, text) BMI_addr_lookup(addr, text)
#endif

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
void check(int holds, const char* text, const char* file, int line);

/* No passing case waits this long. */
enum { patience_ms = 90000 };

struct Case {
  const char* name;
  void (*run)(void);
};
extern const struct Case call_cases[], failure_cases[], peer_cases[], thread_cases[];

extern const char* method;
extern const char* host;
extern bmi_context_id context;

/* In a buffer that the next call reuses. A port of 0 is left out. */
const char* address_at(const char* host_name, int port);
/* Initializes and opens `context`. Returns the port, which is a free one if `port` is 0. It binds `host`
 * alone, unless `flags` has bind_everything. */
enum { bind_everything = BMI_TCP_BIND_SPECIFIC };
int start_server(int port, int flags);
void start_client(void);
BMI_addr_t look_up(int port);
/* Starts a server, and returns its own address. */
BMI_addr_t start_alone(int flags);

/* Runs `body` in a new process, which tell() and hear() then join to this one. Call it first. */
void start_partner(void (*body)(void));
void await_partner(void);
void kill_partner(void);
void tell(int number);
int hear(void);
/* Makes progress until the partner has told something, and requires that no request comes meanwhile. */
void serve_until_told(void);

struct Outcome {
  bmi_error_code_t error;
  bmi_size_t size;
};
struct Outcome await(bmi_op_id_t id);
/* Requires success, and returns the size. */
bmi_size_t finish(bmi_op_id_t id);

bmi_op_id_t post_send(BMI_addr_t to, bmi_msg_tag_t tag, const void* data, bmi_size_t size);
bmi_op_id_t post_receive(BMI_addr_t from, bmi_msg_tag_t tag, void* room, bmi_size_t size);
void send_unexpected(BMI_addr_t to, bmi_msg_tag_t tag);
/* Requires the tag, and returns the sender. */
BMI_addr_t take_unexpected(bmi_msg_tag_t tag);

void fill(void* memory, size_t size, unsigned seed);
int holds(const void* memory, size_t size, unsigned seed);

#endif
