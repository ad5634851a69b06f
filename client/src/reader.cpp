#include "client_state.hpp"
#include "download.hpp"

namespace pfs {
namespace {

/// The window bounds what is in flight. This only keeps the sums small.
constexpr std::uint64_t max_read_ahead_bytes = std::uint64_t{1} << 30U;

}  // namespace

struct Reader::State {
  Client::State& client;
  client::Connection* connection;  ///< The one that `download` belongs to.
  client::Place place;
  Entry entry;
  Progress progress;
  protocol::HoleMap holes{entry.size};
  std::uint64_t position = 0;
  std::uint64_t end = entry.size;
  std::uint64_t ahead_end = end;             ///< How far to read ahead: `end` or more.
  std::optional<std::uint64_t> last_offset;  ///< That of the last read().
  std::uint64_t sequential_bytes = 0;        ///< What read() has given since it last jumped.
  std::uint64_t sound_bytes = 0;             ///< All before this have been read, and were right.
  std::unique_ptr<client::Download> download;

  [[nodiscard]] bool is_striped() const { return !entry.storage.layout.servers.empty(); }
  [[nodiscard]] std::uint64_t data_bytes() const {
    return entry.storage.bytes - entry.storage.holes * protocol::hole_bytes;
  }

  void drop_download() {
    if (connection->is_inherited()) std::ignore = download.release();
    download.reset();
  }

  /// Runs `step` on this process's connection. After a failure the next step starts afresh.
  template <class Step>
  std::invoke_result_t<Step> guarded(const Step& step) {
    auto outcome = client.run([&](client::Connection& current) {
      if (connection != &current) drop_download();
      connection = &current;
      return step();
    });
    if (!outcome) drop_download();
    return outcome;
  }

  // ---- Failures ----

  [[nodiscard]] Error changed() const {
    return fail(Errc::changed, "pfs:{}: it was replaced or removed while it was being read", place.shown());
  }

  /// The entry that the name has now, if that is still this version.
  [[nodiscard]] Result<Entry> look_again(Contents contents) const {
    auto now = connection->look(place, contents);
    const bool is_gone = !now && (now.error().code == Errc::not_found || now.error().code == Errc::not_directory);
    if (is_gone || (now && now->id != entry.id)) return changed();
    return now;
  }

  void mark_damaged(bool is_damaged) {
    entry.known_damaged = is_damaged;
    (void)connection->change(
        place, {.action = protocol::Action::mark_damaged, .entry = {.id = entry.id, .known_damaged = is_damaged}});
  }

  /// Names the file and the offset. Damage is also recorded in the namespace, so that a sync copies the file again.
  [[nodiscard]] Error explain(std::uint64_t stored_offset, Error error) {
    if (error.code == Errc::not_found) {  // A missing object is damage only if the name still leads to this version.
      TRY(look_again(Contents::omit));
      error.code = Errc::damaged;
    }
    if (error.code == Errc::damaged && !entry.known_damaged) {
      mark_damaged(true);
    }
    return about(fmt::format("pfs:{}, at offset {}", place.shown(), holes.file_offset(stored_offset)), error);
  }

  // ---- Opening ----

  Result<void> load_contents() {
    if (entry.contents.empty() && entry.storage.bytes > 0) {
      auto now = look_again(Contents::include);
      TRY(now);
      entry.contents = std::move(now->contents);
    }
    if (entry.contents.size() == entry.storage.bytes && protocol::crc32c(entry.contents) == entry.storage.checksum)
      return {};
    const auto keeper = connection->keeper();
    TRY(keeper);
    return explain(0, connection->blame(*keeper, {Errc::damaged, "checksum mismatch in the namespace"}));
  }

  Result<void> load_holes() {
    std::vector<std::byte> list;
    if (is_striped()) {
      client::Download tail(*connection, entry);
      for (tail.select(data_bytes(), entry.storage.bytes); tail.position() < entry.storage.bytes;) {
        const auto piece = tail.next(max_file_bytes);
        if (!piece) return explain(tail.position(), piece.error());
        list.insert(list.end(), piece->begin(), piece->end());
      }
    }
    auto parsed = protocol::HoleMap::parse(
        is_striped() ? std::span(list) : std::span(entry.contents).subspan(data_bytes()), entry.size, data_bytes());
    if (!parsed) return client::about_path(place.shown(), {Errc::damaged, "its list of holes is malformed"});
    holes = *std::move(parsed);
    return {};
  }

  static Result<Reader> open(Client::State& client, client::Connection& connection, client::Place place, Entry entry,
                             Progress progress) {
    if (entry.kind == Kind::directory) return refusal(Errc::is_directory, place.shown());
    if (entry.kind == Kind::link) return client::about_path(place.shown(), {Errc::loop, "is a symbolic link"});
    if (!protocol::is_consistent(entry)) {
      return client::about_path(place.shown(), {Errc::invalid_argument, "invalid entry"});
    }
    TRY(connection.keeper());
    auto state =
        std::make_unique<State>(State{client, &connection, std::move(place), std::move(entry), std::move(progress)});
    if (!state->is_striped()) TRY(state->load_contents());
    if (state->entry.storage.holes > 0) TRY(state->load_holes());
    return Reader(std::move(state));
  }

  // ---- Reading ----

  void select(std::uint64_t offset, std::uint64_t size) {
    position = std::min(offset, entry.size);
    end = position + std::min(size, entry.size - position);
  }

  Result<bmi::ConstBytes> data_at(std::uint64_t stored_offset, std::uint64_t limit) {
    if (!is_striped()) return bmi::ConstBytes(entry.contents).subspan(stored_offset, limit);
    if (!download) {
      TRY(connection->keeper());  // A forked child's connection does not know the file system yet.
      download = std::make_unique<client::Download>(*connection, entry);
    }
    download->select(stored_offset, holes.run_at(ahead_end).stored_offset);
    auto data = download->next(limit);
    if (data) return data;
    return explain(stored_offset, data.error());
  }

  /// `position` is short of `end`.
  Result<Piece> next() {
    const auto run = holes.run_at(position);
    Piece piece{position, std::min(run.size, end - position)};
    if (!run.is_hole) {
      const auto data = data_at(run.stored_offset, piece.size);
      TRY(data);
      piece.data = *data;
      piece.size = data->size();
    }
    if (progress) progress(piece.size);
    if (position <= sound_bytes) sound_bytes = std::max(sound_bytes, position + piece.size);
    if (entry.known_damaged && sound_bytes == entry.size) mark_damaged(false);  // Its right disk is back, say.
    position += piece.size;
    return piece;
  }

  // The read-ahead is up to twice what has been read in order, so a reader that stops wastes little. It grows in
  // lumps, so that its requests are large.
  Result<std::size_t> read(std::uint64_t offset, bmi::Bytes room) {
    const bool is_sequential = last_offset && offset >= *last_offset && offset <= end + protocol::block_bytes;
    select(offset, room.size());
    sequential_bytes = is_sequential ? std::min(sequential_bytes + (end - position), max_read_ahead_bytes) : 0;
    if (!is_sequential || ahead_end < end + sequential_bytes) {
      ahead_end = std::min(end + 2 * sequential_bytes, entry.size);
    }
    last_offset = offset;
    std::size_t done = 0;
    while (position < end) {
      const auto piece = next();
      TRY(piece);
      if (piece->data.empty()) std::ranges::fill(room.subspan(done, piece->size), std::byte{});
      std::ranges::copy(piece->data, room.subspan(done).begin());
      done += piece->size;
    }
    // A program may hold thousands of readers for a read now and then, and those keep no buffer.
    if (!is_sequential || end == entry.size) drop_download();
    return done;
  }
};

Result<Reader> Client::read(std::string_view path, Progress progress) {
  return state_->run([&](client::Connection& connection) -> Result<Reader> {
    auto place = client::place_in(Directory::root(), path);
    TRY(place);
    auto entry = connection.look(*place, Contents::include);
    TRY(entry);
    return Reader::State::open(*state_, connection, *std::move(place), *std::move(entry), std::move(progress));
  });
}

Result<Reader> Client::read(std::string_view path, Entry entry, Progress progress) {
  return state_->run([&](client::Connection& connection) -> Result<Reader> {
    auto place = client::place_in(Directory::root(), path);
    TRY(place);
    return Reader::State::open(*state_, connection, *std::move(place), std::move(entry), std::move(progress));
  });
}

Result<Reader> Client::read(const Directory& directory, Entry entry, Progress progress) {
  return state_->run([&](client::Connection& connection) -> Result<Reader> {
    auto place = client::place_in(directory, entry.name);
    TRY(place);
    return Reader::State::open(*state_, connection, *std::move(place), std::move(entry), std::move(progress));
  });
}

Reader::Reader(std::unique_ptr<State> state) : state_(std::move(state)) {}
Reader::Reader(Reader&& other) noexcept = default;

Reader& Reader::operator=(Reader&& other) noexcept {
  if (state_) state_->drop_download();
  state_ = std::move(other.state_);
  return *this;
}

Reader::~Reader() {
  if (state_) state_->drop_download();
}

const Entry& Reader::entry() const { return state_->entry; }

void Reader::select(std::uint64_t offset, std::uint64_t size) {
  state_->drop_download();
  state_->select(offset, size);
  state_->ahead_end = state_->end;
  state_->last_offset.reset();
}

Result<Reader::Piece> Reader::next() {
  if (state_->position < state_->end) return state_->guarded([this] { return state_->next(); });
  state_->drop_download();
  return Piece{state_->position};
}

Result<std::size_t> Reader::read(std::uint64_t offset, bmi::Bytes room) {
  return state_->guarded([&] { return state_->read(offset, room); });
}

}  // namespace pfs
