/* Usage: PROGRAM METHOD HOST [WORD]    WORD keeps the cases whose name holds it. */
#include "harness.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

const char* method;
const char* host;
bmi_context_id context;

static int partner_socket = -1;
static pid_t partner;

void check(int holds, const char* text, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: %s\n", file, line, text);
  _exit(1);
}

/* ---- Starting ---- */

const char* address_at(const char* host_name, int port) {
  static char text[BMI_MAX_ADDR_LEN];
  snprintf(text, sizeof text, port != 0 ? "%s://%s:%d" : "%s://%s", method, host_name, port);
  return text;
}

int start_server(int port, int flags) {
  char list[32];
  snprintf(list, sizeof list, "bmi_%s", method);
  CHECK(INITIALIZE(list, address_at(host, port), BMI_INIT_SERVER | (BMI_TCP_BIND_SPECIFIC ^ flags)) == 0);
  CHECK(BMI_open_context(&context) == 0);
  CHECK(BMI_get_info(0, BMI_TCP_GET_PORT, &port) == 0 && port > 0);
  return port;
}

void start_client(void) {
  CHECK(INITIALIZE(NULL, NULL, 0) == 0);
  CHECK(BMI_open_context(&context) == 0);
}

BMI_addr_t look_up(int port) {
  BMI_addr_t addr = 0;
  CHECK(LOOKUP(&addr, address_at(host, port)) == 0 && addr != 0);
  return addr;
}

BMI_addr_t start_alone(int flags) { return look_up(start_server(0, flags)); }

/* ---- Processes ---- */

static pid_t spawn(void (*body)(void), int socket) {
  const pid_t child = fork();
  CHECK(child >= 0);
  if (child > 0) return child;
  alarm(2 * patience_ms / 1000);
  partner_socket = socket;
  body();
  exit(0);
}

static int succeeds(pid_t child) {
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

void start_partner(void (*body)(void)) {
  int ends[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  partner = spawn(body, ends[1]);
  partner_socket = ends[0];
  close(ends[1]);
}

void await_partner(void) { CHECK(succeeds(partner)); }
void kill_partner(void) { CHECK(kill(partner, SIGKILL) == 0 && !succeeds(partner)); }
void tell(int number) { CHECK(write(partner_socket, &number, sizeof number) == sizeof number); }

static int partner_has_told(void) { return poll(&(struct pollfd){.fd = partner_socket, .events = POLLIN}, 1, 0) == 1; }

int hear(void) {
  int number = 0;
  CHECK(read(partner_socket, &number, sizeof number) == sizeof number);
  return number;
}

void serve_until_told(void) {
  while (!partner_has_told()) {
    struct BMI_unexpected_info info;
    int count = 0;
    CHECK(BMI_testunexpected(1, &count, &info, 10) == 0 && count == 0);
  }
  hear();
}

/* ---- Messages ---- */

struct Outcome await(bmi_op_id_t id) {
  struct Outcome outcome = {1, -1};
  int count = 0;
  CHECK(BMI_test(id, &count, &outcome.error, &outcome.size, NULL, patience_ms, context) == 1 && count == 1);
  return outcome;
}

bmi_size_t finish(bmi_op_id_t id) {
  const struct Outcome outcome = await(id);
  CHECK(outcome.error == 0);
  return outcome.size;
}

bmi_op_id_t post_send(BMI_addr_t to, bmi_msg_tag_t tag, const void* data, bmi_size_t size) {
  bmi_op_id_t id = 0;
  CHECK(BMI_post_send(&id, to, data, size, BMI_EXT_ALLOC, tag, NULL, context, NULL) == 0 && id > 0);
  return id;
}

bmi_op_id_t post_receive(BMI_addr_t from, bmi_msg_tag_t tag, void* room, bmi_size_t size) {
  bmi_op_id_t id = 0;
  bmi_size_t actual = 0;
  CHECK(BMI_post_recv(&id, from, room, size, &actual, BMI_EXT_ALLOC, tag, NULL, context, NULL) == 0 && id > 0);
  return id;
}

void send_unexpected(BMI_addr_t to, bmi_msg_tag_t tag) {
  bmi_op_id_t id = 0;
  CHECK(BMI_post_sendunexpected(&id, to, &tag, sizeof tag, BMI_EXT_ALLOC, tag, NULL, context, NULL) == 0);
  CHECK(finish(id) == sizeof tag);
}

BMI_addr_t take_unexpected(bmi_msg_tag_t tag) {
  struct BMI_unexpected_info info;
  int count = 0;
  CHECK(BMI_testunexpected(1, &count, &info, patience_ms) == 1 && count == 1);
  CHECK(info.error_code == 0 && info.tag == tag && info.size == sizeof tag);
  CHECK(memcmp(info.buffer, &tag, sizeof tag) == 0);
  CHECK(BMI_unexpected_free(info.addr, info.buffer) == 0);
  return info.addr;
}

static unsigned char byte_at(size_t index, unsigned seed) { return (unsigned char)(index * 7 + index / 251 + seed); }

void fill(void* memory, size_t size, unsigned seed) {
  for (size_t index = 0; index < size; ++index) ((unsigned char*)memory)[index] = byte_at(index, seed);
}

int holds(const void* memory, size_t size, unsigned seed) {
  size_t index = 0;
  while (index < size && ((const unsigned char*)memory)[index] == byte_at(index, seed)) ++index;
  return index == size;
}

int main(int argc, char** argv) {
  const struct Case* const tables[] = {call_cases, failure_cases, peer_cases, thread_cases};
  int passed = 0;
  int failed = 0;
  CHECK(argc >= 3);
  method = argv[1];
  host = argv[2];
  setenv("BMI_METHODS", method, 1);
  for (size_t table = 0; table < sizeof tables / sizeof tables[0]; ++table) {
    for (const struct Case* each = tables[table]; each->name != NULL; ++each) {
      if (argc > 3 && strstr(each->name, argv[3]) == NULL) continue;
      if (succeeds(spawn(each->run, -1))) {
        ++passed;
      } else {
        ++failed;
        fprintf(stderr, "FAILED: %s\n", each->name);
      }
    }
  }
  printf("%d cases passed, %d failed\n", passed, failed);
  return failed > 0 || passed == 0;
}
