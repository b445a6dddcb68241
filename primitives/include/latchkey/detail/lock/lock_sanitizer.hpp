// Tells ThreadSanitizer who holds which lock, so that it finds inversions of their order.
//
// It is told after the fact, and so still checks the lock's own code. It is not told of a Region's locks,
// whose holders may be other processes.
#pragma once

#include <latchkey/detail/queue/bucket.hpp>
#include <latchkey/detail/runtime/runtime.hpp>

#ifdef LATCHKEY_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

namespace latchkey::detail {

[[gnu::always_inline]] inline void tell_locked([[maybe_unused]] void* lock, [[maybe_unused]] WaitMode mode,
                                               [[maybe_unused]] bool may_give_up) noexcept {
#ifdef LATCHKEY_THREAD_SANITIZER
  if (Runtime<Platform>::region_of(lock) != nullptr) return;
  const unsigned flags =
      (mode == WaitMode::shared ? __tsan_mutex_read_lock : 0) | (may_give_up ? __tsan_mutex_try_lock : 0);
  __tsan_mutex_pre_lock(lock, flags);
  __tsan_mutex_post_lock(lock, flags, 0);
#endif
}

[[gnu::always_inline]] inline void tell_unlocking([[maybe_unused]] void* lock,
                                                  [[maybe_unused]] WaitMode mode) noexcept {
#ifdef LATCHKEY_THREAD_SANITIZER
  if (Runtime<Platform>::region_of(lock) != nullptr) return;
  const unsigned flags = mode == WaitMode::shared ? __tsan_mutex_read_lock : 0;
  __tsan_mutex_pre_unlock(lock, flags);
  __tsan_mutex_post_unlock(lock, flags);
#endif
}

}  // namespace latchkey::detail
