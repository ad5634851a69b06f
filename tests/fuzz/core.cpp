// A live core, whose peer sends whatever the input says while its program posts, cancels and waits.
#include "fuzz/puppet.hpp"
#include "support/engine_post.hpp"
#include "support/must.hpp"

namespace fuzz {
namespace {

namespace wire = bmi::wire;
using bmi::core::Role;
using Frame = std::vector<std::byte>;

Frame joined(std::initializer_list<ConstBytes> parts) {
  Frame frame;
  for (const ConstBytes part : parts) frame.insert(frame.end(), part.begin(), part.end());
  return frame;
}

class Stage {
 public:
  explicit Stage(Input input)
      : input_(input),
        engine_(test::must(bmi::core::Engine::open(
            {.listen = "puppet://127.0.0.1", .log = [](auto, auto) {}, .methods = {"puppet"}, .auth = bmi::Auth::none},
            puppet_))) {}
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;

  /// Whatever has happened, closing ends each operation.
  ~Stage() {
    engine_->begin_close();
    for (int rounds = 0; !engine_->is_drained(); ++rounds) {
      require(rounds < 200);
      puppet_.time += std::chrono::seconds(1);
      round();
    }
    round();
    require(buffers_.empty());
  }

  void play_handshake() {
    while (!input_.empty()) {
      switch (input_.below(8)) {
        case 0: accept(); break;
        case 1: dial(); break;
        case 2: greet(some_link()); break;
        case 3: vouch(some_link(), any_voucher()); break;
        default: play_step();
      }
    }
  }

  void play_frames() {
    join();
    send_record(wire::RecordKind::unexpected, 0, {});
    while (!input_.empty()) play_step();
  }

 private:
  void play_step() {
    switch (input_.below(18)) {
      case 0: return deliver(some_link(), input_.chunk());
      case 1: return any_record();
      case 2: return offer();
      case 3: return ask();
      case 4: return part();
      case 5: return post();
      case 6: engine_->cancel(some_op()); return round();
      case 7: puppet_.time += std::chrono::milliseconds(4 * input_.byte()); return round();
      case 8: return raise(some_link(), [](PuppetLink& link) { link.finish_requests(); });
      case 9:
        return raise(some_link(), [](PuppetLink& link) {
          if (std::exchange(link.full, !link.full)) link.events->on_room();
        });
      case 10:
        return raise(some_link(), [](PuppetLink& link) { link.events->on_failed({bmi::Errc::unreachable, "cut"}); });
      case 11: return post_one_sided();
      case 12: engine_->end_exposure(some_op()); return round();
      case 13: return get();
      case 14: return put();
      case 15: (void)engine_->discard(peer_, bmi::Tag{input_.below(3)}); return round();
      case 16: (void)engine_->probe(peer_, bmi::Tag{input_.below(3)}); return round();
      default: return join();
    }
  }

  void round() {
    std::array<bmi::Completion, 16> done;
    for (std::size_t count = done.size(); count == done.size();) {
      count = engine_->test(done);
      engine_->loop().check_invariants();
      for (const auto& completion : std::span(done).first(count)) require(buffers_.erase(completion.op) == 1);
    }
    while (const auto arrival = engine_->peers().take_arrival()) peer_ = arrival->peer;
  }

  PuppetLink* some_link() {
    return puppet_.links.empty() ? nullptr : puppet_.links[input_.below(puppet_.links.size())];
  }
  PuppetLink* newest_link() { return puppet_.links.empty() ? nullptr : puppet_.links.back(); }
  bmi::OpId some_op() {
    if (buffers_.empty()) return {};
    return std::next(buffers_.begin(), static_cast<std::ptrdiff_t>(input_.below(buffers_.size())))->first;
  }

  void raise(PuppetLink* link, const std::function<void(PuppetLink&)>& event) {
    if (link == nullptr) return;
    // The core pumps before it polls, and may destroy the link then.
    puppet_.action = [&](method::Acceptor& /*acceptor*/) {
      if (std::ranges::count(puppet_.links, link) == 0) return;
      if (!std::exchange(link->opened, true)) link->events->on_open();
      event(*link);
    };
    round();
  }
  void deliver(PuppetLink* link, ConstBytes frame) {
    if (!frame.empty()) raise(link, [&](PuppetLink& open) { open.events->on_frame(frame); });
  }

  // ---- Handshakes ----

  void accept() {
    puppet_.action = [&](method::Acceptor& acceptor) {
      auto link = std::make_unique<PuppetLink>(puppet_.links, input_.byte());
      PuppetLink& accepted = *link;
      accepted.events = &acceptor.accept(std::move(link));
    };
    round();
  }
  void dial() {
    peer_ = test::must(engine_->peers().lookup(input_.below(2) == 0 ? "puppet://127.0.0.1" : "puppet://127.0.0.2"));
    post();
  }
  void greet(PuppetLink* link, std::size_t who) {
    if (link == nullptr || link->far_end) return;
    link->far_end.emplace(strangers_.at(who), link->dialled ? Role::listener : Role::dialler);
    deliver(link, joined({link->far_end->greeting()}));
  }
  void greet(PuppetLink* link) { greet(link, input_.below(strangers_.size())); }
  bmi::core::Voucher any_voucher() {
    return {.verdict = static_cast<wire::Verdict>(input_.below(7)),
            .introduction_only = input_.below(4) == 3,
            .epoch = input_.below(4),
            .peer_epoch = input_.below(4),
            .text = std::string(as_text(input_.chunk()))};
  }
  void vouch(PuppetLink* link, const bmi::core::Voucher& voucher) {
    if (link == nullptr || !link->far_end || link->greeting.empty() || !link->far_end->read_greeting(link->greeting))
      return;
    deliver(link, link->far_end->vouch(voucher));
  }
  void join() {
    accept();
    greet(newest_link(), 0);
    vouch(newest_link(), {.epoch = 1});
  }

  // ---- Frames that are nearly right, so that they get past the first checks ----

  void send_record(wire::RecordKind kind, std::uint64_t word, ConstBytes body) {
    const wire::RecordHeader header{word,
                                    static_cast<std::uint32_t>(body.size() << 8U) | static_cast<std::uint8_t>(kind)};
    const wire::StreamHeader stream{wire::FrameKind::stream, 0, stream_offset_, input_.byte()};
    deliver(some_link(), joined({wire::bytes_of(stream), wire::bytes_of(header), body}));
    stream_offset_ += sizeof header + body.size();
  }
  void any_record() {
    const auto kind = static_cast<wire::RecordKind>(input_.below(10));
    const std::uint64_t word = kind == wire::RecordKind::finish ? static_cast<std::uint64_t>(some_op()) : some_tag();
    send_record(kind, word, input_.chunk());
  }
  std::uint64_t some_tag() {
    const std::uint64_t tag = input_.below(4);
    return tag == 3 ? static_cast<std::uint64_t>(wire::echo_request) : tag;
  }
  void offer() {
    const wire::Offer offered{input_.below(3), input_.number()};
    send_record(wire::RecordKind::offer, some_tag(), wire::bytes_of(offered));
  }
  Frame segments_for(std::uint32_t size) {
    const auto first = static_cast<std::uint32_t>(input_.number());
    const wire::Segment whole{0, 0, size};
    const std::array split{wire::Segment{0, 0, first}, wire::Segment{0, 0, size - first}};
    return input_.below(2) == 0 ? Frame() : joined({first == 0 ? wire::bytes_of(whole) : wire::bytes_of(split)});
  }
  wire::Ask some_ask(wire::FrameKind kind) {
    return {kind,
            static_cast<std::uint8_t>(input_.below(4)),
            input_.byte(),
            static_cast<std::uint64_t>(some_op()),
            input_.number(),
            static_cast<std::uint32_t>(input_.number())};
  }
  std::uint64_t key_of(std::uint64_t op) {
    const bmi::Token token = bmi::core::Exposures::token_for(engine_->runtime(), bmi::OpId{op}, 0);
    return std::bit_cast<wire::ExposureToken>(token).key + input_.below(8) / 7;
  }
  void get() {
    const wire::Ask asked = some_ask(wire::FrameKind::get);
    const wire::Get head{asked, key_of(asked.transfer)};
    const Frame frame = joined({wire::bytes_of(head), segments_for(asked.size)});
    deliver(some_link(), frame);
  }
  void put() {
    const auto exposure = static_cast<std::uint64_t>(some_op());
    const wire::Put body{exposure, key_of(exposure), input_.number(), input_.number()};
    send_record(wire::RecordKind::put, input_.below(3), wire::bytes_of(body));
  }
  void ask() {
    const wire::Ask asked = some_ask(wire::FrameKind::ask);
    const Frame frame = joined({wire::bytes_of(asked), segments_for(asked.size)});
    deliver(some_link(), frame);
  }
  void part() {
    const auto kind = static_cast<wire::FrameKind>(static_cast<std::size_t>(wire::FrameKind::data) + input_.below(5));
    const wire::Part head{kind, input_.byte(), static_cast<std::uint32_t>(input_.number())};
    Frame body = kind == wire::FrameKind::data ? Frame(head.size % 65536) : segments_for(head.size);
    if (kind == wire::FrameKind::refused) body.push_back(std::byte{input_.byte()});
    deliver(some_link(), joined({wire::bytes_of(head), body}));
  }

  // ---- The program ----

  void post() {
    const auto kind = static_cast<bmi::core::Op::Kind>(input_.below(3));
    std::vector<Frame> memory(1 + input_.below(3));
    const std::size_t most = kind == bmi::core::Op::Kind::unexpected ? 20'000 : 200'000;
    for (Frame& piece : memory) piece.resize(input_.number() % most);
    const std::vector<bmi::Bytes> list(memory.begin(), memory.end());
    const auto op = test::post(*engine_, kind, peer_, bmi::Tag{input_.below(3)}, list, {});
    if (op) buffers_.emplace(*op, std::move(memory));
    round();
  }

  void post_one_sided() {
    std::vector<Frame> memory(1 + input_.below(3));
    for (Frame& piece : memory) piece.resize(input_.number() % 200'000);
    const std::vector<ConstBytes> list(memory.begin(), memory.end());
    const std::size_t choice = input_.below(5);
    if (choice < 3) {
      const auto exposure = engine_->expose(peer_, list, static_cast<bmi::Access>(choice + 1), {});
      if (exposure) buffers_.emplace(exposure->op, std::move(memory));
    } else {
      const auto kind = choice == 3 ? bmi::core::Op::Kind::get : bmi::core::Op::Kind::put;
      const auto token = std::bit_cast<bmi::Token>(wire::ExposureToken{1, 1, bmi::max_message_bytes});
      const auto op = engine_->post_one_sided(kind, peer_, token, input_.number(), list, {});
      if (op) buffers_.emplace(*op, std::move(memory));
    }
    round();
  }

  Input input_;
  Puppet puppet_;
  const std::array<bmi::core::Credentials, 2> strangers_{{{.identity = {1}}, {.identity = {2}}}};
  std::map<bmi::OpId, std::vector<Frame>> buffers_;  ///< Each is freed as its operation ends.
  std::unique_ptr<bmi::core::Engine> engine_;
  bmi::PeerId peer_{};
  std::uint64_t stream_offset_ = 0;
};

}  // namespace

void handshake(Input input) { Stage(input).play_handshake(); }
void frames(Input input) { Stage(input).play_frames(); }

}  // namespace fuzz
