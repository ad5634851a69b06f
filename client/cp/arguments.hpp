// pfs-cp's command line.
#pragma once

#include <base/program.hpp>

#include "rules.hpp"

namespace pfs::cp {

struct Arguments {
  /// Binds the options to this object. After they are parsed, call interpret().
  void declare(base::Program& program);
  Result<void> interpret(const base::Program& program);
  /// The command that finishes a run that was cut short.
  [[nodiscard]] std::string continuation(std::span<const char* const> typed, bool creates_destination) const;

  std::string config;
  Rules rules;
  WriteOptions layout;
  ClientOptions client;
  bool force = false;
  bool timed = false;
  bool json = false;
  bool quiet = false;

 private:
  bool also_recursive_ = false;
  std::string strip_;
  std::string servers_;
  std::string copies_;
  std::string buffer_;
  std::string threads_ = "auto";
};

}  // namespace pfs::cp
