// The same ping-pong of 8 bytes over tcp, between two pinned processes, in either API.
//
//   two_apis classic|c++ ROUND_TRIPS
//
// Prints the microseconds one way.
#include <bmi.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <bmi/bmi.hpp>

#include "support/must.hpp"

namespace {

using test::must;

constexpr const char* address = "tcp://127.0.0.1:3334";

class Modern {
 public:
  explicit Modern(bool listens) : context_(must(bmi::Context::open({.listen = listens ? address : ""}))) {
    if (listens) {
      std::optional<bmi::Arrival> hello;
      while (!(hello = context_.take_arrival())) (void)context_.wait({}, std::chrono::seconds(1));
      peer_ = hello->peer;
    } else {
      peer_ = must(context_.lookup(address));
      finish(context_.post_unexpected(peer_, {}, bytes_));
    }
  }
  void send() { finish(context_.post_send(peer_, {}, bytes_)); }
  void receive() { finish(context_.post_receive(peer_, {}, bytes_)); }

 private:
  void finish(bmi::Result<bmi::OpId> posted) {
    must(std::move(posted));
    while (context_.wait(done_, std::chrono::milliseconds(100)) == 0) continue;
    if (done_[0].error) throw std::runtime_error(done_[0].error->message);
  }

  bmi::Context context_;
  bmi::PeerId peer_{};
  std::array<std::byte, 8> bytes_{};
  std::array<bmi::Completion, 1> done_;
};

class Classic {
 public:
  explicit Classic(bool listens) {
    succeed(BMI_initialize(nullptr, address, listens ? BMI_INIT_SERVER | BMI_TCP_BIND_SPECIFIC : 0));
    succeed(BMI_open_context(&context_));
    if (listens) {
      BMI_unexpected_info hello{};
      for (int count = 0; count == 0;) succeed(BMI_testunexpected(1, &count, &hello, 1000));
      peer_ = hello.addr;
      BMI_unexpected_free(peer_, hello.buffer);
    } else {
      succeed(BMI_addr_lookup(&peer_, address));
      finish(BMI_post_sendunexpected(&op_, peer_, bytes_.data(), 8, BMI_EXT_ALLOC, 0, nullptr, context_, nullptr));
    }
  }
  Classic(const Classic&) = delete;
  Classic& operator=(const Classic&) = delete;
  ~Classic() { BMI_finalize(); }

  void send() { finish(BMI_post_send(&op_, peer_, bytes_.data(), 8, BMI_EXT_ALLOC, 0, nullptr, context_, nullptr)); }
  void receive() {
    finish(BMI_post_recv(&op_, peer_, bytes_.data(), 8, &size_, BMI_EXT_ALLOC, 0, nullptr, context_, nullptr));
  }

 private:
  static void succeed(int status) {
    if (status < 0) throw std::runtime_error(fmt::format("BMI error {}", status));
  }
  void finish(int posted) {
    succeed(posted);
    bmi_error_code_t error = 0;
    for (int count = posted; count == 0;) succeed(BMI_test(op_, &count, &error, &size_, nullptr, 100, context_));
    succeed(error);
  }

  bmi_context_id context_ = 0;
  BMI_addr_t peer_ = 0;
  bmi_op_id_t op_ = 0;
  bmi_size_t size_ = 0;
  std::array<std::byte, 8> bytes_{};
};

template <class Api>
void play(bool listens, std::size_t round_trips) {
  Api api(listens);
  bmi::Clock::time_point start;
  for (std::size_t left = round_trips + round_trips / 10; left > 0; --left) {
    if (left == round_trips) start = bmi::Clock::now();
    if (listens) api.receive();
    api.send();
    if (!listens) api.receive();
  }
  const std::chrono::duration<double, std::micro> took = bmi::Clock::now() - start;
  if (!listens) fmt::print("{:.3f}\n", took.count() / 2 / static_cast<double>(round_trips));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  setenv("BMI_METHODS", "tcp", 1);
  const bool listens = fork() == 0;
  cpu_set_t core{};
  CPU_SET(listens ? 1U : 0U, &core);
  sched_setaffinity(0, sizeof core, &core);
  (words.at(0) == "classic" ? play<Classic> : play<Modern>)(listens, std::stoul(words.at(1)));
  wait(nullptr);
} catch (const std::exception& error) {
  std::fprintf(stderr, "two_apis: %s\n", error.what());
  return 1;
}
