// The public face of the engine: it checks what callers pass in.
#include <pthread.h>

#include <base/text.hpp>
#include <bmi/context.hpp>

#include "api/classic_policy.hpp"
#include "api/engine.hpp"

namespace bmi {
namespace {

using core::Engine;
using core::total_size;
using Kind = core::Op::Kind;

// Written only in a new child, which has one thread.
unsigned forks = 0;
[[maybe_unused]] const int fork_counter = pthread_atfork(nullptr, nullptr, [] { ++forks; });

/// Null in a child, where the engine's descriptors are closed and its adapters are the parent's.
Engine* usable(const std::unique_ptr<Engine>& engine) {
  return engine && engine->forks == forks ? engine.get() : nullptr;
}

template <class Step>
void guarded(const std::unique_ptr<Engine>& engine, Step step) {
  if (usable(engine) != nullptr) engine->loop().guard(step);
}

[[gnu::cold, gnu::noinline]] Error unusable() {
  return {Errc::invalid_argument, "this context was moved from, or belongs to the parent process; open a new one"};
}

[[gnu::cold, gnu::noinline]] Error tag_too_high() { return {Errc::invalid_argument, "a tag must be below 2^63"}; }

[[gnu::cold, gnu::noinline]] Error list_too_long(std::size_t buffers) {
  return base::fail(Errc::limit, "a list of {} buffers is above the limit of {}", buffers, max_list_buffers);
}

template <class Piece>
[[gnu::noinline, gnu::flatten]] Result<OpId> post(Engine* engine, Kind kind, PeerId peer, Tag tag,
                                                  std::span<Piece> memory, const PostOptions& how) try {
  if (engine == nullptr) return unusable();
  if (tag > max_tag) return tag_too_high();
  if (sizeof(Piece) > 1 && memory.size() > max_list_buffers) return list_too_long(memory.size());
  const std::size_t limit = kind == Kind::unexpected ? max_unexpected_bytes : max_message_bytes;
  if (total_size(memory) > limit) {
    return base::fail(Errc::limit, "{} message of {} bytes is above the limit of {}",
                      kind == Kind::unexpected ? "an unexpected" : "a", total_size(memory), base::format_size(limit));
  }
  return engine->post(kind, peer, tag, memory, how);
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

/// Posts one buffer by the short way if it can, and otherwise as post() does.
template <Kind kind, class Byte>
Result<OpId> post_one(Engine* engine, PeerId peer, Tag tag, std::span<Byte> memory, const PostOptions& how) {
  // The short way takes no send that is above a limit.
  const bool is_valid =
      engine != nullptr && tag <= max_tag && (kind != Kind::receive || memory.size() <= max_message_bytes);
  const core::Op* const op = is_valid ? engine->try_post<kind>(peer, tag, memory, how) : nullptr;
  if (op != nullptr) [[likely]] {
    return op->id;
  }
  return post(engine, kind, peer, tag, ConstBytes(memory), how);
}

/// Checks the memory of a get, a put or an exposure, and passes it to `post`.
template <class Piece, class Post>
auto post_checked(Engine* engine, std::span<const Piece> list, Post post)
    -> decltype(post(std::span<const ConstBytes>{})) try {
  if (engine == nullptr) return unusable();
  if (list.size() > max_list_buffers) return list_too_long(list.size());
  if (total_size(list) > max_message_bytes) {
    return base::fail(Errc::limit, "{} bytes are above the limit of {} for one operation", total_size(list),
                      base::format_size(max_message_bytes));
  }
  const boost::container::small_vector<ConstBytes, 4> pieces(list.begin(), list.end());
  return post(std::span(pieces.data(), pieces.size()));
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

}  // namespace

Result<Context> Context::open(Options options) try {
  auto in_force = with_environment(std::move(options));
  TRY(in_force);
  auto engine = Engine::open(std::move(*in_force), core::real_platform());
  TRY(engine);
  (*engine)->forks = forks;
  return Context(std::move(*engine));
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

Result<Context> Context::open_sibling(LogSink log) const try {
  if (usable(engine_) == nullptr) return unusable();
  auto engine = engine_->open_sibling(std::move(log), core::real_platform());
  TRY(engine);
  (*engine)->forks = forks;
  return Context(std::move(*engine));
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

Result<std::vector<Context>> Context::open_group(Options options, std::size_t count) try {
  if (count == 0) return Error{Errc::invalid_argument, "a group needs at least one context"};
  if (count > max_group_contexts) {
    return base::fail(Errc::limit, "a group of {} contexts is above the limit of {}", count, max_group_contexts);
  }
  auto in_force = with_environment(std::move(options));
  TRY(in_force);
  auto engines = Engine::open_group(std::move(*in_force), count, core::real_platform());
  TRY(engines);
  if (core::Group* const group = engines->front()->group()) TRY(group->start_thread());
  std::vector<Context> contexts;
  contexts.reserve(count);
  for (std::unique_ptr<Engine>& engine : *engines) {
    engine->forks = forks;
    contexts.push_back(Context(std::move(engine)));
  }
  return contexts;
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

Context::Context(std::unique_ptr<Engine> engine) : engine_(std::move(engine)) {}
Context::Context(Context&& other) noexcept = default;

Context& Context::operator=(Context&& other) noexcept {
  const Context old(std::exchange(engine_, std::move(other.engine_)));
  return *this;
}

Context::~Context() {
  if (usable(engine_) == nullptr) {
    [[maybe_unused]] const Engine* const left_to_parent = engine_.release();
    return;
  }
  try {
    (void)engine_->close();
  } catch (...) {
    engine_.reset();  // Nobody is left to tell, and this frees all that a goodbye would have.
  }
}

std::vector<Address> Context::addresses() const {
  return usable(engine_) != nullptr ? engine_->addresses() : std::vector<Address>{};
}

Result<PeerId> Context::lookup(std::string_view addresses) try {
  if (usable(engine_) == nullptr) return unusable();
  if (engine_->is_closing()) return Error{Errc::invalid_argument, "the context is closed"};
  return engine_->peers().lookup(addresses);
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

Result<std::string> Context::peer_name(PeerId peer) const try {
  if (usable(engine_) == nullptr) return unusable();
  const core::PeerEntry* const found = engine_->peers().find(peer);
  if (found == nullptr) return Error{Errc::peer_lost, "the peer has gone, or was released"};
  return found->dialler ? found->lookup_text : found->name;
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

bool Context::is_linked(PeerId peer) const {
  const core::Peer* const found = usable(engine_) != nullptr ? engine_->peers().find(peer) : nullptr;
  return found != nullptr && found->live_channel() != nullptr && found->live_channel()->is_up();
}

void Context::release(PeerId peer) {
  guarded(engine_, [&] { engine_->release(peer); });
}

[[gnu::flatten]] Result<OpId> Context::post_send(PeerId peer, Tag tag, ConstBytes data, PostOptions options) {
  return post_one<Kind::send>(usable(engine_), peer, tag, data, options);
}

Result<OpId> Context::post_send_list(PeerId peer, Tag tag, std::span<const ConstBytes> list, PostOptions options) {
  if (list.size() == 1) return post_send(peer, tag, list.front(), options);
  return post(usable(engine_), Kind::send, peer, tag, list, options);
}

[[gnu::flatten]] Result<OpId> Context::post_receive(PeerId peer, Tag tag, Bytes room, PostOptions options) {
  return post_one<Kind::receive>(usable(engine_), peer, tag, room, options);
}

Result<OpId> Context::post_receive_list(PeerId peer, Tag tag, std::span<const Bytes> list, PostOptions options) {
  if (list.size() == 1) return post_receive(peer, tag, list.front(), options);
  return post(usable(engine_), Kind::receive, peer, tag, list, options);
}

[[gnu::flatten]] Result<OpId> Context::post_unexpected(PeerId peer, Tag tag, ConstBytes data, PostOptions options) {
  return post_one<Kind::unexpected>(usable(engine_), peer, tag, data, options);
}

Result<OpId> Context::post_unexpected_list(PeerId peer, Tag tag, std::span<const ConstBytes> list,
                                           PostOptions options) {
  if (list.size() == 1) return post_unexpected(peer, tag, list.front(), options);
  return post(usable(engine_), Kind::unexpected, peer, tag, list, options);
}

Result<void> Context::discard(PeerId peer, Tag tag) try {
  if (usable(engine_) == nullptr) return unusable();
  if (tag > max_tag) return tag_too_high();
  return engine_->discard(peer, tag);
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

std::optional<std::size_t> Context::probe(PeerId peer, Tag tag) {
  std::optional<std::size_t> size;
  if (tag <= max_tag) guarded(engine_, [&] { size = engine_->probe(peer, tag); });
  return size;
}

Result<Exposure> Context::expose(PeerId peer, Bytes memory, Access access, PostOptions options) {
  return expose_list(peer, {&memory, 1}, access, options);
}

Result<Exposure> Context::expose_list(PeerId peer, std::span<const Bytes> list, Access access, PostOptions options) {
  return post_checked(usable(engine_), list, [&](std::span<const ConstBytes> pieces) -> Result<Exposure> {
    if (access != Access::read && access != Access::write && access != Access::read_write) {
      return Error{Errc::invalid_argument, "the access must be read, write or read_write"};
    }
    return engine_->expose(peer, pieces, access, options);
  });
}

Result<Exposure> Context::expose(PeerId peer, ConstBytes memory, PostOptions options) {
  return expose_list(peer, {&memory, 1}, options);
}

Result<Exposure> Context::expose_list(PeerId peer, std::span<const ConstBytes> list, PostOptions options) {
  return post_checked(usable(engine_), list, [&](std::span<const ConstBytes> pieces) {
    return engine_->expose(peer, pieces, Access::read, options);
  });
}

void Context::end_exposure(const Exposure& exposure) {
  guarded(engine_, [&] { engine_->end_exposure(exposure.op); });
}

Result<OpId> Context::post_get(PeerId peer, const Token& token, std::uint64_t offset, Bytes room, PostOptions options) {
  return post_get_list(peer, token, offset, {&room, 1}, options);
}

Result<OpId> Context::post_get_list(PeerId peer, const Token& token, std::uint64_t offset, std::span<const Bytes> list,
                                    PostOptions options) {
  return post_checked(usable(engine_), list, [&](std::span<const ConstBytes> pieces) {
    return engine_->post_one_sided(Kind::get, peer, token, offset, pieces, options);
  });
}

Result<OpId> Context::post_put(PeerId peer, const Token& token, std::uint64_t offset, ConstBytes data,
                               PostOptions options) {
  return post_put_list(peer, token, offset, {&data, 1}, options);
}

Result<OpId> Context::post_put_list(PeerId peer, const Token& token, std::uint64_t offset,
                                    std::span<const ConstBytes> list, PostOptions options) {
  return post_checked(usable(engine_), list, [&](std::span<const ConstBytes> pieces) {
    return engine_->post_one_sided(Kind::put, peer, token, offset, pieces, options);
  });
}

void Context::cancel(OpId op) {
  guarded(engine_, [&] { engine_->cancel(op); });
}

[[gnu::flatten]] std::size_t Context::test(std::span<Completion> completions) {
  return usable(engine_) != nullptr ? engine_->test(completions) : 0;
}

std::size_t Context::wait(std::span<Completion> completions, std::chrono::nanoseconds limit) {
  return usable(engine_) != nullptr ? engine_->wait(completions, limit) : 0;
}

std::optional<Arrival> Context::take_arrival() {
  return usable(engine_) != nullptr ? engine_->peers().take_arrival() : std::nullopt;
}

void Context::flush() {
  guarded(engine_, [&] { engine_->loop().pump(); });
}

void Context::wake() const {
  if (usable(engine_) != nullptr) engine_->loop().wait_set().wake();
}

bool Context::arm() {
  bool armed = false;
  guarded(engine_, [&] { armed = engine_->loop().arm(); });
  return armed;
}

int Context::descriptor() const { return usable(engine_) != nullptr ? engine_->loop().wait_set().descriptor() : -1; }

Counters Context::counters() const { return usable(engine_) != nullptr ? engine_->counters() : Counters{}; }

std::vector<PendingOperation> Context::pending() const {
  return usable(engine_) != nullptr ? engine_->pending() : std::vector<PendingOperation>{};
}

Result<void> Context::close(std::chrono::nanoseconds limit) try {
  if (usable(engine_) == nullptr) return unusable();
  return engine_->close(limit);
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

void core::ClassicPolicy::fail_fast(Context& context) { context.engine_->runtime().fails_fast = true; }

void core::ClassicPolicy::note_absence(Context& context) { context.engine_->loop().note_absence(); }

void core::ClassicPolicy::admit_nobody(Context& context, std::string why) {
  context.engine_->admission().admit_nobody(std::move(why));
}

std::vector<std::string> core::ClassicPolicy::unresolved_names(Context& context, std::string_view addresses) {
  return context.engine_->peers().unresolved_names(addresses);
}

void core::ClassicPolicy::remember(Context& context, const std::string& name, NameAnswer answer) {
  context.engine_->resolver().remember(name, std::move(answer));
}

Result<PeerId> core::ClassicPolicy::lookup_resolved(Context& context, std::string_view addresses) {
  return context.engine_->peers().lookup_resolved(addresses);
}

}  // namespace bmi
