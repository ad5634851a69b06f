#include "placer.hpp"

namespace pfs::client {

Result<void> Placer::ask(std::uint64_t bytes, std::optional<protocol::Target> name) {
  const auto keeper = connection_.keeper();
  TRY(keeper);
  ServerList& servers = connection_.servers();
  const protocol::Allocate request{striping_,
                                   bytes,
                                   preferred_,
                                   servers.with(ServerList::Trouble::failed),
                                   servers.with(ServerList::Trouble::full),
                                   std::move(name),
                                   lacks_room_};
  Lease::Expectation expectation = connection_.lease().expect();
  CallPtr call = connection_.caller().start(*keeper, request, {.serial = expectation.serial()});
  asked_ = Asked{std::move(expectation), std::move(call)};
  return {};
}

void Placer::ask_ahead(std::uint64_t bytes) {
  if (!asked_) (void)ask(bytes, std::nullopt);
}

Result<protocol::Allocate::Reply> Placer::await_reply(std::uint64_t bytes) {
  if (asked_) {  // Whatever stood in its way then may have passed.
    auto early = connection_.caller().await<protocol::Allocate>(asked_->call);
    if (early && !early->columns.empty()) return early;
  }
  for (const bool is_second_try : {false, true}) {
    TRY(ask(bytes, name_ ? std::optional(name_(is_second_try)) : std::nullopt));
    auto reply = connection_.caller().await<protocol::Allocate>(asked_->call);
    const bool may_pass = reply ? reply->columns.empty() : reply.error().code == Errc::no_space;
    if (!may_pass || !name_ || is_second_try) return reply;
  }
  return protocol::Allocate::Reply{};
}

Result<std::unique_ptr<SegmentUpload>> Placer::place(std::uint64_t bytes, SegmentUpload::Keep keep,
                                                     std::span<const std::string> failed) {
  auto reply = await_reply(bytes);
  std::optional<Asked> asked = std::exchange(asked_, std::nullopt);
  TRY(reply);
  if (reply->outcome != Errc::ok) return bare_refusal(reply->outcome);
  if (reply->columns.empty()) return {nullptr};
  name_ = nullptr;
  lacks_room_ = false;
  auto hold = asked->expectation.fulfil(protocol::held_id(reply->segment));
  TRY(hold);
  std::vector<SegmentUpload::Column> columns;
  columns.reserve(reply->columns.size());
  preferred_.clear();
  for (protocol::Placement& placement : reply->columns) {
    auto server = connection_.server_named(placement.server);
    TRY(server);
    server->folder = placement.folder;
    preferred_.push_back(placement.server);
    const bool has_failed = std::ranges::count(failed, placement.server) > 0;
    columns.push_back({*std::move(server), std::move(placement), has_failed});
  }
  return std::make_unique<SegmentUpload>(connection_, reply->segment, *std::move(hold), striping_.strip_bytes,
                                         std::move(columns), keep);
}

}  // namespace pfs::client
