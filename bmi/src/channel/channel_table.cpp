#include "channel/channel_table.hpp"

namespace bmi::core {
namespace {

template <class Step>
void guard(Channel& channel, Step step) {
  try {
    step();
  } catch (const std::bad_alloc&) {
    channel.on_out_of_memory();
  }
}

}  // namespace

Channel* ChannelTable::find(const wire::Token& identity) const {
  const auto found = by_identity_.find(identity);
  return found == by_identity_.end() || found->second->has_failed() ? nullptr : found->second;
}

Channel& ChannelTable::find_or_make(const wire::Token& identity) {
  if (Channel* const known = find(identity)) return *known;
  const std::uint64_t epoch = ++last_epoch_;
  auto made = std::make_shared<Channel>(runtime_, lists_, events_, ChannelEnds{identity, epoch});
  made->place_in_table = all_.size();
  Channel& channel = *all_.emplace_back(std::move(made));
  if (runtime_.closing) channel.close();  // A dial that was meant for an older peer has met a new one.
  by_identity_[identity] = &channel;
  return channel;
}

bool ChannelTable::pump_one() {
  Channel* const channel = lists_.dirty.take();
  if (channel == nullptr) return false;
  guard(*channel, [&] { channel->pump(); });
  if (channel->life().state() == Lifecycle::State::ended) remove(*channel);
  return true;
}

void ChannelTable::remove(Channel& channel) {
  channel.WorkHook::unlink();
  channel.OwingHook::unlink();
  channel.assignment = {};
  const auto newest = by_identity_.find(channel.ends.peer_identity);
  if (newest != by_identity_.end() && newest->second == &channel) by_identity_.erase(newest);
  const std::size_t place = channel.place_in_table;
  all_.back()->place_in_table = place;
  std::swap(all_[place], all_.back());
  all_.pop_back();
  if (all_.capacity() > 4 * all_.size() + 16) all_.shrink_to_fit();
}

void ChannelTable::tick() {
  for (const auto& channel : all_) guard(*channel, [&] { channel->tick(); });
}

void ChannelTable::acknowledge_all() {
  lists_.owing.clear_and_dispose([](Channel* channel) { channel->acknowledge_now(); });
}

void ChannelTable::clear() {
  by_identity_.clear();
  all_.clear();
}

}  // namespace bmi::core
