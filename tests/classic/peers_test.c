/* Addresses, between processes. */
#include <time.h>
#include <unistd.h>

#include "harness.h"

static int is_usable(BMI_addr_t addr) {
  bmi_op_id_t id = 0;
  if (BMI_post_send(&id, addr, "", 0, BMI_EXT_ALLOC, 99, NULL, context, NULL) != 0) return 0;
  return finish(id) == 0;
}

static int in_range(BMI_addr_t addr, const char* network, int prefix_bits) {
  return BMI_query_addr_range(addr, address_at(network, 0), prefix_bits);
}

static void ask_twice(void) {
  start_client();
  const BMI_addr_t server = look_up(hear());
  for (bmi_msg_tag_t tag = 1; tag <= 2; ++tag) {
    send_unexpected(server, tag);
    finish(post_receive(server, tag, NULL, 0));
  }
  CHECK(BMI_finalize() == 0);
}

static void names(void) {
  char pattern[80];
  start_partner(ask_twice);
  const int port = start_server(0, 0);
  tell(port);
  const BMI_addr_t client = take_unexpected(1);
  CHECK(strncmp(BMI_addr_rev_lookup(client), address_at(host, 0), strlen(address_at(host, 0))) == 0);
  CHECK(strcmp(BMI_addr_rev_lookup_unexpected(client), host) == 0);
  CHECK(look_up(port) == look_up(port) && strcmp(BMI_addr_rev_lookup(look_up(port)), address_at(host, port)) == 0);

  snprintf(pattern, sizeof pattern, "%.*s.*", (int)strcspn(host, "."), host);
  CHECK(in_range(client, pattern, -1) == 1 && in_range(client, "10.1.*", -1) == 0 && in_range(client, "*", -1) == 1);
  CHECK(in_range(client, host, 32) == 1);
  CHECK(in_range(client, "10.1.0.0", 16) == 0);
  CHECK(in_range(client, "10.1.0.0", 0) == 1);
  CHECK(in_range(client, "10.1.0.0", 33) < 0);

  finish(post_send(client, 1, NULL, 0));
  CHECK(take_unexpected(2) == client);
  finish(post_send(client, 2, NULL, 0));
  CHECK(BMI_finalize() == 0);
  await_partner();
}

static void ask_once(void) {
  start_client();
  const BMI_addr_t server = look_up(hear());
  send_unexpected(server, 1);
  finish(post_receive(server, 1, NULL, 0));
  CHECK(BMI_finalize() == 0);
}

static void ranges_of_methods(void) {
  method = "tcp";
  setenv("BMI_METHODS", "shm,tcp", 1);
  start_partner(ask_once);
  tell(start_server(0, 0));
  /* Its data has moved to shm, but the rules of the method that it dialled still hold. */
  const BMI_addr_t client = take_unexpected(1);
  CHECK(BMI_query_addr_range(client, "tcp://*", -1) == 1);
  CHECK(BMI_query_addr_range(client, "ib://*", -1) == 0 && BMI_query_addr_range(client, "ib://0.0.0.0", 0) == 0);
  CHECK(BMI_query_addr_range(client, "shm://*", -1) == 0 && BMI_query_addr_range(client, "t://*", -1) == 0);

  BMI_addr_t both = 0;
  CHECK(LOOKUP(&both, "shm://127.0.0.1:1,tcp://127.0.0.2:1") == 0);
  CHECK(in_range(both, "127.0.0.2", 32) == 1 && in_range(both, "127.0.0.1", 32) == 0);
  BMI_addr_t direct = 0;
  CHECK(LOOKUP(&direct, "ib://gid_fe80--1.lid_1.qp_9:3335,tcp://127.0.0.2:2") == 0);
  CHECK(BMI_query_addr_range(direct, "ib://0.0.0.0", 0) == 0 && BMI_query_addr_range(direct, "ib://*", -1) == 1);
  BMI_addr_t six = 0;
  CHECK(LOOKUP(&six, "tcp://[::1]:1") == 0 && in_range(six, "*", -1) == 1 && in_range(six, "127.*", -1) == 0);
  finish(post_send(client, 1, NULL, 0));
  CHECK(BMI_finalize() == 0);
  await_partner();
}

static void await_departure(BMI_addr_t client) {
  for (int gone = 0; !gone;) {
    struct BMI_unexpected_info info;
    int count = 0;
    CHECK(BMI_testunexpected(1, &count, &info, 10) == 0 && BMI_get_info(client, BMI_DROP_ADDR_QUERY, &gone) == 0);
  }
}

static void references(void) {
  start_partner(ask_twice);
  const int port = start_server(0, BMI_AUTO_REF_COUNT);
  tell(port);
  const BMI_addr_t client = take_unexpected(1);
  CHECK(BMI_set_info(client, BMI_INC_ADDR_REF, NULL) == 0);
  CHECK(BMI_set_info(client, BMI_DEC_ADDR_REF, NULL) == 0 && is_usable(client));
  CHECK(BMI_set_info(client, BMI_DEC_ADDR_REF, NULL) == 0 && is_usable(client));
  CHECK(BMI_set_info(client, BMI_DEC_ADDR_REF, NULL) == -BMI_EINVAL && is_usable(client));
  finish(post_send(client, 1, NULL, 0));
  CHECK(take_unexpected(2) == client);
  finish(post_send(client, 2, NULL, 0));
  await_departure(client);
  CHECK(strcmp(BMI_addr_rev_lookup_unexpected(client), host) == 0);
  CHECK(BMI_set_info(client, BMI_DEC_ADDR_REF, NULL) == 0 && strcmp(BMI_addr_rev_lookup(client), "unknown") == 0);

  const BMI_addr_t self = look_up(port);
  CHECK(BMI_set_info(self, BMI_INC_ADDR_REF, NULL) == 0);
  CHECK(BMI_set_info(self, BMI_DEC_ADDR_REF, NULL) == 0 && is_usable(self));
  CHECK(BMI_set_info(self, BMI_DROP_ADDR, NULL) == 0 && !is_usable(self) && is_usable(look_up(port)));
  CHECK(BMI_finalize() == 0);
  await_partner();
}

static void drop_live_client(void) {
  start_partner(ask_twice);
  tell(start_server(0, 0));
  const BMI_addr_t client = take_unexpected(1);
  finish(post_send(client, 1, NULL, 0));
  CHECK(BMI_set_info(client, BMI_DROP_ADDR, NULL) == 0 && !is_usable(client));
  CHECK(take_unexpected(2) == client);
  finish(post_send(client, 2, NULL, 0));
  CHECK(BMI_finalize() == 0);
  await_partner();
}

static void greet_each_other(void) {
  tell(start_server(0, 0));
  const BMI_addr_t other = look_up(hear());
  char got = 0;
  send_unexpected(other, 1);
  finish(post_send(other, 2, "x", 1));
  CHECK(take_unexpected(1) == other);
  CHECK(finish(post_receive(other, 2, &got, 1)) == 1 && got == 'x');
  CHECK(BMI_finalize() == 0);
}

static void two_listeners(void) {
  start_partner(greet_each_other);
  greet_each_other();
  await_partner();
}

static void serve_twice(void) {
  for (int life = 0, port = 0; life < 2; ++life) {
    tell(port = start_server(port, 0));
    const BMI_addr_t client = take_unexpected(life);
    finish(post_send(client, 1, NULL, 0));
    finish(post_receive(client, 5, NULL, 0));
    CHECK(BMI_finalize() == 0);
  }
}

static void visit(BMI_addr_t server, int life) {
  send_unexpected(server, life);
  finish(post_receive(server, 1, NULL, 0));
  finish(post_send(server, 5, NULL, 0)); /* It carries the acknowledgement that lets the server end. */
}

static void restart(void) {
  start_partner(serve_twice);
  start_client();
  const BMI_addr_t server = look_up(hear());
  const bmi_op_id_t orphan = post_receive(server, 9, NULL, 0);
  visit(server, 0);
  CHECK(await(orphan).error == -BMI_ECONNRESET);
  hear();
  visit(server, 1);
  CHECK(BMI_finalize() == 0);
  await_partner();
}

static void restart_unnoticed(void) {
  start_partner(serve_twice);
  start_client();
  const BMI_addr_t server = look_up(hear());
  send_unexpected(server, 0);
  finish(post_receive(server, 1, NULL, 0));
  /* A completion that waits after calls in quick succession must not keep the next post from looking for news. */
  for (int calls = 0; calls < 8; ++calls) {
    struct BMI_unexpected_info info;
    int count = 0;
    CHECK(BMI_testunexpected(1, &count, &info, 0) == 0);
  }
  post_send(server, 5, NULL, 0);
  hear(); /* The server has ended and started again, while no call was made here. */
  nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
  visit(server, 1);
  CHECK(BMI_finalize() == 0);
  await_partner();
}

static void call_and_wait(void) {
  const int port = start_server(0, bind_everything);
  tell(port);
  const BMI_addr_t other = look_up(hear());
  send_unexpected(other, 1);
  finish(post_send(other, 2, NULL, 0));
  finish(post_receive(other, 3, NULL, 0));
  CHECK(BMI_finalize() == 0);
}

static void drop_with_request_waiting(void) {
  start_partner(call_and_wait);
  const int port = start_server(0, 0);
  const BMI_addr_t other = look_up(hear());
  tell(port);
  finish(post_receive(other, 2, NULL, 0));
  CHECK(BMI_set_info(other, BMI_DROP_ADDR, NULL) == 0);
  finish(post_send(take_unexpected(1), 3, NULL, 0));
  CHECK(BMI_finalize() == 0);
  await_partner();
}

static void called_first(void) {
  start_partner(call_and_wait);
  const int port = start_server(0, 0);
  const BMI_addr_t other = look_up(hear());
  tell(port);
  CHECK(take_unexpected(1) == other);
  finish(post_send(other, 3, NULL, 0));
  CHECK(BMI_finalize() == 0);
  await_partner();
}

static void start_afresh(void) {
  CHECK(BMI_get_info(0, BMI_CHECK_INIT, NULL) != 0);
  ask_twice();
}

static void forked_child(void) {
  const int port = start_server(0, 0);
  start_partner(start_afresh);
  tell(port);
  for (bmi_msg_tag_t tag = 1; tag <= 2; ++tag) finish(post_send(take_unexpected(tag), tag, NULL, 0));
  CHECK(BMI_finalize() == 0);
  await_partner();
}

static void lookup_does_not_connect(void) {
  const int port = start_server(0, 0);
  CHECK(BMI_finalize() == 0);
  start_client();
  CHECK(await(post_send(look_up(port), 1, NULL, 0)).error == -BMI_ECONNREFUSED);
  CHECK(BMI_finalize() == 0);
}

static void knock_in_vain(void) {
  start_client();
  CHECK(await(post_send(look_up(hear()), 1, NULL, 0)).error == -BMI_EACCES);
  CHECK(BMI_finalize() == 0);
  tell(0);
}

static void wrong_secret(void) {
  char path[] = "/tmp/classic-secret-XXXXXX";
  start_partner(knock_in_vain);
  const int file = mkstemp(path);
  CHECK(file >= 0 && write(file, "secret", 6) == 6 && close(file) == 0);
  setenv("BMI_SECRET_FILE", path, 1);
  const int port = start_server(0, 0);
  CHECK(unlink(path) == 0);
  tell(port);
  serve_until_told();
  CHECK(BMI_finalize() == 0);
  await_partner();
}

static void listen_in_vain(void) {
  char list[32];
  snprintf(list, sizeof list, "bmi_%s", method);
  CHECK(INITIALIZE(list, address_at(host, hear()), BMI_INIT_SERVER | BMI_TCP_BIND_SPECIFIC) == -BMI_EADDRINUSE);
}

static void taken_address(void) {
  start_partner(listen_in_vain);
  tell(start_server(0, 0));
  await_partner();
  CHECK(BMI_finalize() == 0);
}

static void send_and_exit(void) {
  start_client();
  const BMI_addr_t server = look_up(hear());
  send_unexpected(server, 1);
  finish(post_send(server, 2, "last", 4));
  CHECK(BMI_finalize() == 0);
  tell(0);
}

static void last_message(void) {
  char got[4];
  start_partner(send_and_exit);
  tell(start_server(0, 0));
  const BMI_addr_t client = take_unexpected(1);
  await_departure(client);
  await_partner();
  CHECK(finish(post_receive(client, 2, got, 4)) == 4 && memcmp(got, "last", 4) == 0);
  CHECK(BMI_finalize() == 0);
}

/* Whether a tcp listener on 127.0.0.1, or on `name`, answers at 127.0.0.2. */
static int binds_everything(const char* name, int flags) {
  BMI_addr_t other = 0;
  int port = 0;
  CHECK(INITIALIZE("bmi_tcp", address_at(name, 0), BMI_INIT_SERVER | flags) == 0);
  CHECK(BMI_open_context(&context) == 0 && BMI_get_info(0, BMI_TCP_GET_PORT, &port) == 0);
  CHECK(LOOKUP(&other, address_at("127.0.0.2", port)) == 0);
  const int reached = await(post_send(other, 1, NULL, 0)).error == 0;
  CHECK(BMI_finalize() == 0);
  return reached;
}

static void binding(void) {
  method = "tcp";
  setenv("BMI_METHODS", "tcp", 1);
  CHECK(binds_everything("127.0.0.1", 0));
  CHECK(binds_everything("NULL", BMI_TCP_BIND_SPECIFIC));
  setenv("BMI_TIMEOUT", "200ms", 1);
  CHECK(!binds_everything("127.0.0.1", BMI_TCP_BIND_SPECIFIC));
}

static void method_list(void) {
  char listen[200];
  int port = 0;
  BMI_addr_t addr = 0;
  /* The first address could not be bound, were it not left out by the list. */
  snprintf(listen, sizeof listen, "%s://203.0.113.1:1,%s", strcmp(method, "tcp") == 0 ? "shm" : "tcp",
           address_at(host, 0));
  char list[32];
  snprintf(list, sizeof list, "bmi_gm,bmi_%s", method);
  setenv("BMI_METHODS", "shm,ib,tcp", 1);
  CHECK(INITIALIZE(list, listen, BMI_INIT_SERVER | BMI_TCP_BIND_SPECIFIC) == 0);
  CHECK(BMI_get_info(0, BMI_TCP_GET_PORT, &port) == 0 && BMI_finalize() == 0);

  setenv("BMI_METHODS", "shm", 1);
  CHECK(INITIALIZE("bmi_tcp", NULL, 0) == 0);
  CHECK(LOOKUP(&addr, "tcp://127.0.0.1:1") < 0 && LOOKUP(&addr, "shm://127.0.0.1:1") == 0);
  CHECK(BMI_finalize() == 0);
}

const struct Case peer_cases[] = {
    {"a peer keeps one address, which has a name and a range", names},
    {"a range matches only the method that a peer dialled", ranges_of_methods},
    {"the last reference drops an address only once its peer has gone for good", references},
    {"dropping a client's address does not cut it off", drop_live_client},
    {"two listeners that both send first receive on the address that they looked up", two_listeners},
    {"a looked-up address works again after its peer restarts", restart},
    {"the first message after an unnoticed restart reaches the new peer", restart_unnoticed},
    {"dropping an address does not cut off a request that is waiting", drop_with_request_waiting},
    {"a listener that calls first is known by the address that it was looked up at", called_first},
    {"a forked child starts afresh", forked_child},
    {"a lookup does not connect", lookup_does_not_connect},
    {"a peer without the secret is denied", wrong_secret},
    {"an address that is taken is reported", taken_address},
    {"a message sent just before an exit arrives", last_message},
    {"a tcp listener binds every address, unless told not to", binding},
    {"the method list chooses listeners, and BMI_METHODS what carries data", method_list},
    {NULL, NULL}};
