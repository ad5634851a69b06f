// An HCA, as far as the registration cache knows one.
#pragma once

#include <bmi/result.hpp>
#include <string>

#include "ib/memory/ranges.hpp"

namespace bmi::ib {

/// What a registration allows, besides being read by the local HCA.
struct Rights {
  bool local_write = false;
  bool remote_read = false;
  bool remote_write = false;

  friend auto operator<=>(const Rights&, const Rights&) = default;
};

class Registrar {
 public:
  struct Keys {
    void* handle = nullptr;
    std::uint32_t local = 0;
    std::uint32_t remote = 0;
  };

  [[nodiscard]] virtual const std::string& name() const = 0;
  /// The error is an errno value.
  virtual Result<Keys, int> add(Range pages, Rights rights) = 0;
  virtual void remove(const Keys& keys) = 0;

 protected:
  ~Registrar() = default;
};

/// What a registration covers, or what a transfer needs one to.
struct Coverage {
  Registrar* registrar = nullptr;
  Rights rights;
  Range pages;
};

}  // namespace bmi::ib
