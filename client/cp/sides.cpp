#include "sides.hpp"

#include <protocol/fail.hpp>

namespace pfs::cp {

Sides::Sides(cli::Clients& clients, LocalSide& local, WriteOptions layout)
    : clients_(clients), local_(local), layout_(std::move(layout)), working_folder_(local.working_folder()) {}

Result<FolderPtr> Sides::root_of(const cli::Operand& operand) {
  if (operand.form != cli::Operand::Form::remote) return working_folder_;
  if (const auto found = roots_.find(operand.addresses); found != roots_.end()) return found->second;
  const auto client = clients_.at(operand.addresses);
  TRY(client);
  const std::string prefix = operand.addresses.empty() ? "pfs:" : operand.addresses;
  const auto [side, is_new] =
      remote_.try_emplace(operand.addresses, **client, prefix, layout_, local_.umask, local_.tally);
  if (is_new) local_.tally.watch(**client);
  auto root = side->second.root();
  if (root) roots_.emplace(operand.addresses, *root);
  return root;
}

void Sides::flush() {
  for (auto& [addresses, side] : remote_) side.batch.flush();
  local_.publisher.finish();
}

void Sides::finish() {
  flush();
  local_.syncer.finish();
}

}  // namespace pfs::cp
