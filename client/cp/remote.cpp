#include "remote.hpp"

#include <unistd.h>

#include <algorithm>
#include <protocol/fail.hpp>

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
  Result<void> commit() override { return writer_.commit(); }

 private:
  Writer writer_;
};

class RemoteSource final : public Source {
 public:
  RemoteSource(Reader reader, Item item) : reader_(std::move(reader)), item_(std::move(item)) {}

  [[nodiscard]] const Item& item() const override { return item_; }
  Result<Reader::Piece> next() override { return reader_.next(); }

  Result<void> send(Sink& sink, const Step& progress) override {
    while (true) {
      const auto piece = reader_.next();
      TRY(piece);
      if (piece->size == 0) return {};
      TRY(piece->data.empty() ? sink.skip(piece->size) : sink.write(piece->data));
      TRY(progress(piece->size));
    }
  }

 private:
  Reader reader_;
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
  [[nodiscard]] bool is_at_hand(const Item& file) const override { return file.contents.size() == file.storage.bytes; }

  Result<std::unique_ptr<Source>> open(Item& file) override {
    auto contents = std::exchange(file.contents, {});
    Entry entry = file.place ? file.place->entry : file;
    entry.contents = std::move(contents);
    auto reader = side_.client.read(file.place ? file.place->path.last().directory : directory(), std::move(entry));
    TRY(reader);
    return {std::make_unique<RemoteSource>(*std::move(reader), file)};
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

  Result<void> claim(const std::string& /*name*/) override { return {}; }
  Result<bool> is_alias(const std::string& /*name*/) override { return false; }

  // ---- Writing ----

  [[nodiscard]] bool syncs_each_file() const override { return false; }
  [[nodiscard]] bool keep_from_drafts(const std::string& /*name*/) override { return false; }

  Result<std::unique_ptr<Sink>> create(const std::string& name, const Making& making) override {
    WriteOptions options = side_.layout;
    options.attributes = attributes_for(making, 0777);
    options.if_taken = if_taken(making);
    auto writer = side_.batch.create(directory(), name, std::move(options));
    TRY(writer);
    return {std::make_unique<RemoteSink>(*std::move(writer))};
  }

  Result<void> make_link(const std::string& name, const std::string& target, const Making& making) override {
    Attributes attributes = attributes_for(making, 0777);
    attributes.mode = 0777;
    side_.batch.make_link(directory(), name, target, attributes, IfTaken::replace);
    return {};
  }

  Result<FolderPtr> make_directory(const std::string& name, const Making& making) override {
    if (name == ".") {
      if (making.preserve) set_own_attributes(making.source);
      return folder_at(path_);
    }
    if (making.old == nullptr) {
      const Entry entry{.name = name, .kind = Kind::directory, .attributes = attributes_for(making, 01777)};
      Directory made = side_.batch.make_directory(directory(), name, entry.attributes, if_taken(making));
      return folder_at(path_.with({std::move(made), entry}));
    }
    if (making.preserve && !has_attributes(*making.old, making.source)) {
      side_.batch.set_attributes(directory(), name, making.old->id, making.source);
    }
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
    item.seen = seen;
    return item;
  }

  void set_own_attributes(const Attributes& attributes) {
    const RemotePath above = path_.without_last();
    const Entry& entry = path_.last().entry;
    if (above.is_empty()) {
      side_.batch.make_directory("/", attributes, IfTaken::replace);
    } else {
      side_.batch.set_attributes(above.last().directory, entry.name, entry.id, attributes);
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

RemoteSide::RemoteSide(Client& opened, std::string prefix, WriteOptions options, std::uint32_t mask, Tally& tally)
    : client(opened),
      shown_prefix(std::move(prefix)),
      layout(std::move(options)),
      umask(mask),
      batch(opened.batch([&tally](const Batch::Outcome& outcome) {
        const bool was_gone =
            outcome.action == Batch::Action::remove && outcome.error && outcome.error->code == Errc::not_found;
        if (was_gone) return;
        if (outcome.error) return tally.fail(*outcome.error);
        if (outcome.action == Batch::Action::make && outcome.kind == Kind::file) tally.count_file(outcome.size);
      })) {}

Result<FolderPtr> RemoteSide::root() {
  const auto file_system = client.file_system_id();
  TRY(file_system);
  return {std::make_shared<RemoteFolder>(*this, *file_system, path_to_root())};
}

}  // namespace pfs::cp
