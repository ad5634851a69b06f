#include "download.hpp"

namespace pfs {

struct Reader::State {
  client::Connection& connection;
  std::string path;
  Entry entry;
  Progress progress;
  protocol::HoleMap holes{entry.size};
  std::uint64_t position = 0;
  std::uint64_t end = entry.size;
  std::optional<client::Download> download;

  [[nodiscard]] bool is_striped() const { return !entry.storage.layout.servers.empty(); }
  [[nodiscard]] std::uint64_t data_bytes() const {
    return entry.storage.bytes - entry.storage.holes * protocol::hole_bytes;
  }

  [[nodiscard]] Error at_offset(std::uint64_t stored_offset, const Error& error) const {
    return about(fmt::format("pfs:{}, at offset {}", path, holes.file_offset(stored_offset)), error);
  }

  /// A missing object is damage only if the name still leads to this version.
  [[nodiscard]] Error explain(std::uint64_t stored_offset, Error error) const {
    if (error.code == Errc::not_found) {
      const auto now = std::move(connection.look({&path, 1}, Contents::omit).front());
      const bool is_gone = !now && (now.error().code == Errc::not_found || now.error().code == Errc::not_directory);
      if (!now && !is_gone) return now.error();
      if (is_gone || now->id != entry.id) return changed();
      error.code = Errc::damaged;
    }
    return at_offset(stored_offset, error);
  }

  [[nodiscard]] Error changed() const {
    return fail(Errc::changed, "pfs:{}: it was replaced or removed while it was being read", path);
  }

  Result<void> load_contents() {
    if (entry.contents.empty() && entry.storage.bytes > 0) {
      auto now = std::move(connection.look({&path, 1}, Contents::include).front());
      if (!now) return now.error().code == Errc::not_found ? changed() : now.error();
      if (now->id != entry.id) return changed();
      entry.contents = std::move(now->contents);
    }
    if (entry.contents.size() == entry.storage.bytes && protocol::crc32c(entry.contents) == entry.storage.checksum)
      return {};
    const auto keeper = connection.keeper();
    TRY(keeper);
    return at_offset(0, connection.blame(*keeper, {Errc::damaged, "checksum mismatch in the namespace"}));
  }

  Result<void> load_holes() {
    std::vector<std::byte> list;
    if (is_striped()) {
      for (client::Download tail(connection, entry, data_bytes(), entry.storage.bytes);
           tail.position() < entry.storage.bytes;) {
        const auto piece = tail.next(max_file_bytes);
        if (!piece) return explain(tail.position(), piece.error());
        list.insert(list.end(), piece->begin(), piece->end());
      }
    }
    auto parsed = protocol::HoleMap::parse(
        is_striped() ? std::span(list) : std::span(entry.contents).subspan(data_bytes()), entry.size, data_bytes());
    if (!parsed) return client::about_path(path, {Errc::damaged, "its list of holes is malformed"});
    holes = *std::move(parsed);
    return {};
  }

  Result<bmi::ConstBytes> data_at(std::uint64_t stored_offset, std::uint64_t limit) {
    if (!is_striped()) return bmi::ConstBytes(entry.contents).subspan(stored_offset, limit);
    if (!download) download.emplace(connection, entry, stored_offset, holes.run_at(end).stored_offset);
    auto data = download->next(limit);
    if (data) return data;
    download.reset();
    return explain(stored_offset, data.error());
  }
};

Result<Reader> Client::read(std::string_view path, Progress progress) {
  const auto clean = protocol::normalise(path);
  TRY(clean);
  auto entry = std::move(state_->look({&*clean, 1}, Contents::include).front());
  TRY(entry);
  return read(*clean, *std::move(entry), std::move(progress));
}

Result<Reader> Client::read(std::string_view path, Entry entry, Progress progress) {
  auto clean = protocol::normalise(path);
  TRY(clean);
  if (entry.kind == Kind::directory) return refusal(Errc::is_directory, *clean);
  if (entry.kind == Kind::link) return client::about_path(*clean, {Errc::loop, "is a symbolic link"});
  if (!protocol::is_consistent(entry)) return client::about_path(*clean, {Errc::invalid_argument, "invalid entry"});
  TRY(state_->keeper());
  auto state =
      std::make_unique<Reader::State>(Reader::State{*state_, *std::move(clean), std::move(entry), std::move(progress)});
  if (!state->is_striped()) TRY(state->load_contents());
  if (state->entry.storage.holes > 0) TRY(state->load_holes());
  return Reader(std::move(state));
}

Reader::Reader(std::unique_ptr<State> state) : state_(std::move(state)) {}
Reader::Reader(Reader&& other) noexcept = default;
Reader& Reader::operator=(Reader&& other) noexcept = default;
Reader::~Reader() = default;

const Entry& Reader::entry() const { return state_->entry; }

void Reader::select(std::uint64_t offset, std::uint64_t size) {
  state_->download.reset();
  state_->position = std::min(offset, state_->entry.size);
  state_->end = state_->position + std::min(size, state_->entry.size - state_->position);
}

Result<Reader::Piece> Reader::next() {
  State& state = *state_;
  Piece piece{state.position};
  if (state.position == state.end) {
    state.download.reset();
    return piece;
  }
  const auto run = state.holes.run_at(state.position);
  piece.size = std::min(run.size, state.end - state.position);
  if (!run.is_hole) {
    const auto data = state.data_at(run.stored_offset, piece.size);
    TRY(data);
    piece.data = *data;
    piece.size = data->size();
  }
  state.position += piece.size;
  if (state.progress) state.progress(piece.size);
  return piece;
}

Result<std::size_t> Reader::read(std::uint64_t offset, bmi::Bytes room) {
  select(offset, room.size());
  for (std::size_t done = 0;;) {
    const auto piece = next();
    TRY(piece);
    if (piece->size == 0) return done;
    if (piece->data.empty()) std::ranges::fill(room.subspan(done, piece->size), std::byte{});
    std::ranges::copy(piece->data, room.subspan(done).begin());
    done += piece->size;
  }
}

}  // namespace pfs
