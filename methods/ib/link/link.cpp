#include "ib/link/link.hpp"

#include <base/fail.hpp>

namespace bmi::ib {
namespace {

Rights rights_for(method::Access access, bool iwarp) {
  switch (access) {
    case method::Access::write_source: return {};
    // On iWARP the answer to a READ is a WRITE.
    case method::Access::read_target: return {.local_write = true, .remote_write = iwarp};
    case method::Access::peer_reads: return {.remote_read = true};
    case method::Access::peer_writes: return {.local_write = true, .remote_write = true};
  }
  return {};
}

}  // namespace

// ---- Frames out ----

bool Link::send(ConstBytes head, ConstBytes body) {
  const bool allowed = open_ && has_room();
  FrameBuffer* const buffer = allowed ? pool().take_for_send() : nullptr;
  if (buffer == nullptr) [[unlikely]] {
    refused_send_ = true;
    if (allowed && !short_of_buffers.is_linked()) agenda_.short_of_buffers.push_back(*this);
    return false;
  }
  const Header header = credits_.stamp_frame();
  std::memcpy(buffer->data, &header, sizeof header);
  std::ranges::copy(body, std::ranges::copy(head, buffer->data + sizeof header).out);
  sends_.add_frame(*buffer, sizeof header + head.size() + body.size());
  sent_since_tick_ = true;
  return true;
}

template <class Stamp>
bool Link::send_bare(Stamp stamp) {
  FrameBuffer* const buffer = pool().take_for_send();
  if (buffer == nullptr) return false;
  const Header header = stamp();
  std::memcpy(buffer->data, &header, sizeof header);
  sends_.add_frame(*buffer, sizeof header);
  flush();
  return true;
}

void Link::flush() {
  if (cause_) return;
  if (const auto posted = sends_.flush(); !posted) [[unlikely]] {
    fail(posted.error());
    cause_is_vague_ = true;
    agenda_.ports_in_doubt = true;
  }
}

bool Link::drained() {
  if (sends_.frames_confirmed()) return true;
  if (!sends_.probe_follows_frames()) probe();
  flush();
  return false;
}

void Link::offer_room() {
  if (has_room() && std::exchange(refused_send_, false)) events_->on_room();
}

// ---- Completions ----

void Link::on_completion(const ibv_wc& completion) {
  if (!stirred.is_linked()) agenda_.stirred.push_back(*this);
  const bool succeeded = completion.status == IBV_WC_SUCCESS;
  if (!succeeded) [[unlikely]] {
    on_error(completion);
  }
  if ((completion.wr_id & send_queue_bit) != 0) {
    if (succeeded && !deaf_ && sends_.complete(completion.wr_id, *events_)) heard_since_check_ = true;
    return;
  }
  FrameBuffer& buffer = pool().at(completion.wr_id);
  // A WRITE with immediate data uses up a receive too, and puts nothing in it.
  if (succeeded && !deaf_) on_receive({buffer.data, completion.opcode == IBV_WC_RECV ? completion.byte_len : 0});
  receives_->recycle(buffer);
}

void Link::on_receive(ConstBytes bytes) {
  const auto frame = parse_frame(bytes);
  if (!frame || !credits_.on_header(frame->header)) [[unlikely]] {
    deaf_ = true;
    return fail(base::fail(Errc::protocol, "the peer sent {}", frame ? "more than its credit" : "a malformed frame"));
  }
  heard_since_check_ = true;
  received_since_tick_ |= !frame->payload.empty();
  account();
  // The dialler's first frame may overtake its confirmation. If that is lost the kernel asks again, so there is no
  // rdma_notify() here: a disconnect soon after it leaves the kernel's reply pending, and rdma_destroy_id() then
  // blocks for over a minute.
  if (!open_) [[unlikely]] {
    open();
  }
  if (!frame->payload.empty()) events_->on_frame(frame->payload);
}

// ---- Credits ----

void Link::hold(const Holding& holding, std::size_t promised) {
  origin_.adapter->rehold(std::exchange(holding_, holding), holding);
  receives_->repromise(std::exchange(promised_, promised), promised);
}

void Link::account() { hold({credits_.claim(), credits_.loan(), credits_.is_busy() ? 1U : 0U}, credits_.promised()); }

void Link::grant() {
  if (cause_) return;
  if (credits_.wanted() == 0 && !credits_.is_starved()) return;
  credits_.resize(own_receives_ ? 0 : origin_.adapter->loan_limit(holding_, credits_.is_starved()));
  credits_.grant(receives_->prepare(credits_.wanted()));
  account();
}

void Link::answer() {
  if (cause_ && own_receives_) return;
  if (const auto posted = receives_->post(); !posted) fail(posted.error());
  // Otherwise the grant waits until the next poll, in case the core has a frame for it to ride on.
  if (!cause_ && credits_.note_urgent()) send_bare([&] { return credits_.stamp_note(); });
  if ((credits_.note_due() || credits_.wanted() > 0) && !owing.is_linked()) agenda_.owing.push_back(*this);
  flush();
  offer_room();
}

bool Link::settle_debt() {
  if (cause_) return true;
  if (credits_.wanted() > 0) {
    grant();
    if (const auto posted = receives_->post(); !posted) fail(posted.error());
  }
  return (!credits_.note_due() || send_bare([&] { return credits_.stamp_note(); })) && credits_.wanted() == 0;
}

void Link::tick(Clock::time_point now) {
  constexpr std::chrono::seconds rest_after{1};
  if (std::exchange(sent_since_tick_, false)) sent_at_ = now;
  if (std::exchange(received_since_tick_, false)) received_at_ = now;
  if (!open_ || cause_) return;
  // siw can miss a first frame that closely follows its acceptance, until more bytes arrive.
  if (nudges_left_ > 0 && received_at_ == Clock::time_point{}) {
    --nudges_left_;
    probe();
    flush();
  }
  if (now - received_at_ >= rest_after) {
    credits_.relax();
    account();
  }
  if (credits_.can_rest() && now - sent_at_ >= rest_after) send_bare([&] { return credits_.stamp_rest(); });
}

// ---- Bulk data ----

Result<method::Region> Link::pin(ConstBytes bytes, ConstBytes buffer, method::Access access) {
  auto lease = device().cache().pin(device(), bytes, buffer, rights_for(access, device().limits().iwarp),
                                    origin_.adapter->policy());
  TRY(lease);
  if (free_regions_.empty()) {
    free_regions_.push_back(method::RegionId{regions_.size()});
    regions_.emplace_back();
  }
  const method::Region region{free_regions_.back(), Range::of(bytes).begin, lease->keys().remote};
  free_regions_.pop_back();
  regions_[static_cast<std::size_t>(region.id)] = std::move(*lease);
  return region;
}

void Link::unpin(method::RegionId region) {
  regions_[static_cast<std::size_t>(region)] = {};
  free_regions_.push_back(region);
}

void Link::read(method::RequestId request, std::span<const method::LocalSegment> into,
                std::span<const method::RemoteSegment> from) {
  transfer(IBV_WR_RDMA_READ, request, into, from);
}

void Link::write(method::RequestId request, std::span<const method::LocalSegment> from,
                 std::span<const method::RemoteSegment> into) {
  transfer(IBV_WR_RDMA_WRITE, request, from, into);
}

void Link::transfer(ibv_wr_opcode opcode, method::RequestId request, std::span<const method::LocalSegment> local,
                    std::span<const method::RemoteSegment> remote) {
  boost::container::static_vector<Extent, method::max_segments> ours;
  boost::container::static_vector<Extent, method::max_segments> theirs;
  std::size_t left = 0;
  for (const auto& [bytes, region] : local) {
    const std::uint32_t key = regions_[static_cast<std::size_t>(region)].keys().local;
    ours.push_back({Range::of(bytes).begin, static_cast<std::uint32_t>(bytes.size()), key});
    left += bytes.size();
  }
  for (const auto& [address, key, size] : remote) {
    if (key > UINT32_MAX || address + size < address)
      return fail({Errc::protocol, "the peer named an impossible region"});
    theirs.push_back({address, size, static_cast<std::uint32_t>(key)});
  }
  const DeviceLimits& limits = device().limits();
  const CutLimits each{opcode == IBV_WR_RDMA_READ ? limits.read_entries : limits.write_entries, max_request_bytes_};
  cut_requests({ours.data(), ours.size()}, {theirs.data(), theirs.size()}, each, [&](const Cut& cut) {
    left -= cut.remote.size;
    sends_.add_cut(opcode, cut, left == 0 ? std::optional(request) : std::nullopt);
  });
}

}  // namespace bmi::ib
