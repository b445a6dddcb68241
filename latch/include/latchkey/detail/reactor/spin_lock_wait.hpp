// SpinLockWait: a coroutine's wait for a SpinLock. An unlock wakes nobody, so it tries again at each second
// look, as a thread does after each sleep.
#pragma once

#include <latchkey/detail/wait/wait_op.hpp>
#include <latchkey/spin_lock.hpp>

namespace latchkey::detail {

template <class Platform>
class SpinLockWait final : public Awaited<Platform> {
 public:
  // Only a lock in a Region can be taken over.
  SpinLockWait(BasicSpinLock<Platform>& lock, bool take_over) noexcept
      : lock_(&lock), take_over_(take_over) {}

  [[nodiscard]] bool owner_died() const noexcept { return outcome_ == LockOutcome::owner_dead; }

  [[nodiscard]] bool try_complete() override LATCHKEY_ANALYSIS(no_thread_safety_analysis) {
    if (!take_over_) return lock_->try_lock();
    const Table<Platform>& region = this->table();
    region.members->require_membership();
    outcome_ = LockAccess::take_over(*lock_, region, kAlready);
    return outcome_ != LockOutcome::timed_out;
  }

  [[nodiscard]] WaitSubject subject() const noexcept override { return {WaitKind::lock, lock_}; }

 private:
  // Second looks grow further apart with age. At this one they are 2 ms apart, a thread's longest sleep.
  static constexpr Nanos kGreatestAge = 250 * kMicrosecond;

  void enqueue(Waiter<Platform>& waiter) override {
    const Nanos now = Platform::now(CLOCK_MONOTONIC);
    since_ = since_ == 0 ? now : std::max(since_, now - kGreatestAge);
    waiter.watch(0);
    waiter.look_again_after(since_);
  }

  BasicSpinLock<Platform>* lock_;
  Nanos since_ = 0;
  bool take_over_;
  LockOutcome outcome_ = LockOutcome::timed_out;
};

}  // namespace latchkey::detail
