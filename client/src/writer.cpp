// A file starts in one buffer, and becomes an upload only if it outgrows the namespace.
#include "batch.hpp"
#include "upload.hpp"

namespace pfs {

struct Writer::State {
  client::Connection& connection;
  Batch::State* batch;
  client::Place place;
  WriteOptions options;
  protocol::Pool::Lease head;
  std::unique_ptr<client::Upload> upload;
  std::vector<protocol::Hole> holes;
  std::uint64_t size = 0;
  std::uint64_t stored_bytes = 0;
  std::size_t offered_bytes = 0;
  std::optional<Error> failure;

  /// Runs `step` unless an earlier one failed, and keeps its error for the later ones.
  template <class Step>
  std::invoke_result_t<Step> guarded(const Step& step) {
    return client::catching([&]() -> std::invoke_result_t<Step> {
      if (connection.is_inherited()) return client::belongs_to_parent();
      if (failure) return *failure;
      failure = out_of_memory();  // This stands if the step throws, and so leaves its work half done.
      auto outcome = step();
      failure = outcome ? std::nullopt : std::optional(client::about_path(place.shown(), outcome.error()));
      if (failure) return *failure;
      return outcome;
    });
  }

  Result<std::unique_ptr<client::Upload>> begin_upload() {
    if (batch != nullptr && !place.directory.id()) batch->flush();
    auto begun = client::Upload::begin(connection, place, options);
    if (begun || batch == nullptr) return begun;
    // The keeper has judged the name without the batch's earlier changes, which may make room for it.
    constexpr std::array may_pass{Errc::not_found, Errc::not_directory, Errc::is_directory, Errc::damaged,
                                  Errc::no_space};
    if (std::ranges::count(may_pass, begun.error().code) == 0) return begun;
    batch->flush();
    return client::Upload::begin(connection, place, options);
  }

  Result<bmi::Bytes> room() const {
    if (upload) return upload->room();
    return head.bytes().first(2 * max_inline_bytes).subspan(stored_bytes);
  }

  Result<void> store(std::size_t bytes) {
    stored_bytes += bytes;
    if (upload) return bytes > 0 ? upload->advance(bytes) : Result<void>();
    if (stored_bytes <= max_inline_bytes) return {};
    auto begun = begin_upload();
    TRY(begun);
    upload = *std::move(begun);
    const protocol::Pool::Lease start = std::move(head);
    return store_copy(start.bytes().first(std::exchange(stored_bytes, 0)));
  }

  Result<void> store_copy(bmi::ConstBytes data) {
    while (!data.empty()) {
      const auto space = room();
      TRY(space);
      const std::size_t count = std::min(space->size(), data.size());
      std::memcpy(space->data(), data.data(), count);
      TRY(store(count));
      data = data.subspan(count);
    }
    return {};
  }

  Result<void> grow(std::uint64_t bytes) {
    if (bytes > max_file_bytes - size) return Error{Errc::limit, "a file is smaller than 8 EiB"};
    size += bytes;
    offered_bytes = 0;
    if (options.progress && bytes > 0) options.progress(bytes);
    return {};
  }

  Result<void> add_hole(std::uint64_t bytes) {
    const bool extends = !holes.empty() && holes.back().offset + holes.back().size == size;
    if (!extends && holes.size() == max_holes) return fail(Errc::limit, "a file has at most {} holes", max_holes);
    if (!extends) holes.push_back({size, 0});
    holes.back().size += bytes;
    return grow(bytes);
  }

  Result<void> finish_storing() {
    for (const protocol::Hole& hole : holes) TRY(store_copy(protocol::encode(hole)));
    return upload ? upload->seal() : Result<void>();
  }

  Result<void> publish() {
    protocol::Edit edit{protocol::Action::put, options.if_taken};
    Entry& entry = edit.entry;
    entry.size = size;
    entry.attributes = options.attributes ? *options.attributes : client::fresh_attributes(0644);
    entry.storage = {stored_bytes, static_cast<std::uint32_t>(holes.size())};
    if (upload) {
      return upload->commit(std::move(edit), [this](protocol::Edit whole) {
        return batch != nullptr ? batch->add_and_wait(place, std::move(whole))
                                : connection.change(place, std::move(whole));
      });
    }
    entry.contents.assign(head.bytes().begin(), head.bytes().first(stored_bytes).end());
    entry.storage.checksum = protocol::crc32c(entry.contents);
    if (batch == nullptr) return connection.change(place, std::move(edit));
    batch->add(place, std::move(edit));
    return {};
  }
};

Result<Writer> client::make_writer(Connection& connection, Batch::State* batch, const Directory& directory,
                                   std::string_view name, WriteOptions options) {
  auto place = place_in(directory, name);
  TRY(place);
  if (options.strip_bytes == 0) options.strip_bytes = connection.config().strip_bytes;
  if (options.strip_bytes < min_strip_bytes || options.strip_bytes > max_strip_bytes) {
    return Error{Errc::invalid_argument, "the strip size must be between 512 bytes and 1 GiB"};
  }
  if (options.attributes && !protocol::is_attributes(*options.attributes)) {
    return about_path(place->shown(), {Errc::invalid_argument, "invalid attributes"});
  }
  auto head = connection.pool().take();
  TRY(head);
  return Writer(std::make_unique<Writer::State>(
      Writer::State{connection, batch, *std::move(place), std::move(options), *std::move(head)}));
}

Writer::Writer(std::unique_ptr<State> state) : state_(std::move(state)) {}
Writer::Writer(Writer&& other) noexcept = default;

Writer& Writer::operator=(Writer&& other) noexcept {
  client::leak_if_inherited(state_);
  state_ = std::move(other.state_);
  return *this;
}

Writer::~Writer() { client::leak_if_inherited(state_); }

Result<void> Writer::write(bmi::ConstBytes data) {
  return state_->guarded([&]() -> Result<void> {
    TRY(state_->store_copy(data));
    return state_->grow(data.size());
  });
}

Result<bmi::Bytes> Writer::room() {
  auto room = state_->guarded([&] { return state_->room(); });
  if (room) state_->offered_bytes = room->size();
  return room;
}

Result<void> Writer::advance(std::size_t bytes) {
  return state_->guarded([&]() -> Result<void> {
    if (bytes > state_->offered_bytes) return Error{Errc::invalid_argument, "advance() went past what room() gave"};
    TRY(state_->store(bytes));
    return state_->grow(bytes);
  });
}

Result<void> Writer::skip(std::uint64_t bytes) {
  return state_->guarded([&] { return bytes > 0 ? state_->add_hole(bytes) : Result<void>(); });
}

Result<void> Writer::commit() {
  if (auto stored = state_->guarded([&] { return state_->finish_storing(); }); !stored) return stored;
  state_->failure = out_of_memory();
  auto outcome = client::catching([&] { return state_->publish(); });
  client::attempt([&] {
    state_->failure = outcome ? Error{Errc::invalid_argument, "the file is already committed"} : outcome.error();
  });
  state_->upload.reset();
  return outcome;
}

}  // namespace pfs
