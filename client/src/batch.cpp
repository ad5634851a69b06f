#include "batch.hpp"

namespace pfs {

void Batch::State::add(protocol::Edit edit) {
  Outcome outcome{edit.path, edit.entry.kind, edit.entry.size};
  auto path = protocol::normalise(edit.path);
  if (!path || !protocol::is_attributes(edit.entry.attributes)) {
    outcome.error = path ? client::about_path(*path, {Errc::invalid_argument, "invalid attributes"}) : path.error();
    return tell(outcome);
  }
  edit.path = *std::move(path);
  const std::size_t size = protocol::size_of(edit);

  const std::scoped_lock lock(mutex_);
  if (filling_.bytes + size > protocol::buffer_bytes || filling_.outcomes.size() == protocol::max_items) send_filling();
  if (!filling_.buffer) {
    auto buffer = connection_.pool().take();
    if (!buffer) {
      outcome.error = client::about_path(edit.path, buffer.error());
      return listener_(outcome);
    }
    filling_.buffer = *std::move(buffer);
  }
  filling_.starts.push_back(filling_.bytes);
  filling_.bytes += protocol::encode(edit, filling_.buffer.bytes().subspan(filling_.bytes));
  filling_.has_directory |= outcome.kind == Kind::directory;
  filling_.outcomes.push_back(std::move(outcome));
}

void Batch::State::tell(const Outcome& outcome) {
  const std::scoped_lock lock(mutex_);
  listener_(outcome);
}

void Batch::State::flush() {
  const std::scoped_lock lock(mutex_);
  send_filling();
  finish_sent();
}

void Batch::State::flush_directories() {
  const std::scoped_lock lock(mutex_);
  if (filling_.has_directory) send_filling();
  if (sent_.has_directory) finish_sent();
}

void Batch::State::send_filling() {
  finish_sent();
  sent_ = std::exchange(filling_, {});
  if (!sent_.outcomes.empty()) send(sent_);
}

void Batch::State::send(Lot& lot) {
  const auto keeper = connection_.keeper();
  if (!keeper) return fail_lot(lot, keeper.error());
  protocol::encode(static_cast<std::uint32_t>(lot.outcomes.size()), lot.buffer.bytes());
  lot.call = connection_.start(*keeper, protocol::Op::change, std::move(lot.buffer), lot.bytes);
}

void Batch::State::fail_lot(Lot& lot, const Error& error) {
  for (Outcome& outcome : lot.outcomes) {
    outcome.error = client::about_path(outcome.path, error);
    listener_(outcome);
  }
  lot = {};
}

void Batch::State::finish_sent() {
  while (sent_.call) {
    const auto reply = connection_.await<protocol::Change>(*sent_.call);
    if (!reply) return fail_lot(sent_, reply.error());
    connection_.discard(reply->garbage);
    const std::size_t made = std::min(reply->outcomes.size(), sent_.outcomes.size());
    for (std::size_t index = 0; index < made; ++index) {
      Outcome& outcome = sent_.outcomes[index];
      if (reply->outcomes[index] != Errc::ok) outcome.error = refusal(reply->outcomes[index], outcome.path);
      listener_(outcome);
    }
    const Lot old = std::exchange(sent_, {});
    if (made == old.outcomes.size()) return;

    // The keeper stopped where its reply was full, so the rest go again.
    const bmi::ConstBytes rest = old.call->body_buffer.bytes().first(old.bytes).subspan(old.starts[made]);
    for (std::size_t index = made; index < old.outcomes.size(); ++index) {
      sent_.outcomes.push_back(old.outcomes[index]);
      sent_.starts.push_back(old.starts[index] - old.starts[made] + sent_.bytes);
    }
    auto buffer = connection_.pool().take();
    if (!buffer) return fail_lot(sent_, buffer.error());
    sent_.buffer = *std::move(buffer);
    sent_.bytes += protocol::encode(protocol::Tail{rest}, sent_.buffer.bytes().subspan(sent_.bytes));
    send(sent_);
  }
}

Batch::Batch(std::unique_ptr<State> state) : state_(std::move(state)) {}
Batch::Batch(Batch&& other) noexcept = default;
Batch& Batch::operator=(Batch&& other) noexcept = default;
Batch::~Batch() = default;

Result<Writer> Batch::create(std::string_view path, WriteOptions options) {
  return client::make_writer(state_->connection(), state_.get(), path, std::move(options));
}

void Batch::make_directory(std::string_view path, const Attributes& attributes, IfTaken if_taken) {
  state_->add(
      {.if_taken = if_taken, .path = std::string(path), .entry = {.kind = Kind::directory, .attributes = attributes}});
}

void Batch::make_link(std::string_view path, std::string_view target, const Attributes& attributes, IfTaken if_taken) {
  auto edit = client::link_edit(path, target, attributes, if_taken);
  edit ? state_->add(*std::move(edit)) : state_->tell({std::string(path), Kind::link, 0, edit.error()});
}

void Batch::remove(std::string_view path) {
  state_->add({.action = protocol::Action::remove, .path = std::string(path)});
}

void Batch::flush() { state_->flush(); }

}  // namespace pfs
