#include "remote.hpp"

#include <unistd.h>

#include <cli/operand.hpp>
#include <protocol/fail.hpp>
#include <protocol/rules.hpp>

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

class RemoteFolder final : public Folder {
 public:
  RemoteFolder(RemoteSide& side, std::uint64_t file_system, std::string path)
      : side_(side), file_system_(file_system), path_(std::move(path)) {}

  [[nodiscard]] std::string shown(std::string_view name) const override { return side_.shown_prefix + path_of(name); }

  Result<std::string> canonical(const std::string& name) override {
    const std::string path = path_of(name);
    return fmt::format("pfs:{:x}{}", file_system_, path == "/" ? "" : path);
  }

  Result<Item> find(const std::string& path, bool follow) override {
    auto entry = cli::find_entry(side_.client, path_of(path), follow);
    TRY(entry);
    return item_of(*std::move(entry));
  }

  std::vector<Result<Item>> look(std::span<const std::string> names) override {
    std::vector<std::string> paths;
    for (const std::string& name : names) paths.push_back(path_of(name));
    std::vector<Result<Item>> items;
    for (Result<Entry>& entry : side_.client.stat(paths)) {
      if (entry) entry->name = names[items.size()];
      items.push_back(entry ? Result<Item>(item_of(*std::move(entry))) : entry.error());
    }
    return items;
  }

  Result<FolderPtr> enter(const Item& directory) override { return child(directory.name); }

  Result<std::vector<Result<Item>>> next_page(Contents contents) override {
    std::vector<Result<Item>> items;
    if (!after_) return items;
    auto page = side_.client.list(path_, *after_, contents);
    TRY(page);
    after_ = page->next;
    items.reserve(page->entries.size());
    for (Entry& entry : page->entries) items.emplace_back(item_of(std::move(entry)));
    for (const std::string& name : page->damaged) items.emplace_back(refusal(Errc::damaged, path_of(name)));
    return items;
  }

  [[nodiscard]] bool is_at_hand(const Item& file) const override { return file.contents.size() == file.storage.bytes; }

  Result<void> send(Item& file, Sink& sink, const std::function<Result<void>(std::uint64_t)>& progress) override {
    auto contents = std::move(file.contents);
    Entry entry = file;  // NOLINT(bugprone-use-after-move): only the contents have gone.
    entry.contents = std::move(contents);
    auto reader = side_.client.read(path_of(file.name), std::move(entry));
    TRY(reader);
    while (true) {
      const auto piece = reader->next();
      TRY(piece);
      if (piece->size == 0) return {};
      TRY(piece->data.empty() ? sink.skip(piece->size) : sink.write(piece->data));
      TRY(progress(piece->size));
    }
  }

  Result<std::unique_ptr<Sink>> create(const std::string& name, const Making& making) override {
    WriteOptions options = side_.layout;
    options.attributes = attributes_of(making);
    options.if_taken = if_taken(making);
    auto writer = side_.batch.create(path_of(name), std::move(options));
    TRY(writer);
    return {std::make_unique<RemoteSink>(*std::move(writer))};
  }

  Result<void> make_link(const std::string& name, const std::string& target, const Making& making) override {
    Attributes attributes = attributes_of(making);
    attributes.mode = 0777;
    side_.batch.make_link(path_of(name), target, attributes, IfTaken::replace);
    return {};
  }

  Result<FolderPtr> make_directory(const std::string& name, const Making& making) override {
    auto made = child(name);
    if (made) side_.batch.make_directory(path_of(name), attributes_of(making), if_taken(making));
    return made;
  }

 private:
  [[nodiscard]] std::string path_of(std::string_view name) const {
    if (name.starts_with('/')) return std::string(name);
    return name == "." ? path_ : protocol::join(path_, name);
  }

  Result<FolderPtr> child(const std::string& name) const {
    auto path = protocol::normalise(path_of(name));
    TRY(path);
    return {std::make_shared<RemoteFolder>(side_, file_system_, *std::move(path))};
  }

  [[nodiscard]] Item item_of(Entry entry) const {
    const auto microseconds = static_cast<std::uint64_t>(entry.id);  // The keeper takes ids from its clock.
    const Time written{static_cast<std::int64_t>(microseconds / 1'000'000),
                       static_cast<std::uint32_t>(microseconds % 1'000'000 * 1000)};
    return {std::move(entry), Item::Nature::ordinary, false, file_system_, written};
  }

  static IfTaken if_taken(const Making& making) { return making.preserve ? IfTaken::replace : IfTaken::keep_mode; }

  [[nodiscard]] Attributes attributes_of(const Making& making) const {
    static const uid_t user = geteuid();
    static const gid_t group = getegid();
    if (making.preserve) return making.source;
    const Time now = coarse_now();
    return {making.source.mode & 0777U & ~side_.umask, user, group, now, now};
  }

  RemoteSide& side_;
  std::uint64_t file_system_;
  std::string path_;
  std::optional<std::string> after_ = "";
};

}  // namespace

RemoteSide::RemoteSide(Client& opened, std::string prefix, WriteOptions options, std::uint32_t mask, Tally& tally)
    : client(opened),
      shown_prefix(std::move(prefix)),
      layout(std::move(options)),
      umask(mask),
      batch(opened.batch([&tally](const Batch::Outcome& outcome) {
        if (outcome.error) return tally.fail(*outcome.error);
        if (outcome.kind == Kind::file) tally.count_file(outcome.size);
      })) {}

Result<FolderPtr> RemoteSide::root() {
  const auto file_system = client.file_system_id();
  TRY(file_system);
  return {std::make_shared<RemoteFolder>(*this, *file_system, "/")};
}

}  // namespace pfs::cp
