#include "bulk/exposures.hpp"

#include <base/check.hpp>
#include <base/mix.hpp>
#include <bit>

namespace bmi {

Result<Token> Token::from(ConstBytes bytes) try {
  Token token;
  if (bytes.size() != sizeof token) {
    return base::fail(Errc::invalid_argument, "a token has {} bytes, and not {}", sizeof token, bytes.size());
  }
  std::ranges::copy(bytes, token.bytes.begin());
  return token;
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

std::uint64_t Token::size() const { return std::bit_cast<wire::ExposureToken>(bytes).size; }

namespace core {
namespace {

/// No two ids have the same key, so a token that is damaged in either names nothing.
std::uint64_t key_of(const Runtime& runtime, OpId exposure) {
  return base::mix(runtime.token_salt ^ static_cast<std::uint64_t>(exposure));
}

}  // namespace

Exposures::~Exposures() { on_channel_ended(); }

Token Exposures::token_for(const Runtime& runtime, OpId exposure, std::size_t size) {
  return std::bit_cast<Token>(
      wire::ExposureToken{static_cast<std::uint64_t>(exposure), key_of(runtime, exposure), size});
}

void Exposures::open(Op& exposure) {
  exposure.size = exposure.memory.size();
  exposure.transfer = {};
  exposure.state = Op::State::offered;
  transfers_.add(exposure);
}

void Exposures::end(Op& exposure, std::optional<Error> why) {
  if (exposure.transfer.finished) return;
  exposure.error = std::move(why);
  exposure.transfer.finished = true;
  if (exposure.transfer.puts > 0) {
    for (Put& put : puts_.at(&exposure)) {
      if (put.state != Op::State::done) receiver_.abandon(put, {Errc::cancelled, "ended"});
    }
  }
  transfers_.settle_outbound(exposure);
  if (exposure.state != Op::State::done) transfers_.start_grace(exposure);
}

Exposures::Grant Exposures::check(std::uint64_t exposure, std::uint64_t key, Range range, Access wanted) const {
  Op* const op = runtime_.operations.find(OpId{exposure});
  const bool is_ours = op != nullptr && op->kind == Op::Kind::exposure && op->holder == &channel_;
  if (!is_ours || op->transfer.finished || key != key_of(runtime_, op->id)) return {};
  const Access given = op->one_sided.access;
  if (given != wanted && given != Access::read_write) return {.refusal = wire::Outcome::not_permitted};
  if (!range.lies_within(op->size)) return {.refusal = wire::Outcome::out_of_range};
  return {.exposure = op};
}

// ---- Puts ----

Exposures::Put& Exposures::take_spare() {
  if (spare_.empty()) spare_.push_back(*std::make_unique<Put>().release());
  return spare_.front();
}

bool Exposures::on_put(std::uint64_t transfer, const wire::Put& put) {
  if (!credits_.puts.charge(1) || receiver_.is_receiving(transfer)) return false;
  const Range range{put.offset, put.size};
  const Grant grant = check(put.exposure, put.key, range, Access::write);
  if (grant.exposure == nullptr) {
    credits_.puts.free(1);
    channel_.send_record(wire::RecordKind::finish, transfer, wire::bytes_of(grant.refusal));
    return true;
  }
  Put& receive = take_spare();
  Puts& siblings = puts_[grant.exposure];
  receive.in_list.unlink();
  siblings.push_back(receive);
  ++grant.exposure->transfer.puts;
  receive.kind = Op::Kind::receive;
  receive.internal = true;
  receive.holder = &channel_;
  receive.error.reset();
  receiver_.accept_put(receive, transfer, *grant.exposure, range);
  return true;
}

void Exposures::collect_puts() {
  while (Op* const ended = receiver_.take_ended_put()) {
    Put& put = static_cast<Put&>(*ended);
    Op& exposure = *put.transfer.target;
    put.in_list.unlink();
    spare_.push_front(put);
    credits_.puts.free(1);
    --exposure.transfer.puts;
    if (exposure.transfer.puts == 0) puts_.erase(&exposure);
    transfers_.settle_outbound(exposure);
  }
}

void Exposures::on_channel_ended() {
  for (auto& [exposure, puts] : puts_) puts.clear_and_dispose(std::default_delete<Put>());
  puts_.clear();
  spare_.clear_and_dispose(std::default_delete<Put>());
}

void Exposures::trim() {
  spare_.clear_and_dispose(std::default_delete<Put>());
  if (puts_.empty()) puts_ = decltype(puts_)();
}

void Exposures::check_invariants() const {
  std::size_t count = 0;
  for (const auto& [exposure, puts] : puts_) {
    // An exposure that ended before its puts would hand back memory that they still write to.
    BMI_CHECK(exposure->state == Op::State::offered && exposure->transfer.puts == puts.size());
    for (const Put& put : puts) BMI_CHECK(put.transfer.target == exposure);
    count += exposure->transfer.puts;
  }
  BMI_CHECK(count == credits_.puts.held());
}

}  // namespace core
}  // namespace bmi
