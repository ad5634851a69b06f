// A path for messages, which is spelled out only if one is needed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "chain.hpp"

namespace pfs::cp {

class ShownPath {
 public:
  ShownPath() = default;
  explicit ShownPath(std::string text) : names_(Names().with(std::move(text))) {}

  [[nodiscard]] ShownPath operator/(std::string_view name) const {
    ShownPath longer = *this;
    if (name != "." || names_.is_empty()) longer.names_ = names_.with(std::string(name));
    return longer;
  }

  [[nodiscard]] std::string text() const {
    std::vector<std::string_view> names;
    for (Names rest = names_; !rest.is_empty(); rest = rest.without_last()) names.emplace_back(rest.last());
    std::string text;
    for (; !names.empty(); names.pop_back()) {
      if (!text.empty() && !text.ends_with('/')) text += '/';
      text += names.back();
    }
    return text;
  }

 private:
  using Names = Chain<std::string>;

  Names names_;
};

}  // namespace pfs::cp
