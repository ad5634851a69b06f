#include "remote.hpp"

#include <unistd.h>

#include <algorithm>
#include <cli/operand.hpp>
#include <protocol/fail.hpp>
#include <protocol/rules.hpp>

#include "extended.hpp"
#include "remote_path.hpp"

namespace pfs::cp {
namespace {

class RemoteSink final : public Sink {
 public:
  explicit RemoteSink(Writer writer) : writer_(std::move(writer)) {}

  Result<Bytes> room() override { return writer_.room(); }
  Result<void> advance(std::size_t bytes) override { return writer_.advance(bytes); }
  Result<void> write(ConstBytes data) override { return writer_.write(data); }
  Result<void> skip(std::uint64_t bytes) override { return writer_.skip(bytes); }
  Result<std::uint64_t> write_from(std::uint64_t bytes, const Reread& source) override {
    TRY(writer_.write_from(bytes, source));
    return bytes;
  }
  Result<void> commit() override { return writer_.commit(); }
  void discard() override { writer_.discard(); }

 private:
  Writer writer_;
};

class RemoteSource final : public Source {
 public:
  RemoteSource(Client& client, Directory directory, Reader reader, Item item)
      : client_(client), directory_(std::move(directory)), reader_(std::move(reader)), item_(std::move(item)) {}

  [[nodiscard]] const Item& item() const override { return item_; }
  void select(std::uint64_t offset, std::uint64_t size) override { reader_.select(offset, size); }
  Result<Reader::Piece> next(std::size_t /*piece_bytes*/) override { return reader_.next(); }
  Result<bool> holds(std::uint64_t offset, ConstBytes data) override { return reader_.holds(offset, data); }

  Result<ExtendedAttributes> extended_attributes() override {
    return client_.extended_attributes(directory_, reader_.entry());
  }

  // It takes a reader of its own, since the first one's last piece may be in the middle of being written.
  [[nodiscard]] Reread rereader() override {
    if (item_.storage.extents == 0) return {};
    return [this](std::uint64_t offset, Bytes room) -> Result<void> {
      if (!second_reader_) {
        auto opened = client_.read(directory_, reader_.entry());
        TRY(opened);
        second_reader_ = *std::move(opened);
      }
      TRY(second_reader_->read(offset, room));  // It has the same version, so that is never short.
      return {};
    };
  }

  Result<void> send(Sink& sink, const Step& progress) override {
    const Entry& entry = reader_.entry();
    if (entry.size >= least_bytes_in_parts && entry.storage.bytes == entry.size) {
      const auto taken = sink.write_parts_of(reader_, client_.threads(), progress);
      TRY(taken);
      reader_.select(*taken, max_file_bytes);
    }
    while (true) {
      const auto piece = reader_.next();
      TRY(piece);
      if (piece->size == 0) return {};
      TRY(piece->data.empty() ? sink.skip(piece->size) : sink.write(piece->data));
      TRY(progress(piece->size));
    }
  }

 private:
  Client& client_;
  Directory directory_;
  Reader reader_;
  std::optional<Reader> second_reader_;
  Item item_;
};

class RemoteFolder final : public Folder {
 public:
  RemoteFolder(RemoteSide& side, std::uint64_t file_system, RemotePath path)
      : side_(side), file_system_(file_system), path_(std::move(path)) {}

  [[nodiscard]] std::string shown(std::string_view name) const override {
    return side_.shown_prefix + directory().path_of(name == "." ? "" : name);
  }

  Result<Identity> identity() override {
    if (!directory().id()) side_.batch.flush();
    if (const auto id = directory().id()) return Identity{file_system_, *id};
    return fail(Errc::not_found, "{}: nothing is copied there, as it could not be made", shown("."));
  }

  Result<std::vector<Identity>> lineage() override {
    std::vector<Identity> identities;
    for (RemotePath rest = path_; !rest.is_empty(); rest = rest.without_last()) {
      if (const auto id = rest.last().directory.id()) identities.push_back({file_system_, *id});
    }
    return identities;
  }

  [[nodiscard]] bool is_mount_point() const override { return false; }

  // ---- Reading ----

  Result<Item> find(const std::string& path, bool follow) override {
    const Time seen = just_past();
    auto place = look_up(side_.client, path_, path, follow);
    TRY(place);
    Item item = item_of(place->entry, seen);
    item.name = path;
    item.followed = follow;
    item.place = std::make_shared<const RemotePlace>(*std::move(place));
    return item;
  }

  std::vector<Result<Item>> look_below(std::span<const std::string> paths) override { return look(paths); }

  std::vector<Result<Item>> look(std::span<const std::string> names) override {
    const Time seen = just_past();
    std::vector<std::string> others;
    const bool has_itself = std::ranges::find(names, ".") != names.end();
    if (has_itself) std::ranges::remove_copy(names, std::back_inserter(others), ".");
    std::vector<Result<Entry>> entries = side_.client.stat(directory(), has_itself ? others : names);
    std::vector<Result<Item>> items;
    items.reserve(names.size());
    auto next = entries.begin();
    for (const std::string& name : names) {
      if (name == ".") {
        items.push_back(find(name, false));
        continue;
      }
      Result<Entry>& entry = *next++;
      items.push_back(entry ? Result<Item>(item_of(*std::move(entry), seen)) : entry.error());
    }
    return items;
  }

  Result<FolderPtr> enter(Item& item) override {
    if (item.place) return folder_at(item.place->path);
    if (!item.name.starts_with('/')) return folder_at(path_.with({directory().child(item), item}));
    // A glob has found it by this path. It may have been renamed since, and then the way to it is not known.
    const auto place = look_up(side_.client, path_, item.name, false);
    if (place && place->entry.id == item.id) return folder_at(place->path);
    return folder_at(RemotePath().with({Directory(item.name, item.id), item}));
  }

  Result<std::vector<Result<Item>>> next_page(Contents contents, const NameSet* except) override {
    if (!listing_) listing_ = side_.client.list(directory(), contents);
    std::vector<Result<Item>> items;
    while (items.empty()) {
      const Time seen = just_past();
      auto page = listing_->next();
      TRY(page);
      if (page->empty()) break;
      items.reserve(page->size());
      for (Result<Entry>& entry : *page) {
        if (!entry) {
          items.emplace_back(entry.error());
        } else if (except == nullptr || !except->contains(entry->name)) {
          items.emplace_back(item_of(*std::move(entry), seen));
        }
      }
    }
    return items;
  }

  Result<void> rewind() override {
    listing_.reset();
    return {};
  }

  [[nodiscard]] bool listing_may_shift() const override { return false; }
  Result<void> check_history() override { return side_.client.check_history(); }
  [[nodiscard]] bool is_at_hand(const Item& file) const override {
    return file.storage.extents == 0 && file.contents.size() == file.storage.bytes;
  }

  Result<std::unique_ptr<Source>> open(Item& file) override {
    auto contents = std::exchange(file.contents, {});
    Entry entry = file.place ? file.place->entry : file;
    entry.contents = std::move(contents);
    const Directory& parent = file.place ? file.place->path.last().directory : directory();
    auto reader = side_.client.read(parent, std::move(entry));
    TRY(reader);
    return {std::make_unique<RemoteSource>(side_.client, parent, *std::move(reader), file)};
  }

  Result<ExtendedAttributes> extended_attributes(const Item& item) override {
    return side_.client.extended_attributes(directory(), item);
  }

  // ---- Judging what is there ----

  [[nodiscard]] TimeMatch match_time(Time wanted, const Item& copy) const override {
    return copy.attributes.modified == wanted ? TimeMatch::exact : TimeMatch::different;
  }

  [[nodiscard]] bool has_attributes(const Item& copy, const Attributes& wanted) const override {
    const Attributes& found = copy.attributes;
    return (copy.kind == Kind::link || found.mode == wanted.mode) && found.user == wanted.user &&
           found.group == wanted.group && found.modified == wanted.modified;
  }

  Result<bool> has_all_attributes(const Making& making) override {
    if (!has_attributes(*making.old, making.source)) return false;
    if (!making.extended) return true;
    if (making.extended->size() != making.old->extended_attributes) return false;
    const auto found = extended_attributes(*making.old);
    if (!found && cli::ends_the_run(found.error())) return found.error();
    return found && *found == *making.extended;
  }

  Result<void> claim(const std::string& /*name*/) override { return {}; }
  Result<bool> is_alias(const std::string& /*name*/) override { return false; }

  // ---- Writing ----

  [[nodiscard]] bool syncs_each_file() const override { return false; }
  [[nodiscard]] bool keep_from_drafts(const std::string& /*name*/) override { return false; }

  Result<std::unique_ptr<Sink>> create(const std::string& name, const Making& making) override {
    WriteOptions options = side_.layout;
    options.attributes = attributes_for(making, 0777);
    options.if_taken = if_taken(making);
    options.unfinished = making.resuming == Resuming::none ? Unfinished::keep : Unfinished::resume;
    options.reread = making.reread;
    auto extended = extended_for_file(name, making);
    TRY(extended);
    options.extended_attributes = *std::move(extended);
    auto writer = side_.batch.create(directory(), name, std::move(options));
    TRY(writer);
    return {std::make_unique<RemoteSink>(*std::move(writer))};
  }

  Result<void> make_link(const std::string& name, const std::string& target, const Making& making) override {
    Attributes attributes = attributes_for(making, 0777);
    attributes.mode = 0777;
    side_.batch.make_link(directory(), name, target, attributes, IfTaken::replace);
    if (!making.extended || making.extended->empty()) return {};
    // If it was refused, the tally has heard, and its name is another's. Few links have any, so the wait is rare.
    side_.batch.flush();
    const auto made = std::move(side_.client.stat(directory(), {&name, 1}).front());
    if (!made) return made.error().code == Errc::not_found ? Result<void>() : made.error();
    const bool is_old = making.old != nullptr && making.old->id == made->id;
    if (made->kind == Kind::link && made->link_target == target && !is_old) {
      side_.batch.set_extended_attributes(directory(), name, made->id, *making.extended);
    }
    return {};
  }

  Result<bool> make_hard_link(const std::string& name, const Item* /*old*/, Folder& top, const Item& file) override {
    if (file.links >= max_hard_links) {
      side_.tally.warn_of_loss("hard links",
                               fail(Errc::limit, "{}: a file has at most {} names", shown(name), max_hard_links));
      return false;
    }
    side_.batch.make_hard_link(directory(), name, dynamic_cast<RemoteFolder&>(top).directory(), file.name, file.id,
                               IfTaken::replace);
    return true;
  }

  Result<FolderPtr> make_directory(const std::string& name, const Making& making) override {
    if (name == ".") {
      if (making.preserve) set_own_attributes(making);
      return folder_at(path_);
    }
    if (making.old == nullptr) {
      const Entry entry{.name = name, .kind = Kind::directory, .attributes = attributes_for(making, 01777)};
      Directory made = side_.batch.make_directory(directory(), name, entry.attributes, if_taken(making));
      // Not by its name, which is another's if it could not be made.
      if (making.extended) side_.batch.set_extended_attributes(made, ".", std::nullopt, *making.extended);
      return folder_at(path_.with({std::move(made), entry}));
    }
    const auto is_current = making.preserve ? has_all_attributes(making) : Result<bool>(true);
    TRY(is_current);
    if (!*is_current) TRY(mend(making));
    return reopen(*making.old);
  }

  /// The file system shows nothing that is not durable.
  Result<void> keep(const Item& /*copy*/) override { return {}; }

  Result<bool> mend(const Making& making) override {
    const Item& old = *making.old;
    Attributes attributes = making.source;
    if (!making.preserve) {
      attributes.mode = old.attributes.mode & 0777U;
      attributes.user = old.attributes.user;
      attributes.group = old.attributes.group;
    }
    side_.batch.set_attributes(directory(), old.name, old.id, attributes);
    if (making.extended) side_.batch.set_extended_attributes(directory(), old.name, old.id, *making.extended);
    return true;
  }

  // What is in it is about to be deleted, so it must not have been moved out of the tree since it was seen.
  Result<FolderPtr> reopen(const Item& item) override {
    const auto now = std::move(side_.client.stat(directory(), {&item.name, 1}).front());
    TRY(now);
    if (now->id != item.id) return refusal(Errc::changed, directory().path_of(item.name));
    return folder_at(path_.with({directory().child(item), item}));
  }

  Result<bool> remove(const Item& item) override {
    side_.batch.remove(directory(), item.name, item.id);
    return true;
  }

  Result<void> rename(const std::string& from, const std::string& to) override {
    side_.batch.flush();
    return side_.client.rename(directory(), from, to);
  }

  Result<void> sync_early() override { return {}; }

 private:
  [[nodiscard]] const Directory& directory() const { return path_.last().directory; }

  [[nodiscard]] Result<FolderPtr> folder_at(RemotePath path) const {
    return {std::make_shared<RemoteFolder>(side_, file_system_, std::move(path))};
  }

  [[nodiscard]] Item item_of(Entry entry, Time seen) const {
    Item item{std::move(entry)};
    item.device = file_system_;
    item.is_remote = true;
    if (is_special(item.kind)) {
      item.kind = Kind::file;
      item.nature = Item::Nature::special;
    }
    item.seen = seen;
    return item;
  }

  Result<ExtendedAttributes> extended_for_file(const std::string& name, const Making& making) {
    if (making.extended) {
      const auto allowed = protocol::check_extended_attributes(*making.extended);
      if (allowed) return *making.extended;
      side_.tally.fail(about(shown(name), allowed.error()));  // Its data is copied all the same.
      return ExtendedAttributes();
    }
    if (making.old == nullptr || making.old->kind != Kind::file) return ExtendedAttributes();
    auto inherited = extended_attributes(*making.old);
    if (!inherited) return cli::ends_the_run(inherited.error()) ? inherited : ExtendedAttributes();
    std::erase_if(*inherited, [](const ExtendedAttribute& attribute) { return belongs_to_contents(attribute.name); });
    return inherited;
  }

  void set_own_attributes(const Making& making) {
    const RemotePath above = path_.without_last();
    const Entry& entry = path_.last().entry;
    if (above.is_empty()) {
      side_.batch.make_directory("/", making.source, IfTaken::replace);
      if (making.extended) side_.batch.set_extended_attributes(Directory::root(), "/", std::nullopt, *making.extended);
    } else {
      const Directory& parent = above.last().directory;
      side_.batch.set_attributes(parent, entry.name, entry.id, making.source);
      if (making.extended) side_.batch.set_extended_attributes(parent, entry.name, entry.id, *making.extended);
    }
    side_.batch.flush();  // This goes by its name, which may be another's later in the walk.
  }

  static IfTaken if_taken(const Making& making) { return making.preserve ? IfTaken::replace : IfTaken::keep_mode; }

  /// Without -p, only `mode_bits` come from the source.
  [[nodiscard]] Attributes attributes_for(const Making& making, std::uint32_t mode_bits) const {
    static const uid_t user = geteuid();
    static const gid_t group = getegid();
    const Attributes& source = making.source;
    if (making.preserve) return source;
    return {source.mode & mode_bits & ~side_.umask, user, group, source.accessed, source.modified};
  }

  RemoteSide& side_;
  std::uint64_t file_system_;
  RemotePath path_;
  std::optional<Listing> listing_;
};

}  // namespace

RemoteSide::RemoteSide(Client& opened, std::string prefix, WriteOptions options, std::uint32_t mask, Tally& heard_by)
    : client(opened),
      shown_prefix(std::move(prefix)),
      layout(std::move(options)),
      umask(mask),
      tally(heard_by),
      batch(opened.batch([&heard_by](const Batch::Outcome& outcome) {
        const bool was_gone =
            outcome.action == Batch::Action::remove && outcome.error && outcome.error->code == Errc::not_found;
        if (was_gone) return;
        if (outcome.error) return heard_by.fail(*outcome.error);
        if (outcome.action == Batch::Action::make && outcome.kind == Kind::file) heard_by.count_file(outcome.size);
      })) {}

Result<FolderPtr> RemoteSide::root() {
  const auto file_system = client.file_system_id();
  TRY(file_system);
  return {std::make_shared<RemoteFolder>(*this, *file_system, path_to_root())};
}

}  // namespace pfs::cp
