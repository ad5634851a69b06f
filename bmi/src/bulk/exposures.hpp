// The memory that one channel's peer may read or write. It checks each request against what was given, and keeps the
// peer's puts, which land as receives that the caller never sees.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include "bulk/bulk_receiver.hpp"
#include "stream/credits.hpp"

namespace bmi::core {

class Exposures {
 public:
  /// An exposure that allows a request or, if that is null, why there is none.
  struct Grant {
    Op* exposure = nullptr;
    wire::Outcome refusal = wire::Outcome::not_exposed;
  };

  Exposures(Runtime& runtime, ChannelControl& channel, Credits& credits, Transfers& transfers, BulkReceiver& receiver)
      : runtime_(runtime), channel_(channel), credits_(credits), transfers_(transfers), receiver_(receiver) {}
  Exposures(const Exposures&) = delete;
  Exposures& operator=(const Exposures&) = delete;
  ~Exposures();

  [[nodiscard]] static Token token_for(const Runtime& runtime, OpId exposure, std::size_t size);

  void open(Op& exposure);
  /// Refuses all further requests. It completes, with `why` if there is one, once nothing can touch its memory.
  void end(Op& exposure, std::optional<Error> why);

  [[nodiscard]] Grant check(std::uint64_t exposure, std::uint64_t key, Range range, Access wanted) const;
  /// False if the peer has broken the protocol.
  [[nodiscard]] bool on_put(std::uint64_t transfer, const wire::Put& put);
  /// Lets go of the puts that have ended. For the pump.
  void collect_puts();

  /// No link is left.
  void on_channel_ended();
  void trim();
  void check_invariants() const;

 private:
  /// It is not in the context's table, so no peer can use that up.
  struct Put : Op {
    Hook in_list;
  };
  using Puts = List<Put, &Put::in_list>;

  [[nodiscard]] Put& take_spare();

  Runtime& runtime_;
  ChannelControl& channel_;
  Credits& credits_;
  Transfers& transfers_;
  BulkReceiver& receiver_;
  boost::unordered_flat_map<const Op*, Puts> puts_;  ///< Owns them, by exposure.
  /// Owns them. One that ends in a pump is not freed there, as the pump's caller may still look at it.
  Puts spare_;
};

}  // namespace bmi::core
