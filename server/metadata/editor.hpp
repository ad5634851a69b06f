// Making one client's edits, within one transaction.
#pragma once

#include <server/metadata/round.hpp>

namespace pfs::server {

/// An edit that is refused changes nothing.
class Editor {
 public:
  Editor(Round& round, protocol::RequestId request) : round_(round), request_(request) {}

  /// In their order.
  protocol::Change::Reply apply(std::span<const protocol::Edit> edits);

 private:
  using Target = protocol::Target;

  Errc apply(const Target& target, const protocol::Make& make);
  Errc apply(const Target& target, const protocol::HardLink& link);
  Errc apply(const Target& target, const protocol::Rename& rename) { return round_.tree.rename(target, rename); }
  Errc apply(const Target& target, const protocol::Remove& /*remove*/) { return round_.tree.remove(target); }
  Errc apply(const Target& target, const protocol::SetAttributes& set);
  Errc apply(const Target& target, const protocol::SetExtendedAttributes& set);
  Errc apply(const Target& target, const protocol::Splice& splice);
  Errc apply(const Target& target, const protocol::Resize& resize);
  Errc apply(const Target& target, const protocol::Punch& punch);
  Errc apply(const Target& target, const protocol::MarkDamaged& mark);
  Errc apply(const Target& target, const protocol::DropDraft& drop);
  Errc apply(const Target& target, const protocol::EndCompaction& end);
  Errc apply(const Target& target, const protocol::SetLocks& set);

  Errc keep_directory(const Tree::Slot& slot, const protocol::Make& make);
  Errc fill_file(const Tree::Slot& slot, const protocol::Make& make, FileId file, stored::Inode& inode);
  template <class Step>
  Errc with_inode(const Target& target, const Step& step);
  template <class Step>
  Errc with_data(const Target& target, const Step& step);
  void note_written(FileId file, stored::Inode& inode);

  Round& round_;
  protocol::RequestId request_;
  bool stamps_ = false;      ///< Of the present edit.
  std::uint64_t value_ = 0;  ///< Of the last edit.
};

/// The least of the store's modes that allows `edits`.
[[nodiscard]] Store::Mode mode_for(std::span<const protocol::Edit> edits);

}  // namespace pfs::server
