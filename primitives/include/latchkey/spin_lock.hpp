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

#include <latchkey/detail/lock/lock_access.hpp>
#include <latchkey/detail/lock/spin_note.hpp>
#include <latchkey/detail/runtime/runtime.hpp>
#include <latchkey/detail/wait/until.hpp>
#include <latchkey/lock_guard.hpp>

namespace latchkey {

template <class Platform>
class LATCHKEY_ANALYSIS(capability("mutex")) BasicSpinLock {
 public:
  constexpr BasicSpinLock() noexcept = default;
  BasicSpinLock(const BasicSpinLock&) = delete;
  BasicSpinLock& operator=(const BasicSpinLock&) = delete;

  void lock() LATCHKEY_ACQUIRES() { lock_within(); }

  [[nodiscard]] bool try_lock() LATCHKEY_TRIES() { return lock_within(detail::kAlready); }

  [[nodiscard]] bool try_lock_for(const Duration auto& timeout) LATCHKEY_TRIES() {
    return lock_within(timeout);
  }

  [[nodiscard]] bool try_lock_until(const TimePoint auto& time) LATCHKEY_TRIES() { return lock_within(time); }

  void unlock() noexcept LATCHKEY_RELEASES() { release(); }

 private:
  friend detail::LockAccess;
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

  void release(bool keep_mark = false) noexcept {
    holder_.store(keep_mark ? kMarked : kFree, std::memory_order_release);
  }

  [[nodiscard]] detail::MemberId holder() const noexcept {
    const std::uint32_t word = holder_.load(std::memory_order_relaxed);
    return word != kMarked ? word : 0;
  }

  // In the child of a fork, a hold in a Region is still the parent's.
  [[nodiscard]] bool is_inherited() const noexcept {
    const Table* region = detail::Runtime<Platform>::region_of(this);
    return region != nullptr && !region->is_self(holder());
  }

  Outcome take(const Table* region, bool take_over, const auto&... until) {
    return replace(kFree, region->self) ? Outcome::taken : contend(region, Until(until...), take_over);
  }

  bool lock_within(const auto&... until) {
    const Table* region = detail::Runtime<Platform>::region_of(this);
    if (region == nullptr) [[likely]] {
      if (replace(kFree, kHeld)) [[likely]]
        return true;
    } else if (region->is_member() && replace(kFree, region->self)) {
      return true;
    }
    return lock_slow(region, until...);
  }

  [[gnu::noinline]] bool lock_slow(const Table* region, const auto&... until) {
    if (region != nullptr) region->require_member();
    const Outcome outcome = contend(region, Until(until...), /*take_over=*/false);
    if (outcome != Outcome::owner_dead) return outcome == Outcome::taken;
    detail::refuse_dead_holders_lock();
  }

  // If the holder is dead, it takes the lock only with `take_over`.
  Outcome contend(const Table* region, const Until& until, bool take_over) {
    const std::uint32_t self = region != nullptr ? region->self : kHeld;
    detail::SpinNote<Platform> wait;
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
using SpinLockGuard = LockGuard<SpinLock>;

}  // namespace latchkey
