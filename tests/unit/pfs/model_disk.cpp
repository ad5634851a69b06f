#include "model_disk.hpp"

namespace test {

using pfs::Errc;
using pfs::Error;
using pfs::Result;
using pfs::server::Row;

namespace {

std::string directory_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash);
}

}  // namespace

class ModelDisk::OpenFile final : public pfs::server::File {
 public:
  OpenFile(ModelDisk& disk, std::shared_ptr<Node> node) : disk_(disk), node_(std::move(node)) {}

  Result<void> write(std::uint64_t offset, bmi::ConstBytes data) override {
    if (offset > (std::uint64_t{1} << 26U)) return Error{Errc::no_space, "the model is full"};
    auto outcome = disk_.attempt();
    const std::string_view written = pfs::protocol::text_of(outcome ? data : data.first(data.size() / 2));
    const std::scoped_lock lock(disk_.mutex_);
    node_->cached.resize(std::max(node_->cached.size(), offset + written.size()));
    node_->cached.replace(offset, written.size(), written);
    return outcome;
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
    auto outcome = disk_.attempt();
    const std::scoped_lock lock(disk_.mutex_);
    node_->is_spoilt = node_->is_spoilt || !outcome;
    if (!node_->is_spoilt) node_->durable = node_->cached;
    return outcome;
  }

 private:
  ModelDisk& disk_;
  std::shared_ptr<Node> node_;
};

class ModelDisk::Files final : public pfs::server::Disk {
 public:
  explicit Files(ModelDisk& disk) : disk_(disk) {}

  Result<std::unique_ptr<pfs::server::File>> create(const std::string& path) override {
    TRY(change([&](Names& names) { names[path] = std::make_shared<Node>(); }));
    return open(path);
  }

  Result<std::unique_ptr<pfs::server::File>> open(const std::string& path) override {
    const std::scoped_lock lock(disk_.mutex_);
    if (!disk_.names_.contains(path)) return Error{Errc::not_found, path + " is not there"};
    return {std::make_unique<OpenFile>(disk_, disk_.names_.at(path))};
  }

  Result<void> rename(const std::string& from, const std::string& to) override {
    TRY(disk_.attempt());
    const std::scoped_lock lock(disk_.mutex_);
    const auto moved = disk_.names_.extract(from);
    if (!moved) return Error{Errc::not_found, from + " is not there"};
    disk_.names_[to] = moved.mapped();
    return {};
  }

  Result<void> remove(const std::string& path) override {
    return change([&](Names& names) { names.erase(path); });
  }

  Result<void> make_directory(const std::string& path) override {
    return change([&](Names& names) { names.emplace(path, std::make_shared<Node>(Node{true})); });
  }

  Result<void> sync_directory(const std::string& path) override {
    const auto is_inside = [&](const auto& item) { return directory_of(item.first) == path; };
    return change([&](Names& names) {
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
    return pfs::protocol::Space::Reply{std::uint64_t{1} << 40U, 0, std::uint64_t{1} << 40U};
  }

 private:
  Result<void> change(const std::function<void(Names&)>& edit) {
    TRY(disk_.attempt());
    const std::scoped_lock lock(disk_.mutex_);
    edit(disk_.names_);
    return {};
  }

  ModelDisk& disk_;
};

class ModelDisk::Change final : public pfs::server::Transaction {
 public:
  explicit Change(ModelDisk& disk) : disk_(disk) {
    const std::scoped_lock lock(disk_.mutex_);
    rows_ = disk.rows_;
  }

  std::optional<std::string_view> get(std::string_view key) override {
    const auto found = rows_.find(key);
    return found != rows_.end() ? std::optional<std::string_view>(found->second) : std::nullopt;
  }

  void put(std::string_view key, std::string_view value) override {
    rows_[std::string(key)] = value;
    is_dirty_ = true;
  }

  void erase(std::string_view key) override { is_dirty_ = rows_.erase(std::string(key)) > 0 || is_dirty_; }

  Neighbours seek(std::string_view key) override {
    cursor_ = rows_.lower_bound(key);
    return {cursor_ == rows_.begin() ? std::nullopt : row_at(std::prev(cursor_)), row_at(cursor_)};
  }

  std::optional<Row> next() override { return cursor_ == rows_.end() ? std::nullopt : row_at(++cursor_); }
  std::uint64_t count_rows() override { return rows_.size(); }
  [[nodiscard]] Result<void> status() const override { return {}; }

  Result<void> commit() {
    if (!is_dirty_) return {};
    auto outcome = disk_.attempt();
    const std::scoped_lock lock(disk_.mutex_);
    disk_.doubtful_rows_.reset();
    (outcome ? disk_.rows_ : disk_.doubtful_rows_.emplace()) = std::move(rows_);
    return outcome;
  }

 private:
  [[nodiscard]] std::optional<Row> row_at(Image::Rows::const_iterator place) const {
    return place == rows_.end() ? std::nullopt : std::optional(Row{place->first, place->second});
  }

  ModelDisk& disk_;
  Image::Rows rows_;
  Image::Rows::const_iterator cursor_;
  bool is_dirty_ = false;
};

class ModelDisk::Database final : public pfs::server::Store {
 public:
  explicit Database(ModelDisk& disk) : disk_(disk) {}
  Result<void> transact(Mode /*mode*/, const std::function<Result<void>(pfs::server::Transaction&)>& work) override {
    Change change(disk_);
    TRY(work(change));
    return change.commit();
  }
  [[nodiscard]] Result<void> check_writable() const override { return {}; }
  [[nodiscard]] bool is_nearly_full() const override { return disk_.is_nearly_full; }

 private:
  ModelDisk& disk_;
};

ModelDisk::ModelDisk(const Image& image, Fault fault) : fault_(std::move(fault)), rows_(image.rows) {
  for (const auto& [path, contents] : image.paths) {
    names_[path] = std::make_shared<Node>(Node{!contents, contents.value_or(""), contents.value_or("")});
  }
  durable_names_ = names_;
}

Result<void> ModelDisk::attempt() const {
  if (fault_ && fault_()) return Error{Errc::system, "the disk has failed"};
  return {};
}

pfs::server::Backing ModelDisk::backing() {
  return {std::make_unique<Files>(*this), [this](pfs::server::IfMissing /*if_missing*/) {
            return Result<std::unique_ptr<pfs::server::Store>>(std::make_unique<Database>(*this));
          }};
}

Image ModelDisk::after_power_loss(const std::function<bool()>& lucky) const {
  const std::scoped_lock lock(mutex_);
  Names survivors = durable_names_;
  std::erase_if(survivors, [&](const auto& item) { return !names_.contains(item.first) && lucky(); });
  for (const auto& [path, node] : names_) {
    if (lucky()) survivors[path] = node;
  }
  Image image{{}, doubtful_rows_ && lucky() ? *doubtful_rows_ : rows_};
  for (const auto& [path, node] : survivors) {
    if (directory_of(path) != "." && !image.paths.contains(directory_of(path))) continue;
    std::string contents = node->durable;
    contents.resize(node->cached.size());
    image.paths[path] = node->is_directory ? std::nullopt : std::optional(contents);
  }
  return image;
}

}  // namespace test
