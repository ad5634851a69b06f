// The classic API's life, addresses, memory and options. Its operations are in operations.cpp.
#include "library.hpp"

#include <fmt/format.h>
#include <pthread.h>

#include <cstring>

#include "errors.hpp"
#include "settings.hpp"

namespace bmi::classic {
namespace {

constexpr int reported_max_bytes = 16 << 20;

int give(void* parameter, int value) {
  if (parameter == nullptr) return -BMI_EINVAL;
  *static_cast<int*>(parameter) = value;
  return 0;
}

int give_port(void* parameter, const std::vector<Address>& addresses) {
  if (addresses.empty()) return -BMI_EADDRNOTAVAIL;
  const auto tcp = std::ranges::find(addresses, "tcp", &Address::method);
  return give(parameter, *(tcp != addresses.end() ? *tcp : addresses.front()).port);
}

int give_methods(void* parameter, const std::vector<std::string>& methods) {
  if (parameter == nullptr) return -BMI_EINVAL;
  char* const text = strdup(fmt::format("bmi_{}", fmt::join(methods, ",bmi_")).c_str());
  *static_cast<char**>(parameter) = text;
  return text != nullptr ? static_cast<int>(methods.size()) : -BMI_ENOMEM;
}

}  // namespace

Library& Library::instance() {
  static auto* library = new Library;
  // A forked child can neither use its parent's state, whose lock may be held, nor destroy it.
  [[maybe_unused]] static const int on_fork = pthread_atfork(nullptr, nullptr, [] {
    const Library* const parents = std::exchange(library, new Library);
    library->parents_ = parents;
  });
  return *library;
}

int Library::report(const Error& error) const {
  if (log_) log_(error.code == Errc::cancelled ? LogLevel::debug : LogLevel::warning, error.message);
  return code_for(error.code);
}

// ---- Life ----

int Library::initialize(const char* method_list, const char* listen_addresses, int flags, const char* extras) {
  const auto held = shared_.claim();
  if (!context_) log_ = log_from_environment();
  auto options = options_for(method_list, listen_addresses, flags, extras);
  if (!options) return report(options.error());
  if (context_ && !options->listen.empty() && options->listen != state_.options.listen) return -BMI_EALREADY;
  if (!context_) {
    options->log = log_;
    auto opened = Context::open(*options);
    if (!opened) return report(opened.error());
    state_ = {.options = std::move(*options), .flags = flags};
    context_ = std::move(*opened);
  }
  ++initializations_;
  return 0;
}

int Library::finalize() {
  const auto held = shared_.claim();
  if (!context_) return -BMI_EINVAL;
  if (--initializations_ > 0) return 0;
  Context closing = *std::exchange(context_, std::nullopt);
  state_ = {};
  shared_.notify();
  const auto closed = closing.close();
  // Sends that the program never saw complete were promised nothing.
  return closed || closed.error().code == Errc::cancelled ? 0 : report(closed.error());
}

// ---- Addresses ----

int Library::lookup(BMI_addr_t& addr, const char* text) {
  if (strnlen(text, BMI_MAX_ADDR_LEN + 1) > BMI_MAX_ADDR_LEN) return -BMI_ENAMETOOLONG;
  const auto held = shared_.claim();
  if (!context_) return -BMI_EINVAL;
  const auto peer = context_->lookup(text);
  if (!peer) {
    const int code = report(peer.error());
    return code == -BMI_EHOSTUNREACH ? -BMI_EHOSTNTFD : code;
  }
  state_.addresses.add(*peer, text).looked_up = true;
  addr = static_cast<BMI_addr_t>(*peer);
  return 0;
}

const char* Library::name_of(BMI_addr_t addr, std::string AddressBook::Entry::* field) {
  const auto held = shared_.lock();
  const auto* const entry = state_.addresses.find(static_cast<PeerId>(addr));
  return entry != nullptr ? (entry->*field).c_str() : "unknown";
}

int Library::query_range(BMI_addr_t addr, const char* pattern, int prefix_bits) {
  auto held = shared_.lock();
  const auto* const entry = state_.addresses.find(static_cast<PeerId>(addr));
  if (entry == nullptr) return -BMI_EINVAL;
  const std::string host = entry->host;
  held.unlock();
  const auto inside = is_in_range(host, pattern, prefix_bits);
  held.lock();
  return inside ? static_cast<int>(*inside) : report(inside.error());
}

int Library::change_references(BMI_addr_t addr, int option) {
  const auto peer = static_cast<PeerId>(addr);
  auto* const entry = state_.addresses.find(peer);
  if (entry == nullptr) return -BMI_EINVAL;
  if (option == BMI_INC_ADDR_REF) {
    ++entry->references;
  } else if (option == BMI_DEC_ADDR_REF && entry->references > 1) {
    --entry->references;
  } else if (state_.addresses.drop(peer) && !may_have_called(peer)) {
    context_->release(peer);
  }
  return 0;
}

// ---- Memory ----

void* Library::allocate(std::size_t size) {
  auto buffer = Buffer::allocate(std::max<std::size_t>(size, 1));
  if (!buffer) return nullptr;
  void* const memory = std::memset(buffer->bytes().data(), 0, size);
  const auto held = shared_.lock();
  buffers_.emplace(memory, std::move(*buffer));
  return memory;
}

int Library::free(void* memory) {
  const auto held = shared_.lock();
  return memory == nullptr || buffers_.erase(memory) > 0 ? 0 : -BMI_EINVAL;
}

// ---- Options ----

int Library::get_info(BMI_addr_t addr, int option, void* parameter) {
  const auto held = shared_.claim();
  if (!context_) return option == BMI_CHECK_INIT ? -BMI_ENETDOWN : -BMI_EINVAL;
  switch (option) {
    case BMI_CHECK_INIT: return 0;
    case BMI_CHECK_MAXSIZE: return give(parameter, reported_max_bytes);
    case BMI_GET_UNEXP_SIZE: return give(parameter, max_unexpected_bytes);
    case BMI_TCP_GET_PORT: return give_port(parameter, context_->addresses());
    case BMI_TRANSPORT_METHODS_STRING: return give_methods(parameter, state_.options.methods);
    case BMI_DROP_ADDR_QUERY: {
      const auto* const entry = state_.addresses.find(static_cast<PeerId>(addr));
      return entry != nullptr ? give(parameter, static_cast<int>(entry->departed)) : -BMI_EINVAL;
    }
    default: return -BMI_ENOSYS;
  }
}

int Library::set_info(BMI_addr_t addr, int option, const void* parameter) {
  const auto held = shared_.claim();
  if (!context_) return -BMI_EINVAL;
  switch (option) {
    case BMI_DROP_ADDR:
    case BMI_INC_ADDR_REF:
    case BMI_DEC_ADDR_REF: return change_references(addr, option);
    case BMI_TCP_CHECK_UNEXPECTED:
      if (parameter == nullptr) return -BMI_EINVAL;
      state_.check_unexpected = *static_cast<const int*>(parameter) != 0;
      return 0;
    // Hints about what libbmi sees to by itself.
    case BMI_FORCEFUL_CANCEL_MODE:
    case BMI_TCP_BUFFER_SEND_SIZE:
    case BMI_TCP_BUFFER_RECEIVE_SIZE:
    case BMI_TCP_CLOSE_SOCKET:
    case BMI_OPTIMISTIC_BUFFER_REG: return 0;
    default: return -BMI_ENOSYS;
  }
}

}  // namespace bmi::classic
