// Turns the bytes of a request into the bytes of its reply. It has no thread and no network of its own.
#pragma once

#include <pfs/config.hpp>
#include <server/backing.hpp>
#include <server/custody/custody.hpp>
#include <server/data/disk_health.hpp>
#include <server/data/objects.hpp>
#include <server/data_folder.hpp>

namespace pfs::server {

using protocol::Lane;

/// The object that a write or a seal is for, and otherwise none.
[[nodiscard]] std::optional<protocol::ObjectId> strand_of(const Exchange& exchange);

/// Where the body of `request` is to lie in a padded buffer, with the part that came along copied there. The slots of a
/// write get the same place in a page as they have in their object, so that they can go straight to the disk.
[[nodiscard]] Bytes place_body(const protocol::Request& request, Bytes buffer);

class Service {
 public:
  /// `config.servers` must hold `self`. Borrows `runtime`. It serves no files until an Upkeep runs beside it.
  static Result<std::unique_ptr<Service>> open(const Config& config, const ServerConfig& self, Backing backing,
                                               Replace replace = Replace::no,
                                               rpc::Runtime& runtime = rpc::system_runtime());
  Service(const Config& config, const ServerConfig& self, Backing backing, rpc::Runtime& runtime);

  [[nodiscard]] const std::string& name() const { return contacts_.name; }
  /// Null, unless it keeps the namespace.
  [[nodiscard]] std::shared_ptr<Keeper> keeper() const { return custody_.keeper(); }
  Custody& custody() { return custody_; }

  /// Gives each exchange its reply. Those for the keeper share a commit.
  void serve(std::span<Exchange* const> exchanges);
  /// Call this on the disk lane, after the connection's last exchange.
  void end_connection(ConnectionId connection) { objects_.end_connection(connection); }

  // For its upkeep.
  const std::shared_ptr<rpc::Signal> steward_has_work = std::make_shared<rpc::Signal>();
  rpc::Signal compactor_has_work;
  rpc::Signal copier_has_work;
  rpc::Signal was_surveyed;

 private:
  Result<void> admit(const Exchange& exchange);
  void serve_alone(Exchange& exchange);

  void note_damage(const Error& error);

  Result<protocol::Hello::Reply> handle(Exchange& exchange, const protocol::Hello& request) const;
  Result<protocol::MoveNamespace::Reply> handle(Exchange& exchange, const protocol::MoveNamespace& request);
  Result<protocol::Status::Reply> handle(Exchange& exchange, const protocol::Status& request) const;
  Result<protocol::Contacts::Reply> handle(Exchange& exchange, const protocol::Contacts& request);
  Result<protocol::Hello::Reply> handle(Exchange& exchange, const protocol::Join& request);
  Result<protocol::Space::Reply> handle(Exchange& exchange, const protocol::Space& request) const;
  Result<protocol::Survey::Reply> handle(Exchange& exchange, const protocol::Survey& request);
  Result<void> handle(Exchange& exchange, const protocol::Witness& request);
  Result<void> handle(Exchange& exchange, const protocol::Write& request);
  Result<void> handle(Exchange& exchange, const protocol::Seal& request);
  Result<protocol::Read::Reply> handle(Exchange& exchange, const protocol::Read& request);
  Result<protocol::Hash> handle(Exchange& exchange, const protocol::Digest& request);
  Result<void> handle(Exchange& exchange, const protocol::Verify& request);
  Result<void> handle(Exchange& exchange, const protocol::Complain& request);
  Result<protocol::Discard::Reply> handle(Exchange& exchange, const protocol::Discard& request);
  Result<protocol::Objects::Reply> handle(Exchange& exchange, const protocol::Objects& request);

  Config config_;
  ServerConfig self_;
  std::string host_;
  protocol::Contacts::Reply contacts_;
  rpc::Runtime& runtime_;
  Backing backing_;
  DataFolder folder_;
  History history_;
  Objects objects_;
  DiskHealth health_;
  std::atomic<std::uint64_t> bad_checksums_ = 0;
  std::atomic<std::uint64_t> client_transfers_ = 0;
  std::atomic<rpc::Instant> next_damage_log_{};
  Custody custody_{{config_, self_, runtime_, backing_, folder_}, history_, steward_has_work};
};

}  // namespace pfs::server
