// The namespace's database in PostgreSQL. docs/stored-format.md gives its tables.
#pragma once

#include "database.hpp"

namespace pfs::server {

/// A Connect.
Result<std::unique_ptr<Database>> connect_to_postgres(const std::string& uri,
                                                      const std::function<bool()>& is_abandoned);

}  // namespace pfs::server
