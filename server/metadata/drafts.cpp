#include "drafts.hpp"

namespace pfs::server {
namespace {

using protocol::held_id;

/// More than so many for one name are not resumed, and only wait out their day.
constexpr std::size_t max_rivals = 64;

std::string name_prefix(Drafts::Name name) { return key_of(name.directory).append(name.text) + '\0'; }

}  // namespace

std::vector<FileId> Drafts::meant_for(Name name) {
  const std::string prefix = name_prefix(name);
  std::vector<FileId> files;
  std::ranges::transform(records_.keys(Table::draft_names, prefix, "", max_rivals), std::back_inserter(files),
                         [&](std::string_view key) { return number_in<FileId>(key.substr(prefix.size())); });
  return files;
}

void Drafts::begin(FileId file, Name name, bool is_kept, protocol::RequestId request) {
  if (is_kept) records_.add_key(Table::draft_names, name_prefix(name) + key_of(file));
  take_over(file, {.directory = name.directory, .name = std::string(name.text), .is_kept = is_kept}, request);
}

void Drafts::take_over(FileId file, stored::Draft draft, protocol::RequestId request) {
  records_.drop_key(Table::owned, owned_key(draft.owner, held_id(file)));
  draft.owner = request.session;
  draft.serial = request.serial;
  draft.left_at.reset();
  stored::save(records_, Table::drafts, key_of(file), draft);
  stored::save(records_, Table::owned, owned_key(request.session, held_id(file)), stored::Owned{request.serial, true});
}

bool Drafts::claim(FileId file, protocol::RequestId request) {
  LoadedDraft draft = load(file);
  if (!draft || draft->owner != request.session) return false;
  if (draft->left_at) take_over(file, std::move(draft.value), request);
  return true;
}

void Drafts::let_go(FileId file, protocol::SessionId owner, Time now) {
  records_.erase(Table::owned, owned_key(owner, held_id(file)));
  LoadedDraft draft = load(file);
  if (!draft || draft->owner != owner) return;
  if (!draft->is_kept) return drop(file);
  draft->left_at = now;
  stored::save(records_, Table::drafts, key_of(file), draft.value);
}

void Drafts::erase(FileId file, const LoadedDraft& draft) {
  records_.drop_key(Table::drafts, key_of(file));
  records_.drop_key(Table::owned, owned_key(draft->owner, held_id(file)));
  records_.drop_key(Table::draft_names, name_prefix({draft->directory, draft->name}) + key_of(file));
}

void Drafts::drop(FileId file) {
  const LoadedDraft draft = load(file);
  if (!draft) return;
  erase(file, draft);
  files_.make_orphan(file);
}

void Drafts::finish(FileId file) { erase(file, load(file)); }

void Drafts::supersede(Name name) {
  for (const FileId file : meant_for(name)) {
    LoadedDraft draft = load(file);
    if (draft && draft->left_at) {
      drop(file);
    } else if (draft) {  // Its writer may be alive, and may yet commit it.
      draft->is_kept = false;
      stored::save(records_, Table::drafts, key_of(file), draft.value);
    }
  }
}

}  // namespace pfs::server
