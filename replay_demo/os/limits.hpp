// The system's limits on descriptors, memory and threads, and which of them a failure has met.
#pragma once

#include <functional>

#include "absl/status/status.h"

namespace demo {

// What `role` returns, with an exception as an error.
absl::Status run_guarded(const std::function<absl::Status()>& role);

// Hundreds of workers need more descriptors than the customary 1,024.
void raise_descriptor_limit();

}  // namespace demo
