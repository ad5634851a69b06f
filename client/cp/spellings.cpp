#include "spellings.hpp"

#include <fcntl.h>

#include <algorithm>
#include <base/descriptor.hpp>
#include <clocale>
#include <cwctype>

#include "local_io.hpp"

namespace pfs::cp {
namespace {

/// A network file system may remember that a name was missing, so it is asked about case only to save real memory.
constexpr std::size_t names_worth_a_probe = 4096;

bool is_ascii(char letter) { return static_cast<unsigned char>(letter) < 0x80; }
bool is_ascii_letter(char letter) { return (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z'; }

bool is_all_ascii(std::string_view name) { return std::ranges::all_of(name, is_ascii); }

/// With the case of one letter changed, if it has one.
std::optional<std::string> in_other_case(std::string name) {
  const auto letter = std::ranges::find_if(name, is_ascii_letter);
  if (letter == name.end()) return std::nullopt;
  *letter ^= 0x20;
  return name;
}

/// Takes one character of UTF-8 off the front. Bytes that are not valid give some number all the same.
wint_t take_character(std::string_view& text) {
  wint_t character = static_cast<unsigned char>(text.front());
  const int ones = std::countl_one(static_cast<unsigned char>(character));
  character &= 0xFFU >> ones;
  text.remove_prefix(1);
  for (int count = 1; count < ones && !text.empty(); ++count) {
    character = character << 6U | (static_cast<unsigned char>(text.front()) & 0x3FU);
    text.remove_prefix(1);
  }
  return character;
}

/// The same for names that differ in case, or in the last dots and spaces that FAT and SMB drop.
std::uint64_t hash_of_folded(std::string_view name) {
  static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  name = name.substr(0, name.find_last_not_of(". ") + 1);
  std::u32string folded;
  while (!name.empty()) {
    const wint_t character = take_character(name);
    folded += static_cast<char32_t>(unicode != nullptr ? towupper_l(character, unicode) : std::towupper(character));
  }
  return std::hash<std::u32string>()(folded);
}

}  // namespace

bool Spellings::may_have_alias(const std::string& name) const {
  // Some servers heed case, and still take the two ways to write an accent for one.
  if (!file_system_.is_native()) return !heeds_case_ || !is_all_ascii(name);
  return !heeds_case_ && (!is_all_ascii(name) || std::ranges::any_of(name, is_ascii_letter));
}

// `name` exists.
bool Spellings::proves_exact(const std::string& name) const {
  const auto other = in_other_case(name);
  struct stat status{};
  return other && fstatat(directory_, other->c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0 && errno == ENOENT;
}

bool Spellings::lists_both(std::size_t one, std::size_t other) const {
  const base::Descriptor listed(openat(directory_, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!listed) return false;
  bool has_one = false;
  bool has_other = false;
  for (std::vector<std::string> names; read_names(listed.get(), names) && !names.empty();) {
    for (const std::string& name : names) {
      has_one = has_one || hash_of(name) == one;
      has_other = has_other || hash_of(name) == other;
    }
  }
  return has_one && has_other;
}

bool Spellings::heeds_inode_of(const struct stat& status) const {
  return !has_useless_inodes_ && (S_ISDIR(status.st_mode) || status.st_nlink <= 1);
}

// Each suspicion costs a whole listing, so one that proves a kind of suspicion needless is the last of that kind.
bool Spellings::has_other_taker(const std::string& name, const struct stat& status) {
  const std::size_t spelling = hash_of(name);
  if (!heeds_case_) {
    const auto taker = by_folded_name_.find(hash_of_folded(name));
    if (taker != by_folded_name_.end() && taker->second != spelling) {
      if (!lists_both(taker->second, spelling)) return true;
      // The two may differ in more than case, as in a last dot.
      const auto other = in_other_case(name);
      heeds_case_ = proves_exact(name) || (other && lists_both(hash_of(*other), spelling));
    }
  }
  if (heeds_inode_of(status)) {
    const auto taker = by_inode_.find(status.st_ino);
    if (taker != by_inode_.end() && taker->second != spelling) {
      if (!lists_both(taker->second, spelling)) return true;
      has_useless_inodes_ = true;
    }
  }
  return false;
}

bool Spellings::take(const std::string& name) {
  struct stat status{};
  if (!may_have_alias(name) || fstatat(directory_, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return true;
  if (has_other_taker(name, status)) return false;
  if (!heeds_case_) {
    by_folded_name_.try_emplace(hash_of_folded(name), hash_of(name));
    heeds_case_ = (file_system_.is_native() || by_folded_name_.size() >= names_worth_a_probe) && proves_exact(name);
  }
  if (!file_system_.has_stable_ids() && !is_all_ascii(name)) unlisted_.insert(hash_of(name));
  if (heeds_inode_of(status)) by_inode_.try_emplace(status.st_ino, hash_of(name));
  return true;
}

bool Spellings::lists_all_taken() {
  if (unlisted_.empty()) return true;
  const auto tick_off = [this](const Takers& takers, std::uint64_t key) {
    if (const auto taker = takers.find(key); taker != takers.end()) unlisted_.erase(taker->second);
  };
  const base::Descriptor listed(openat(directory_, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (std::vector<std::string> names; listed && read_names(listed.get(), names) && !names.empty();) {
    for (const std::string& name : names) {
      if (is_all_ascii(name) || unlisted_.erase(hash_of(name)) > 0) continue;
      if (!heeds_case_) tick_off(by_folded_name_, hash_of_folded(name));
      struct stat status{};
      if (fstatat(directory_, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 && heeds_inode_of(status)) {
        tick_off(by_inode_, status.st_ino);
      }
    }
  }
  return unlisted_.empty();
}

Spellings::Alias Spellings::is_alias(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  struct stat status{};
  if (!may_have_alias(name) || fstatat(directory_, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return Alias::no;
  if (has_other_taker(name, status)) return Alias::yes;
  return is_all_ascii(name) || lists_all_taken() ? Alias::no : Alias::perhaps;
}

// The number of a file that is replaced or removed is soon given to another.
void Spellings::forget_inode(const std::string& name) {
  struct stat status{};
  if (by_inode_.empty() || !may_have_alias(name)) return;
  if (fstatat(directory_, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) by_inode_.erase(status.st_ino);
}

void Spellings::release(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  forget_inode(name);
  unlisted_.erase(hash_of(name));
  if (!heeds_case_) by_folded_name_.erase(hash_of_folded(name));
}

}  // namespace pfs::cp
