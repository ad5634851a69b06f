// Posts to an Engine as a Context does: one buffer goes by the short way if it can.
#pragma once

#include "api/engine.hpp"

namespace test {

inline bmi::Result<bmi::OpId> post(bmi::core::Engine& engine, bmi::core::Op::Kind kind, bmi::PeerId peer, bmi::Tag tag,
                                   std::span<const bmi::Bytes> list, const bmi::PostOptions& how) {
  using Kind = bmi::core::Op::Kind;
  if (list.size() != 1) return engine.post(kind, peer, tag, list, how);
  const bmi::core::Op* op = nullptr;
  switch (kind) {
    case Kind::send: op = engine.try_post<Kind::send>(peer, tag, list[0], how); break;
    case Kind::unexpected: op = engine.try_post<Kind::unexpected>(peer, tag, list[0], how); break;
    case Kind::receive: op = engine.try_post<Kind::receive>(peer, tag, list[0], how); break;
    default: break;
  }
  return op != nullptr ? op->id : engine.post(kind, peer, tag, bmi::ConstBytes(list[0]), how);
}

}  // namespace test
