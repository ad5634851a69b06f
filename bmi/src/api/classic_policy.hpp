// Where the classic API needs a context to act as the original BMI does. None of this is public.
#pragma once

#include <bmi/context.hpp>

#include "runtime/name_query.hpp"

namespace bmi::core {

class ClassicPolicy {
 public:
  /// A peer that refuses every dial, or hangs up and does not dial again, is given up on after a moment.
  /// Otherwise it would have all of `timeout` to come back. Silence still has that long.
  static void fail_fast(Context& context);
  /// Has the next test() look at every method, even if it has completions to give already.
  static void note_absence(Context& context);
  /// Turns away all who dial from now on, and tells them `why`.
  static void admit_nobody(Context& context, std::string why);

  // A lookup fails for a host that does not resolve. So its caller resolves these names itself, while other threads
  // use the context, and brings the answers back.
  [[nodiscard]] static std::vector<std::string> unresolved_names(Context& context, std::string_view addresses);
  static void remember(Context& context, const std::string& name, NameAnswer answer);
  static Result<PeerId> lookup_resolved(Context& context, std::string_view addresses);
};

}  // namespace bmi::core
