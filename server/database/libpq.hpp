// libpq's functions. It is loaded at its first use, so a server that keeps no namespace in PostgreSQL runs without it.
#pragma once

#include <libpq-fe.h>

#include <pfs/result.hpp>

namespace pfs::server {

struct Libpq {
  decltype(&PQconninfoParse) parse_options;
  decltype(&PQconninfoFree) free_options;
  decltype(&PQfreemem) free_memory;
  decltype(&PQconnectdbParams) connect;
  decltype(&PQstatus) status;
  decltype(&PQfinish) finish;
  decltype(&PQerrorMessage) error_message;
  decltype(&PQsetnonblocking) set_nonblocking;
  decltype(&PQsetNoticeReceiver) set_notice_receiver;
  decltype(&PQsocket) socket;
  decltype(&PQsendPrepare) send_prepare;
  decltype(&PQsendQueryPrepared) send_prepared;
  decltype(&PQflush) flush;
  decltype(&PQconsumeInput) consume_input;
  decltype(&PQisBusy) is_busy;
  decltype(&PQgetResult) get_result;
  decltype(&PQresultStatus) result_status;
  decltype(&PQresultErrorField) error_field;
  decltype(&PQresultErrorMessage) result_message;
  decltype(&PQntuples) rows;
  decltype(&PQgetvalue) value;
  decltype(&PQgetlength) length;
  decltype(&PQclear) clear;
};

/// It stays until the process ends.
Result<const Libpq*> load_libpq();

}  // namespace pfs::server
