// The faults of the software adapters, soft-RoCE (rxe) and soft-iWARP (siw), and what the method does about each.
// What iWARP itself requires is not here: that follows DeviceLimits::iwarp.
//
// These precautions cost hardware nothing, so they are taken on every adapter and have no switch:
//
// - siw garbles its answer to an empty READ that arrives while it is sending, and several hardware providers read a
//   scatter entry that an empty request does not have. So no request is empty: a probe reads one byte, of a page that
//   each end registers for the purpose.
// - rxe refuses a READ that is sent again if a probe has followed it. So IbLink::check() sends no probe while
//   another request awaits an answer.
// - If rxe sends a disconnect or a request while the kernel is still taking a port down, it can never connect again.
//   So IbMethod::poll() reads the ports, which waits for the kernel, before it reports a failure of unknown cause.
// - Both ring their doorbell with write(), which the kernel refuses once the process's credentials have changed. So an
//   HCA that refuses a request with EACCES is opened again: see Device::note_refusal().
// - siw completes a send ahead of an earlier READ that has yet to land. So SendQueue::complete() takes a READ
//   as done only when it or a later READ completes.
#pragma once

#include <chrono>
#include <cstdint>

namespace bmi::ib {

/// How often an HCA sends a packet again. The field holds up to 7, but rxe takes 7 to mean without end.
inline constexpr std::uint8_t transport_retries = 6;

/// A TCP connection that closes before siw has accepted it ruins the listener. So a request that runs in a thread
/// is abandoned only after this long, which is enough for it to finish on a path that works.
inline constexpr std::chrono::milliseconds connect_grace{500};

struct Quirks {
  /// siw goes on sending an unsignalled request of a page or more from our pages, even after a later request has
  /// completed. So each such request asks for a completion of its own.
  bool signal_large_requests = false;

  /// siw makes its TCP connection inside rdma_connect(), which on a dead cable takes minutes. So that call runs
  /// in a thread.
  bool connect_in_thread = false;

  /// siw can miss a first frame that closely follows its acceptance, until more bytes arrive. So a dialler that has
  /// received nothing sends a probe at each tick, up to this many.
  std::uint8_t startup_probes = 0;

  /// On rxe, a link whose path has died keeps its queue pair and its id for a while. Destroying the queue pair would
  /// wait for its packets, which ARP holds for three seconds. Destroying the id would send a disconnect. If that waits
  /// in the peer's network card until its port returns, the peer's kernel answers before it can send, and its adapter
  /// then never connects again.
  bool linger_on_dead_path = false;

  /// siw's library takes a queue that the kernel maps at page 144 of the device's file for an error. That place is then
  /// the first free one at every later try. So a completion queue is kept that starts before it and ends after it.
  bool cover_forbidden_page = false;
};

/// siw is the only iWARP adapter that the method has run on, so every iWARP adapter is treated like it.
[[nodiscard]] constexpr Quirks quirks_of(bool iwarp, std::uint32_t vendor_id) {
  constexpr std::uint32_t rxe_vendor_id = 0xffffff;
  constexpr std::uint32_t siw_vendor_id = 0x626d74;
  Quirks quirks;
  if (iwarp) {
    quirks.signal_large_requests = true;
    quirks.connect_in_thread = true;
    quirks.startup_probes = 4;
  }
  quirks.linger_on_dead_path = vendor_id == rxe_vendor_id;
  quirks.cover_forbidden_page = vendor_id == siw_vendor_id;
  return quirks;
}

}  // namespace bmi::ib
