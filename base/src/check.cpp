#include <base/check.hpp>
#include <cstdio>
#include <cstdlib>

namespace base {

void check_failed(const char* condition, std::source_location where) {
  std::fprintf(stderr, "libbmi has a bug: at %s:%u it does not hold that %s\n", where.file_name(), where.line(),
               condition);
  std::abort();
}

}  // namespace base
