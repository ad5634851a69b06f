#include "channel/link_set.hpp"

#include <base/check.hpp>

namespace bmi::core {
namespace {

// Callers may count on a message of this size completing before its receive is posted.
constexpr std::size_t min_eager_bytes = std::size_t{16} << 10U;

/// One may be a cable that was pulled.
constexpr std::ptrdiff_t interruptions_of_a_suspect = 2;

}  // namespace

void LinkSet::add(Link& link) {
  links_.push_back(&link);
  ++link.rail().links;
}

void LinkSet::remove(const Link& link) {
  links_.erase(std::ranges::find(links_, &link));
  --link.rail().links;
  if (heard_on_ == &link) heard_on_ = nullptr;
  if (stuck_ == &link) stuck_ = nullptr;
  if (carrier_ == &link) carrier_ = nullptr;
}

bool LinkSet::has_link_on(const RailCounters& rail) const {
  return std::ranges::any_of(links_, [&](const Link* link) { return &link->rail() == &rail; });
}

void LinkSet::on_stream_interrupted(const Link& link) {
  if (!is_suspect(link)) interruptions_.push_back(&link.rail());
}

bool LinkSet::is_suspect(const Link& link) const {
  return std::ranges::count(interruptions_, &link.rail()) >= interruptions_of_a_suspect;
}

// A move sends again all that is unacknowledged, and a small gain is not worth that.
bool LinkSet::is_better_carrier(const Link& link, const Link& than) const {
  if (link.method().rank != than.method().rank) return link.method().rank < than.method().rank;
  if (is_suspect(link) != is_suspect(than)) return is_suspect(than);
  return method::is_much_faster(link.info().gigabits, than.info().gigabits);
}

bool LinkSet::choose_carrier() {
  Link* best = carrier_;
  for (Link* link : links_) {
    if (!link->has_failed() && (best == nullptr || is_better_carrier(*link, *best))) best = link;
  }
  if (best == carrier_) return false;
  carrier_ = best;
  eager_bytes_ = std::clamp(best->info().eager_bytes, min_eager_bytes, wire::max_record_bytes);
  small_bytes_ =
      std::min(eager_bytes_, best->info().frame_bytes - sizeof(wire::StreamHeader) - sizeof(wire::RecordHeader));
  batch_bytes_ = best->info().batch_bytes;
  return true;
}

void LinkSet::fail_all(const Error& cause) {
  for (Link* link : links_) link->fail(cause);
}

void LinkSet::probe_all(Clock::time_point now) {
  for (Link* link : links_) {
    if (link->has_failed()) continue;
    link->transport().check(now);
    link->flush();
  }
}

void LinkSet::check_invariants() const {
  for (const Link* named : std::initializer_list<const Link*>{carrier_, heard_on_, stuck_}) {
    BMI_CHECK(named == nullptr || std::ranges::count(links_, named) == 1);
  }
  for (const Link* link : links_) {
    BMI_CHECK(link->has_joined());
    BMI_CHECK(link->has_failed() || (carrier_ != nullptr && carrier_->method().rank <= link->method().rank));
  }
}

}  // namespace bmi::core
