/* Peers that are down, that die or that must be kept out. */
#include "harness.h"

/* With a timeout longer than the tests' patience, only an early end can pass. */
static void never_time_out(void) { setenv("BMI_TIMEOUT", "60min", 1); }

static int closed_port(void) {
  const int port = start_server(0, 0);
  CHECK(BMI_finalize() == 0);
  return port;
}

static void refused(void) {
  never_time_out();
  const int port = closed_port();
  start_client();
  const BMI_addr_t server = look_up(port);
  for (int attempt = 0; attempt < 2; ++attempt) {
    const bmi_op_id_t reply = post_receive(server, 1, NULL, 0);
    CHECK(await(post_send(server, 1, NULL, 0)).error == -BMI_ECONNREFUSED);
    CHECK(await(reply).error == -BMI_ECONNREFUSED);
  }
  CHECK(BMI_finalize() == 0);
}

static void listen_in_silence(void) {
  tell(start_server(0, 0));
  hear();
}

static void silent(void) {
  start_partner(listen_in_silence);
  setenv("BMI_TIMEOUT", "2s", 1);
  start_client();
  CHECK(await(post_send(look_up(hear()), 1, NULL, 0)).error == -BMI_EHOSTUNREACH);
  tell(0);
  CHECK(BMI_finalize() == 0);
  await_partner();
}

/* Makes no call after its request, and so acknowledges nothing. */
static void call_and_stall(void) {
  start_client();
  send_unexpected(look_up(hear()), 1);
  tell(0);
  hear();
}

static BMI_addr_t stalled_client(void) {
  never_time_out();
  start_partner(call_and_stall);
  tell(start_server(0, 0));
  const BMI_addr_t client = take_unexpected(1);
  serve_until_told();
  return client;
}

static void killed_client(void) {
  const BMI_addr_t client = stalled_client();
  const bmi_op_id_t waiting = post_receive(client, 2, NULL, 0);
  kill_partner();
  CHECK(await(waiting).error == -BMI_ECONNRESET);
  CHECK(BMI_finalize() == 0);
}

static void finalize_after_exit(void) {
  const BMI_addr_t client = stalled_client();
  finish(post_send(client, 2, "unread", 6));
  tell(0);
  await_partner();
  CHECK(BMI_finalize() == -BMI_ECONNRESET);
}

static void serve_until_killed(void) {
  tell(start_server(0, 0));
  finish(post_send(take_unexpected(1), 1, NULL, 0));
  serve_until_told();
}

static void killed_server(void) {
  never_time_out();
  start_partner(serve_until_killed);
  start_client();
  const BMI_addr_t server = look_up(hear());
  const bmi_op_id_t waiting = post_receive(server, 2, NULL, 0);
  send_unexpected(server, 1);
  finish(post_receive(server, 1, NULL, 0));
  kill_partner();
  CHECK(await(waiting).error == -BMI_ECONNRESET);
  CHECK(await(post_send(server, 1, NULL, 0)).error == -BMI_ECONNREFUSED);
  CHECK(BMI_finalize() == 0);
}

static void serve_quietly(void) {
  tell(start_server(0, 0));
  serve_until_told();
  CHECK(BMI_finalize() == 0);
}

static void spare_server(void) {
  BMI_addr_t addr = 0;
  never_time_out();
  start_partner(serve_quietly);
  const int spare = hear();
  const int down = closed_port();
  setenv("BMI_LOOKUP_CONNECTS", "perhaps", 1);
  CHECK(INITIALIZE(NULL, NULL, 0) == -BMI_EINVAL);
  setenv("BMI_LOOKUP_CONNECTS", "true", 1);

  /* Servers start in any order, so their lookups never connect. */
  start_server(0, 0);
  look_up(down);
  CHECK(BMI_finalize() == 0);

  start_client();
  for (int attempt = 0; attempt < 2; ++attempt) CHECK(LOOKUP(&addr, address_at(host, down)) == -BMI_ECONNREFUSED);
  look_up(spare);
  /* One server that is down must not keep a client from naming all of them. */
  look_up(down);
  CHECK(BMI_finalize() == 0);
  tell(0);
  await_partner();
}

static void call_once(void) {
  start_client();
  const BMI_addr_t server = look_up(hear());
  const int expected = hear();
  bmi_op_id_t id = 0;
  const bmi_msg_tag_t tag = 1;
  CHECK(BMI_post_sendunexpected(&id, server, &tag, sizeof tag, BMI_EXT_ALLOC, tag, NULL, context, NULL) == 0);
  CHECK(await(id).error == expected);
  CHECK(BMI_finalize() == 0);
  tell(0);
}

static void trusted_with_secret(void) {
  int rules = 0;
  start_partner(call_once);
  tell(start_server(0, 0));
  CHECK(BMI_set_info(0, BMI_TRUSTED_CONNECTION, &rules) == 0);
  tell(0);
  take_unexpected(1);
  serve_until_told();
  CHECK(BMI_finalize() == 0);
  await_partner();
}

static void trusted_without_secret(void) {
  int rules = 0;
  setenv("BMI_AUTH", "none", 1);
  start_partner(call_once);
  tell(start_server(0, 0));
  const int outcome = BMI_set_info(0, BMI_TRUSTED_CONNECTION, &rules);
  tell(-BMI_EACCES);
  serve_until_told();
  CHECK(outcome == -BMI_EACCES && BMI_finalize() == 0);
  await_partner();
}

const struct Case failure_cases[] = {
    {"a closed port is refused without waiting for the timeout", refused},
    {"a listener that is only silent is given the whole timeout", silent},
    {"a killed client fails its operations without waiting for the timeout", killed_client},
    {"finalizing after a client's exit does not wait for the timeout", finalize_after_exit},
    {"a killed server fails its operations without waiting for the timeout", killed_server},
    {"a client's lookups can connect, until one finds a server", spare_server},
    {"trusted connections are those that hold the secret", trusted_with_secret},
    {"trusted connections with no secret admit nobody", trusted_without_secret},
    {NULL, NULL}};
