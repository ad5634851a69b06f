// The connection that carries commands and replies. It is a context of its own, always over tcp, so it works
// while the context under test is paused, closed or broken.
#pragma once

#include "conformance/harness.hpp"
#include "conformance/two_hosts/command.hpp"

namespace conformance::two_hosts {

/// Of the BMI_ variables it obeys only BMI_SECRET_FILE.
[[nodiscard]] bmi::Options control_options(const std::string& listen = {});

/// Sends `command`, and polls `cluster` until the reply comes. None: the other process has ended.
[[nodiscard]] std::optional<Reply> call(Cluster& cluster, const End& server, const Command& command);

/// Prints "ready ADDRESS", and answers commands until a client leaves.
void serve_one_client(Cluster& cluster, const std::string& listen, const std::function<Reply(const Command&)>& answer);
/// The same, for one client after another until the process is ended.
void serve_forever(Cluster& cluster, const std::string& listen, const std::function<Reply(const Command&)>& answer);

}  // namespace conformance::two_hosts
