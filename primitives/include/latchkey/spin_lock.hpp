// SpinLock: a four-byte lock for critical sections of a few instructions.
//
//   latchkey::SpinLock lock;
//   std::scoped_lock guard(lock);
//
// Taking it is one compare-and-swap and releasing it one store. A contender spins briefly and then sleeps, so
// a holder that is not running costs the others little CPU. It is not fair and not recursive.
//
// In a Region it records its holder. If that member has died, each call here that would take it throws a
// std::system_error with std::errc::owner_dead instead, until Region::lock() has taken it over.
//
// The word:  0         free
//            1         held, outside a Region
//            all ones  marked: nobody holds it, but what a dead holder left has not been repaired
//            other     held by the member of that number
#pragma once

#include <latchkey/detail/os/analysis.hpp>
#include <latchkey/detail/queue/lock_wait.hpp>
#include <latchkey/detail/runtime/runtime.hpp>
#include <latchkey/detail/wait/until.hpp>

namespace latchkey {

namespace detail {
struct SpinLockAccess;

enum class LockOutcome : std::uint8_t { taken, owner_dead, timed_out };
}  // namespace detail

template <class Platform>
class LATCHKEY_ANALYSIS(capability("mutex")) BasicSpinLock {
 public:
  constexpr BasicSpinLock() noexcept = default;
  BasicSpinLock(const BasicSpinLock&) = delete;
  BasicSpinLock& operator=(const BasicSpinLock&) = delete;

  void lock() LATCHKEY_ANALYSIS(acquire_capability(), no_thread_safety_analysis) { lock_within(); }

  [[nodiscard]] bool try_lock() LATCHKEY_ANALYSIS(try_acquire_capability(true)) {
    return lock_within(detail::kAlready);
  }

  [[nodiscard]] bool try_lock_for(const Duration auto& timeout)
      LATCHKEY_ANALYSIS(try_acquire_capability(true)) {
    return lock_within(timeout);
  }

  [[nodiscard]] bool try_lock_until(const TimePoint auto& time)
      LATCHKEY_ANALYSIS(try_acquire_capability(true)) {
    return lock_within(time);
  }

  void unlock() noexcept LATCHKEY_ANALYSIS(release_capability(), no_thread_safety_analysis) {
    release(kFree);
  }

 private:
  friend detail::SpinLockAccess;
  using Outcome = detail::LockOutcome;
  using Table = detail::Table<Platform>;
  using Until = detail::Until<Platform>;

  static constexpr std::uint32_t kFree = 0;
  static constexpr std::uint32_t kHeld = 1;
  static constexpr std::uint32_t kMarked = UINT32_MAX;

  bool replace(std::uint32_t holder, std::uint32_t successor) noexcept {
    return holder_.compare_exchange_strong(holder, successor, std::memory_order_acquire,
                                           std::memory_order_relaxed);
  }

  void release(std::uint32_t word) noexcept { holder_.store(word, std::memory_order_release); }

  bool lock_within(const auto&... until) {
    const Table* region = detail::Runtime<Platform>::region_of(this);
    if (region == nullptr) [[likely]] {
      if (replace(kFree, kHeld)) [[likely]]
        return true;
    } else if (region->self != 0 && replace(kFree, region->self)) {
      return true;
    }
    return lock_slow(region, until...);
  }

  [[gnu::noinline]] bool lock_slow(const Table* region, const auto&... until) {
    if (region != nullptr && region->self == 0) region->members->require_membership();
    const Outcome outcome = contend(region, Until(until...), /*take_over=*/false);
    if (outcome != Outcome::owner_dead) return outcome == Outcome::taken;
    detail::refuse(EOWNERDEAD,
                   "this SpinLock's holder died; take it with Region::lock, and repair what it guards");
  }

  // If the holder is dead, it takes the lock only with `take_over`.
  Outcome contend(const Table* region, const Until& until, bool take_over) {
    const std::uint32_t self = region != nullptr ? region->self : kHeld;
    detail::LockWait<Platform> wait;
    for (typename Platform::Backoff backoff;;) {
      const detail::Nanos left = detail::time_left<Platform>(until.deadline());
      if (region != nullptr && backoff.sleeping()) wait.show(*region, this);
      if (left != 0) backoff.pause(left);
      const std::uint32_t holder = holder_.load(std::memory_order_relaxed);
      const auto is_dead = [&] {
        return backoff.sleeping() ? !region->is_alive(holder) : left == 0 && !region->seems_alive(holder);
      };
      if (holder == kFree) {
        if (replace(kFree, self)) return Outcome::taken;
      } else if (region != nullptr && (holder == kMarked || is_dead())) {
        // The holder may have unlocked before it died. Then the word has changed.
        if (replace(holder, take_over ? self : holder)) return Outcome::owner_dead;
      }
      if (left == 0) return Outcome::timed_out;
    }
  }

  typename Platform::template Atomic<std::uint32_t> holder_{kFree};
};

using SpinLock = BasicSpinLock<Platform>;

// Like std::scoped_lock, but visible to Clang's thread-safety analysis with any standard library.
class LATCHKEY_ANALYSIS(scoped_lockable) SpinLockGuard {
 public:
  [[nodiscard]] explicit SpinLockGuard(SpinLock& lock) LATCHKEY_ANALYSIS(acquire_capability(lock))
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

// What a Region does with its SpinLocks.
struct SpinLockAccess {
  // Unless it times out it takes the lock, from a dead holder if need be.
  template <class Platform>
  static LockOutcome take_over(BasicSpinLock<Platform>& lock, const Table<Platform>& region,
                               const auto&... until) {
    if (lock.replace(lock.kFree, region.self)) return LockOutcome::taken;
    return lock.contend(&region, Until<Platform>(until...), /*take_over=*/true);
  }

  template <class Platform>
  static void unlock(BasicSpinLock<Platform>& lock, bool keep_mark) noexcept {
    lock.release(keep_mark ? lock.kMarked : lock.kFree);
  }

  // Zero if nobody holds it.
  static MemberId holder(const SpinLock& lock) noexcept {
    const std::uint32_t word = lock.holder_.load(std::memory_order_relaxed);
    return word != SpinLock::kMarked ? word : 0;
  }
};

}  // namespace detail
}  // namespace latchkey
