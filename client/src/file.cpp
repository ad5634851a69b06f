#include "client_state.hpp"
#include "file_view.hpp"
#include "write_stream.hpp"

namespace pfs {

struct File::State {
  State(client::Connection& opened, const client::Place& place, FileId id, rpc::Duration lifetime)
      : connection(opened),
        shown(place.shown()),
        name(protocol::name_of(place.path)),
        file(id),
        cache_time(lifetime),
        view(opened, id, shown) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    client::attempt([this] { (void)guarded([this] { return flush(); }); });
  }

  client::Connection& connection;
  std::string shown;
  std::string name;
  FileId file;
  rpc::Duration cache_time;
  client::FileView view;
  std::optional<rpc::Instant> asked_at;       ///< When the view was last known to be right, if it may still be.
  std::optional<client::WriteStream> stream;  ///< The writes since the last sync,
  std::uint64_t written_start = 0;            ///< which lie between these two.
  std::uint64_t written_end = 0;
  std::optional<Error> failure;

  template <class Step>
  std::invoke_result_t<Step> guarded(const Step& step) {
    return client::catching([&]() -> std::invoke_result_t<Step> {
      if (connection.is_inherited()) return client::belongs_to_parent();
      if (failure) return *failure;
      return step();
    });
  }

  [[nodiscard]] Error explain(const Error& error) const {
    const bool is_gone = error.code == Errc::not_found;
    return client::about_path(shown,
                              is_gone ? Error{Errc::changed, "it was removed, and our lease on it ran out"} : error);
  }

  /// Runs a step of the stream, whose failure loses writes that have been accepted.
  template <class Step>
  Result<void> on_stream(const Step& step) {
    failure = out_of_memory();  // This stands if the step throws.
    asked_at.reset();
    const auto outcome = step();
    failure = outcome ? std::nullopt : std::optional(explain(outcome.error()));
    if (!failure) return {};
    stream.reset();
    return *failure;
  }

  [[nodiscard]] client::WriteStream::Options stream_options() const {
    return {view.node().striping, [id = file] { return Result<FileId>(id); }};
  }

  Result<void> write(std::uint64_t offset, bmi::ConstBytes data) {
    if (offset > max_file_bytes || data.size() > max_file_bytes - offset) return too_large();
    if (data.empty()) return {};
    if (!stream) {
      std::vector<std::string> servers = view.node().servers;
      stream.emplace(connection, stream_options());
      stream->placer().prefer(std::move(servers));
      written_start = written_end = offset;
    }
    written_start = std::min(written_start, offset);
    written_end = std::max(written_end, offset + data.size());
    return on_stream([&] { return stream->write(offset, data); });
  }

  Result<void> flush() {
    asked_at.reset();
    if (!stream) return {};
    TRY(on_stream([this] { return stream->flush(); }));
    stream.reset();
    return {};
  }

  Result<void> refresh(std::uint64_t offset, std::uint64_t size) {
    const rpc::Instant now = connection.runtime().now();
    TRY(view.refresh(offset, size));
    asked_at = now;
    return {};
  }

  Result<std::size_t> read(std::uint64_t offset, bmi::Bytes room) {
    const std::uint64_t end = offset + std::min<std::uint64_t>(room.size(), UINT64_MAX - offset);
    if (stream && offset < written_end && end > written_start) TRY(flush());
    const bool is_fresh = asked_at && connection.runtime().now() - *asked_at < cache_time && end <= view.node().size;
    if (!is_fresh) TRY(refresh(offset, room.size()));
    auto count = view.read(offset, room);
    if (!count || *count == room.size() || !stream || written_end <= offset + *count) return count;
    TRY(flush());  // The file ends where it does only because our writes further on are not part of it yet.
    return read(offset, room);
  }

  Result<std::uint64_t> append(bmi::ConstBytes data) {
    if (data.size() > max_append_bytes) return client::about_path(shown, {Errc::limit, "an append has at most 64 MiB"});
    TRY(flush());
    if (data.empty()) {
      TRY(refresh(0, 0));
      return view.node().size;
    }
    static_assert(max_append_bytes <= client::max_segment_bytes);
    client::WriteStream::Options options = stream_options();
    options.mode = protocol::Splice::Mode::append;
    options.reread = [data](std::uint64_t offset, bmi::Bytes room) -> Result<void> {
      std::ranges::copy(data.subspan(offset, room.size()), room.begin());
      return {};
    };
    client::WriteStream single(connection, std::move(options));
    single.placer().prefer(view.node().servers);
    const auto written = single.write(0, data);
    const auto offset = written ? single.flush() : written.error();
    return offset ? offset : explain(offset.error());
  }

  Result<void> edit(protocol::Action action) {
    TRY(flush());
    auto pending = client::start_edit(connection, protocol::edit_of(file, std::move(action)));
    const auto edited = pending ? client::finish_edit(*pending) : pending.error();
    if (!edited) return explain(edited.error());
    return edited->outcome == Errc::ok ? Result<void>() : explain(bare_refusal(edited->outcome));
  }

  [[nodiscard]] Error too_large() const {
    return client::about_path(shown, {Errc::limit, "a file is smaller than 8 EiB"});
  }
};

namespace {

/// None if another client has taken the name, or removed it, between our requests.
Result<std::optional<FileId>> find_or_create(client::Connection& connection, const client::Place& place,
                                             const OpenOptions& options) {
  if (options.create != Create::exclusive) {
    const auto entry = connection.look(place, Contents::omit);
    if (entry && entry->kind == Kind::file) return {entry->id};
    if (entry && entry->kind == Kind::directory) return refusal(Errc::is_directory, place.shown());
    if (entry) return client::about_path(place.shown(), {Errc::loop, "is a symbolic link"});
    if (entry.error().code != Errc::not_found || options.create == Create::no) return entry.error();
  }
  const auto striping = client::choose_striping(connection.config(), options.strip_bytes, options.servers);
  TRY(striping);
  const Attributes attributes = options.attributes.value_or(client::fresh_attributes(connection.runtime(), 0644));
  if (!protocol::is_attributes(attributes)) {
    return client::about_path(place.shown(), {Errc::invalid_argument, "invalid attributes"});
  }
  const auto made = client::make_edit(
      connection, {place.target(), protocol::Make{.attributes = attributes, .striping = *striping, .gives_id = true}},
      place.shown());
  if (made) return {FileId{*made}};
  if (made.error().code == Errc::exists && options.create == Create::if_missing) return {std::nullopt};
  return made.error();
}

Result<File> open_file(client::Connection& connection, const Directory& directory, std::string_view name,
                       const OpenOptions& options) {
  const auto place = client::place_in(directory, name);
  TRY(place);
  for (int tries = 0; tries < client::max_opening_tries; ++tries) {
    const auto id = find_or_create(connection, *place, options);
    TRY(id);
    if (!*id) continue;
    auto state = std::make_unique<File::State>(connection, *place, **id, options.cache_time);
    const auto opened = state->view.open(0);
    if (!opened && opened.error().code == Errc::changed) continue;
    TRY(opened);
    if (options.truncate && state->view.node().size > 0) TRY(state->edit(protocol::Resize{0}));
    return File(std::move(state));
  }
  return refusal(Errc::changed, place->shown());
}

}  // namespace

Result<File> Client::open_file(std::string_view path, const OpenOptions& options) {
  return open_file(Directory::root(), path, options);
}

Result<File> Client::open_file(const Directory& directory, std::string_view name, const OpenOptions& options) {
  return state_->run(
      [&](client::Connection& connection) { return pfs::open_file(connection, directory, name, options); });
}

File::File(std::unique_ptr<State> state) : state_(std::move(state)) {}
File::File(File&& other) noexcept = default;

File& File::operator=(File&& other) noexcept {
  client::leak_if_inherited(state_);
  state_ = std::move(other.state_);
  return *this;
}

File::~File() { client::leak_if_inherited(state_); }

Result<std::size_t> File::read(std::uint64_t offset, bmi::Bytes room) {
  return state_->guarded([&] { return state_->read(offset, room); });
}

Result<void> File::write(std::uint64_t offset, bmi::ConstBytes data) {
  return state_->guarded([&] { return state_->write(offset, data); });
}

Result<void> File::sync() {
  return state_->guarded([&] { return state_->flush(); });
}

Result<std::uint64_t> File::append(bmi::ConstBytes data) {
  return state_->guarded([&] { return state_->append(data); });
}

Result<void> File::truncate(std::uint64_t size) {
  return state_->guarded(
      [&] { return size > max_file_bytes ? state_->too_large() : state_->edit(protocol::Resize{size}); });
}

Result<void> File::punch_hole(std::uint64_t offset, std::uint64_t size) {
  return state_->guarded(
      [&] { return state_->edit(protocol::Punch{std::min(offset, max_file_bytes), std::min(size, max_file_bytes)}); });
}

Result<void> File::set_attributes(const AttributeChanges& changes) {
  return state_->guarded([&]() -> Result<void> {
    if (protocol::is_attributes(protocol::with_changes({}, changes)))
      return state_->edit(protocol::SetAttributes{changes});
    return client::about_path(state_->shown, {Errc::invalid_argument, "invalid attributes"});
  });
}

Result<Entry> File::stat() {
  return state_->guarded([&]() -> Result<Entry> {
    TRY(state_->flush());
    TRY(state_->refresh(0, 0));
    return client::to_entry(state_->name, state_->view.node());
  });
}

}  // namespace pfs
