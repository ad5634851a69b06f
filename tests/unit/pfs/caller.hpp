// Sends requests straight to one server's service, with no network and no libpfs.
#pragma once

#include <deque>

#include "model_disk.hpp"
#include "servers.hpp"

namespace test {

using namespace pfs::protocol;
using pfs::Errc;
using pfs::FileId;
using pfs::server::SessionId;

class Caller {
 public:
  explicit Caller(const Image& image = {}) : disk(image, [this] { return disk_faults-- > 0; }) {
    start();
    const Hello::Reply identity = must(ask(Join{}));
    file_system_ = identity.file_system;
    folder_ = identity.folder;
    confirm();
  }

  void start() { service = must(pfs::server::Service::open({}, {"s0"}, disk.backing())); }
  /// As a client does for a keeper that has just started. There is no other server to ask.
  void confirm() { (void)ask(Confirm{.source = Confirm::Source::all}); }
  void restart() {
    start();
    confirm();
  }

  ConstBytes send(Op op, ConstBytes body, std::uint64_t serial = 0) {
    const auto message =
        encode_request({op, {1, serial > 0 ? serial : ++serial_}, file_system_, "", folder_, serial > 0}, body);
    pfs::server::Exchange exchange{session, must(decode_request(message)).header, body, room_, absent};
    service->serve(std::array{&exchange});
    return std::span(room_).first(exchange.reply_bytes);
  }

  template <class Message>
  pfs::Result<typename Message::Reply> ask(const Message& request, std::uint64_t serial = 0) {
    return decode_reply<Message>(send(Message::op, encode(request), serial));
  }

  Errc edit(const Edit& one, std::uint64_t serial = 0) { return must(ask(Change{{one}}, serial)).outcomes.front(); }

  /// Writes one full block, and returns its term of the digest.
  pfs::Result<std::uint64_t> write(FileId file, std::uint64_t block, std::uint64_t confirmed = 0) {
    std::vector<std::byte> slot(slot_bytes, std::byte{7});
    const std::uint64_t term = close_slot({file, 0, block}, slot);
    TRY(ask(Write{{file, 0, block}, confirmed, {slot}}));
    return term;
  }

  FileId begin(const std::string& path = "/f") { return must(ask(Begin{path, {"s0"}})).file; }

  Errc commit(FileId file) {
    return edit({Action::put,
                 pfs::IfTaken::replace,
                 "/f",
                 "",
                 {.id = file, .size = 2 * block_bytes, .storage = {2 * block_bytes, 0, 0, {4096, {"s0"}}}}});
  }

  /// Serves each edit as a request of its own, and all in one commit. Returns what each request failed with.
  std::vector<std::optional<pfs::Error>> edit_together(const std::vector<Edit>& edits) {
    std::deque<std::vector<std::byte>> buffers;
    std::deque<pfs::server::Exchange> exchanges;
    std::vector<pfs::server::Exchange*> group;
    for (const Edit& one : edits) {
      const ConstBytes body = buffers.emplace_back(encode(Change{{one}}));
      const Header header =
          must(decode_request(encode_request({Op::change, {1, ++serial_}, file_system_}, body))).header;
      exchanges.push_back({session, header, body, buffers.emplace_back(buffer_bytes)});
      group.push_back(&exchanges.back());
    }
    service->serve(group);
    std::vector<std::optional<pfs::Error>> failures;
    std::ranges::transform(exchanges, std::back_inserter(failures), &pfs::server::Exchange::failure);
    return failures;
  }

  [[nodiscard]] Image image() const {
    return disk.after_power_loss([] { return true; });
  }

  int disk_faults = 0;  ///< So many of the next changes and syncs fail.
  ModelDisk disk;
  std::unique_ptr<pfs::server::Service> service;
  SessionId session{1};
  std::vector<SessionId> absent;

 private:
  FileSystemId file_system_{};
  FolderId folder_{};
  std::uint64_t serial_ = 1000;
  std::vector<std::byte> room_ = std::vector<std::byte>(buffer_bytes);
};

inline Edit directory_at(const std::string& path) { return {.path = path, .entry = {.kind = pfs::Kind::directory}}; }

}  // namespace test
