// What this machine can do with no library in the way: two pinned processes on loopback.
//
//   floor tcp-lat | tcp-rate | tcp-bw | shm-lat | cma-bw | copy SOURCE DESTINATION | checked-copy SOURCE DESTINATION
//
// Prints one number: one-way microseconds, messages a second, or MB/s (10^6).
#include <fcntl.h>
#include <isa-l/crc.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

constexpr std::size_t mib = std::size_t{1} << 20U;
constexpr std::size_t frame_bytes = 32;
constexpr std::size_t window = 64;

alignas(4096) std::array<char, mib> buffer;

template <class T>
T must(T result) {
  if (result >= 0) return result;
  std::perror("floor");
  std::exit(1);
}

std::size_t moved(ssize_t result) { return static_cast<std::size_t>(must(result)); }

/// One of the two processes. The parent starts each exchange, and keeps the time.
class End {
 public:
  End() {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    auto* const any = reinterpret_cast<sockaddr*>(&address);
    socklen_t length = sizeof address;
    const int listener = must(socket(AF_INET, SOCK_STREAM, 0));
    must(bind(listener, any, length));
    must(listen(listener, 1));
    must(getsockname(listener, any, &length));
    child_ = must(fork());
    alarm(60);
    cpu_set_t processor{};
    CPU_SET(is_parent() ? 0U : 1U, &processor);
    must(sched_setaffinity(0, sizeof processor, &processor));
    socket_ = must(is_parent() ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, nullptr, nullptr));
    if (is_parent()) must(connect(socket_, any, length));
    const int on = 1;
    must(setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
    buffer.fill(1);
    start_ = std::chrono::steady_clock::now();
  }

  [[nodiscard]] bool is_parent() const { return child_ != 0; }

  double tcp_latency() {
    ping_pong(50'000, frame_bytes);
    return 1e6 / per_second(100'000);
  }

  /// A window leaves in one call, then waits for its answer.
  double tcp_rate() {
    ping_pong(50'000, frame_bytes * window);
    return per_second(50'000 * window);
  }

  double tcp_bandwidth() {
    for (int round = 0; round < 4000; ++round) {
      is_parent() ? put(mib) : (void)must(recv(socket_, buffer.data(), mib, MSG_WAITALL));
    }
    is_parent() ? get(1) : put(1);
    return per_second(4000 * mib) / 1e6;
  }

  double memory_latency() {
    std::atomic<long>& ours = flags_[is_parent() ? 0 : 32];
    std::atomic<long>& theirs = flags_[is_parent() ? 32 : 0];
    for (long round = 1; round <= 400'000; ++round) {
      if (is_parent()) ours = round;
      while (theirs != round) {
      }
      if (!is_parent()) ours = round;
    }
    return 1e6 / per_second(800'000);
  }

  double cross_memory_bandwidth() {
    const iovec whole{buffer.data(), mib};
    for (int round = 0; is_parent() && round < 1600; ++round) must(process_vm_readv(child_, &whole, 1, &whole, 1, 0));
    is_parent() ? put(1) : get(1);
    return per_second(1600 * mib) / 1e6;
  }

  double copy(const char* source, const char* destination) {
    struct stat status{};
    must(stat(source, &status));
    const auto size = static_cast<std::size_t>(status.st_size);
    const int file = must(is_parent() ? open(source, O_RDONLY) : open(destination, O_WRONLY | O_CREAT | O_TRUNC, 0600));
    for (std::size_t left = size; left > 0;) {
      left -= moved(is_parent() ? sendfile(socket_, file, nullptr, left)
                                : write(file, buffer.data(), moved(recv(socket_, buffer.data(), mib / 4, 0))));
    }
    is_parent() ? get(1) : put(1);
    return per_second(size) / 1e6;
  }

  /// Each end takes the CRC32C of every byte, so the sender must read them.
  double checked_copy(const char* source, const char* destination) {
    const int file = must(is_parent() ? open(source, O_RDONLY) : open(destination, O_WRONLY | O_CREAT | O_TRUNC, 0600));
    unsigned crc = 0;
    std::size_t size = 0;
    while (const std::size_t count = moved(read(is_parent() ? file : socket_, buffer.data(), mib / 4))) {
      crc = crc32_iscsi(reinterpret_cast<unsigned char*>(buffer.data()), static_cast<int>(count), crc);
      if (moved(write(is_parent() ? socket_ : file, buffer.data(), count)) != count) std::exit(1);
      size += count;
    }
    unsigned theirs = crc;
    if (is_parent()) {
      must(shutdown(socket_, SHUT_WR));
      if (must(recv(socket_, &theirs, sizeof theirs, MSG_WAITALL)) != sizeof theirs || theirs != crc) std::exit(1);
    } else {
      must(send(socket_, &crc, sizeof crc, 0));
    }
    return per_second(size) / 1e6;
  }

 private:
  void put(std::size_t size) const {
    for (std::size_t done = 0; done < size;) done += moved(send(socket_, &buffer[done], size - done, 0));
  }

  void get(std::size_t size) const {
    for (std::size_t done = 0; done < size;) {
      const ssize_t got = recv(socket_, &buffer[done], size - done, MSG_DONTWAIT);
      if (got == 0) std::exit(1);
      if (got > 0) done += moved(got);
    }
  }

  void ping_pong(int rounds, std::size_t ping_bytes) const {
    for (int round = 0; round < rounds; ++round) {
      is_parent() ? put(ping_bytes) : get(ping_bytes);
      is_parent() ? get(frame_bytes) : put(frame_bytes);
    }
  }

  [[nodiscard]] double per_second(std::size_t count) const {
    return static_cast<double>(count) /
           std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  std::atomic<long>* flags_ =
      static_cast<std::atomic<long>*>(mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  pid_t child_ = 0;
  int socket_ = -1;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace

int main(int argc, char** argv) {
  const std::string_view mode = argc > 1 ? argv[1] : "";
  End end;
  double figure = -1;
  if (mode == "tcp-lat") figure = end.tcp_latency();
  if (mode == "tcp-rate") figure = end.tcp_rate();
  if (mode == "tcp-bw") figure = end.tcp_bandwidth();
  if (mode == "shm-lat") figure = end.memory_latency();
  if (mode == "cma-bw") figure = end.cross_memory_bandwidth();
  if (mode == "copy" && argc == 4) figure = end.copy(argv[2], argv[3]);
  if (mode == "checked-copy" && argc == 4) figure = end.checked_copy(argv[2], argv[3]);
  if (!end.is_parent()) return 0;
  wait(nullptr);
  if (figure >= 0) return std::printf("%.3f\n", figure) > 0 ? 0 : 1;
  std::fputs("Usage: floor tcp-lat | tcp-rate | tcp-bw | shm-lat | cma-bw | [checked-]copy SOURCE DESTINATION\n",
             stderr);
  return 2;
}
