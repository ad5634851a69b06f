// Lists of hosts, as people and schedulers write them.
#pragma once

#include <pfs/result.hpp>
#include <span>
#include <string>
#include <vector>

namespace pfs::tool {

/// Reads names and addresses that are joined by commas or blanks, and expands the ranges of Slurm and pdsh:
/// "rack[1-2]n[01-04,07]". An IPv6 address loses its brackets. There is at least one host, and max_servers at most.
Result<std::vector<std::string>> expand_hosts(std::span<const std::string> operands);

}  // namespace pfs::tool
