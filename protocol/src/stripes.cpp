#include <protocol/codec.hpp>
#include <protocol/stripes.hpp>

namespace pfs::protocol {

Stripes::Place Stripes::place_of(std::uint64_t stored_offset) const {
  const std::uint64_t strip = stored_offset / strip_bytes_;
  const std::uint64_t within = stored_offset % strip_bytes_;
  return {static_cast<std::uint16_t>(strip % columns_), strip / columns_ * strip_bytes_ + within,
          columns_ == 1 ? max_file_bytes : strip_bytes_ - within};
}

std::uint64_t Stripes::stored_offset(std::size_t column, std::uint64_t object_offset) const {
  return (object_offset / strip_bytes_ * columns_ + column) * strip_bytes_ + object_offset % strip_bytes_;
}

std::uint64_t Stripes::share_of(std::size_t column, std::uint64_t stored_bytes) const {
  const std::uint64_t stripe_bytes = strip_bytes_ * columns_;
  const std::uint64_t start = column * strip_bytes_;
  return stored_bytes / stripe_bytes * strip_bytes_ +
         (std::clamp(stored_bytes % stripe_bytes, start, start + strip_bytes_) - start);
}

std::span<const std::string> holders_of(const Storage& storage) {
  const std::span servers = storage.layout.servers;
  if (servers.empty()) return {};
  return servers.first(std::min<std::uint64_t>(servers.size(), (storage.bytes - 1) / storage.layout.strip_bytes + 1));
}

std::optional<HoleMap> HoleMap::parse(ConstBytes list, std::uint64_t file_bytes, std::uint64_t data_bytes) {
  HoleMap map(file_bytes);
  Gap last{};
  for (Decoder decoder(list); !decoder.is_done();) {
    Hole hole;
    if (!decoder.get(hole) || hole.offset < last.end || hole.offset >= file_bytes || hole.size == 0 ||
        hole.size > file_bytes - hole.offset) {
      return std::nullopt;
    }
    last = map.gaps_.emplace_back(Gap{hole.offset + hole.size, last.data_before + (hole.offset - last.end)});
  }
  if (last.data_before + (file_bytes - last.end) != data_bytes) return std::nullopt;
  return map;
}

HoleMap::Run HoleMap::run_at(std::uint64_t offset) const {
  const auto next = std::ranges::upper_bound(gaps_, offset, {}, &Gap::end);
  const Gap last = next == gaps_.begin() ? Gap{} : *std::prev(next);
  const std::uint64_t stored = last.data_before + (offset - last.end);
  if (next == gaps_.end()) return {file_bytes_ - offset, stored, false};
  if (stored < next->data_before) return {next->data_before - stored, stored, false};
  return {next->end - offset, next->data_before, true};
}

std::uint64_t HoleMap::file_offset(std::uint64_t stored_offset) const {
  const auto next = std::ranges::upper_bound(gaps_, stored_offset, {}, &Gap::data_before);
  const Gap last = next == gaps_.begin() ? Gap{} : *std::prev(next);
  return std::min(last.end + (stored_offset - last.data_before), file_bytes_);
}

}  // namespace pfs::protocol
