#include <base/fail.hpp>

namespace base {

bmi::Errc errc_from_errno(int number) {
  switch (number) {
    case ENOMEM:
    case ENOBUFS:
    case EMFILE:
    case ENFILE: return bmi::Errc::no_resources;
    case EADDRINUSE: return bmi::Errc::address_in_use;
    case ECONNREFUSED: return bmi::Errc::refused;
    case ECONNRESET:
    case EPIPE: return bmi::Errc::peer_lost;
    case ENETDOWN:
    case ENETUNREACH:
    case EHOSTDOWN:
    case EHOSTUNREACH: return bmi::Errc::unreachable;
    case ETIMEDOUT: return bmi::Errc::timed_out;
    default: return bmi::Errc::system;
  }
}

}  // namespace base
