/* The types and constants of the classic BMI API. */
#ifndef BMI_TYPES_H
#define BMI_TYPES_H

#include <stdint.h>

typedef int64_t bmi_size_t;
typedef int64_t bmi_context_id;
typedef int64_t bmi_op_id_t;
typedef int64_t BMI_addr_t;
typedef int32_t bmi_msg_tag_t;
typedef int32_t bmi_error_code_t;

/* Accepted and ignored. It may be null. */
typedef struct PVFS_hint_s* bmi_hint;

#define BMI_MAX_ADDR_LEN 2048
#define BMI_MAX_CONTEXTS 16

/* Flags of BMI_initialize. */
enum { BMI_INIT_SERVER = 1, BMI_TCP_BIND_SPECIFIC = 2, BMI_AUTO_REF_COUNT = 4 };

enum bmi_op_type { BMI_SEND = 1, BMI_RECV = 2 };
enum bmi_buffer_type { BMI_PRE_ALLOC = 1, BMI_EXT_ALLOC = 2 };
enum BMI_io_type { BMI_IO_READ = 1, BMI_IO_WRITE = 2 };

struct bmi_optimistic_buffer_info {
  const void* buffer;
  bmi_size_t len;
  enum BMI_io_type rw;
};

/* Options of BMI_get_info and BMI_set_info. */
enum {
  BMI_DROP_ADDR = 1,
  BMI_CHECK_INIT = 2,
  BMI_CHECK_MAXSIZE = 3,
  BMI_GET_METH_ADDR = 4,
  BMI_INC_ADDR_REF = 5,
  BMI_DEC_ADDR_REF = 6,
  BMI_DROP_ADDR_QUERY = 7,
  BMI_FORCEFUL_CANCEL_MODE = 8,
  BMI_TRUSTED_CONNECTION = 9,
  BMI_GET_UNEXP_SIZE = 10,
  BMI_TCP_BUFFER_SEND_SIZE = 11,
  BMI_TCP_BUFFER_RECEIVE_SIZE = 12,
  BMI_TCP_CLOSE_SOCKET = 13,
  BMI_OPTIMISTIC_BUFFER_REG = 14,
  BMI_TCP_CHECK_UNEXPECTED = 15,
  BMI_ZOID_POST_TIMEOUT = 16,
  BMI_TRANSPORT_METHODS_STRING = 17,
  BMI_TCP_GET_PORT = 18
};

/* Errors are returned negated. They are not errno values. */
#define BMI_ERROR (1 << 7)
#define BMI_ERROR_BIT (1 << 30)
#define BMI_NON_ERRNO_ERROR_BIT (1 << 29)
#define BMI_NON_ERROR_BIT (BMI_NON_ERRNO_ERROR_BIT | BMI_ERROR_BIT)

#define BMI_EPERM (1 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENOENT (2 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EINTR (3 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EIO (4 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENXIO (5 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EBADF (6 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EAGAIN (7 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENOMEM (8 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EFAULT (9 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EBUSY (10 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EEXIST (11 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENODEV (12 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENOTDIR (13 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EISDIR (14 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EINVAL (15 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EMFILE (16 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EFBIG (17 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENOSPC (18 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EROFS (19 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EMLINK (20 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EPIPE (21 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EDEADLK (22 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENAMETOOLONG (23 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENOLCK (24 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENOSYS (25 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENOTEMPTY (26 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ELOOP (27 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EWOULDBLOCK (28 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENOMSG (29 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EUNATCH (30 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EBADR (31 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EDEADLOCK (32 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENODATA (33 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ETIME (34 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENONET (35 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EREMOTE (36 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ECOMM (37 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EPROTO (38 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EBADMSG (39 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EOVERFLOW (40 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ERESTART (41 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EMSGSIZE (42 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EPROTOTYPE (43 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENOPROTOOPT (44 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EPROTONOSUPPORT (45 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EOPNOTSUPP (46 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EADDRINUSE (47 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EADDRNOTAVAIL (48 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENETDOWN (49 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENETUNREACH (50 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENETRESET (51 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ENOBUFS (52 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ETIMEDOUT (53 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ECONNREFUSED (54 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EHOSTDOWN (55 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EHOSTUNREACH (56 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EALREADY (57 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_EACCES (58 | BMI_ERROR_BIT | BMI_ERROR)
#define BMI_ECONNRESET (59 | BMI_ERROR_BIT | BMI_ERROR)

#define BMI_ECANCEL (1 | BMI_NON_ERROR_BIT | BMI_ERROR)
#define BMI_EDEVINIT (2 | BMI_NON_ERROR_BIT | BMI_ERROR)
#define BMI_EDETAIL (3 | BMI_NON_ERROR_BIT | BMI_ERROR)
#define BMI_EHOSTNTFD (4 | BMI_NON_ERROR_BIT | BMI_ERROR)
#define BMI_EADDRNTFD (5 | BMI_NON_ERROR_BIT | BMI_ERROR)
#define BMI_ENORECVR (6 | BMI_NON_ERROR_BIT | BMI_ERROR)
#define BMI_ETRYAGAIN (7 | BMI_NON_ERROR_BIT | BMI_ERROR)

#ifdef __cplusplus
extern "C" {
#endif

/* Maps an errno value to the error of the same name, and keeps its sign. One with no such error is
 * returned as it is. */
__attribute__((visibility("default"))) int bmi_errno_to_pvfs(int error);

#ifdef __cplusplus
}
#endif

#endif
