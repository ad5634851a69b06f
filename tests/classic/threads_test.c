#include <pthread.h>
#include <time.h>

#include "harness.h"

enum { threads = 4, rounds = 150, largest = 100000 };

static BMI_addr_t peer;

static void* sleep_in_a_test(void* id) {
  finish(*(bmi_op_id_t*)id);
  return NULL;
}

static void answer(void) {
  tell(start_server(0, 0));
  const BMI_addr_t client = take_unexpected(1);
  finish(post_receive(client, 2, NULL, 0));
  finish(post_send(client, 3, NULL, 0));
  CHECK(BMI_finalize() == 0);
}

static void post_past_a_sleeper(void) {
  const struct timespec nap = {0, 100000000};
  pthread_t sleeper;
  start_partner(answer);
  start_client();
  peer = look_up(hear());
  send_unexpected(peer, 1);
  bmi_op_id_t reply = post_receive(peer, 3, NULL, 0);
  CHECK(pthread_create(&sleeper, NULL, sleep_in_a_test, &reply) == 0);
  nanosleep(&nap, NULL);
  const bmi_op_id_t request = post_send(peer, 2, NULL, 0);
  CHECK(pthread_join(sleeper, NULL) == 0);
  finish(request);
  CHECK(BMI_finalize() == 0);
  await_partner();
}

static void* post_test_and_cancel(void* number) {
  const unsigned self = *(unsigned*)number;
  char* const from = malloc(largest);
  char* const into = BMI_memalloc(peer, largest, BMI_RECV);
  for (unsigned round = 0; round < rounds; ++round) {
    const bmi_msg_tag_t tag = (bmi_msg_tag_t)(round * threads + self);
    const size_t size = round % 8 < 2 ? largest : 1 + round;
    const int cancelled = round % 3 == 0;
    fill(from, size, (unsigned)tag);
    const bmi_op_id_t receiving = post_receive(peer, tag, into, largest);
    const bmi_op_id_t sending = post_send(peer, tag, from, (bmi_size_t)size);
    if (cancelled) CHECK(BMI_cancel(receiving, context) == 0 && BMI_cancel(sending, context) == 0);
    const struct Outcome received = await(receiving);
    const struct Outcome sent = await(sending);
    CHECK(sent.error == 0 || (cancelled && sent.error == -BMI_ECANCEL));
    CHECK(received.error == 0 ? holds(into, size, (unsigned)tag) : cancelled && received.error == -BMI_ECANCEL);
  }
  free(from);
  CHECK(BMI_memfree(peer, into, largest, BMI_RECV) == 0);
  return NULL;
}

static void four_threads(void) {
  pthread_t workers[threads];
  unsigned numbers[threads] = {0, 1, 2, 3};
  peer = start_alone(0);
  for (int index = 0; index < threads; ++index) {
    CHECK(pthread_create(&workers[index], NULL, post_test_and_cancel, &numbers[index]) == 0);
  }
  for (int index = 0; index < threads; ++index) CHECK(pthread_join(workers[index], NULL) == 0);
  CHECK(BMI_finalize() == 0);
}

static void* sleep_until_finalized(void* unused) {
  struct BMI_unexpected_info info;
  int count = 0;
  CHECK(BMI_testunexpected(1, &count, &info, 10 * patience_ms) < 0);
  return unused;
}

static void finalize_past_sleepers(void) {
  const struct timespec nap = {0, 50000000};
  pthread_t sleepers[2];
  start_client();
  for (int index = 0; index < 2; ++index)
    CHECK(pthread_create(&sleepers[index], NULL, sleep_until_finalized, NULL) == 0);
  nanosleep(&nap, NULL);
  CHECK(BMI_finalize() == 0);
  for (int index = 0; index < 2; ++index) CHECK(pthread_join(sleepers[index], NULL) == 0);
}

const struct Case thread_cases[] = {{"a post leaves while another thread sleeps in a test", post_past_a_sleeper},
                                    {"four threads post, test and cancel together", four_threads},
                                    {"finalize ends the tests that other threads sleep in", finalize_past_sleepers},
                                    {NULL, NULL}};
