// A file of one segment is made and named in one edit. A longer one grows in a draft, which is then named.
#include "batch.hpp"
#include "parts.hpp"
#include "resumption.hpp"

namespace pfs {

struct Writer::State {
  State(client::Connection& opened, Batch::State* owner, client::Place name, WriteOptions chosen,
        protocol::Striping layout)
      : connection(opened),
        batch(owner),
        place(std::move(name)),
        options(std::move(chosen)),
        striping(layout),
        stream(std::in_place, opened,
               client::WriteStream::Options{.striping = layout,
                                            .file = [this] { return draft_id(); },
                                            .reread = std::move(options.reread),
                                            .is_for_draft = true}),
        must_look_for_draft(options.unfinished == Unfinished::resume) {
    stream->placer().check_name([this](bool is_second_try) { return target(is_second_try); });
  }

  client::Connection& connection;
  Batch::State* batch;
  client::Place place;
  WriteOptions options;
  protocol::Striping striping;
  FileId draft{};
  std::uint64_t draft_version = 0;  ///< Less the edits of the stream and the resumption.
  client::Lease::Hold draft_hold;
  std::optional<client::WriteStream> stream;
  std::unique_ptr<client::Resumption> resumption;
  bool must_look_for_draft;
  std::uint64_t size = 0;
  std::uint32_t holes = 0;
  bool ends_in_hole = false;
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
      failure = outcome ? std::nullopt : std::optional(explain(outcome.error()));
      if (failure) return *failure;
      return outcome;
    });
  }

  [[nodiscard]] Error explain(const Error& error) const {
    // The keeper says this of a draft that has been collected, or that another writer has taken over.
    const bool is_draft_lost = draft != FileId{} && error.code == Errc::not_found;
    return client::about_path(place.shown(), is_draft_lost ? bare_refusal(Errc::upload_lost) : error);
  }

  // ---- The draft ----

  /// The keeper may judge the name without the batch's earlier changes, which may make room for it.
  [[nodiscard]] protocol::Target target(bool is_second_try) const {
    if (batch != nullptr && (is_second_try || !place.directory.id())) batch->flush();
    return place.target();
  }

  /// Gives its size.
  Result<std::uint64_t> ask_for_draft(bool resumes) {
    TRY(connection.keeper());
    if (resumes) connection.lease().report_releases();  // It may be this client that has left one.
    for (const bool is_second_try : {false, true}) {
      const protocol::Draft request{target(is_second_try), striping, options.unfinished != Unfinished::remove, resumes};
      client::Lease::Expectation expectation = connection.lease().expect();
      const auto reply = connection.ask_keeper(request, {.serial = expectation.serial()});
      TRY(reply);
      if (reply->outcome != Errc::ok && is_second_try) return bare_refusal(reply->outcome);
      if (reply->outcome != Errc::ok) continue;
      if (reply->file == FileId{} && !resumes) break;
      if (reply->file == FileId{}) return 0;
      auto hold = expectation.fulfil(protocol::held_id(reply->file));
      TRY(hold);
      draft = reply->file;
      draft_version = reply->version;
      draft_hold = *std::move(hold);
      return reply->size;
    }
    return Error{Errc::protocol, "the keeper's reply is malformed"};
  }

  Result<FileId> draft_id() {
    if (draft == FileId{}) TRY(ask_for_draft(false));
    return draft;
  }

  /// Sets `resumption` for as long as there is something to compare with.
  Result<void> prepare() {
    if (resumption && resumption->is_over()) draft_version += std::exchange(resumption, nullptr)->edits();
    if (!std::exchange(must_look_for_draft, false)) return {};
    const auto draft_bytes = ask_for_draft(true);
    TRY(draft_bytes);
    if (*draft_bytes > 0) resumption = std::make_unique<client::Resumption>(connection, draft, *draft_bytes, *stream);
    return {};
  }

  void let_go() {
    resumption.reset();
    stream.reset();
    draft_hold = {};
  }

  // ---- Writing ----

  Result<bmi::Bytes> room() {
    TRY(prepare());
    return resumption ? resumption->room() : stream->room();
  }

  [[nodiscard]] Result<void> check_growth(std::uint64_t bytes) const {
    return bytes > max_file_bytes - size ? Error{Errc::limit, "a file is smaller than 8 EiB"} : Result<void>();
  }

  Result<void> store(std::size_t bytes) {
    TRY(check_growth(bytes));
    TRY(resumption ? resumption->advance(bytes) : stream->advance(size, bytes));
    size += bytes;
    ends_in_hole = ends_in_hole && bytes == 0;
    return {};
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

  /// Takes at most `limit` bytes.
  Result<void> store_lot_from(const Reread& source, std::uint64_t limit) {
    const auto space = room();
    TRY(space);
    const bmi::Bytes lot = space->first(std::min<std::uint64_t>(space->size(), limit));
    TRY(source(size, lot));
    TRY(store(lot.size()));
    report(lot.size());
    return {};
  }

  /// One thread's share of the parts goes through a stream of its own. Gives the number of its splices.
  Result<std::uint64_t> store_parts(client::Parts& parts, const Reread& source, const std::vector<std::string>& servers,
                                    bool is_caller) const {
    client::WriteStream own(connection, {.striping = striping,
                                         .file = [this] { return Result<FileId>(draft); },
                                         .reread = source,
                                         .is_for_draft = true});
    own.placer().prefer(servers);
    while (const auto part = parts.next()) {
      for (std::uint64_t done = 0; done < part->size;) {
        const auto space = own.room();
        TRY(space);
        const bmi::Bytes lot = space->first(std::min<std::uint64_t>(space->size(), part->size - done));
        TRY(source(part->offset + done, lot));
        TRY(own.advance(part->offset + done, lot.size()));
        TRY(parts.advance(lot.size(), is_caller));
        done += lot.size();
      }
    }
    TRY(parts.advance(0, is_caller));
    TRY(own.flush());
    return own.splices();
  }

  Result<void> store_in_parts(client::Parts& parts, const Reread& source) {
    TRY(draft_id());
    TRY(stream->flush());
    // With a limit on the servers, all threads are to use the same ones.
    if (striping.width > 0) TRY(stream->placer().choose_servers(client::max_segment_bytes));
    std::atomic<std::uint64_t> splices = 0;
    const auto work = [&](bool is_caller) -> Result<void> {
      const auto made = store_parts(parts, source, stream->placer().preferred(), is_caller);
      TRY(made);
      splices += *made;
      return {};
    };
    TRY(parts.run(work));
    draft_version += splices;
    ends_in_hole = false;
    return {};
  }

  // Threads that meet a server's full disk together each abandon the segments that they have in hand. That garbage must
  // not be what fills the other disks.
  Result<bool> has_room_for_threads(std::uint64_t bytes, std::size_t threads) const {
    const auto space = connection.ask_keeper(protocol::Capacity{});
    TRY(space);
    const std::uint64_t room =
        space->available_bytes / std::max<std::size_t>({striping.copies, connection.config().copies, 1});
    return room >= bytes && room - bytes >= std::min(2 * bytes, threads * 3 * client::max_segment_bytes);
  }

  Result<void> store_from(std::uint64_t bytes, const Reread& source) {
    offered_bytes = 0;
    TRY(check_growth(bytes));
    const std::uint64_t end = size + bytes;
    // What an earlier writer has left is compared in order.
    TRY(prepare());
    while (resumption && size < end) {
      TRY(store_lot_from(source, end - size));
      TRY(prepare());
    }
    client::Parts parts(connection, {size, end - size}, options.progress);
    const auto is_parallel = parts.threads() > 1 ? has_room_for_threads(end - size, parts.threads()) : false;
    TRY(is_parallel);
    if (*is_parallel) {
      TRY(store_in_parts(parts, source));
      size = end;
    }
    while (size < end) TRY(store_lot_from(source, end - size));
    return {};
  }

  Result<void> add_hole(std::uint64_t bytes) {
    if (!ends_in_hole && holes == max_holes) return fail(Errc::limit, "a file has at most {} holes", max_holes);
    TRY(check_growth(bytes));
    TRY(prepare());
    if (resumption) TRY(resumption->skip(bytes));
    if (!std::exchange(ends_in_hole, true)) ++holes;
    size += bytes;
    return {};
  }

  void report(std::uint64_t bytes) {
    offered_bytes = 0;
    if (options.progress && bytes > 0) options.progress(bytes);
  }

  // ---- Committing ----

  Result<void> publish(protocol::NewData data) {
    const bool has_objects = draft != FileId{} || data.upload != protocol::SegmentId::none;
    protocol::Edit edit{
        place.target(),
        protocol::Make{.if_taken = options.if_taken,
                       .attributes = options.attributes ? *options.attributes
                                                        : client::fresh_attributes(connection.runtime(), 0644),
                       .extended_attributes = options.extended_attributes,
                       .striping = striping,
                       .draft = draft,
                       .draft_version = draft_version + stream->splices() + (resumption ? resumption->edits() : 0),
                       .data = std::move(data),
                       .size = size,
                       .holes = holes}};
    if (batch == nullptr) {
      TRY(client::make_edit(connection, std::move(edit), place.shown()));
      return {};
    }
    if (has_objects) return batch->add_and_wait(place, std::move(edit));
    batch->add(place, std::move(edit));
    return {};
  }

  /// The outer error does not name the file.
  Result<Result<void>> finish() {
    TRY(prepare());  // An empty file has yet to take over what was kept for its name.
    if (resumption) TRY(resumption->settle());
    if (draft == FileId{} && !stream->has_several_segments()) {
      return stream->finish_with([this](protocol::NewData data) { return publish(std::move(data)); });
    }
    TRY(stream->flush());
    Result<void> published = publish({});
    if (published) draft_hold.end_quietly();
    return published;
  }
};

Result<Writer> client::make_writer(Connection& connection, Batch::State* batch, const Directory& directory,
                                   std::string_view name, WriteOptions options) {
  auto place = place_in(directory, name);
  TRY(place);
  const auto striping = choose_striping(connection.config(), options.strip_bytes, options.servers, options.copies);
  TRY(striping);
  if (options.attributes && !protocol::is_attributes(*options.attributes)) {
    return about_path(place->shown(), {Errc::invalid_argument, "invalid attributes"});
  }
  if (const auto checked = protocol::check_extended_attributes(options.extended_attributes); !checked) {
    return about_path(place->shown(), checked.error());
  }
  return Writer(std::make_unique<Writer::State>(connection, batch, *std::move(place), std::move(options), *striping));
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
    state_->report(data.size());
    return {};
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
    state_->report(bytes);
    return {};
  });
}

Result<void> Writer::write_from(std::uint64_t bytes, const Reread& source) {
  return state_->guarded([&] { return state_->store_from(bytes, source); });
}

Result<void> Writer::skip(std::uint64_t bytes) {
  return state_->guarded([&]() -> Result<void> {
    if (bytes == 0) return {};
    TRY(state_->add_hole(bytes));
    state_->report(bytes);
    return {};
  });
}

Result<void> Writer::commit() {
  State& state = *state_;
  auto finished = state.guarded([&] { return state.finish(); });
  if (!finished) return client::catching([&] { return Result<void>(finished.error()); });
  state.failure = out_of_memory();
  client::attempt([&] {
    state.failure = *finished ? Error{Errc::invalid_argument, "the file is already committed"} : finished->error();
  });
  if (*finished) state.let_go();
  return *std::move(finished);
}

void Writer::discard() {
  State& state = *state_;
  if (state.connection.is_inherited()) return;
  client::attempt([&] {
    if (!state.failure) state.failure = Error{Errc::invalid_argument, "discarded"};
    if (state.draft_hold)
      (void)client::make_edit(state.connection, protocol::edit_of(state.draft, protocol::DropDraft{}), "");
  });
  state.let_go();
}

}  // namespace pfs
