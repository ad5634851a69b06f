// The words for a get or a put that the owner of the memory has refused.
#pragma once

#include <base/fail.hpp>

#include "runtime/operations.hpp"
#include "wire/frames.hpp"

namespace bmi::core {

[[nodiscard, gnu::cold]] inline Error denied(const Op& op, wire::Outcome why, const std::string& owner) {
  const bool is_get = op.kind == Op::Kind::get;
  switch (why) {
    case wire::Outcome::out_of_range:
      return base::fail(Errc::denied, "{} bytes at offset {} do not lie in the memory that {} exposed", op.size,
                        op.one_sided.offset, owner);
    case wire::Outcome::not_permitted:
      return base::fail(Errc::denied, "{} exposed that memory only for {}", owner, is_get ? "writing" : "reading");
    case wire::Outcome::not_exposed:
      return base::fail(Errc::denied,
                        "{} exposes no memory to us under that token: it has ended, or was for another peer", owner);
    default:
      return base::fail(Errc::unreachable, "{} gave up the {}, as its bytes did not cross", owner,
                        is_get ? "get" : "put");
  }
}

}  // namespace bmi::core
