// The roles, each of which runs unchanged as a thread or as a process.
#pragma once

#include "absl/status/status.h"
#include "standby/page_table.hpp"
#include "standby/shared.hpp"

namespace demo::standby {

absl::Status run_receiver(const Context& context);

// `lifeline` hangs up when the supervisor dies. Only the baselines of Liveness read it.
absl::Status run_replayer(const Context& context, int lifeline);

absl::Status run_physical_sender(const Context& context, unsigned slot, int socket, Lsn from);
absl::Status run_logical_sender(const Context& context, unsigned slot, int socket, Lsn from);

// All of Options::readers, on the calling thread.
absl::Status run_readers(const Context& context, const PageTable& pages, std::uint64_t& checks);

}  // namespace demo::standby
