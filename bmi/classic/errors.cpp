#include "errors.hpp"

#include <bmi-types.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace bmi::classic {

int code_for(Errc error) {
  switch (error) {
    case Errc::invalid_argument: return -BMI_EINVAL;
    case Errc::limit:
    case Errc::truncated: return -BMI_EMSGSIZE;
    case Errc::no_resources: return -BMI_ENOMEM;
    case Errc::unavailable: return -BMI_ENOPROTOOPT;
    case Errc::address_in_use: return -BMI_EADDRINUSE;
    case Errc::refused: return -BMI_ECONNREFUSED;
    case Errc::unreachable: return -BMI_EHOSTUNREACH;
    case Errc::denied:
    case Errc::authentication: return -BMI_EACCES;
    case Errc::version: return -BMI_EPROTONOSUPPORT;
    case Errc::protocol: return -BMI_EPROTO;
    case Errc::peer_lost: return -BMI_ECONNRESET;
    case Errc::timed_out: return -BMI_ETIMEDOUT;
    case Errc::cancelled: return -BMI_ECANCEL;
    case Errc::system: break;
  }
  return -BMI_EIO;
}

int log_and_translate(const LogSink& log, const Error& error) {
  try {
    if (log) log(error.code == Errc::cancelled ? LogLevel::debug : LogLevel::warning, error.message);
  } catch (const std::bad_alloc&) {
    // Only the line is lost. The caller may be holding completions that must still be handed out.
    return code_for(error.code);
  }
  return code_for(error.code);
}

}  // namespace bmi::classic

int bmi_errno_to_pvfs(int error) {
  // In the order of the classic numbers, which start at 1.
  static constexpr std::array numbered{
      EPERM,    ENOENT,      EINTR,      EIO,         ENXIO,           EBADF,        EAGAIN,       ENOMEM,
      EFAULT,   EBUSY,       EEXIST,     ENODEV,      ENOTDIR,         EISDIR,       EINVAL,       EMFILE,
      EFBIG,    ENOSPC,      EROFS,      EMLINK,      EPIPE,           EDEADLK,      ENAMETOOLONG, ENOLCK,
      ENOSYS,   ENOTEMPTY,   ELOOP,      EWOULDBLOCK, ENOMSG,          EUNATCH,      EBADR,        EDEADLOCK,
      ENODATA,  ETIME,       ENONET,     EREMOTE,     ECOMM,           EPROTO,       EBADMSG,      EOVERFLOW,
      ERESTART, EMSGSIZE,    EPROTOTYPE, ENOPROTOOPT, EPROTONOSUPPORT, EOPNOTSUPP,   EADDRINUSE,   EADDRNOTAVAIL,
      ENETDOWN, ENETUNREACH, ENETRESET,  ENOBUFS,     ETIMEDOUT,       ECONNREFUSED, EHOSTDOWN,    EHOSTUNREACH,
      EALREADY, EACCES,      ECONNRESET};
  const auto* const found =
      std::ranges::find_if(numbered, [&](int known) { return known == error || -known == error; });
  if (found == numbered.end()) return error;
  const int code = static_cast<int>(found - numbered.begin() + 1) | BMI_ERROR_BIT | BMI_ERROR;
  return error < 0 ? -code : code;
}
