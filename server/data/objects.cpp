#include "objects.hpp"

#include <charconv>
#include <protocol/fail.hpp>

#include "object_reader.hpp"

namespace pfs::server {
namespace {

using protocol::block_bytes;
using protocol::ObjectId;
using protocol::slot_bytes;

/// Any more wait for the next start. They are empty.
constexpr std::size_t max_strays = 1024;

std::optional<ObjectId> id_of(const std::string& name) {
  std::uint64_t segment = 0;
  std::uint32_t generation = 0;
  const char* const end = name.data() + name.size();
  const char* const dash = std::from_chars(name.data(), end, segment, 16).ptr;
  if (dash != end) std::from_chars(dash + 1, end, generation);
  const ObjectId id{protocol::SegmentId{segment}, generation};
  return name == to_string(id) ? std::optional(id) : std::nullopt;
}

std::size_t folder_of(ObjectId id) { return protocol::mix(static_cast<std::uint64_t>(id.segment)) & 0xffU; }
std::string folder_path(std::size_t folder) { return fmt::format("objects/{:02x}", folder); }
std::string sealed_path(ObjectId id) { return folder_path(folder_of(id)) + "/" + to_string(id); }
std::string incoming_path(ObjectId id) { return "incoming/" + to_string(id); }

Error unreadable_range() { return {Errc::protocol, "a read is empty, too long or past the end of its object"}; }

/// The sum of the slots' terms, if each is sound.
Result<std::uint64_t> check_slots(protocol::BlockAddress address, ConstBytes slots) {
  std::uint64_t digest = 0;
  for (; !slots.empty(); ++address.block) {
    const ConstBytes slot = slots.first(std::min(slots.size(), slot_bytes));
    const auto term = check_slot(address, slot);
    if (!term) return fail(Errc::damaged, "block {} of its object was damaged in transit", address.block);
    digest += *term;
    slots = slots.subspan(slot.size());
  }
  return digest;
}

/// The digest of a sealed object, from the checksums that it holds.
Result<std::uint64_t> stored_digest(File& object, std::uint64_t data_bytes) {
  const std::uint64_t length = protocol::with_checksums(data_bytes);
  std::uint64_t digest = 0;
  for (std::uint64_t block = 0; block < protocol::blocks_in(data_bytes); ++block) {
    std::array<std::byte, protocol::checksum_bytes> checksum{};
    TRY(object.read(std::min(length, (block + 1) * slot_bytes) - checksum.size(), checksum));
    digest += protocol::term_of(block, protocol::decode<std::uint32_t>(checksum).value_or(0));
  }
  return digest;
}

}  // namespace

Result<void> Objects::start() {
  TRY(disk_.make_directory("incoming"));
  TRY(disk_.make_directory("objects"));
  TRY(disk_.sync_directory("."));
  const auto names = disk_.list("incoming");
  TRY(names);
  for (const std::string& name : *names) {
    if (const auto file = id_of(name)) TRY(disk_.remove(incoming_path(*file)));
  }
  return {};
}

Result<std::shared_ptr<Unsealed>> Objects::find_or_create(ConnectionId connection, const protocol::Write& request) {
  const ObjectId id = request.object;
  std::unique_lock lock(mutex_);
  if (const auto found = unsealed_.find(id); found != unsealed_.end()) {
    if (found->second->owner != connection) {
      by_owner_[connection].insert(id);
      disown(std::exchange(found->second->owner, connection), id);
    }
    return found->second;
  }
  if (request.confirmed_blocks > 0 || !removals_.allows(id, request.permit)) return upload_lost();
  if (const auto held = by_owner_.find(connection);
      held != by_owner_.end() && held->second.size() >= max_unsealed_per_connection) {
    return fail(Errc::limit, "a client writes at most {} objects at once", max_unsealed_per_connection);
  }
  lock.unlock();
  if (disk_.open(sealed_path(id))) return fail(Errc::exists, "{} is sealed already", sealed_path(id));
  // A small object is likelier to be read soon, and has little to gain.
  const bool is_large = blocks_of(request) == protocol::chunk_blocks;
  auto file = disk_.create(incoming_path(id), is_large ? Caching::direct : Caching::usual);
  TRY(file);
  auto object = std::make_shared<Unsealed>(connection, *std::move(file));
  lock.lock();
  if (!removals_.allows(id, request.permit)) {
    if (strays_.size() < max_strays) strays_.insert(id);
    lock.unlock();
    if (disk_.remove(incoming_path(id))) forget_stray(id);
    return upload_lost();
  }
  by_owner_[connection].insert(id);
  return unsealed_[id] = std::move(object);
}

void Objects::forget_stray(ObjectId id) {
  const std::scoped_lock lock(mutex_);
  strays_.erase(id);
}

void Objects::remove_a_stray() {
  std::unique_lock lock(mutex_);
  if (strays_.empty()) return;
  const ObjectId id = *strays_.begin();
  lock.unlock();
  if (disk_.remove(incoming_path(id))) forget_stray(id);
}

void Objects::disown(ConnectionId owner, ObjectId id) {
  const auto held = by_owner_.find(owner);
  if (held == by_owner_.end()) return;
  held->second.erase(id);
  if (held->second.empty()) by_owner_.erase(held);
}

std::shared_ptr<Unsealed> Objects::take(ObjectId id) {
  const std::scoped_lock lock(mutex_);
  const auto node = unsealed_.extract(id);
  if (!node) return nullptr;
  disown(node.mapped()->owner, id);
  return node.mapped();
}

bool Objects::is_being_written(ObjectId id) {
  const std::scoped_lock lock(mutex_);
  const auto found = unsealed_.find(id);
  return found != unsealed_.end() && found->second->is_being_written();
}

Result<void> Objects::write(ConnectionId connection, const protocol::Write& request,
                            const std::function<void()>& let_next_start) {
  const ConstBytes slots = request.slots.bytes;
  const std::uint64_t first = request.first_block;
  const std::uint64_t blocks = blocks_of(request);
  if (blocks == 0 || blocks > protocol::chunk_blocks || first > protocol::max_object_blocks - blocks) {
    return Error{Errc::protocol, "a write is empty, too long or past the largest object"};
  }
  const auto digest = check_slots({request.object.segment, request.column, first}, slots);
  TRY(digest);
  const auto found = find_or_create(connection, request);
  TRY(found);
  return (*found)->write(request, *digest, let_next_start);
}

Result<void> Objects::publish(Unsealed& object, const protocol::Seal& request) {
  TRY(object.sync_whole(request));
  const std::size_t folder = folder_of(request.object);
  if (!folder_is_durable_.at(folder)) {
    TRY(disk_.make_directory(folder_path(folder)));
    TRY(disk_.sync_directory("objects"));
    folder_is_durable_.at(folder) = true;
  }
  if (const auto moved = disk_.rename(incoming_path(request.object), sealed_path(request.object)); !moved) {
    return moved.error().code == Errc::not_found ? upload_lost() : moved.error();
  }
  return {};
}

Objects::RecentSeal& Objects::recent_seal(ObjectId id) {
  return recent_seals_.at(static_cast<std::uint64_t>(id.segment) % recent_seals_.size());
}

Result<void> Objects::check_repeat(File& sealed, const protocol::Seal& request) {
  std::unique_lock lock(mutex_);
  const RecentSeal recent = recent_seal(request.object);
  lock.unlock();
  const auto digest = recent.id == request.object ? recent.digest : stored_digest(sealed, request.data_bytes);
  TRY(digest);
  if (*digest == request.digest) return {};
  return fail(Errc::exists, "{} is sealed already, with other bytes", sealed_path(request.object));
}

Result<void> Objects::seal(const protocol::Seal& request) {
  if (protocol::blocks_in(request.data_bytes) > protocol::max_object_blocks) {
    return Error{Errc::protocol, "a seal is past the largest object"};
  }
  if (is_being_written(request.object)) return Error{Errc::again, "a write to its object is still under way"};
  const auto object = take(request.object);
  const auto earlier = open_sealed(request.object, request.data_bytes);
  Result<void> outcome;
  if (!earlier && earlier.error().code != Errc::not_found) {
    outcome = earlier.error();
  } else if (!earlier) {
    outcome = object ? publish(*object, request) : upload_lost();
  } else {
    outcome = check_repeat(**earlier, request);
  }
  if (object && (earlier || !outcome)) (void)disk_.remove(incoming_path(request.object));
  TRY(outcome);
  outcome = disk_.sync_directory(folder_path(folder_of(request.object)));
  // After a failed sync, a second may succeed with nothing written. So no repeat may find this object.
  if (!outcome && !earlier) (void)disk_.remove(sealed_path(request.object));
  TRY(outcome);
  const std::scoped_lock lock(mutex_);
  recent_seal(request.object) = {request.object, request.digest};
  return {};
}

Result<std::unique_ptr<File>> Objects::open_sealed(ObjectId id, std::uint64_t data_bytes, Caching caching) {
  auto opened = disk_.open(sealed_path(id), caching);
  if (!opened && opened.error().code == Errc::not_found) return fail(Errc::not_found, "{} is missing", sealed_path(id));
  TRY(opened);
  const auto size = (*opened)->size();
  TRY(size);
  if (*size == protocol::with_checksums(data_bytes)) return opened;
  return fail(Errc::damaged, "{} holds {} bytes and should hold {}", sealed_path(id), *size,
              protocol::with_checksums(data_bytes));
}

/// Whether its chunk has lately been read before.
bool Objects::note_read(const protocol::ObjectRange& range) {
  const std::uint64_t object =
      protocol::mix(static_cast<std::uint64_t>(range.object.segment)) + range.object.generation;
  const std::uint64_t hash = protocol::mix(protocol::mix(object) + range.first_block() / protocol::chunk_blocks);
  const auto mark = static_cast<std::uint32_t>(hash >> 32U);
  return recent_reads_[hash % recent_reads_.size()].exchange(mark, std::memory_order_relaxed) == mark;
}

// Most bytes are read once, and would only push others out of the page cache. Those that are read again go into it.
Result<protocol::Read::Reply> Objects::read(const protocol::ObjectRange& range, Bytes room) {
  if (!is_readable(range, protocol::chunk_blocks)) return unreadable_range();
  const bool is_direct = suits_direct_read(range, room) && !note_read(range);
  const auto file = open_sealed(range.object, range.object_bytes, is_direct ? Caching::direct : Caching::usual);
  TRY(file);
  return is_direct ? read_pages(**file, range, room) : read_range(**file, range, room);
}

Result<void> Objects::check_blocks(const protocol::ObjectRange& range, const std::function<void(ConstBytes)>& use) {
  if (!is_readable(range, protocol::Digest::max_bytes / block_bytes + 1)) return unreadable_range();
  const auto file = open_sealed(range.object, range.object_bytes);
  TRY(file);
  return check_range(**file, range, use);
}

Result<protocol::Hash> Objects::hash(const protocol::ObjectRange& range) {
  protocol::Hasher hasher;
  TRY(check_blocks(range, [&](ConstBytes data) { hasher.add(data); }));
  return hasher.finish();
}

Result<void> Objects::verify(const protocol::ObjectRange& range) {
  return check_blocks(range, [](ConstBytes /*data*/) {});
}

protocol::Permit Objects::permit() {
  const std::scoped_lock lock(mutex_);
  return removals_.permit();
}

// In this order, a seal that is under way either fails to move its object, or has moved it to where it is removed next.
Result<void> Objects::discard(std::span<const ObjectId> ids, protocol::Discard::Reply& reply) {
  std::set<std::size_t> changed_folders;
  for (const ObjectId id : ids) {
    {
      const std::scoped_lock lock(mutex_);
      removals_.add(id);
    }
    take(id);
    auto removed = disk_.remove(incoming_path(id));
    if (removed) removed = disk_.remove(sealed_path(id));
    if (removed) {
      changed_folders.insert(folder_of(id));
      continue;
    }
    if (reply.kept.empty()) reply.why = removed.error().message;
    reply.kept.push_back(id);
  }
  for (const std::size_t folder : changed_folders) {
    const auto synced = disk_.sync_directory(folder_path(folder));
    if (!synced && synced.error().code != Errc::not_found) return synced;
  }
  return {};
}

Result<protocol::Objects::Reply> Objects::list(protocol::Objects::Cursor cursor) {
  // incoming/ comes first, so an object that is sealed meanwhile is not missed.
  protocol::Objects::Reply reply;
  for (; cursor.folder <= folders; cursor = {static_cast<std::uint16_t>(cursor.folder + 1)}) {
    const std::string path = cursor.folder == 0 ? "incoming" : folder_path(cursor.folder - 1U);
    const auto names = disk_.list(path);
    TRY(names);
    std::set<ObjectId> ids;
    for (const std::string& name : *names) {
      if (const auto id = id_of(name); id && *id > cursor.after) ids.insert(*id);
    }
    for (const ObjectId id : ids) {
      if (reply.objects.size() == protocol::max_items) return protocol::Objects::Reply{reply.objects, true, cursor};
      const auto opened = disk_.open(fmt::format("{}/{}", path, to_string(id)));
      const auto size = opened ? (*opened)->size() : opened.error();
      reply.objects.push_back({id, size ? *size : 0});
      cursor.after = id;
    }
  }
  return reply;
}

void Objects::end_connection(ConnectionId connection) {
  std::unique_lock lock(mutex_);
  const auto left = by_owner_.extract(connection);
  lock.unlock();
  if (!left) return;
  for (const ObjectId id : left.mapped()) {
    if (take(id)) (void)disk_.remove(incoming_path(id));
  }
}

}  // namespace pfs::server
