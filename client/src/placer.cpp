#include "placer.hpp"

namespace pfs::client {

Result<void> Placer::ask(std::uint64_t bytes, std::optional<protocol::Target> name) {
  TRY(connection_.keeper());
  ServerList& servers = connection_.servers();
  const protocol::Allocate request{striping_,
                                   bytes,
                                   preferred_,
                                   servers.with(ServerList::Trouble::failed),
                                   servers.with(ServerList::Trouble::full),
                                   std::move(name),
                                   lacks_room_,
                                   static_cast<std::uint8_t>(connection_.config().copies)};
  Lease::Expectation expectation = connection_.lease().expect();
  KeeperCall call = connection_.link().start(request, {.serial = expectation.serial()});
  asked_ = Asked{std::move(expectation), std::move(call)};
  return {};
}

void Placer::ask_ahead(std::uint64_t bytes) {
  if (!asked_) (void)ask(bytes, std::nullopt);
}

Result<protocol::Allocate::Reply> Placer::await_reply(std::uint64_t bytes) {
  if (asked_) {  // Whatever stood in its way then may have passed.
    auto early = connection_.link().await<protocol::Allocate>(asked_->call);
    if (early && !early->placements.empty()) return early;
  }
  for (const bool is_second_try : {false, true}) {
    TRY(ask(bytes, name_ ? std::optional(name_(is_second_try)) : std::nullopt));
    auto reply = connection_.link().await<protocol::Allocate>(asked_->call);
    const bool may_pass = reply ? reply->placements.empty() : reply.error().code == Errc::no_space;
    if (!may_pass || !name_ || is_second_try) return reply;
  }
  return protocol::Allocate::Reply{};
}

// The segment is never used, so its lease lets it go.
Result<void> Placer::choose_servers(std::uint64_t bytes) {
  if (!preferred_.empty()) return {};
  const auto reply = await_reply(bytes);
  forget_asked();
  TRY(reply);
  for (const protocol::Placement& placement : reply->placements) {
    if (std::ranges::count(preferred_, placement.server) == 0) preferred_.push_back(placement.server);
  }
  return {};
}

Result<std::unique_ptr<SegmentUpload>> Placer::place(std::uint64_t bytes, SegmentUpload::Keep keep,
                                                     std::span<const std::string> failed) {
  if (!transfer_) transfer_ = connection_.transfers().begin();
  auto reply = await_reply(bytes);
  std::optional<Asked> asked = std::exchange(asked_, std::nullopt);
  TRY(reply);
  if (reply->outcome == Errc::unavailable) {
    return fail(Errc::unavailable, "{0} copies need {0} servers that take data, and there are fewer; see `pfs status`",
                reply->copies);
  }
  if (reply->outcome != Errc::ok) return bare_refusal(reply->outcome);
  if (reply->placements.empty()) return {nullptr};
  name_ = nullptr;
  lacks_room_ = false;
  auto hold = asked->expectation.fulfil(protocol::held_id(reply->segment));
  TRY(hold);
  std::vector<SegmentUpload::Target> targets;
  targets.reserve(reply->placements.size());
  preferred_.clear();
  for (protocol::Placement& placement : reply->placements) {
    auto server = connection_.server_named(placement.server);
    TRY(server);
    server->folder = placement.folder;
    if (std::ranges::count(preferred_, placement.server) == 0) preferred_.push_back(placement.server);
    const bool has_failed = std::ranges::count(failed, placement.server) > 0;
    targets.push_back({*std::move(server), std::move(placement), has_failed});
  }
  return std::make_unique<SegmentUpload>(connection_, transfer_->thread(), reply->segment, *std::move(hold),
                                         striping_.strip_bytes, std::move(targets), reply->copies, keep);
}

}  // namespace pfs::client
