// libpfs beside a model: seeded changes of every kind and size, through batches and directory handles.
#include <map>
#include <random>
#include <support/process.hpp>

#include "servers.hpp"

using namespace test;

namespace {

struct Item;
using ItemPtr = std::shared_ptr<Item>;

struct Item {
  pfs::Kind kind = pfs::Kind::directory;
  std::uint32_t mode = 0755;
  std::string data;  // A file's bytes, or a link's target.
  std::map<std::string, ItemPtr> children;
  bool is_removed = false;

  [[nodiscard]] bool is_directory() const { return kind == pfs::Kind::directory; }
};

/// A name in the model, whose directory may not exist.
struct Spot {
  ItemPtr directory;
  std::string name;

  [[nodiscard]] ItemPtr node() const {
    return directory && directory->children.contains(name) ? directory->children.at(name) : nullptr;
  }

  void set(ItemPtr fresh) const {
    if (const ItemPtr old = node()) old->is_removed = true;
    directory->children[name] = std::move(fresh);
  }
};

Spot spot_of(ItemPtr directory, std::string_view path) {
  for (std::size_t slash = 0; directory && (slash = path.find('/')) != std::string_view::npos;) {
    directory = Spot{directory, std::string(path.substr(0, slash))}.node();
    path.remove_prefix(slash + 1);
  }
  const bool exists = directory && directory->is_directory() && !directory->is_removed;
  return {exists ? directory : nullptr, std::string(path)};
}

/// The node that then has the name, or none if the put is refused.
ItemPtr model_put(const Spot& spot, Item fresh, pfs::IfTaken if_taken) {
  const ItemPtr old = spot.node();
  if (!spot.directory) return nullptr;
  if (old && (if_taken == pfs::IfTaken::fail || old->is_directory() != fresh.is_directory())) return nullptr;
  if (old && if_taken == pfs::IfTaken::keep_mode && old->kind == fresh.kind && fresh.kind != pfs::Kind::link) {
    fresh.mode = old->mode;
  }
  if (old && old->is_directory()) {
    old->mode = fresh.mode;
  } else {
    spot.set(std::make_shared<Item>(std::move(fresh)));
  }
  return spot.node();
}

bool model_remove(const Spot& spot) {
  const ItemPtr old = spot.node();
  if (!old || !old->children.empty()) return false;
  old->is_removed = true;
  spot.directory->children.erase(spot.name);
  return true;
}

bool model_rename(const ItemPtr& start, const std::string& from, const std::string& to) {
  const Spot source = spot_of(start, from);
  const Spot target = spot_of(start, to);
  const ItemPtr moved = source.node();
  if (!moved || from == to) return moved != nullptr;
  const ItemPtr old = target.node();
  if (!target.directory || to.starts_with(from + "/")) return false;
  if (old && (old->is_directory() != moved->is_directory() || !old->children.empty())) return false;
  source.directory->children.erase(source.name);
  target.set(moved);
  return true;
}

class Play {
 public:
  Play(pfs::Client& client, std::uint64_t seed) : client_(client), random_(seed) {}

  void step() {
    const auto [directory, node] = handles_[random_() % handles_.size()];
    const std::string path = draw_path();
    const Spot spot = spot_of(node, path);
    const auto if_taken = static_cast<pfs::IfTaken>(random_() % 3);
    const std::uint32_t mode = random_() % 01000;
    switch (random_() % 10) {
      case 0:
      case 1: return make_directory(directory, path, spot, mode, if_taken);
      case 2:
        batch_.make_link(directory, path, "target", {mode}, if_taken);
        return expect(model_put(spot, {pfs::Kind::link, mode, "target"}, if_taken) != nullptr);
      case 3:
      case 4: batch_.remove(directory, path); return expect(model_remove(spot));
      case 5: return rename(directory, node, path, draw_path());
      case 6: return set_mode(directory, path, spot, mode);
      default: return write(directory, path, spot, mode, if_taken);
    }
  }

  /// Returns how many objects the files should have.
  std::size_t verify() {
    settle();
    return compare(pfs::Directory::root(), *root_);
  }

  std::size_t successes = 0;

 private:
  std::string draw_path() {
    std::string path(1, static_cast<char>('a' + random_() % 3));
    while (random_() % 3 == 0) path += {'/', static_cast<char>('a' + random_() % 3)};
    return path;
  }

  void expect(bool succeeds) {
    expected_.push_back(succeeds);
    successes += succeeds ? 1 : 0;
  }

  void settle() {
    batch_.flush();
    REQUIRE(heard_ == expected_);
  }

  void make_directory(const pfs::Directory& directory, const std::string& path, const Spot& spot, std::uint32_t mode,
                      pfs::IfTaken if_taken) {
    const pfs::Directory made = batch_.make_directory(directory, path, {mode}, if_taken);
    const ItemPtr node = model_put(spot, {.mode = mode}, if_taken);
    expect(node != nullptr);
    if (node || random_() % 4 == 0) handles_.emplace_back(made, node);
  }

  void write(const pfs::Directory& directory, const std::string& path, const Spot& spot, std::uint32_t mode,
             pfs::IfTaken if_taken) {
    const std::array<std::size_t, 5> sizes{0, 100, pfs::max_inline_bytes, pfs::max_inline_bytes + 1, 100000};
    const std::string data = seeded_text(sizes.at(random_() % sizes.size()), random_());
    pfs::Writer writer = must(batch_.create(directory, path, {pfs::Attributes{mode}, if_taken, 4096}));
    const bool has_joined = writer.write(pfs::protocol::bytes_of(data)) && writer.commit();
    const bool succeeds = model_put(spot, {pfs::Kind::file, mode, data}, if_taken) != nullptr;
    REQUIRE((has_joined || !succeeds));
    if (has_joined) expect(succeeds);
  }

  void rename(const pfs::Directory& directory, const ItemPtr& node, const std::string& from, const std::string& to) {
    settle();
    REQUIRE(static_cast<bool>(client_.rename(directory, from, to)) == model_rename(node, from, to));
  }

  void set_mode(const pfs::Directory& directory, const std::string& path, const Spot& spot, std::uint32_t mode) {
    settle();
    const auto entry = client_.stat(directory, std::array{path}).front();
    REQUIRE(static_cast<bool>(entry) == (spot.node() != nullptr));
    if (!entry) return;
    const bool is_right_id = random_() % 4 != 0;
    batch_.set_attributes(directory, path, is_right_id ? entry->id : pfs::FileId{5}, {mode});
    if (is_right_id) spot.node()->mode = mode;
    expect(is_right_id);
  }

  std::size_t compare(const pfs::Directory& directory, const Item& node) {
    INFO("in " << directory.path());
    std::size_t objects = 0;
    auto expected = node.children.begin();
    for (const auto& item : must(client_.list(directory).next())) {
      const pfs::Entry entry = must(pfs::Result<pfs::Entry>(item));
      REQUIRE((expected != node.children.end() && entry.name == expected->first));
      const Item& child = *expected++->second;
      REQUIRE((entry.kind == child.kind && entry.attributes.mode == child.mode));
      const auto directories =
          std::ranges::count_if(child.children, [](auto& one) { return one.second->is_directory(); });
      REQUIRE(entry.links == (child.is_directory() ? 2 + directories : 1));
      REQUIRE(entry.children == child.children.size());
      if (child.is_directory()) objects += compare(directory.child(entry), child);
      if (child.kind == pfs::Kind::file) REQUIRE((must(get(client_, directory.path_of(entry.name))) == child.data));
      objects += entry.storage.layout.servers.size();
    }
    REQUIRE((expected == node.children.end()));
    return objects;
  }

  pfs::Client& client_;
  std::mt19937_64 random_;
  ItemPtr root_ = std::make_shared<Item>();
  std::vector<std::pair<pfs::Directory, ItemPtr>> handles_{{pfs::Directory::root(), root_}};
  std::vector<bool> expected_;
  std::vector<bool> heard_;
  pfs::Batch batch_ = client_.batch([this](const pfs::Batch::Outcome& outcome) { heard_.push_back(!outcome.error); });
};

}  // namespace

// PFS_MODEL_SEEDS=2000 gives the long run.
TEST_CASE("libpfs does what a model does, in the order given") {
  const char* const wanted = std::getenv("PFS_MODEL_SEEDS");
  const std::uint64_t seeds = wanted != nullptr ? std::stoul(wanted) : 25;
  std::size_t successes = 0;
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    INFO("seed " << seed);
    const Folder folder;
    const Servers servers(backings_in(folder, 2));
    std::size_t objects = 0;
    {
      pfs::Client client = servers.client();
      Play play(client, seed);
      for (int step = 0; step < 120; ++step) play.step();
      objects = play.verify();
      successes += play.successes;
      must(client.check_namespace());
    }
    CHECK(objects_in(folder).size() == objects);
  }
  CHECK(successes > 20 * seeds);
}
