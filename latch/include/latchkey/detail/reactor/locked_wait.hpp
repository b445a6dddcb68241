// LockedWait: the Operation for a ConditionVariable's wait with a lock. It goes round these stages.
//
//   holding    It has the lock, and a look runs the predicate. Only here does the wait end.
//   queued     It has joined the ConditionVariable's queue, and only then unlocked, so it misses no notify.
//   asleep     The next look ends this stage, whether a notify, a timer or a stop has caused it.
//   relocking  It waits for the lock as any coroutine does, but with no limit.
//
// The caller's guard is empty while the lock is not held, so the coroutine may be destroyed in any stage.
#pragma once

#include <latchkey/condition_variable.hpp>

namespace latchkey::detail {

// `ForRelock` makes the Operation that gives a `Guard`.
template <class Platform, class Guard, class ForRelock, class Ready>
class LockedWait final : public Awaited<Platform> {
  using Condition = BasicConditionVariable<Platform>;

 public:
  static constexpr std::size_t kSources = 1;
  static constexpr bool kHoldsLock = true;

  LockedWait(Condition& cv, Guard& guard, Ready predicate)
      : cv_(&cv), guard_(&guard), when_(cv.when(std::move(predicate))) {
    queue_under_lock(when_);
  }

  void for_each_source(auto visit) {
    stage_ == Stage::relocking ? relock_->for_each_source(visit) : visit(*this);
  }

  [[nodiscard]] bool try_complete() override {
    if (stage_ == Stage::holding) return is_cancelled_ || run_predicate();
    if (stage_ == Stage::relocking) return relock_->try_complete();
    // A loop always looks once just after it has queued a wait, and that is no wake.
    return std::exchange(stage_, Stage::asleep) == Stage::asleep;
  }

  [[nodiscard]] bool next_stage() override {
    if (stage_ == Stage::holding) return false;
    if (stage_ == Stage::asleep) {
      stage_ = Stage::relocking;
    } else if (!relock_->next_stage()) {
      *guard_ = relock_->result(/*completed=*/true);
      stage_ = Stage::holding;
    }
    return true;
  }

  // It unlocks at least once, or a caller that polls with no time left would keep the lock for ever.
  [[nodiscard]] bool heeds_limits() const noexcept { return relock_ && stage_ != Stage::relocking; }

  // Has it end as soon as it has the lock, without running the predicate.
  void cancel_once_locked() noexcept { is_cancelled_ = true; }

  [[nodiscard]] static bool result(bool completed) noexcept { return completed; }

  void discard() noexcept {
    relock_.reset();
    if (std::exchange(has_unused_wake_, false)) cv_->notify_one();
  }

  [[nodiscard]] WaitSubject subject() const noexcept override { return when_.subject(); }

 private:
  enum class Stage : std::uint8_t { holding, queued, asleep, relocking };
  using Relock = decltype(ForRelock{}(*std::declval<Guard&>().mutex()));

  bool run_predicate() {
    if (!guard_->owns_lock()) misuse("a ConditionVariable's wait was given a guard that holds no lock");
    const bool is_ready = when_.try_complete();
    has_unused_wake_ = false;
    return is_ready;
  }

  void enqueue(Waiter<Platform>& waiter) override {
    relock_.emplace(ForRelock{}(*guard_->mutex()));
    static_cast<Awaited<Platform>&>(when_).enqueue(waiter);
    guard_->unlock();
    stage_ = Stage::queued;
  }

  // The slot goes before the predicate has run, so the queue can no longer pass this wake on.
  void cancel(const Waiter<Platform>& waiter, bool used_wake) noexcept override {
    static_cast<Awaited<Platform>&>(when_).cancel(waiter, used_wake);
    has_unused_wake_ = used_wake;
  }

  Condition* cv_;
  Guard* guard_;
  typename Condition::template When<Ready> when_;
  std::optional<Relock> relock_;  // Empty until it first unlocks.
  Stage stage_ = Stage::holding;
  bool has_unused_wake_ = false;
  bool is_cancelled_ = false;
};

}  // namespace latchkey::detail
