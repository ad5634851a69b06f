/* A request and its reply, in the classic API.  Server: classic   Client: classic ADDRESS TEXT */
#include <bmi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bmi_context_id context;

static int must(int status) {
  if (status >= 0) return status;
  fprintf(stderr, "BMI error %d\n", status);
  exit(1);
}

static bmi_size_t finish(bmi_op_id_t op) {
  int count = 0;
  bmi_error_code_t error = 0;
  bmi_size_t size = 0;
  while (count == 0) must(BMI_test(op, &count, &error, &size, NULL, 100, context));
  must(error);
  return size;
}

static void ask(const char* address, const char* text) {
  BMI_addr_t server;
  bmi_op_id_t op;
  char reply[4096];
  bmi_size_t size = (bmi_size_t)strlen(text);
  must(BMI_addr_lookup(&server, address));
  if (!must(BMI_post_sendunexpected(&op, server, text, size, BMI_EXT_ALLOC, 1, NULL, context, NULL))) finish(op);
  if (!must(BMI_post_recv(&op, server, reply, sizeof reply, &size, BMI_EXT_ALLOC, 1, NULL, context, NULL))) {
    size = finish(op);
  }
  printf("%.*s\n", (int)size, reply);
}

static void answer(void) {
  struct BMI_unexpected_info request;
  bmi_op_id_t op;
  int count = 0;
  int port = 0;
  must(BMI_get_info(0, BMI_TCP_GET_PORT, &port));
  printf("ready tcp://127.0.0.1:%d\n", port);
  fflush(stdout);
  while (count == 0) must(BMI_testunexpected(1, &count, &request, 100));
  char* const text = request.buffer;
  for (bmi_size_t front = 0, back = request.size - 1; front < back; ++front, --back) {
    const char letter = text[front];
    text[front] = text[back];
    text[back] = letter;
  }
  if (!must(BMI_post_send(&op, request.addr, text, request.size, BMI_EXT_ALLOC, request.tag, NULL, context, NULL))) {
    finish(op);
  }
  BMI_unexpected_free(request.addr, request.buffer);
}

int main(int argc, char** argv) {
  const int is_client = argc == 3;
  must(is_client ? BMI_initialize(NULL, NULL, 0)
                 : BMI_initialize("bmi_tcp", "tcp://127.0.0.1", BMI_INIT_SERVER | BMI_TCP_BIND_SPECIFIC));
  must(BMI_open_context(&context));
  if (is_client) {
    ask(argv[1], argv[2]);
  } else {
    answer();
  }
  BMI_close_context(context);
  return must(BMI_finalize());
}
