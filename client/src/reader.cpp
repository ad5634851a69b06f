#include "client_state.hpp"
#include "copy_check.hpp"
#include "file_view.hpp"
#include "parts.hpp"

namespace pfs {
namespace {

/// The map of a file with no more extents than this comes whole when it is opened.
constexpr std::uint64_t extents_at_opening = 32;

}  // namespace

struct Reader::State {
  Client::State& client;
  std::string shown;
  Entry entry;
  Progress progress;
  std::uint64_t position = 0;
  std::uint64_t end = entry.size;
  std::uint64_t sound_bytes = 0;  ///< All before this have been read, and were right.
  std::unique_ptr<client::FileView> view{};
  /// For the Reader of a part. It hears of each piece, and may end the reading.
  std::function<Result<void>(std::uint64_t bytes)> on_piece{};

  void drop_view() {
    if (view && view->connection().is_inherited()) std::ignore = view.release();
    view.reset();
  }

  [[nodiscard]] bool is_at_hand() const {
    const Storage& storage = entry.storage;
    return storage.extents == 0 && entry.contents.size() == storage.bytes && storage.bytes <= entry.size &&
           protocol::crc32c(entry.contents) == storage.checksum;
  }

  Result<void> open_view(client::Connection& connection) {
    drop_view();
    auto opened = std::make_unique<client::FileView>(connection, entry.id, shown, entry.version);
    if (is_at_hand()) {
      opened->open_at_hand(entry);
    } else {
      const std::uint64_t extents = std::max(entry.storage.extents, extents_at_opening);
      TRY(opened->open(extents == extents_at_opening ? entry.size : entry.size / extents * extents_at_opening));
      if (opened->node().size != entry.size)
        return client::about_path(shown, {Errc::invalid_argument, "invalid entry"});
    }
    view = std::move(opened);
    return {};
  }

  /// Runs `step` with a view on this process's connection.
  template <class Step>
  std::invoke_result_t<Step> guarded(const Step& step) {
    return client.run([&](client::Connection& current) -> std::invoke_result_t<Step> {
      if (!view || &view->connection() != &current) TRY(open_view(current));
      auto outcome = step();
      entry.known_damaged = view->node().known_damaged;
      return outcome;
    });
  }

  void rest() const {
    if (view && !view->connection().is_inherited()) view->rest();
  }

  void note(const Piece& piece) {
    if (progress) progress(piece.size);
    position = piece.offset + piece.size;
    if (piece.offset <= sound_bytes) sound_bytes = std::max(sound_bytes, position);
    // Its right disk is back, say.
    if (view->node().known_damaged && sound_bytes == entry.size) view->mark_damaged(false);
  }

  void select(std::uint64_t offset, std::uint64_t size) {
    position = std::min(offset, entry.size);
    end = position + std::min(size, entry.size - position);
  }

  /// One thread's share of the parts goes through a Reader of its own.
  Result<void> read_parts(client::Parts& parts, const std::function<Result<void>(Reader&)>& use, bool is_caller) const {
    auto own = std::make_unique<State>(State{client, shown, entry, {}});
    own->on_piece = [&](std::uint64_t bytes) { return parts.advance(bytes, is_caller); };
    Reader reader(std::move(own));
    while (const auto part = parts.next()) {
      reader.select(part->offset, part->size);
      TRY(use(reader));
    }
    return {};
  }

  Result<void> read_in_parts(client::Parts& parts, const std::function<Result<void>(Reader&)>& use) {
    rest();
    TRY(parts.run([&](bool is_caller) { return read_parts(parts, use, is_caller); }));
    position = end;
    return {};
  }

  static Result<Reader> open(Client::State& client, client::Connection& connection, const client::Place& place,
                             Entry entry, Progress progress) {
    if (entry.kind == Kind::directory) return refusal(Errc::is_directory, place.shown());
    if (entry.kind == Kind::link) return client::about_path(place.shown(), {Errc::loop, "is a symbolic link"});
    if (is_special(entry.kind)) return client::about_path(place.shown(), client::holds_no_data());
    if (entry.size > max_file_bytes)
      return client::about_path(place.shown(), {Errc::invalid_argument, "invalid entry"});
    Reader reader(std::make_unique<State>(State{client, place.shown(), std::move(entry), std::move(progress)}));
    TRY(reader.state_->open_view(connection));
    return reader;
  }
};

Result<Reader> Client::read(std::string_view path, Progress progress) {
  return state_->run([&](client::Connection& connection) -> Result<Reader> {
    const auto place = client::place_in(Directory::root(), path);
    TRY(place);
    for (int tries = 1;; ++tries) {
      auto entry = connection.look(*place, Contents::include);
      TRY(entry);
      auto reader = Reader::State::open(*state_, connection, *place, *std::move(entry), progress);
      if (reader || reader.error().code != Errc::changed || tries == client::max_opening_tries) return reader;
    }
  });
}

Result<Reader> Client::read(std::string_view path, Entry entry, Progress progress) {
  return state_->run([&](client::Connection& connection) -> Result<Reader> {
    const auto place = client::place_in(Directory::root(), path);
    TRY(place);
    return Reader::State::open(*state_, connection, *place, std::move(entry), std::move(progress));
  });
}

Result<Reader> Client::read(const Directory& directory, Entry entry, Progress progress) {
  return state_->run([&](client::Connection& connection) -> Result<Reader> {
    const auto place = client::place_in(directory, entry.name);
    TRY(place);
    return Reader::State::open(*state_, connection, *place, std::move(entry), std::move(progress));
  });
}

Reader::Reader(std::unique_ptr<State> state) : state_(std::move(state)) {}
Reader::Reader(Reader&& other) noexcept = default;

Reader& Reader::operator=(Reader&& other) noexcept {
  if (state_) state_->drop_view();
  state_ = std::move(other.state_);
  return *this;
}

Reader::~Reader() {
  if (state_) state_->drop_view();
}

const Entry& Reader::entry() const { return state_->entry; }

void Reader::select(std::uint64_t offset, std::uint64_t size) {
  state_->rest();
  state_->select(offset, size);
}

Result<Reader::Piece> Reader::next() {
  State& state = *state_;
  if (state.position >= state.end) {
    state.rest();
    return Piece{state.position};
  }
  return state.guarded([&]() -> Result<Piece> {
    auto piece = state.view->next(state.position, state.end, state.end);
    TRY(piece);
    state.note(*piece);
    if (state.on_piece) TRY(state.on_piece(piece->size));
    return piece;
  });
}

Result<void> Reader::read_in_parts(const std::function<Result<void>(Reader& part)>& use) {
  State& state = *state_;
  // Only a reader that has seen all of a file can tell that it is damaged no more.
  const std::uint64_t bytes = state.entry.known_damaged || state.on_piece ? 0 : state.end - state.position;
  return state.client.run([&](client::Connection& connection) {
    client::Parts parts(connection, {state.position, bytes}, state.progress);
    return parts.threads() > 1 ? state.read_in_parts(parts, use) : use(*this);
  });
}

Result<std::size_t> Reader::read(std::uint64_t offset, bmi::Bytes room) {
  State& state = *state_;
  state.select(offset, room.size());
  return state.guarded([&] { return state.view->read(offset, room, [&](const Piece& piece) { state.note(piece); }); });
}

Result<bool> Reader::holds(std::uint64_t offset, bmi::ConstBytes data) {
  return state_->guarded([&] { return state_->view->holds(offset, data); });
}

Result<std::uint64_t> Reader::check_copies() {
  if (state_->entry.storage.layout.servers.empty()) return 0;
  return state_->guarded([&]() -> Result<std::uint64_t> {
    auto found = client::check_copies(state_->view->connection(), state_->entry.id);
    return found ? found : client::about_path(state_->shown, found.error());
  });
}

}  // namespace pfs
