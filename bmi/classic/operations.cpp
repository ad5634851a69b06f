#include "operations.hpp"

#include <algorithm>
#include <base/clock.hpp>
#include <cstdlib>
#include <ranges>

#include "api/classic_policy.hpp"

namespace bmi::classic {
namespace {

/// The rest stay in the context, where they hold their senders back.
constexpr std::size_t unexpected_read_ahead = 64;
/// A program that tries one server after another must not wait all of `timeout` for each that is silent.
constexpr std::chrono::seconds longest_lookup{5};
/// Classic tags have 32 bits, so no classic message has this one.
constexpr Tag unused_tag{std::uint64_t{1} << 32U};

Result<OpId> start(Context& context, const Post& what, std::span<const Bytes> list) {
  const auto peer = static_cast<PeerId>(what.addr);
  const Tag tag{static_cast<std::uint32_t>(what.tag)};
  if (what.kind == Post::Kind::receive) return context.post_receive_list(peer, tag, list);
  const bool unexpected = what.kind == Post::Kind::unexpected;
  if (list.size() == 1)
    return unexpected ? context.post_unexpected(peer, tag, list[0]) : context.post_send(peer, tag, list[0]);
  const std::vector<ConstBytes> pieces(list.begin(), list.end());
  return unexpected ? context.post_unexpected_list(peer, tag, pieces) : context.post_send_list(peer, tag, pieces);
}

}  // namespace

// ---- Progress ----

template <class IsReady>
void Operations::progress(SharedContext::Lock& held, Clock::duration limit, IsReady is_ready) {
  shared_.progress(held, limit, is_ready, [this](std::span<const Completion> completions) { take(completions); });
}

void Operations::take(std::span<const Completion> completions) {
  progressed_at_ = base::coarse_time();
  for (const Completion& completion : completions) {
    Operation& operation = state_.operations.at(static_cast<bmi_op_id_t>(completion.op));
    operation.size = static_cast<bmi_size_t>(completion.size);
    if (completion.error) operation.error = report(*completion.error);
    Ended& ended = operation.context == own_context ? state_.own_ended : *find_context(operation.context);
    ended.push_back(operation);
  }
  take_arrivals();
}

void Operations::catch_up() {
  if (base::coarse_time() - progressed_at_ < std::chrono::milliseconds(10)) return;
  core::ClassicPolicy::note_absence(*context_);
  std::array<Completion, 16> batch;
  take(std::span(batch).first(context_->test(batch)));
  shared_.notify();
}

bool Operations::may_have_called(PeerId peer) const {
  const auto is_from_peer = [&](const Unexpected& waiting) { return waiting.arrival.peer == peer; };
  return state_.more_unexpected || std::ranges::any_of(state_.unexpected, is_from_peer);
}

void Operations::take_arrivals() {
  for (;;) {
    state_.more_unexpected = state_.unexpected.size() == unexpected_read_ahead;
    if (state_.more_unexpected) return;
    auto& arrival = state_.in_hand;
    if (!arrival) arrival = context_->take_arrival();
    if (!arrival) return;
    // The name is read now, as the peer may have gone by the time that its message is handed out.
    auto name = context_->peer_name(arrival->peer);
    if (arrival->departure && !may_have_called(arrival->peer)) {
      if (addresses_.find(arrival->peer) == nullptr) context_->release(arrival->peer);  // It was dropped.
      addresses_.on_departure(arrival->peer);
    } else {
      Unexpected& queued = state_.unexpected.emplace_back();
      queued = {std::move(*arrival), name ? *std::move(name) : "unknown"};
    }
    arrival.reset();
  }
}

void Operations::hand_out(Operation& operation, const Results& results, int index) {
  const int at = (*results.count)++;
  results.errors[at] = operation.error;
  if (results.sizes != nullptr) results.sizes[at] = operation.size;
  if (results.users != nullptr) results.users[at] = operation.user;
  if (results.ids != nullptr) results.ids[at] = operation.id;
  if (results.indices != nullptr) results.indices[at] = index;
  state_.operations.erase(bmi_op_id_t{operation.id});
}

// ---- Contexts ----

Operations::Ended* Operations::find_context(bmi_context_id id) {
  if (id < 0 || id >= BMI_MAX_CONTEXTS) return nullptr;
  auto& context = state_.contexts[static_cast<std::size_t>(id)];
  return context ? &*context : nullptr;
}

int Operations::open_context(bmi_context_id& id) {
  const auto held = shared_.lock();
  if (!context_) return -BMI_EINVAL;
  auto* const unused = std::ranges::find_if(state_.contexts, [](const auto& context) { return !context; });
  if (unused == state_.contexts.end()) return -BMI_EBUSY;
  unused->emplace();
  id = unused - state_.contexts.begin();
  return 0;
}

void Operations::close_context(bmi_context_id id) {
  const auto is_its_own = [id](const auto& entry) { return entry.second.context == id; };
  const auto is_pending = [&](const auto& entry) { return is_its_own(entry) && !entry.second.has_ended(); };
  for (;;) {
    auto held = shared_.claim();
    if (find_context(id) == nullptr) return;
    std::vector<bmi_op_id_t> cancelled;
    for (const auto& entry : state_.operations | std::views::filter(is_pending)) {
      context_->cancel(static_cast<OpId>(entry.first));
      cancelled.push_back(entry.first);
    }
    if (cancelled.empty()) {
      std::erase_if(state_.operations, is_its_own);
      return state_.contexts[static_cast<std::size_t>(id)].reset();
    }
    progress(held, std::chrono::seconds(1), [&] {
      for (; !cancelled.empty(); cancelled.pop_back()) {
        const auto found = state_.operations.find(cancelled.back());
        if (found != state_.operations.end() && is_pending(*found)) return false;
      }
      return true;
    });
  }
}

// ---- Operations ----

int Operations::post(const Post& what, std::span<const Bytes> list) {
  const auto held = shared_.claim();
  if (find_context(what.context) == nullptr || addresses_.find(static_cast<PeerId>(what.addr)) == nullptr) {
    return -BMI_EINVAL;
  }
  if (what.kind != Post::Kind::receive) catch_up();
  // The entry is made first, so that running out of memory leaves no operation unaccounted for.
  auto entry = state_.operations.extract(state_.operations.try_emplace(0).first);
  const auto op = start(*context_, what, list);
  if (!op) return report(op.error());
  *what.id = entry.key() = entry.mapped().id = static_cast<bmi_op_id_t>(*op);
  entry.mapped().context = what.context;
  entry.mapped().user = what.user;
  state_.operations.insert(std::move(entry));
  context_->flush();  // A classic program may count on it without testing.
  return 0;
}

int Operations::connect(PeerId peer) {
  // A receive that no message meets makes the context dial, and ends with the reason if that fails.
  auto held = shared_.claim();
  if (!context_) return -BMI_EINVAL;
  auto entry = state_.operations.extract(state_.operations.try_emplace(0).first);
  const auto op = context_->post_receive(peer, unused_tag, {}, {.deadline = Clock::now() + longest_lookup});
  if (!op) return report(op.error());
  const auto id = static_cast<bmi_op_id_t>(*op);
  entry.key() = id;
  entry.mapped().context = own_context;
  state_.operations.insert(std::move(entry));

  for (bool linked = false;;) {
    const auto found = state_.operations.find(id);
    if (found == state_.operations.end()) return -BMI_EINVAL;  // Another thread has finalized.
    linked = linked || context_->is_linked(peer);
    if (found->second.has_ended()) {
      const int error = found->second.error;
      state_.operations.erase(found);
      return linked ? 0 : error;
    }
    if (linked) context_->cancel(*op);
    progress(held, std::chrono::milliseconds(1), [] { return false; });
    held.unlock();
    held = shared_.claim();
  }
}

int Operations::cancel(bmi_op_id_t id) {
  const auto held = shared_.claim();
  if (!context_) return -BMI_EINVAL;
  context_->cancel(static_cast<OpId>(id));
  return 0;
}

int Operations::test_some(std::span<const bmi_op_id_t> ids, const Results& results, Clock::duration limit) {
  auto held = shared_.lock();
  bool stale = false;
  const auto is_ready = [&] {
    bool ended = false;
    for (const bmi_op_id_t id : ids) {
      const auto found = state_.operations.find(id);
      stale = stale || (id != 0 && found == state_.operations.end());
      ended = ended || (found != state_.operations.end() && found->second.has_ended());
    }
    return stale || ended;
  };
  if (!is_ready()) progress(held, limit, is_ready);
  if (stale || !context_) return -BMI_EINVAL;
  for (std::size_t index = 0; index < ids.size(); ++index) {
    const auto found = state_.operations.find(ids[index]);
    if (found != state_.operations.end() && found->second.has_ended()) {
      hand_out(found->second, results, static_cast<int>(index));
    }
  }
  return static_cast<int>(*results.count > 0);
}

int Operations::test_context(int room, const Results& results, Clock::duration limit, bmi_context_id id) {
  auto held = shared_.lock();
  const auto is_over = [&] { return find_context(id) == nullptr || !find_context(id)->empty(); };
  if (!is_over())
    progress(held, limit, [&] { return is_over() || (state_.check_unexpected && !state_.unexpected.empty()); });
  Ended* const ended = find_context(id);
  if (ended == nullptr) return -BMI_EINVAL;
  while (*results.count < room && !ended->empty()) hand_out(ended->front(), results);
  return static_cast<int>(*results.count > 0);
}

int Operations::test_unexpected(std::span<BMI_unexpected_info> infos, int& count, Clock::duration limit) {
  auto held = shared_.lock();
  auto& waiting = state_.unexpected;
  if (waiting.empty()) progress(held, limit, [&] { return !waiting.empty(); });
  if (!context_) return -BMI_EINVAL;
  // A departure never stays at the front, where it would pass for a message.
  for (; !waiting.empty(); waiting.pop_front()) {
    const auto& [arrival, name] = waiting.front();
    if (arrival.departure) {
      addresses_.on_departure(arrival.peer);
      continue;
    }
    if (static_cast<std::size_t>(count) == infos.size()) break;
    AddressBook::Entry& entry = addresses_.add(arrival.peer, name);
    auto* const copy = static_cast<std::byte*>(std::malloc(std::max<std::size_t>(arrival.data.size(), 1)));
    if (copy == nullptr) return -BMI_ENOMEM;
    std::ranges::copy(arrival.data, copy);
    entry.has_called = true;
    if (state_.counts_references) ++entry.references;
    infos[static_cast<std::size_t>(count++)] = {0, static_cast<BMI_addr_t>(arrival.peer), copy,
                                                static_cast<bmi_size_t>(arrival.data.size()),
                                                static_cast<bmi_msg_tag_t>(arrival.tag)};
  }
  if (state_.more_unexpected) context_->wake();  // Arrivals left untaken do not end a wait.
  return static_cast<int>(count > 0);
}

}  // namespace bmi::classic
