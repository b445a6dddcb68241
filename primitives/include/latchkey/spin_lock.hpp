// SpinLock: a four-byte lock for critical sections of a few instructions.
//
//   latchkey::SpinLock lock;
//   std::scoped_lock guard(lock);
//
// Taking it is one compare-and-swap and releasing it one store. A contender spins briefly and then sleeps, so
// a holder that is not running costs the others little CPU. It is not fair and not recursive.
//
// The word:  0      free
//            1      held
//            other  held through Region::lock by the member of that number
#pragma once

#include <latchkey/detail/os/analysis.hpp>
#include <latchkey/detail/wait/until.hpp>

namespace latchkey {

namespace detail {
struct SpinLockAccess;
}

template <class Platform>
class LATCHKEY_ANALYSIS(capability("mutex")) BasicSpinLock {
 public:
  constexpr BasicSpinLock() noexcept = default;
  BasicSpinLock(const BasicSpinLock&) = delete;
  BasicSpinLock& operator=(const BasicSpinLock&) = delete;

  void lock() noexcept LATCHKEY_ANALYSIS(acquire_capability(), no_thread_safety_analysis) {
    if (!replace(kFree, kHeld)) contend_until({});
  }

  [[nodiscard]] bool try_lock() noexcept LATCHKEY_ANALYSIS(try_acquire_capability(true)) {
    return replace(kFree, kHeld);
  }

  [[nodiscard]] bool try_lock_for(const Duration auto& timeout)
      LATCHKEY_ANALYSIS(try_acquire_capability(true)) {
    return replace(kFree, kHeld) || contend_until({timeout});
  }

  [[nodiscard]] bool try_lock_until(const TimePoint auto& time)
      LATCHKEY_ANALYSIS(try_acquire_capability(true)) {
    return replace(kFree, kHeld) || contend_until({time});
  }

  void unlock() noexcept LATCHKEY_ANALYSIS(release_capability(), no_thread_safety_analysis) {
    holder_.store(kFree, std::memory_order_release);
  }

 private:
  friend detail::SpinLockAccess;

  static constexpr std::uint32_t kFree = 0;
  static constexpr std::uint32_t kHeld = 1;

  enum class Outcome : std::uint8_t { taken, taken_over, timed_out };

  bool replace(std::uint32_t holder, std::uint32_t successor) noexcept {
    return holder_.compare_exchange_strong(holder, successor, std::memory_order_acquire,
                                           std::memory_order_relaxed);
  }

  [[gnu::noinline]] bool contend_until(const detail::Until<Platform>& until) {
    return contend(kHeld, until, [](std::uint32_t) { return false; }) != Outcome::timed_out;
  }

  template <class IsDead>
  Outcome contend(std::uint32_t self, const detail::Until<Platform>& until, IsDead is_dead) {
    for (typename Platform::Backoff backoff;;) {
      const detail::Nanos left = detail::time_left<Platform>(until.deadline());
      if (left == 0) return Outcome::timed_out;
      backoff.pause(left);
      const std::uint32_t holder = holder_.load(std::memory_order_relaxed);
      if (holder == kFree) {
        if (replace(kFree, self)) return Outcome::taken;
      } else if (holder != kHeld && backoff.sleeping() && is_dead(holder) && replace(holder, self)) {
        return Outcome::taken_over;
      }
    }
  }

  typename Platform::template Atomic<std::uint32_t> holder_{kFree};
};

using SpinLock = BasicSpinLock<Platform>;

// Like std::scoped_lock, but visible to Clang's thread-safety analysis with any standard library.
class LATCHKEY_ANALYSIS(scoped_lockable) SpinLockGuard {
 public:
  [[nodiscard]] explicit SpinLockGuard(SpinLock& lock) noexcept LATCHKEY_ANALYSIS(acquire_capability(lock))
      : lock_(lock) {
    lock.lock();
  }
  SpinLockGuard(const SpinLockGuard&) = delete;
  SpinLockGuard& operator=(const SpinLockGuard&) = delete;
  ~SpinLockGuard() LATCHKEY_ANALYSIS(release_capability()) { lock_.unlock(); }

 private:
  SpinLock& lock_;
};

namespace detail {

struct SpinLockAccess {
  // Takes the lock in a member's name, from a dead holder if need be. Returns whether the holder was dead.
  template <class Platform, class IsDead>
  static bool lock_as(BasicSpinLock<Platform>& lock, std::uint32_t member, IsDead is_dead) noexcept {
    using Lock = BasicSpinLock<Platform>;
    return !lock.replace(Lock::kFree, member) &&
           lock.contend(member, {}, is_dead) == Lock::Outcome::taken_over;
  }
};

}  // namespace detail
}  // namespace latchkey
