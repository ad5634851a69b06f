#include "simulation/exposure.hpp"

#include "support/pattern.hpp"

namespace sim {
namespace {

std::vector<std::byte> contents_of(const Memory& memory) {
  std::vector<std::byte> scratch;
  const ConstBytes bytes = memory.load(memory.whole().size(), scratch);
  return {bytes.begin(), bytes.end()};
}

}  // namespace

Exposure::Exposure(const Scene& scene, std::size_t owner, std::size_t user)
    : scene_(scene), owner_(owner), user_(user) {
  World& world = scene.world;
  access_ = world.percent(70) ? bmi::Access::read_write : static_cast<bmi::Access>(world.between(1, 2));
  const std::size_t largest = world.percent(5) ? 600 * kib : world.percent(50) ? 150 * kib : 3 * kib;
  read_only_bytes_ = world.between(1, largest);
  std::size_t size = read_only_bytes_;
  for (std::size_t left = world.between(1, 2); left > 0; --left) {
    size += slots_.emplace_back(Slot{size, world.between(1, largest)}).size;
  }
  initial_ = draw_bytes(size);
  for (Slot& slot : slots_) {
    const ConstBytes untouched = ConstBytes(initial_).subspan(slot.offset, slot.size);
    slot.contents.emplace(untouched.begin(), untouched.end());
  }
}

Exposure::Data Exposure::draw_bytes(std::size_t size) const {
  return test::pattern(size, scene_.world.below(SIZE_MAX));
}

Memory& Exposure::hold(const Data& data) const {
  Memory& memory = scene_.ledger.allocate(scene_.world, data.size());
  memory.store(data);
  return memory;
}

std::optional<Clock::duration> Exposure::draw_deadline() const {
  return scene_.may_call_off && scene_.world.percent(6) ? std::optional(scene_.world.up_to(1s)) : std::nullopt;
}

void Exposure::open() {
  Program& owner = scene_.programs[owner_];
  if (!owner.can_act() || !owner.knows(user_)) return;
  Memory& memory = hold(initial_);
  const auto on_end = [this, &memory](const bmi::Completion* /*how*/) { final_ = contents_of(memory); };
  if (const auto exposed = owner.expose(user_, memory, access_, draw_deadline(), on_end)) {
    std::tie(number_, token_) = *exposed;
  }
}

void Exposure::end() {
  if (number_ && scene_.may_call_off) scene_.programs[owner_].end_exposure(*number_);
}

// A real token travels in a message, which cannot leave before its exposure has reached the connection.
bool Exposure::is_ready() {
  was_in_force_ = was_in_force_ || (number_ && scene_.programs[owner_].is_in_force(*number_));
  return was_in_force_ && scene_.programs[user_].can_act() && scene_.programs[user_].knows(owner_);
}

void Exposure::post(Kind kind, std::size_t offset, Memory& memory, const std::function<void(bool)>& on_end) {
  const bool had_ended = final_.has_value();
  const auto check = [this, had_ended, size = memory.whole().size(), on_end](const bmi::Completion* completion) {
    if (completion == nullptr) return on_end(false);
    const bool is_denied = completion->error && completion->error->code == bmi::Errc::denied;
    require(!is_denied || !scene_.is_calm || !scene_.programs[owner_].is_in_force(*number_),
            "{} was denied what it had been given", completion->user);
    require(completion->error || (!had_ended && completion->size == size), "{} should not have succeeded as it did",
            completion->user);
    ++(is_denied ? scene_.counts.denied : completion->error ? scene_.counts.broken_off : scene_.counts.whole);
    on_end(!completion->error);
  };
  Program& user = scene_.programs[user_];
  const auto number = user.access(kind, owner_, token_, offset, memory, draw_deadline(), check);
  if (!number) return on_end(false);
  if (!scene_.may_call_off || !scene_.world.percent(25)) return;
  scene_.world.after(scene_.world.up_to(100ms), [&user, number] { user.cancel(*number); });
}

void Exposure::get() {
  if (!is_ready() || !allows(bmi::Access::read)) return;
  const std::size_t size = scene_.world.between(1, read_only_bytes_);
  const std::size_t offset = scene_.world.between(0, read_only_bytes_ - size);
  Memory& memory = scene_.ledger.allocate(scene_.world, size);
  post(Kind::get, offset, memory, [this, &memory, offset, size](bool is_whole) {
    require(!is_whole || std::ranges::equal(contents_of(memory), ConstBytes(initial_).subspan(offset, size)),
            "a get brought the wrong bytes");
  });
}

void Exposure::put() { put_into(slots_[scene_.world.below(slots_.size())]); }

void Exposure::put_into(Slot& slot) {
  if (!is_ready() || !allows(bmi::Access::write) || slot.is_busy) return;
  slot.is_busy = true;
  if (!final_) slot.contents.reset();
  const Data data = draw_bytes(slot.size);
  post(Kind::put, slot.offset, hold(data), [this, &slot, data](bool is_whole) {
    slot.is_busy = false;
    if (is_whole) slot.contents = data;
    // Soon enough that pieces of the failed one may still be on their way.
    if (!is_whole && !final_ && scene_.world.percent(70)) scene_.world.after({}, [this, &slot] { put_into(slot); });
  });
}

void Exposure::trespass() {
  if (!is_ready()) return;
  World& world = scene_.world;
  Kind kind = world.percent(50) ? Kind::get : Kind::put;
  std::size_t from = user_;
  std::size_t offset = 0;
  bmi::Token token = token_;
  const std::size_t size = world.between(1, std::min(read_only_bytes_, 8 * kib));
  const std::size_t stranger = world.below(scene_.programs.size());
  if (stranger != user_ && stranger != owner_) {
    from = stranger;
  } else if (access_ != bmi::Access::read_write) {
    kind = access_ == bmi::Access::read ? Kind::put : Kind::get;
  } else if (world.percent(50)) {
    token.bytes[world.below(16)] ^= std::byte{1} << world.below(8);
  } else {
    token.bytes.back() = std::byte{1};  // Its size, which the user's own library checks.
    offset = initial_.size() - size + 1;
  }
  Program& trespasser = scene_.programs[from];
  if (!trespasser.can_act() || !trespasser.knows(owner_)) return;
  const Data data = draw_bytes(size);
  Memory& memory = hold(data);
  trespasser.access(kind, owner_, token, offset, memory, {},
                    [this, &memory, data, offset](const bmi::Completion* completion) {
                      require(completion == nullptr || completion->error, "a request that had no right succeeded");
                      // One that reaches past the end may bring in the pieces before it.
                      require(contents_of(memory) == data || offset > 0, "a request that had no right moved bytes");
                      ++scene_.counts.denied;
                    });
}

void Exposure::close() const {
  if (!number_) return;
  require(final_.has_value(), "exposure {} never ended", *number_);
  const ConstBytes left = *final_;
  require(std::ranges::equal(left.first(read_only_bytes_), ConstBytes(initial_).first(read_only_bytes_)),
          "exposure {} was written where no put had a right to", *number_);
  for (const Slot& slot : slots_) {
    require(!slot.contents || std::ranges::equal(left.subspan(slot.offset, slot.size), *slot.contents),
            "exposure {} does not hold its last put at {}", *number_, slot.offset);
  }
}

}  // namespace sim
