// Structures as bytes, for the wire and for the namespace. Integers are little-endian; a string or a
// list is a 32-bit count and then its items; a structure is what its fields() gives, in that order.
#pragma once

#include <algorithm>
#include <bmi/types.hpp>
#include <boost/endian/conversion.hpp>
#include <cstring>
#include <optional>
#include <pfs/entry.hpp>
#include <pfs/result.hpp>
#include <tuple>
#include <type_traits>
#include <vector>

namespace pfs::protocol {

using bmi::Bytes;
using bmi::ConstBytes;

/// The rest of a message, with no count. It points into the message, and bulk data is built in place.
struct Tail {
  ConstBytes bytes;
};

template <class T, class Plain>
concept Is = std::is_same_v<std::remove_const_t<T>, Plain>;

auto fields(Is<Time> auto& m) { return std::tie(m.seconds, m.nanoseconds); }
auto fields(Is<Attributes> auto& m) { return std::tie(m.mode, m.user, m.group, m.accessed, m.modified); }
auto fields(Is<Layout> auto& m) { return std::tie(m.strip_bytes, m.servers); }
auto fields(Is<Storage> auto& m) { return std::tie(m.bytes, m.holes, m.checksum, m.layout); }
/// The part of an entry that the namespace stores under its name.
auto record_of(Is<Entry> auto& m) {
  return std::tie(m.kind, m.id, m.size, m.attributes, m.link_target, m.storage, m.known_damaged);
}
auto fields(Is<Entry> auto& m) { return std::tuple_cat(std::tie(m.name), record_of(m), std::tie(m.contents)); }
template <class T>
auto fields(T& m) -> decltype(T::fields(m)) {
  return T::fields(m);
}

template <class T>
concept Scalar = std::is_integral_v<T> || std::is_enum_v<T>;
template <class T>
concept Blob = std::is_same_v<T, std::string> || std::is_same_v<T, std::vector<std::byte>>;

/// Writes into `room` as far as that goes, and counts all.
class Encoder {
 public:
  explicit Encoder(Bytes room) : room_(room) {}
  [[nodiscard]] std::size_t size() const { return size_; }

  template <class T>
  void put(const T& value) {
    if constexpr (Scalar<T>) {
      const std::uint64_t little = boost::endian::native_to_little(static_cast<std::uint64_t>(value));
      append(&little, sizeof value);
    } else if constexpr (std::is_same_v<T, Tail>) {
      append(value.bytes.data(), value.bytes.size());
    } else if constexpr (Blob<T>) {
      put(static_cast<std::uint32_t>(value.size()));
      append(value.data(), value.size());
    } else if constexpr (requires { value.begin(); }) {
      put(static_cast<std::uint32_t>(value.size()));
      for (const auto& item : value) put(item);
    } else if constexpr (requires { std::tuple_size<T>::value; }) {
      std::apply([this](const auto&... each) { (this->put(each), ...); }, value);
    } else {
      put(fields(value));
    }
  }

 private:
  void append(const void* data, std::size_t size) {
    const bool fits = size > 0 && size_ < room_.size() && size <= room_.size() - size_;
    if (fits && data != room_.data() + size_) std::memcpy(room_.data() + size_, data, size);
    size_ += size;
  }

  Bytes room_;
  std::size_t size_ = 0;
};

/// The size of `value`, which is in `room` only if that is no more than the room's.
template <class T>
std::size_t encode(const T& value, Bytes room) {
  Encoder encoder(room);
  encoder.put(value);
  return encoder.size();
}

template <class T>
std::size_t size_of(const T& value) {
  return encode(value, {});
}

template <class T>
std::vector<std::byte> encode(const T& value) {
  std::vector<std::byte> bytes(size_of(value));
  encode(value, bytes);
  return bytes;
}

/// Reads from the front of some bytes. It allocates in proportion to what it has read, whatever a count claims.
class Decoder {
 public:
  explicit Decoder(ConstBytes bytes) : rest_(bytes) {}
  [[nodiscard]] bool is_done() const { return rest_.empty(); }

  template <class T>
  [[nodiscard]] bool get(T& value) {
    if constexpr (Scalar<T>) {
      std::uint64_t little = 0;
      if (rest_.size() < sizeof value) return false;
      std::memcpy(&little, take(sizeof value).data(), sizeof value);
      value = static_cast<T>(boost::endian::little_to_native(little));
      return true;
    } else if constexpr (std::is_same_v<T, Tail>) {
      value.bytes = take(rest_.size());
      return true;
    } else if constexpr (requires { value.begin(); }) {
      return get_list(value);
    } else if constexpr (requires { std::tuple_size<T>::value; }) {
      return std::apply([this](auto&... each) { return (this->get(each) && ...); }, value);
    } else {
      auto members = fields(value);
      return get(members);
    }
  }

 private:
  template <class List>
  bool get_list(List& list) {
    std::uint32_t count = 0;
    if (!get(count) || count > rest_.size()) return false;
    if constexpr (Blob<List>) {
      const auto* const first = reinterpret_cast<const typename List::value_type*>(take(count).data());
      list.assign(first, first + count);
    } else {
      for (; count > 0; --count) {
        if (!get(list.emplace_back())) return false;
      }
    }
    return true;
  }

  ConstBytes take(std::size_t size) {
    const ConstBytes taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  ConstBytes rest_;
};

/// Nothing, unless `bytes` is exactly one T.
template <class T>
std::optional<T> decode(ConstBytes bytes) {
  Decoder decoder(bytes);
  std::optional<T> value(std::in_place);
  if (!decoder.get(*value) || !decoder.is_done()) value.reset();
  return value;
}

inline ConstBytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view text_of(ConstBytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace pfs::protocol
