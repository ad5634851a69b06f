// An open File: its view for reading, its stream of writes, and its locks.
#pragma once

#include "file_view.hpp"
#include "write_stream.hpp"

struct [[gnu::visibility("hidden")]] pfs::File::State {
  /// `path` is for messages. The view has yet to be opened.
  State(client::Connection& opened, std::string path, FileId id, rpc::Duration lifetime)
      : connection(opened), shown(std::move(path)), file(id), cache_time(lifetime), view(opened, id, shown) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  template <class Step>
  std::invoke_result_t<Step> guarded(const Step& step) {
    return client::catching([&]() -> std::invoke_result_t<Step> {
      if (connection.is_inherited()) return client::belongs_to_parent();
      if (failure) return *failure;
      return step();
    });
  }

  Result<void> write(std::uint64_t offset, bmi::ConstBytes data);
  Result<void> flush();
  Result<std::uint64_t> append(bmi::ConstBytes data);
  Result<void> edit(protocol::Action action);

  [[nodiscard]] bool is_fresh() const { return asked_at && connection.runtime().now() - *asked_at < cache_time; }
  Result<void> refresh(std::uint64_t offset, std::uint64_t size);
  Result<std::size_t> read(std::uint64_t offset, bmi::Bytes room);

  Result<void> set_locks(std::span<const Lock> locks);
  Result<std::optional<Lock>> find_lock(const Lock& wanted);

  [[nodiscard]] Error too_large() const;

  client::Connection& connection;
  std::string shown;
  FileId file;
  rpc::Duration cache_time;
  client::FileView view;
  std::optional<rpc::Instant> asked_at;       ///< When the view was last known to be right, if it may still be.
  std::optional<client::WriteStream> stream;  ///< The writes since the last sync,
  std::uint64_t written_start = 0;            ///< which lie between these two.
  std::uint64_t written_end = 0;
  protocol::HeldId holder{};  ///< Of its own locks, from the first on.
  client::Lease::Hold holder_hold;
  protocol::HeldId locker{};  ///< The holder whose locks it relies on, if any.
  std::optional<Error> failure;

 private:
  [[nodiscard]] Error explain(const Error& error) const;
  [[nodiscard]] client::WriteStream::Options stream_options() const;
  Result<void> send_locks(protocol::SetLocks action);
  template <class Step>
  Result<void> on_stream(const Step& step);
};
