// One connection to PostgreSQL, on which each statement has a time limit, and all values are binary parameters.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <rpc/runtime.hpp>
#include <span>

#include "libpq.hpp"

namespace pfs::server {

class PqConnection {
 public:
  class Table {
   public:
    Table(const Libpq& pq, PGresult* result) : pq_(&pq), result_(result, pq.clear) {}

    [[nodiscard]] int rows() const { return pq_->rows(result_.get()); }
    [[nodiscard]] std::string_view bytes(int row, int column) const;
    /// Of a bigint in the first row.
    [[nodiscard]] std::uint64_t number(int column) const;

   private:
    friend PqConnection;
    const Libpq* pq_;
    std::unique_ptr<PGresult, void (*)(PGresult*)> result_;
  };

  /// It only ever leads to a server that takes writes.
  static Result<std::unique_ptr<PqConnection>> open(const std::string& uri, const std::function<bool()>& is_abandoned);
  PqConnection(const Libpq& pq, PGconn* connection, std::function<bool()> is_abandoned);
  PqConnection(const PqConnection&) = delete;
  PqConnection& operator=(const PqConnection&) = delete;

  /// `statement` lasts as long as the program. When the time is up it is not cancelled, as that would let a commit
  /// succeed with no standby, but the connection is closed.
  ///
  /// Errc::no_space, Errc::not_found for a missing table and Errc::locked mean that the statement has done nothing.
  Result<Table> run(const char* statement, std::initializer_list<std::string_view> parameters, rpc::Duration limit);

 private:
  Result<Table> await_result(rpc::Instant deadline);
  Result<void> await_socket(bool has_output, rpc::Instant deadline);
  Error close(std::string_view why);
  [[nodiscard]] bool is_success(const Table& table) const;
  Error judge(const Table& failed);

  const Libpq& pq_;
  std::unique_ptr<PGconn, void (*)(PGconn*)> connection_;
  std::function<bool()> is_abandoned_;
  std::map<const char*, std::string> prepared_;
  bool is_unconfirmed_ = false;
};

/// A bigint, as a parameter.
[[nodiscard]] std::string pq_number(std::uint64_t number);

/// A bytea[], as a parameter.
class PqArray {
 public:
  explicit PqArray(std::size_t count);
  void add(std::string_view item);
  [[nodiscard]] std::string_view bytes() const { return bytes_; }

 private:
  void add_int(std::size_t number);

  std::string bytes_;
};

}  // namespace pfs::server
