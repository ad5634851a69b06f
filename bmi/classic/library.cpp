#include "library.hpp"

#include <pthread.h>

#include <atomic>
#include <cstring>

#include "api/classic_policy.hpp"
#include "runtime/platform.hpp"
#include "settings.hpp"

namespace bmi::classic {
namespace {

constexpr int reported_max_bytes = 16 << 20;
/// The original's. Larger messages work, but OrangeFS fills buffers of a fixed size up to what it is told here.
constexpr int reported_unexpected_bytes = 16 << 10;
/// BMI_TRANSPORT_METHODS_STRING in OrangeFS's own header. Stand-alone BMI uses the number only in BMI_set_info.
constexpr int orangefs_methods_option = 16;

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

/// The methods that are allowed and installed, each with a comma after it. Returns how many.
int give_methods(void* parameter, const std::vector<std::string>& allowed) {
  if (parameter == nullptr) return -BMI_EINVAL;
  std::string text;
  int count = 0;
  for (const std::string& name : allowed) {
    if (!core::real_platform().load(name)) continue;
    text += name + ",";
    ++count;
  }
  char* const copy = strdup(text.c_str());
  *static_cast<char**>(parameter) = copy;
  return copy != nullptr ? count : -BMI_ENOMEM;
}

// A forked child can neither use its parent's state, whose lock may be held, nor destroy it. It makes its own
// at first use, since a fork handler has no way to report a failed allocation.
std::atomic<Library*> current_library = nullptr;
std::atomic<const Library*> parents_library = nullptr;
[[maybe_unused]] const int library_fork_handler = pthread_atfork(nullptr, nullptr, [] {
  if (const Library* const parents = current_library.exchange(nullptr)) parents_library = parents;
});

}  // namespace

Library& Library::instance() {
  Library* library = current_library;
  if (library != nullptr) return *library;
  auto made = std::make_unique<Library>();
  made->parents_ = parents_library;
  return current_library.compare_exchange_strong(library, made.get()) ? *made.release() : *library;
}

// ---- Life ----

int Library::initialize(const char* method_list, const char* listen_addresses, int flags, const char* extras) {
  const auto held = shared_.claim();
  if (!context_) log_ = log_from_environment();
  auto options = options_for(method_list, listen_addresses, flags, extras);
  if (!options) return report(options.error());
  if (context_ && !options->listen.empty() && options->listen != state_.options.listen) return -BMI_EALREADY;
  if (!context_) {
    const auto lookup_connects = lookup_connects_from_environment();
    if (!lookup_connects) return report(lookup_connects.error());
    options->log = log_;
    auto opened = Context::open(*options);
    if (!opened) {
      const int code = report(opened.error());
      return code == -BMI_EHOSTUNREACH ? -BMI_EINVAL : code;  // The listen address is not this host's.
    }
    core::ClassicPolicy::fail_fast(*opened);
    state_ = {.options = std::move(*options)};
    operations_.reset((flags & BMI_AUTO_REF_COUNT) != 0);
    // Servers look each other up as they start, in any order.
    state_.lookup_connects = *lookup_connects && (flags & BMI_INIT_SERVER) == 0;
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
  addresses_ = {};
  operations_.reset(false);
  shared_.notify();
  const auto closed = closing.close();
  // Sends that the program never saw complete were promised nothing.
  return closed || closed.error().code == Errc::cancelled ? 0 : report(closed.error());
}

// ---- Addresses ----

int Library::lookup(BMI_addr_t& addr, const char* text) {
  if (strnlen(text, BMI_MAX_ADDR_LEN + 1) > BMI_MAX_ADDR_LEN) return -BMI_ENAMETOOLONG;
  auto held = shared_.claim();
  if (!context_) return -BMI_EINVAL;
  for (const std::string& name : core::ClassicPolicy::unresolved_names(*context_, text)) {
    held.unlock();
    core::NameAnswer answer = core::resolve_name(name);
    held = shared_.claim();
    if (!context_) return -BMI_EINVAL;
    if (!answer && answer.error().code == Errc::no_resources) return report(answer.error());
    core::ClassicPolicy::remember(*context_, name, std::move(answer));
  }
  const auto peer = core::ClassicPolicy::lookup_resolved(*context_, text);
  if (!peer) {
    const int code = report(peer.error());
    return code == -BMI_EHOSTUNREACH ? -BMI_EHOSTNTFD : code;
  }
  if (state_.lookup_connects) {
    held.unlock();
    if (const int error = operations_.connect(*peer); error != 0) return error;
    held.lock();
    if (!context_) return -BMI_EINVAL;
    state_.lookup_connects = false;
  }
  addresses_.add(*peer, text).looked_up = true;
  addr = static_cast<BMI_addr_t>(*peer);
  return 0;
}

const char* Library::name_of(BMI_addr_t addr, std::string AddressBook::Entry::* field) {
  const auto held = shared_.lock();
  const auto* const entry = addresses_.find(static_cast<PeerId>(addr));
  return entry != nullptr ? (entry->*field).c_str() : "unknown";
}

int Library::query_range(BMI_addr_t addr, const char* pattern, int prefix_bits) {
  auto held = shared_.lock();
  const auto* const entry = addresses_.find(static_cast<PeerId>(addr));
  if (entry == nullptr) return -BMI_EINVAL;
  const std::string name = entry->name;
  held.unlock();
  const auto inside = is_in_range(name, pattern, prefix_bits);
  held.lock();
  return inside ? static_cast<int>(*inside) : report(inside.error());
}

int Library::change_references(BMI_addr_t addr, int option) {
  const auto peer = static_cast<PeerId>(addr);
  auto* const entry = addresses_.find(peer);
  if (entry == nullptr) return -BMI_EINVAL;
  if (option == BMI_INC_ADDR_REF) {
    ++entry->references;
  } else if (option == BMI_DROP_ADDR) {
    drop_address(peer);
  } else {
    if (entry->references == 0) return -BMI_EINVAL;
    --entry->references;
    // Programs go on using the address of a live peer that they hold no reference to.
    if (entry->references == 0 && entry->departed) drop_address(peer);
  }
  return 0;
}

void Library::drop_address(PeerId peer) {
  if (addresses_.drop(peer) && !operations_.may_have_called(peer)) context_->release(peer);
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
  if (option == orangefs_methods_option) option = BMI_TRANSPORT_METHODS_STRING;
  if (!context_ && option == BMI_TRANSPORT_METHODS_STRING) {
    const auto options = with_environment({});
    return options ? give_methods(parameter, options->methods) : report(options.error());
  }
  if (!context_) return option == BMI_CHECK_INIT ? -BMI_ENETDOWN : -BMI_EINVAL;
  switch (option) {
    case BMI_CHECK_INIT: return 0;
    case BMI_CHECK_MAXSIZE: return give(parameter, reported_max_bytes);
    case BMI_GET_UNEXP_SIZE: return give(parameter, reported_unexpected_bytes);
    case BMI_TCP_GET_PORT: return give_port(parameter, context_->addresses());
    case BMI_TRANSPORT_METHODS_STRING: return give_methods(parameter, state_.options.methods);
    case BMI_DROP_ADDR_QUERY: {
      const auto* const entry = addresses_.find(static_cast<PeerId>(addr));
      return entry != nullptr ? give(parameter, static_cast<int>(entry->departed)) : -BMI_EINVAL;
    }
    default: return -BMI_ENOSYS;
  }
}

// The hosts to trust come in a struct of OrangeFS's own, which we cannot read. A secret keeps strangers out
// as well. With none, returning an error is not enough, as OrangeFS ignores it and goes on serving.
int Library::admit_only_trusted() {
  if (state_.options.auth == Auth::secret || !state_.options.secret_file.empty()) return 0;
  const Error why{
      Errc::authentication,
      "the program asks for trusted connections, which need a secret; unset BMI_AUTH, or set BMI_SECRET_FILE"};
  core::ClassicPolicy::admit_nobody(*context_, why.message);
  return report(why);
}

int Library::set_info(BMI_addr_t addr, int option, const void* parameter) {
  const auto held = shared_.claim();
  if (!context_) return -BMI_EINVAL;
  switch (option) {
    case BMI_DROP_ADDR:
    case BMI_INC_ADDR_REF:
    case BMI_DEC_ADDR_REF: return change_references(addr, option);
    case BMI_TRUSTED_CONNECTION: return admit_only_trusted();
    case BMI_TCP_CHECK_UNEXPECTED:
      if (parameter == nullptr) return -BMI_EINVAL;
      operations_.set_check_unexpected(*static_cast<const int*>(parameter) != 0);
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
