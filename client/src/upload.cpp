#include "upload.hpp"

#include <random>

namespace pfs::client {
namespace {

constexpr std::size_t default_stripe_servers = 64;

/// Neighbours from a random start, so that short files and narrow layouts spread over all servers.
std::vector<std::size_t> choose_servers(std::size_t available, std::size_t wanted) {
  std::random_device random;
  const std::size_t first = random() % available;
  std::vector<std::size_t> chosen(
      std::min({wanted > 0 ? wanted : default_stripe_servers, available, max_stripe_servers}));
  for (std::size_t index = 0; index < chosen.size(); ++index) chosen[index] = (first + index) % available;
  return chosen;
}

Bytes slots_in(const protocol::Pool::Lease& buffer) { return buffer.bytes().subspan(protocol::Write::slots_offset); }

}  // namespace

Result<std::unique_ptr<Upload>> Upload::begin(Connection& connection, const Place& place, const WriteOptions& options) {
  const Config& config = connection.config();
  const auto servers = choose_servers(config.servers.size(), options.servers);
  Layout layout{options.strip_bytes};
  for (const std::size_t server : servers) layout.servers.push_back(config.servers[server].name);
  const auto reply = connection.ask_keeper(protocol::Begin{place.path, layout.servers, place.directory_id()});
  TRY(reply);
  connection.cleaner().discard(reply->garbage);
  if (reply->outcome != Errc::ok) return Error{known(reply->outcome), std::string(words_for(reply->outcome))};
  return std::make_unique<Upload>(connection, *reply, std::move(layout), servers);
}

Upload::Upload(Connection& connection, const protocol::Begin::Reply& begun, Layout layout,
               const std::vector<std::size_t>& servers)
    : connection_(connection),
      transfer_(connection.begin_transfer()),
      file_(begun.file),
      begun_(begun.garbage.position),
      layout_(std::move(layout)),
      stripes_(layout_) {
  for (const std::size_t server : servers) columns_.push_back({server});
}

Upload::~Upload() {
  if (stage_ != Stage::committed) attempt([this] { abort(); });
}

void Upload::abort() {
  for (const Sent& sent : sent_) (void)sent.call->wait();  // Or a late write would bring its object back.
  // Once a commit has been sent, only the keeper knows whether the objects are garbage.
  connection_.cleaner().abort(file_, stage_ == Stage::committing ? Cleaner::Objects::discard : Cleaner::Objects::leave);
  if (stage_ == Stage::writing) connection_.cleaner().discard({{{file_, layout_.servers}}, begun_});
}

Result<Bytes> Upload::room() {
  const auto place = stripes_.place_of(stored_bytes_);
  Column& column = columns_[place.column];
  if (!column.buffer) {
    auto buffer = connection_.pool().take();
    TRY(buffer);
    column.buffer = *std::move(buffer);
  }
  const std::size_t within = column.filled % protocol::block_bytes;
  return slots_in(column.buffer)
      .subspan(column.filled / protocol::block_bytes * protocol::slot_bytes + within,
               std::min<std::uint64_t>(protocol::block_bytes - within, place.left_in_strip));
}

Result<void> Upload::advance(std::size_t bytes) {
  const std::uint16_t index = stripes_.place_of(stored_bytes_).column;
  Column& column = columns_[index];
  stored_bytes_ += bytes;
  column.filled += bytes;
  if (column.filled % protocol::block_bytes != 0) return {};
  close_last_block(index);
  return column.filled == protocol::chunk_blocks * protocol::block_bytes ? send(index) : Result<void>();
}

void Upload::close_last_block(std::uint16_t index) {
  Column& column = columns_[index];
  const std::size_t block = (column.filled - 1) / protocol::block_bytes;
  const Bytes slot =
      slots_in(column.buffer).first(protocol::with_checksums(column.filled)).subspan(block * protocol::slot_bytes);
  column.digest += protocol::close_slot({file_, index, column.first_block + block}, slot);
}

Result<void> Upload::send(std::uint16_t index) {
  while (sent_.size() >= connection_.window(layout_)) TRY(await_oldest());
  Column& column = columns_[index];
  const ConstBytes slots = slots_in(column.buffer).first(protocol::with_checksums(column.filled));
  const protocol::Write request{{file_, index, column.first_block}, column.confirmed_blocks, {slots}};
  const std::size_t size = protocol::encode(request, column.buffer.bytes());
  const std::uint64_t blocks = protocol::blocks_in(std::exchange(column.filled, 0));
  sent_.push_back({connection_.start(column.server, request.op, std::move(column.buffer), size), index, blocks});
  column.first_block += blocks;
  return {};
}

Result<void> Upload::await_oldest() {
  Sent sent = std::move(sent_.front());
  sent_.pop_front();
  const auto written = connection_.await<protocol::Write>(sent.call);
  if (!written && written.error().code == Errc::exists) {
    stage_ = Stage::collided;
    return Error{Errc::upload_lost, written.error().message};
  }
  TRY(written);
  columns_[sent.column].confirmed_blocks += sent.blocks;
  return {};
}

Result<void> Upload::seal() {
  for (std::size_t index = 0; index < columns_.size(); ++index) {
    const std::size_t filled = columns_[index].filled;
    if (filled % protocol::block_bytes != 0) close_last_block(static_cast<std::uint16_t>(index));
    if (filled > 0) TRY(send(static_cast<std::uint16_t>(index)));
  }
  while (!sent_.empty()) TRY(await_oldest());
  for (std::size_t index = 0; index < columns_.size(); ++index) {
    const protocol::Seal request{file_, stripes_.share_of(index, stored_bytes_), columns_[index].digest, begun_};
    if (request.data_bytes > 0) sent_.push_back({connection_.start(columns_[index].server, request), 0, 0});
  }
  for (; !sent_.empty(); sent_.pop_front()) TRY(connection_.await<protocol::Seal>(sent_.front().call));
  return {};
}

Result<void> Upload::commit(protocol::Edit edit, const Commit& send_edit) {
  edit.entry.id = file_;
  edit.entry.storage.layout = layout_;
  stage_ = Stage::committing;
  auto outcome = send_edit(std::move(edit));
  if (outcome) stage_ = Stage::committed;
  // The keeper has said that no commit of it was or will be made, and no longer knows its servers.
  if (!outcome && outcome.error().code == Errc::upload_lost) stage_ = Stage::writing;
  return outcome;
}

}  // namespace pfs::client
