#include "model_disk.hpp"

namespace test {

using pfs::Errc;
using pfs::Error;
using pfs::Result;
using pfs::server::Row;

namespace {

std::string_view directory_of(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash);
}

}  // namespace

class ModelDisk::OpenFile final : public pfs::server::File {
 public:
  OpenFile(ModelDisk& disk, std::string path, std::shared_ptr<Node> node)
      : disk_(disk), path_(std::move(path)), node_(std::move(node)) {}

  Result<void> write(std::uint64_t offset, bmi::ConstBytes data) override {
    if (offset > (std::uint64_t{1} << 26U)) return Error{Errc::no_space, "the model is full"};
    auto outcome = disk_.attempt(path_);
    if (disk_.is_server_dead_) return outcome;
    if (disk_.used_bytes() + data.size() > disk_.capacity_bytes) return Error{Errc::no_space, "the model is full"};
    const std::string_view written = pfs::protocol::text_of(outcome ? data : data.first(data.size() / 2));
    const std::scoped_lock lock(disk_.mutex_);
    node_->cached.resize(std::max(node_->cached.size(), offset + written.size()));
    node_->cached.replace(offset, written.size(), written);
    return outcome;
  }

  Result<void> write_overlapped(std::uint64_t offset, bmi::ConstBytes data,
                                const std::function<void()>& on_started) override {
    if (on_started) on_started();
    return write(offset, data);
  }

  Result<void> read(std::uint64_t offset, bmi::Bytes room) override {
    const std::scoped_lock lock(disk_.mutex_);
    if (offset + room.size() > node_->cached.size()) return Error{Errc::damaged, "it ends early"};
    node_->cached.copy(reinterpret_cast<char*>(room.data()), room.size(), offset);
    return {};
  }

  Result<std::uint64_t> size() override {
    const std::scoped_lock lock(disk_.mutex_);
    return node_->cached.size();
  }

  void start_writeback() override {}

  Result<void> sync() override {
    auto outcome = disk_.attempt(path_);
    if (disk_.is_server_dead_) return outcome;
    const std::scoped_lock lock(disk_.mutex_);
    node_->is_spoilt = node_->is_spoilt || !outcome;
    if (!node_->is_spoilt) node_->durable = node_->cached;
    return outcome;
  }

 private:
  ModelDisk& disk_;
  std::string path_;
  std::shared_ptr<Node> node_;
};

class ModelDisk::Files final : public pfs::server::Disk {
 public:
  explicit Files(ModelDisk& disk) : disk_(disk) {}

  Result<std::unique_ptr<pfs::server::File>> create(const std::string& path, pfs::server::Caching caching) override {
    TRY(change(path, [&](Names& names) { names[path] = std::make_shared<Node>(); }));
    return open(path, caching);
  }

  Result<std::unique_ptr<pfs::server::File>> open(const std::string& path, pfs::server::Caching /*caching*/) override {
    const std::scoped_lock lock(disk_.mutex_);
    if (!disk_.names_.contains(path)) return Error{Errc::not_found, path + " is not there"};
    return {std::make_unique<OpenFile>(disk_, path, disk_.names_.at(path))};
  }

  Result<void> rename(const std::string& from, const std::string& to) override {
    TRY(disk_.attempt(from));
    const std::scoped_lock lock(disk_.mutex_);
    const auto moved = disk_.names_.extract(from);
    if (!moved) return Error{Errc::not_found, from + " is not there"};
    disk_.names_[to] = moved.mapped();
    return {};
  }

  Result<void> remove(const std::string& path) override {
    return change(path, [&](Names& names) { names.erase(path); });
  }

  Result<void> make_directory(const std::string& path) override {
    return change(path, [&](Names& names) { names.emplace(path, std::make_shared<Node>(Node{true})); });
  }

  Result<void> sync_directory(const std::string& path) override {
    const auto is_inside = [&](const auto& item) { return directory_of(item.first) == path; };
    return change(path, [&](Names& names) {
      std::erase_if(disk_.durable_names_, is_inside);
      std::ranges::copy_if(names, std::inserter(disk_.durable_names_, disk_.durable_names_.end()), is_inside);
    });
  }

  Result<std::vector<std::string>> list(const std::string& path) override {
    const std::scoped_lock lock(disk_.mutex_);
    std::vector<std::string> found;
    for (const auto& [name, node] : disk_.names_) {
      if (directory_of(name) == path) found.push_back(name.substr(name.rfind('/') + 1));
    }
    return found;
  }

  Result<pfs::protocol::Space::Reply> space() override {
    const std::uint64_t total = disk_.capacity_bytes;
    const std::uint64_t used = std::min(disk_.used_bytes(), total);
    return pfs::protocol::Space::Reply{total, used, total - used, disk_.inodes, disk_.inodes};
  }

 private:
  Result<void> change(std::string_view path, const std::function<void(Names&)>& edit) {
    TRY(disk_.attempt(path));
    const std::scoped_lock lock(disk_.mutex_);
    edit(disk_.names_);
    return {};
  }

  ModelDisk& disk_;
};

// Only this thread changes the rows, so it reads them without the lock.
class ModelDisk::Change final : public pfs::server::Transaction {
 public:
  explicit Change(ModelDisk& disk) : disk_(disk), rows_(disk.rows_) {}
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;
  ~Change() override {
    const std::scoped_lock lock(disk_.mutex_);
    apply(std::exchange(disk_.undo_, {}), rows_);
  }

  std::optional<std::string_view> get(std::string_view key) override {
    const auto found = rows_.find(key);
    return found != rows_.end() ? std::optional<std::string_view>(found->second) : std::nullopt;
  }

  void put(std::string_view key, std::string_view value) override { set(key, std::string(value)); }

  void erase(std::string_view key) override {
    if (rows_.contains(key)) set(key, std::nullopt);
  }

  Neighbours seek(std::string_view key) override {
    cursor_ = rows_.lower_bound(key);
    return {cursor_ == rows_.begin() ? std::nullopt : row_at(std::prev(cursor_)), row_at(cursor_)};
  }

  std::optional<Row> next() override { return cursor_ == rows_.end() ? std::nullopt : row_at(++cursor_); }
  std::uint64_t count_rows() override { return rows_.size(); }
  [[nodiscard]] Result<void> status() const override { return {}; }

  Result<void> commit(pfs::server::Store::Mode mode) {
    if (disk_.undo_.empty()) return {};
    if (mode == pfs::server::Store::Mode::write && disk_.is_store_full)
      return Error{Errc::no_space, "the model is full"};
    auto outcome = disk_.attempt("");
    if (disk_.is_server_dead_) return outcome;
    const std::scoped_lock lock(disk_.mutex_);
    Delta undo = std::exchange(disk_.undo_, {});
    disk_.doubtful_ = outcome ? Delta() : apply(std::move(undo), rows_);
    return outcome;
  }

 private:
  void set(std::string_view key, std::optional<std::string> value) {
    Delta delta;
    delta.emplace(key, std::move(value));
    const std::scoped_lock lock(disk_.mutex_);
    disk_.undo_.merge(apply(std::move(delta), rows_));  // The first value of a key is the one that stays.
  }

  [[nodiscard]] std::optional<Row> row_at(Image::Rows::const_iterator place) const {
    return place == rows_.end() ? std::nullopt : std::optional(Row{place->first, place->second});
  }

  ModelDisk& disk_;
  Image::Rows& rows_;
  Image::Rows::const_iterator cursor_;
};

class ModelDisk::Database final : public pfs::server::Store {
 public:
  explicit Database(ModelDisk& disk) : disk_(disk) {}

  Result<void> transact(Mode mode, const std::function<Result<void>(pfs::server::Transaction&)>& work) override {
    if (disk_.repeats_transaction && disk_.repeats_transaction()) {
      Change in_vain(disk_);
      (void)work(in_vain);
    }
    Change change(disk_);
    TRY(work(change));
    return change.commit(mode);
  }

  [[nodiscard]] Result<void> check_writable() const override { return {}; }
  [[nodiscard]] bool is_nearly_full() const override { return disk_.is_nearly_full || disk_.is_store_full; }

 private:
  ModelDisk& disk_;
};

ModelDisk::ModelDisk(const Image& image, Fault fault) : fault_(std::move(fault)), rows_(image.rows) {
  for (const auto& [path, contents] : image.paths) {
    names_[path] = std::make_shared<Node>(Node{!contents, contents.value_or(""), contents.value_or("")});
  }
  durable_names_ = names_;
}

Result<void> ModelDisk::attempt(std::string_view path) const {
  if (before_step && !is_server_dead_) before_step(path);
  const bool fails = !is_server_dead_ && fault_ && fault_();
  if (fails || is_server_dead_) return Error{Errc::system, "the disk has failed"};
  return {};
}

ModelDisk::Delta ModelDisk::apply(Delta delta, Image::Rows& rows) {
  for (auto& [key, value] : delta) {
    std::optional<std::string> old;
    if (const auto row = rows.extract(key)) old = std::move(row.mapped());
    if (value) rows.emplace(key, *std::move(value));
    value = std::move(old);
  }
  return delta;
}

Image::Rows ModelDisk::rows() const {
  const std::scoped_lock lock(mutex_);
  Image::Rows committed = rows_;
  apply(undo_, committed);
  return committed;
}

void ModelDisk::replace_rows(Image::Rows rows) {
  const std::scoped_lock lock(mutex_);
  rows_ = std::move(rows);
  doubtful_.clear();
}

std::map<std::string, std::uint64_t> ModelDisk::file_sizes() const {
  const std::scoped_lock lock(mutex_);
  std::map<std::string, std::uint64_t> sizes;
  for (const auto& [path, node] : names_) {
    if (!node->is_directory) sizes.emplace(path, node->cached.size());
  }
  return sizes;
}

std::string ModelDisk::contents(const std::string& path) const {
  const std::scoped_lock lock(mutex_);
  return names_.contains(path) ? names_.at(path)->cached : "";
}

void ModelDisk::flip_bit(const std::string& path, std::size_t offset) {
  const std::scoped_lock lock(mutex_);
  Node& node = *names_.at(path);
  node.cached.at(offset) ^= 1;
  node.durable = node.cached;
}

std::uint64_t ModelDisk::used_bytes() const {
  const std::scoped_lock lock(mutex_);
  std::uint64_t bytes = 0;
  for (const auto& [path, node] : names_) bytes += node->cached.size();
  return bytes;
}

pfs::server::Backing ModelDisk::backing() {
  is_server_dead_ = false;
  const auto open_store = [this](pfs::server::IfMissing /*if_missing*/) {
    return Result<std::unique_ptr<pfs::server::Store>>(std::make_unique<Database>(*this));
  };
  const auto drop_store = [this](pfs::server::OldStore /*old*/) {
    auto outcome = attempt("");
    if (outcome) replace_rows({});
    return outcome;
  };
  return {.disk = std::make_unique<Files>(*this), .open_store = open_store, .drop_store = drop_store};
}

Image ModelDisk::after_power_loss(const std::function<bool()>& lucky) const {
  const std::scoped_lock lock(mutex_);
  Names survivors = durable_names_;
  std::erase_if(survivors, [&](const auto& item) { return !names_.contains(item.first) && lucky(); });
  for (const auto& [path, node] : names_) {
    if (lucky()) survivors[path] = node;
  }
  Image image{{}, rows_};
  apply(undo_, image.rows);
  if (!doubtful_.empty() && lucky()) apply(doubtful_, image.rows);
  for (const auto& [path, node] : survivors) {
    if (directory_of(path) != "." && !image.paths.contains(std::string(directory_of(path)))) continue;
    std::string contents = node->durable;
    contents.resize(node->cached.size());
    image.paths[path] = node->is_directory ? std::nullopt : std::optional(contents);
  }
  return image;
}

}  // namespace test
