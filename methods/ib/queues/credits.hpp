// One link's credits, in both directions. A credit is a receive that is posted for a frame to come.
//
// Grants ride on frames. When none is going that way they go in a note, for which each end keeps one
// more receive posted. So only one note may be under way, and the first frame that spends a credit
// from it shows that it has arrived. Until then the peer has that credit, and needs no other note.
#pragma once

#include <algorithm>
#include <base/check.hpp>
#include <utility>

#include "ib/queues/wire.hpp"

namespace bmi::ib {

class Credits {
 public:
  /// `floor` is what the peer starts with.
  explicit Credits(unsigned floor) : floor_(floor), window_(floor), peer_holds_(floor) {}

  // ---- As the sender ----

  void start(unsigned credits) { held_ = resting_level_ = credits; }
  [[nodiscard]] bool can_send() const { return held_ > 0; }

  [[nodiscard]] Header stamp_frame() { return stamp(--held_ == 0 ? Header::starved : 0); }

  /// Whether an idle link has a loan to give back.
  [[nodiscard]] bool can_rest() const { return held_ > resting_level_; }
  [[nodiscard]] Header stamp_rest() {
    Header header = stamp(Header::resting);
    header.returned = static_cast<std::uint8_t>(std::exchange(held_, resting_level_) - 1 - resting_level_);
    return header;
  }

  // ---- As the receiver ----

  /// False, with nothing changed, if the peer has broken the rules.
  [[nodiscard]] bool on_header(const Header& header) {
    const unsigned spent = header.has(Header::note) ? 0U : 1U + header.returned;
    if (held_ + header.granted > max_window || spent > peer_holds_) return false;
    held_ += header.granted;
    peer_holds_ -= spent;
    until_note_is_seen_ -= std::min(until_note_is_seen_, spent);
    starved_ = starved_ || header.has(Header::starved);
    if (header.has(Header::resting)) relax();
    return true;
  }

  /// Does what on_header() would for a frame with no flags, if that changes nothing but the two counts.
  [[nodiscard]] bool try_plain_header(unsigned granted) {
    const bool is_usual = (unannounced_ | until_note_is_seen_) == 0 && peer_holds_ - 1 < window_;
    if (!is_usual || held_ + granted > max_window) return false;
    held_ += granted;
    --peer_holds_;
    return true;
  }

  /// Takes back, from a peer that has gone quiet, the part of its loan that it has not been told of.
  void relax() {
    window_ = floor_;
    unannounced_ = std::min(unannounced_, floor_ - std::min(floor_, peer_holds_));
    starved_ = busy_ = false;
  }

  /// The receives that must be posted now.
  [[nodiscard]] unsigned promised() const { return peer_holds_ + unannounced_ + 1; }
  /// The most that promised() can become without a further loan.
  [[nodiscard]] unsigned claim() const { return std::max(window_ + 1, promised()); }
  [[nodiscard]] unsigned loan() const { return claim() - floor_ - 1; }
  /// Whether the peer has run out since it last rested.
  [[nodiscard]] bool is_busy() const { return busy_; }

  /// Doubles the window if the peer has run out, and keeps it to a loan of `most`.
  void resize(unsigned most) {
    constexpr unsigned first_step = 8;
    if (std::exchange(starved_, false)) {
      window_ = std::max(2 * window_, first_step);
      busy_ = true;
    }
    window_ = std::min({window_, floor_ + most, unsigned{max_window}});
  }
  [[nodiscard]] bool is_starved() const { return starved_; }

  /// How many more to grant. They are granted half a window at a time, so receives are posted in chains.
  [[nodiscard]] unsigned wanted() const {
    const unsigned outstanding = peer_holds_ + unannounced_;
    return outstanding <= window_ / 2 ? window_ - outstanding : 0;
  }
  void grant(unsigned count) { unannounced_ += count; }

  [[nodiscard]] bool note_due() const { return unannounced_ > 0 && until_note_is_seen_ == 0; }
  /// Whether the peer cannot wait for a frame to bring it the grant.
  [[nodiscard]] bool note_urgent() const { return note_due() && (peer_holds_ == 0 || busy_); }
  [[nodiscard]] Header stamp_note() {
    until_note_is_seen_ = peer_holds_ + 1;
    return stamp(Header::note);
  }

  void check_invariants() const {
    BMI_CHECK(held_ <= max_window);
    BMI_CHECK(floor_ <= window_ && window_ <= max_window);
    BMI_CHECK(peer_holds_ + unannounced_ <= max_window);
    // Or the peer could never show that the note has arrived, and no other could be sent.
    BMI_CHECK(until_note_is_seen_ <= peer_holds_);
  }

 private:
  Header stamp(int flags) {
    peer_holds_ += unannounced_;
    return {.flags = static_cast<std::uint8_t>(flags),
            .granted = static_cast<std::uint8_t>(std::exchange(unannounced_, 0))};
  }

  unsigned held_ = 0;
  unsigned resting_level_ = 0;

  unsigned floor_;
  unsigned window_;
  unsigned peer_holds_;  ///< Announced, and not yet seen spent.
  unsigned unannounced_ = 0;
  unsigned until_note_is_seen_ = 0;  ///< Credits that the peer must spend to show it.
  bool starved_ = false;
  bool busy_ = false;
};

}  // namespace bmi::ib
