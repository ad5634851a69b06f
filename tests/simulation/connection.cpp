#include "simulation/connection.hpp"

namespace sim {

using bmi::Errc;
using method::Access;

// ---- The wire ----

void Connection::carry(Side from, std::size_t size, std::function<void()> arrival) {
  wires_[from].staged.push_back({size, std::move(arrival)});
}

void Connection::flush(Side from) {
  Wire& wire = wires_[from];
  const bool was_idle = wire.moving.empty();
  std::ranges::move(wire.staged, std::back_inserter(wire.moving));
  wire.staged.clear();
  if (!was_idle || wire.moving.empty() || std::exchange(wire.in_motion, true)) return;
  world_.after(fabric_.latency + world_.up_to(4 * fabric_.latency),
               [self = shared_from_this(), from] { self->move_next(from); });
}

void Connection::move_next(Side from) {
  Wire& wire = wires_[from];
  const auto again = [self = shared_from_this(), from] { self->move_next(from); };
  if (world_.now() < fabric_.silent_until) return world_.at(fabric_.silent_until, again);
  // Small units come in bunches.
  std::size_t moved = 0;
  for (const std::size_t bunch = world_.below(8 * kib); !wire.moving.empty() && moved <= bunch;) {
    const Unit unit = std::move(wire.moving.front());
    wire.moving.pop_front();
    moved += unit.size;
    if (is_live(other(from))) unit.arrival();
  }
  wire.in_motion = !wire.moving.empty();
  if (!wire.in_motion) return;
  world_.after(std::chrono::microseconds(wire.moving.front().size / fabric_.bytes_per_microsecond), again);
}

bool Connection::is_silent(Side from) const { return world_.now() < fabric_.silent_until || !is_live(other(from)); }

bool Connection::refuse(Side from) {
  wires_[from].refused = true;
  return false;
}

bool Connection::send_bulk(Side from, ConstBytes head, ConstBytes body) {
  const bool keeps_room = fabric_.frames_can_win && 2 * wires_[from].unpolled_bytes >= fabric_.buffer_bytes;
  return keeps_room ? refuse(from) : send(from, head, body);
}

bool Connection::send(Side from, ConstBytes head, ConstBytes body) {
  const std::size_t size = head.size() + body.size();
  require(size > 0 && size <= fabric_.frame_bytes, "the core sent a frame of {} bytes", size);
  Wire& wire = wires_[from];
  if (!has_room(from)) return refuse(from);
  wire.unpolled_bytes += size;
  std::vector<std::byte> frame(size);
  std::ranges::copy(body, std::ranges::copy(head, frame.begin()).out);
  auto deliver = [this, from, frame = std::move(frame)](method::LinkEvents& events) {
    events.on_frame(frame);
    wires_[from].unpolled_bytes -= frame.size();
    if (std::exchange(wires_[from].refused, false) && is_live(from)) {
      ends_[from].events.emplace_back(&method::LinkEvents::on_room);
    }
  };
  carry(from, size, [this, from, deliver = std::move(deliver)]() mutable {
    ends_[other(from)].events.emplace_back(std::move(deliver));
  });
  return true;
}

// ---- Bulk data ----

std::shared_ptr<Connection::Request> Connection::start(Side from, method::RequestId id, Access access,
                                                       std::span<const method::LocalSegment> local,
                                                       std::span<const method::RemoteSegment> remote) {
  auto request = std::make_shared<Request>(Request{id, {local.begin(), local.end()}, {remote.begin(), remote.end()}});
  for (const auto& [bytes, region] : local) {
    const auto pinned = ends_[from].regions.find(region);
    require(pinned != ends_[from].regions.end() && pinned->second.access == access && !pinned->second.revoked &&
                bytes.data() >= pinned->second.bytes.data() && bytes.end() <= pinned->second.bytes.end(),
            "a request uses memory that is not pinned for it");
    ++pinned->second.requests;
    request->size += bytes.size();
  }
  std::size_t remote_size = 0;
  for (const auto& segment : remote) remote_size += segment.size;
  require(request->size == remote_size && remote_size <= method::max_request_bytes &&
              std::max(local.size(), remote.size()) <= method::max_segments,
          "a request of {} bytes breaks the limits", request->size);
  return request;
}

void Connection::finish(Side from, const Request& request, bool whole) {
  if (!is_live(from)) return;
  ends_[from].events.emplace_back([this, from, id = request.id, local = request.local, whole](auto& events) {
    auto& regions = ends_[from].regions;
    for (const auto& segment : local) --regions.at(segment.region).requests;
    events.on_done(id, whole);
  });
}

Bytes Connection::exposed(Side side, const method::RemoteSegment& segment, Access access) {
  const auto found = ends_[side].regions.find(method::RegionId{segment.key});
  require(found != ends_[side].regions.end(), "a region was unpinned while the peer could still use its key");
  const Pinned& pinned = found->second;
  require(pinned.access == access && segment.address + segment.size <= pinned.bytes.size(),
          "a request left its region");
  return pinned.revoked ? Bytes{} : pinned.bytes.subspan(segment.address, segment.size);
}

void Connection::take_source(Request& write) {
  if (write.data) return;
  write.data.emplace().reserve(write.size);
  for (const auto& segment : write.local) {
    write.data->insert(write.data->end(), segment.bytes.begin(), segment.bytes.end());
  }
}

void Connection::write(Side from, method::RequestId request, std::span<const method::LocalSegment> source,
                       std::span<const method::RemoteSegment> target) {
  const auto write = start(from, request, Access::write_source, source, target);
  std::erase_if(writes_[from], [](const auto& earlier) { return earlier.expired(); });
  writes_[from].push_back(write);
  carry(from, write->size, [this, from, write] {
    take_source(*write);
    const std::byte* next = write->data->data();
    for (const auto& segment : write->remote) {
      const Bytes into = exposed(other(from), segment, Access::peer_writes);
      std::copy_n(next, into.size(), into.begin());
      next += segment.size;
    }
    // The writer may hear of it long after the receiver has.
    world_.after(world_.up_to(8 * fabric_.latency),
                 [self = shared_from_this(), from, write] { self->finish(from, *write, true); });
  });
}

void Connection::read(Side from, method::RequestId request, std::span<const method::LocalSegment> target,
                      std::span<const method::RemoteSegment> source) {
  const auto read = start(from, request, Access::read_target, target, source);
  const auto land = [this, from, read] {
    const bool whole = read->data->size() == read->size;
    read->data->resize(read->size, std::byte{0x55});
    const std::byte* next = read->data->data();
    for (const auto& [bytes, region] : read->local) {
      if (!ends_[from].regions.at(region).revoked) std::copy_n(next, bytes.size(), bytes.begin());
      next += bytes.size();
    }
    finish(from, *read, whole);
  };
  carry(from, 0, [this, from, read, land] {
    read->data.emplace().reserve(read->size);
    for (const auto& segment : read->remote) {
      const Bytes part = exposed(other(from), segment, Access::peer_reads);
      read->data->insert(read->data->end(), part.begin(), part.end());
    }
    // The answer does not wait for the other program to flush.
    Wire& back = wires_[other(from)];
    auto held = std::exchange(back.staged, {});
    carry(other(from), read->size, land);
    flush(other(from));
    back.staged = std::move(held);
  });
}

void Connection::revoke(Side side, method::RegionId region) {
  ends_[side].regions.at(region).revoked = true;
  for (const auto& pending : writes_[side]) {
    if (const auto write = pending.lock();
        write && std::ranges::count(write->local, region, &method::LocalSegment::region)) {
      take_source(*write);
    }
  }
}

// ---- Opening and closing ----

void Connection::open() {
  for (const Side side : {dialler, listener}) {
    if (is_live(side)) ends_[side].events.emplace_back(&method::LinkEvents::on_open);
  }
}

void Connection::fail(Side side, bmi::Error cause) {
  if (!is_live(side)) return;
  ends_[side].cause = cause;
  ends_[side].events.emplace_back([cause = std::move(cause)](auto& events) { events.on_failed(cause); });
}

void Connection::close(Side side, bool announced) {
  for (const auto& pending : writes_[side]) {
    const auto write = pending.lock();
    const auto in_use = [&](const auto& segment) { return ends_[side].regions.at(segment.region).requests > 0; };
    if (write && std::ranges::all_of(write->local, in_use)) take_source(*write);
  }
  ends_[side] = {.closed = true};
  Wire& wire = wires_[side];
  wire.staged.clear();
  wire.moving.resize(world_.below(wire.moving.size() + 1));
  if (!announced) return;
  carry(side, 0, [this, side] { fail(other(side), {Errc::peer_lost, "the other end closed the connection"}); });
  flush(side);
}

}  // namespace sim
