#include "shm/link.hpp"

#include <unistd.h>

namespace bmi::shm {
namespace {

constexpr std::uint64_t layout_version = 2;
constexpr std::size_t frames_per_poll = 16;
constexpr std::size_t bytes_per_poll = std::size_t{256} << 10U;
/// Marks the id of a region that we read into, as no offer's key has this bit.
constexpr std::uint64_t target_bit = std::uint64_t{1} << 63U;

/// A socket message with room for one descriptor.
class Envelope {
 public:
  explicit Envelope(Bytes bytes) : data_{bytes.data(), bytes.size()} {
    header.msg_iov = &data_;
    header.msg_iovlen = 1;
    header.msg_control = control_.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;

  void enclose(int file) {
    cmsghdr* const control = CMSG_FIRSTHDR(&header);
    *control = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(control), &file, sizeof file);
    if (file < 0) header.msg_controllen = 0;
  }

  [[nodiscard]] base::Descriptor enclosed() {
    int file = -1;
    const cmsghdr* const control = CMSG_FIRSTHDR(&header);
    if (control != nullptr && control->cmsg_type == SCM_RIGHTS && control->cmsg_len == CMSG_LEN(sizeof file)) {
      std::memcpy(&file, CMSG_DATA(control), sizeof file);
    }
    return base::private_descriptor(file);
  }

  msghdr header{};

 private:
  iovec data_;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
};

std::optional<ucred> same_user_peer(int socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  const bool known = getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0;
  return known && peer.uid == geteuid() ? std::optional(peer) : std::nullopt;
}

Error other_end_closed() { return {Errc::peer_lost, "the other end closed the connection"}; }

}  // namespace

/// Each side's first message on the socket. The dialler's carries the segment.
struct Link::Greeting {
  std::uint64_t version;
  std::uint64_t offers;  ///< The address of the sender's table, or 0 if the peer is another user.
  std::uint64_t standing_key;
  method::DiallerId dialler;  ///< 0 from the listener.
};

Link::Link(Hub& hub, base::Descriptor socket, Side side, method::LinkInfo info)
    : hub_(hub), socket_(std::move(socket)), side_(side), info_(std::move(info)) {
  info_.frame_bytes = max_frame_bytes;
  info_.eager_bytes = std::size_t{16} << 10U;
  info_.frames_can_win = true;
  info_.batch_bytes = 600;  // A frame is cheap, so the receiver may as well start early.
}

Link::~Link() { hub_.sockets.remove(socket_.get()); }

// ---- Setting up ----

method::DiallerId Link::dialler_of(ConstBytes greeting) {
  Greeting theirs{};
  std::memcpy(&theirs, greeting.data(), std::min(greeting.size(), sizeof theirs));
  return theirs.dialler;
}

void Link::start(method::LinkEvents& events, method::DiallerId dialler) {
  events_ = &events;
  if (!hub_.sockets.add(socket_.get(), EPOLLIN, this)) return fail(base::fail_errno(errno, "cannot watch a socket"));
  if (side_ == Side::listener) return;
  const auto file = create_segment_file();
  auto outcome = file ? use_segment(file->get()) : file.error();
  if (outcome) outcome = greet(file->get(), dialler);
  if (!outcome) fail(outcome.error());
}

Result<void> Link::use_segment(int file) {
  auto segment = map_segment(file);
  TRY(segment);
  segment_ = std::move(*segment);
  in_ = side_ == Side::dialler ? &segment_->from_listener : &segment_->from_dialler;
  out_ = side_ == Side::dialler ? &segment_->from_dialler : &segment_->from_listener;
  reader_ = RingReader(*in_);
  writer_ = RingWriter(*out_);
  return {};
}

Result<void> Link::greet(int segment_file, method::DiallerId dialler) {
  Greeting ours{layout_version, 0, 0, dialler};
  if (same_user_peer(socket_.get())) {
    offers_ = std::make_unique<Offers>();
    ours = {layout_version, offers_->address(), offers_->standing_key(), dialler};
    info_.outbound = method::Bulk::receiver_reads;
  }
  Envelope envelope(std::as_writable_bytes(std::span(&ours, 1)));
  envelope.enclose(segment_file);
  if (sendmsg(socket_.get(), &envelope.header, MSG_NOSIGNAL) < 0) return base::fail_errno(errno, "cannot send");
  return {};
}

Result<void> Link::read_greeting() {
  Greeting theirs{};
  Envelope envelope(std::as_writable_bytes(std::span(&theirs, 1)));
  const ssize_t got = recvmsg(socket_.get(), &envelope.header, MSG_CMSG_CLOEXEC);
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return {};
  if (got <= 0) return other_end_closed();
  const base::Descriptor file = envelope.enclosed();
  if (!file && (envelope.header.msg_flags & MSG_CTRUNC) != 0) {
    return base::fail_errno(EMFILE, "cannot take the other end's shared memory");
  }
  if (side_ == Side::listener) TRY(greet(-1, {}));
  if (got != sizeof theirs || theirs.version != layout_version) {
    return base::fail(Errc::version, "the other end has shm layout {} and this one {}", theirs.version, layout_version);
  }
  if (side_ == Side::listener) TRY(use_segment(file.get()));
  choose_bulk(theirs);
  state_ = State::open;
  events_->on_open();
  return {};
}

void Link::choose_bulk(const Greeting& theirs) {
  const auto peer = same_user_peer(socket_.get());
  if (!peer || theirs.offers == 0) return;
  peer_memory_ = PeerMemory(peer->pid, theirs.offers);
  const auto readable = peer_memory_.stands(theirs.standing_key);
  if (readable && *readable) {
    info_.inbound = method::Bulk::receiver_reads;
  } else if (!readable && hub_.options.log) {
    hub_.options.log(LogLevel::debug, "shm copies bulk data through its ring: " + readable.error().message);
  }
}

// ---- Events ----

void Link::fail(Error cause) {
  if (!cause_) cause_ = std::move(cause);
  wake_up();
}

void Link::on_ready() {
  if (cause_) return;
  if (state_ == State::greeting) {
    if (const auto greeted = read_greeting(); !greeted) fail(greeted.error());
  } else {
    std::array<char, 256> bells;
    const ssize_t got = recv(socket_.get(), bells.data(), bells.size(), 0);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) fail(other_end_closed());
  }
  wake_up();
}

void Link::stay_awake() {
  had_traffic_ = true;
  if (!member_.is_polled()) wake_up();
}

void Link::wake_up() {
  had_traffic_ = true;
  note_news();
  if (state_ == State::failed || (state_ == State::greeting && !cause_)) return;
  if (member_.is_polled()) return member_.poll_always();
  member_.add();
  if (state_ == State::open) in_->reader_sleeps.store(0, std::memory_order_relaxed);
}

void Link::sleep_if_idle() {
  const bool was_busy = std::exchange(had_traffic_, false);
  if (!was_busy) fall_asleep();
}

bool Link::fall_asleep() {
  if (cause_ || !reads_.empty()) return false;
  in_->reader_sleeps = 1;
  if (refused_a_frame_) out_->writer_sleeps = 1;
  if (reader_.has_frame() || (refused_a_frame_ && writer_.has_room())) {
    in_->reader_sleeps.store(0, std::memory_order_relaxed);
    return false;
  }
  member_.remove();
  return true;
}

bool Link::read_frame() {
  const auto found = reader_.read([this](ConstBytes frame) { events_->on_frame(frame); }, [this] { ring_bell(); });
  if (found == RingReader::Found::garbage) on_garbage();
  return found == RingReader::Found::frame;
}

[[gnu::flatten]] bool Link::read_frames(std::size_t most) {
  std::size_t count = 0;
  while (count < most && read_frame()) ++count;
  return count > 0;
}

void Link::on_garbage() { fail({Errc::protocol, "the other end damaged the ring"}); }

// A little at each poll, so that the next pieces are asked for while these are being copied.
void Link::read_some() {
  auto next = reads_.begin();
  for (std::size_t bytes = 0; next != reads_.end() && bytes < bytes_per_poll && !cause_; ++next) {
    const auto whole = next->into.empty() ? false
                                          : peer_memory_.read({next->into.data(), next->into.size()},
                                                              {next->from.data(), next->from.size()});
    if (whole) {
      events_->on_done(next->request, *whole);
    } else {
      fail(whole.error());
    }
    for (const auto& segment : next->from) bytes += segment.size;
  }
  reads_.erase(reads_.begin(), next);
}

bool Link::raise_news() {
  bool happened = state_ == State::open && read_frames(frames_per_poll);
  happened = happened || !reads_.empty();
  read_some();
  if (refused_a_frame_ && writer_.has_room()) {
    refused_a_frame_ = false;
    events_->on_room();
    happened = true;
  }
  had_traffic_ = had_traffic_ || happened;
  note_news();
  if (!cause_) return happened;
  if (state_ == State::open) read_frames(ring_bytes / line_bytes);
  state_ = State::failed;
  member_.remove();
  hub_.sockets.remove(socket_.get());
  events_->on_failed(*cause_);
  return true;
}

bool Link::poll(Ring::Word*& watched) {
  if (has_news_) [[unlikely]] {
    return raise_news();
  }
  had_traffic_ = true;
  const bool had_frame = read_frame();
  if (had_frame && reader_.has_frame()) read_frames(frames_per_poll - 1);
  if (!has_news_) watched = reader_.next_word();
  return had_frame;
}

// ---- Sending ----

// A full socket already holds a bell, and a closed one is found by on_ready().
void Link::ring_bell() const { ::send(socket_.get(), "", 1, MSG_NOSIGNAL); }

bool Link::refuse_frame() {
  refused_a_frame_ = true;
  wake_up();
  return false;
}

bool Link::send_bulk(ConstBytes head, ConstBytes body) {
  return writer_.has_room_for_bulk(head.size() + body.size()) ? send(head, body) : refuse_frame();
}

bool Link::send(ConstBytes head, ConstBytes body) {
  const std::size_t size = head.size() + body.size();
  std::byte* const frame = writer_.reserve(size);
  if (frame == nullptr) return refuse_frame();
  base::copy_bytes(frame, head);
  base::copy_bytes(frame + head.size(), body);
  writer_.publish(size);
  wrote_ = true;
  stay_awake();
  return true;
}

void Link::flush() {
  if (wrote_) wake_reader();
  wrote_ = false;
}

[[gnu::flatten]] void Link::commit(std::size_t size) {
  writer_.publish(size);
  stay_awake();  // An answer is likely.
  wake_reader();
}

void Link::wake_reader() const {
  // Either we see the sleeper's flag, or it sees our frame.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (out_->reader_sleeps != 0 && out_->reader_sleeps.exchange(0) != 0) ring_bell();
}

// ---- Bulk data ----

Result<method::Region> Link::pin(ConstBytes bytes, ConstBytes /*buffer*/, method::Access access) {
  if (access != method::Access::peer_reads) return method::Region{method::RegionId{target_bit | ++last_target_}};
  const auto key = offers_->add();
  if (!key) return base::fail(Errc::no_resources, "{} regions are on offer already", Offers::slots);
  return method::Region{method::RegionId{*key}, reinterpret_cast<std::uintptr_t>(bytes.data()), *key};
}

void Link::unpin(method::RegionId region) {
  if (const auto key = static_cast<std::uint64_t>(region); (key & target_bit) == 0) offers_->remove(key);
}

bool Link::revoke(method::RegionId region) {
  unpin(region);
  for (Read& read : reads_) {
    if (std::ranges::count(read.into, region, &method::LocalSegment::region) > 0) read.into.clear();
  }
  return true;
}

void Link::read(method::RequestId request, std::span<const method::LocalSegment> into,
                std::span<const method::RemoteSegment> from) {
  reads_.push_back({request, {into.begin(), into.end()}, {from.begin(), from.end()}});
  wake_up();
}

}  // namespace bmi::shm
