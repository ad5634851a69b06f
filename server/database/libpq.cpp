#include "libpq.hpp"

#include <dlfcn.h>

#include <protocol/fail.hpp>

namespace pfs::server {
namespace {

Result<Libpq> open_libpq() {
  void* const library = dlopen("libpq.so.5", RTLD_NOW);
  if (library == nullptr)
    return fail(Errc::system, "PostgreSQL needs libpq; install libpq5, and restart the server: {}", dlerror());
  Libpq pq{};
  const char* missing = nullptr;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) missing = name;
  };
  find(pq.parse_options, "PQconninfoParse");
  find(pq.free_options, "PQconninfoFree");
  find(pq.free_memory, "PQfreemem");
  find(pq.connect, "PQconnectdbParams");
  find(pq.status, "PQstatus");
  find(pq.finish, "PQfinish");
  find(pq.error_message, "PQerrorMessage");
  find(pq.set_nonblocking, "PQsetnonblocking");
  find(pq.set_notice_receiver, "PQsetNoticeReceiver");
  find(pq.socket, "PQsocket");
  find(pq.send_prepare, "PQsendPrepare");
  find(pq.send_prepared, "PQsendQueryPrepared");
  find(pq.flush, "PQflush");
  find(pq.consume_input, "PQconsumeInput");
  find(pq.is_busy, "PQisBusy");
  find(pq.get_result, "PQgetResult");
  find(pq.result_status, "PQresultStatus");
  find(pq.error_field, "PQresultErrorField");
  find(pq.result_message, "PQresultErrorMessage");
  find(pq.rows, "PQntuples");
  find(pq.value, "PQgetvalue");
  find(pq.length, "PQgetlength");
  find(pq.clear, "PQclear");
  if (missing != nullptr) return fail(Errc::system, "libpq.so.5 has no {}", missing);
  return pq;
}

}  // namespace

Result<const Libpq*> load_libpq() {
  static const Result<Libpq> loaded = open_libpq();
  TRY(loaded);
  return &*loaded;
}

}  // namespace pfs::server
