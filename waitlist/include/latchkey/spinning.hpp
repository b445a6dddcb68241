// disable_spinning(): for programs that pay by CPU time.
#pragma once

#include <latchkey/detail/runtime/module_link.hpp>

namespace latchkey {

// From now on, a wait that is not satisfied at once goes straight to sleep, with no spin and no yield.
// LATCHKEY_SPIN=off in the environment does the same from the program's start.
inline void disable_spinning() noexcept {
  detail::this_process().may_spin.store(false, std::memory_order_relaxed);
}

}  // namespace latchkey
