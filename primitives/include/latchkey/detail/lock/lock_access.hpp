// What a Region or a Reactor does with the locks. A hold that is taken this way belongs to no thread.
#pragma once

#include <latchkey/detail/queue/table.hpp>

namespace latchkey::detail {

enum class LockOutcome : std::uint8_t { taken, owner_dead, timed_out };

[[noreturn, gnu::cold]] inline void refuse_dead_holders_lock() {
  refuse(EOWNERDEAD, "this lock's holder died; take it with Region::lock, and repair what it guards");
}

struct LockAccess {
  // For all three locks.

  // Unless it times out it takes the lock, from a dead holder if need be.
  template <class Platform>
  static LockOutcome take_over(auto& lock, const Table<Platform>& region, const auto&... until) {
    return lock.take(&region, /*take_over=*/true, until...);
  }

  // Ends the hold that take_over() has made. With `keep_mark` the next holder too is told of the death.
  static void release(auto& lock, bool keep_mark) noexcept { lock.release(keep_mark); }

  // For a SpinLock: the member that holds it, or zero.
  static MemberId holder(const auto& lock) noexcept { return lock.holder(); }

  // For a Mutex or a SharedMutex: an Awaited that takes it. With `take_over`, ask its owner_died()
  // afterwards.
  template <class Lock>
  static auto locking(Lock& lock, bool take_over = false) noexcept {
    return typename Lock::Locking(lock.word_, take_over);
  }

  // Ends the hold that locking() has made. In the child of a fork it leaves the parent's alone.
  static void unlock(auto& lock) noexcept {
    if (!lock.is_inherited()) lock.release();
  }

  // For a SharedMutex: an Awaited that takes it for reading. Pass its ticket() to unlock_shared().
  template <class Lock>
  static auto reading(Lock& lock) noexcept {
    return typename Lock::Reading(lock.word_);
  }

  static void unlock_shared(auto& lock, std::uint32_t ticket) noexcept { lock.release_shared(ticket); }
};

}  // namespace latchkey::detail
