// Structures as bytes, for the wire and for the namespace. Integers are little-endian; a string or a list is a 32-bit
// count and then its items; an optional is a flag and then its value; a variant is its index in a byte and then its
// value; a structure is what its fields() gives, in that order.
//
// A structure that says `is_extensible` starts with its length, so it can gain fields at its end: a reader passes over
// those that it does not know, and leaves those that it does not find at their defaults.
#pragma once

#include <algorithm>
#include <bmi/types.hpp>
#include <boost/endian/conversion.hpp>
#include <cstring>
#include <optional>
#include <pfs/lock.hpp>
#include <pfs/result.hpp>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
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
auto fields(Is<AttributeChanges> auto& m) {
  return std::tie(m.mode, m.user, m.group, m.accessed, m.modified, m.accessed_now, m.modified_now);
}
auto fields(Is<Lock> auto& m) { return std::tie(m.family, m.mode, m.start, m.end); }
auto fields(Is<ExtendedAttribute> auto& m) { return std::tie(m.name, m.value); }
auto fields(Is<Error> auto& m) { return std::tie(m.code, m.message); }
template <class T>
auto fields(T& m) -> decltype(T::fields(m)) {
  return T::fields(m);
}

template <class T>
concept Scalar = std::is_integral_v<T> || std::is_enum_v<T>;
template <class T>
concept Blob = std::is_same_v<T, std::string> || std::is_same_v<T, std::vector<std::byte>>;
template <class T>
concept Tuple = requires { std::tuple_size<T>::value; };
template <class T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;
template <class T>
concept Variant = requires { std::variant_size<T>::value; };
template <class T>
concept Extensible = requires { T::is_extensible; };

/// Writes into `room` as far as that goes, and counts all.
class Encoder {
 public:
  explicit Encoder(Bytes room) : room_(room) {}
  [[nodiscard]] std::size_t size() const { return size_; }

  // A record has dozens of these, and a call for each would be most of a listing's cost.
  template <Scalar T>
  [[gnu::always_inline]] void put(const T& value) {
    const std::uint64_t little = boost::endian::native_to_little(static_cast<std::uint64_t>(value));
    if (size_ < room_.size() && sizeof value <= room_.size() - size_) std::memcpy(&room_[size_], &little, sizeof value);
    size_ += sizeof value;
  }

  template <class T>
  void put(const T& value) {
    if constexpr (std::is_same_v<T, Tail>) {
      append(value.bytes.data(), value.bytes.size());
    } else if constexpr (Blob<T>) {
      put(static_cast<std::uint32_t>(value.size()));
      append(value.data(), value.size());
    } else if constexpr (Tuple<T>) {
      std::apply([this](const auto&... each) { (this->put(each), ...); }, value);
    } else if constexpr (Optional<T>) {
      put(value.has_value());
      if (value) put(*value);
    } else if constexpr (Variant<T>) {
      put(static_cast<std::uint8_t>(value.index()));
      std::visit([this](const auto& chosen) { this->put(chosen); }, value);
    } else if constexpr (requires { typename T::iterator; }) {
      put(static_cast<std::uint32_t>(value.size()));
      for (const auto& item : value) put(item);
    } else if constexpr (Extensible<T>) {
      put_with_length(fields(value));
    } else {
      put(fields(value));
    }
  }

 private:
  template <class Members>
  void put_with_length(const Members& members) {
    const std::size_t start = size_;
    size_ += sizeof(std::uint32_t);
    put(members);
    const std::size_t end = std::exchange(size_, start);
    put(static_cast<std::uint32_t>(end - start - sizeof(std::uint32_t)));
    size_ = end;
  }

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

  template <Scalar T>
  [[nodiscard, gnu::always_inline]] bool get(T& value) {
    std::uint64_t little = 0;
    if (rest_.size() < sizeof value) return false;
    std::memcpy(&little, take(sizeof value).data(), sizeof value);
    value = static_cast<T>(boost::endian::little_to_native(little));
    return true;
  }

  template <class T>
  [[nodiscard]] bool get(T& value) {
    if constexpr (std::is_same_v<T, Tail>) {
      value.bytes = take(rest_.size());
      return true;
    } else if constexpr (Tuple<T>) {
      return std::apply([this](auto&... each) { return (this->get(each) && ...); }, value);
    } else if constexpr (Optional<T>) {
      bool is_set = false;
      return get(is_set) && (!is_set || get(value.emplace(typename T::value_type{})));
    } else if constexpr (Variant<T>) {
      std::uint8_t index = 0;
      return get(index) && get_alternative<0>(index, value);
    } else if constexpr (requires { typename T::iterator; }) {
      return get_list(value);
    } else if constexpr (Extensible<T>) {
      std::uint32_t length = 0;
      return get(length) && length <= rest_.size() && Decoder(take(length)).get_known_fields(value);
    } else {
      auto members = fields(value);
      return get(members);
    }
  }

 private:
  template <class T>
  bool get_known_fields(T& value) {
    return std::apply([this](auto&... each) { return ((this->is_done() || this->get(each)) && ...); }, fields(value));
  }

  template <std::size_t Index, class T>
  bool get_alternative(std::size_t index, T& value) {
    if constexpr (Index < std::variant_size_v<T>) {
      return index == Index ? get(value.template emplace<Index>()) : get_alternative<Index + 1>(index, value);
    } else {
      return false;
    }
  }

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

/// As decode(), for a request or a reply, to which a later version may add fields.
template <class T>
std::optional<T> decode_message(ConstBytes bytes) {
  std::optional<T> value(std::in_place);
  if (!Decoder(bytes).get(*value)) value.reset();
  return value;
}

inline ConstBytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view text_of(ConstBytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace pfs::protocol
