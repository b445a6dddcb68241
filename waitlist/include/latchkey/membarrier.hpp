// disable_membarrier(): for programs that must not make that system call.
#pragma once

#include <latchkey/detail/runtime/module_link.hpp>

namespace latchkey {

// From now on, no wait that begins calls membarrier. For a sandbox that punishes the call rather than
// refusing it, or threads that must not be interrupted. No wake is lost: sleepers look again by themselves.
// LATCHKEY_MEMBARRIER=off in the environment does the same from the program's start.
inline void disable_membarrier() {
  detail::this_process().table.can_fence.store(false, std::memory_order_relaxed);
}

}  // namespace latchkey
