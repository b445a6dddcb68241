// ConditionVariable: wait until a predicate holds, with or without a mutex.
//
//   std::atomic<bool> done;                     latchkey::ConditionVariable cv;
//   done.store(true, std::memory_order_release);    cv.notify_all();
//   cv.wait([&] { return done.load(std::memory_order_acquire); });
//
// Store with release order, then notify: a predicate that loads with acquire order either sees the store or
// is run again. There is no fence to add and no step to prepare. The forms that take a lock are those of
// std::condition_variable_any, and keep its rule: change what they wait for under that lock.
//
// Notifying nobody is soon one load and a branch. A notify never waits or allocates, keeps errno, and is safe
// in a signal handler. notify_one wakes the thread that has been queued longest, and that thread passes the
// wake on if it cannot use it.
//
// It is a FenceGate in front of a WaitQueue. Every notify is position zero, and so is every target. A
// waiter's token is the number of wakes that it uses up: one for a thread, and none for a wait set.
#pragma once

#include <latchkey/detail/os/analysis.hpp>
#include <latchkey/detail/queue/fence_gate.hpp>
#include <latchkey/detail/wait/block.hpp>
#include <latchkey/detail/wait/mistakes.hpp>

#include <condition_variable>

namespace latchkey {

// A function of no arguments whose result says whether to stop waiting.
template <class F>
concept Predicate = requires(F& predicate) { static_cast<bool>(predicate()); };

template <class L>
concept Lockable = requires(L& lock) {
  lock.lock();
  lock.unlock();
};

namespace detail {

// A RegionGuard must know that its holder has not finished.
void unlock_for_wait(Lockable auto& lock) LATCHKEY_ANALYSIS(no_thread_safety_analysis) {
  if constexpr (requires { unlock_unfinished(lock); }) {
    unlock_unfinished(lock);
  } else {
    lock.unlock();
  }
}

// A lock in a Region throws if its holder has died. Only a lock such as std::unique_lock can then tell its
// owner that it is not held. With any other the exception ends the program, as in the standard's wait.
template <Lockable Lock>
void relock_after_wait(Lock& lock) noexcept(!requires { lock.owns_lock(); })
    LATCHKEY_ANALYSIS(no_thread_safety_analysis) {
  lock.lock();
}

// The WakePolicy that wakes every observer, and so many of the others, the oldest first.
struct OldestFirst {
  using Order = Fifo;

  static void wake(auto& queue, unsigned count) noexcept {
    while (const auto oldest = queue.first()) {
      const bool uses_one = count != kAll && queue.token(*oldest) != 0;
      if (uses_one && count == 0) return;
      const bool chosen = uses_one && queue.seems_alive(*oldest);
      if (queue.dequeue(*oldest, /*with_wake_token=*/chosen && queue.next(*oldest)) && chosen) --count;
    }
  }
};

}  // namespace detail

template <class Platform>
class BasicConditionVariable {
  using StopToken = typename Platform::StopToken;

 public:
  template <class Ready>
  class When;

  constexpr BasicConditionVariable() noexcept = default;
  BasicConditionVariable(const BasicConditionVariable&) = delete;
  BasicConditionVariable& operator=(const BasicConditionVariable&) = delete;

  // Threads that wait with a lock need only have been notified or stopped. They need not have returned.
  ~BasicConditionVariable() {
    queue_.retire(Policy{}, "a ConditionVariable was destroyed while a thread waits on it");
  }

  [[gnu::always_inline]] void notify_one() noexcept {
    if (!gate_.skips(0)) [[unlikely]]
      notify(1);
  }

  [[gnu::always_inline]] void notify_all() noexcept {
    if (!gate_.skips(0)) [[unlikely]]
      notify(detail::kAll);
  }

  // Without a mutex. Each returns the predicate's last result, and never runs it again once it is true.

  void wait(Predicate auto ready) { wait_unlocked(ready); }

  [[nodiscard]] bool wait_for(const Duration auto& timeout, Predicate auto ready) {
    return wait_unlocked(ready, timeout);
  }

  [[nodiscard]] bool wait_until(const TimePoint auto& time, Predicate auto ready) {
    return wait_unlocked(ready, time);
  }

  [[nodiscard]] bool wait(const StopToken& stop, Predicate auto ready) { return wait_unlocked(ready, &stop); }

  [[nodiscard]] bool wait_for(const StopToken& stop, const Duration auto& timeout, Predicate auto ready) {
    return wait_unlocked(ready, timeout, &stop);
  }

  [[nodiscard]] bool wait_until(const StopToken& stop, const TimePoint auto& time, Predicate auto ready) {
    return wait_unlocked(ready, time, &stop);
  }

  // With a lock, which is held on entry, whenever the predicate runs, and on return. These are cancellation
  // points.

  void wait(Lockable auto& lock) { wait_for_notify(lock, {}); }

  std::cv_status wait_for(Lockable auto& lock, const Duration auto& timeout) {
    return wait_for_notify(lock, {timeout});
  }

  std::cv_status wait_until(Lockable auto& lock, const TimePoint auto& time) {
    return wait_for_notify(lock, {time});
  }

  void wait(Lockable auto& lock, Predicate auto ready) { wait_locked(lock, {}, ready); }

  bool wait_for(Lockable auto& lock, const Duration auto& timeout, Predicate auto ready) {
    return wait_locked(lock, {timeout}, ready);
  }

  bool wait_until(Lockable auto& lock, const TimePoint auto& time, Predicate auto ready) {
    return wait_locked(lock, {time}, ready);
  }

  bool wait(Lockable auto& lock, StopToken stop, Predicate auto ready) {
    return wait_locked(lock, {&stop}, ready);
  }

  bool wait_for(Lockable auto& lock, StopToken stop, const Duration auto& timeout, Predicate auto ready) {
    return wait_locked(lock, {timeout, &stop}, ready);
  }

  bool wait_until(Lockable auto& lock, StopToken stop, const TimePoint auto& time, Predicate auto ready) {
    return wait_locked(lock, {time, &stop}, ready);
  }

  // A source, ready while the predicate holds. In a WaitSet or wait_any every notify wakes it, and it uses up
  // no notify_one. A coroutine that waits for it alone counts as a thread.
  template <Predicate Ready>
  [[nodiscard]] When<Ready> when(Ready ready) {
    return {*this, std::move(ready), Role::observer};
  }

  // Common mistakes. The compiler quotes the line.
  template <class... Arguments>
    requires detail::HasBadPredicate<Arguments...>
  void wait(Arguments&&...) = delete;  // Pass a function that returns the condition: [&] { return ...; }.
  template <class... Arguments>
    requires detail::HasBadPredicate<Arguments...> || detail::HasTimePoint<Arguments...>
  void wait_for(Arguments&&...) = delete;  // Pass a duration, and a function that returns the condition.
  template <class... Arguments>
    requires detail::HasBadPredicate<Arguments...> || detail::HasDuration<Arguments...>
  void wait_until(Arguments&&...) = delete;  // Pass a time point, and a function that returns the condition.
  void when(detail::NoPredicate auto) = delete;  // Pass a function that returns the condition.

 private:
  using Until = detail::Until<Platform>;
  using Policy = detail::OldestFirst;
  using Queue = detail::WaitQueue<Platform>;
  using Waiter = detail::Waiter<Platform>;
  using ThreadWait = detail::ThreadWait<Platform>;

  enum class Role : std::uint8_t { observer, thread, thread_with_lock };

  [[gnu::noinline]] void notify(unsigned count) noexcept {
    gate_.notify(queue_, Policy{}, count, [](std::uint64_t /*token*/) { return 0U; });
  }

  bool wait_unlocked(auto& ready, const auto&... until) {
    const auto test = [&ready] { return static_cast<bool>(ready()); };
    return test() || detail::block(When<decltype(test)>(*this, test, Role::thread), Until(until...));
  }

  std::cv_status wait_for_notify(Lockable auto& lock, const Until& until) {
    // In a Region, a notifier may have died before it got here. Only the caller can tell if it is time to go
    // on.
    const detail::Table<Platform>& table = detail::Runtime<Platform>::table_of(this);
    const auto missed_wakes = [&table] { return table.header->missed_wakes.load(std::memory_order_relaxed); };
    const auto notified = [&, before = table.shared() ? missed_wakes() : 0](bool woken, bool giving_up) {
      if (woken || giving_up || !table.shared()) return woken;
      table.members->detect_deaths();
      return missed_wakes() != before;
    };
    const bool was_notified = park_unlocked(lock, until, /*queues_again=*/false, notified);
    return was_notified ? std::cv_status::no_timeout : std::cv_status::timeout;
  }

  // Clang's analysis cannot see that the caller holds the lock, here or below.
  bool wait_locked(Lockable auto& lock, const Until& until, auto& ready) {
    const auto test = [&ready](auto...)
                          LATCHKEY_ANALYSIS(no_thread_safety_analysis) { return static_cast<bool>(ready()); };
    const bool stopped = until.stopped();
    return test() || (!stopped && park_unlocked(lock, until, /*queues_again=*/true, test));
  }

  // Queues, unlocks, parks, locks again and asks complete(woken, giving_up). It queues with the lock held, so
  // there is no race to look for in between. Once it has unlocked, *this may have been destroyed.
  bool park_unlocked(Lockable auto& lock, const Until& until, bool queues_again, auto complete) {
    When<bool (*)()> source(*this, [] { return false; }, Role::thread_with_lock);
    ThreadWait wait(source, until);
    const auto start = [&, first = true]() mutable {
      if (std::exchange(first, false) || queues_again) wait.start();
      return false;
    };
    const auto park = [&, object = static_cast<const void*>(this)] {
      detail::unlock_for_wait(lock);
      detail::OnExit relock_on_unwind([&lock]()
                                          LATCHKEY_ANALYSIS(no_thread_safety_analysis) { lock.lock(); });
      Platform::cancellation_point();
      typename Platform::Spin spin(object);
      const auto notified = [parker = wait.parker()] { return parker.notified(); };
      spin.spin_before_park(notified, until.deadline()) ? wait.parker().finish_park()
                                                        : wait.park(/*cancellable=*/true);
      if (until.reached()) wait.parker().set_waiting(false);
      relock_on_unwind.dismiss();
      detail::relock_after_wait(lock);
    };
    return detail::park_until_complete(until, start, park, [&](bool giving_up) {
      return wait.resume([&](bool woken) { return complete(woken, giving_up); });
    });
  }

  detail::FenceGate<Platform, std::uint32_t> gate_;
  Queue queue_;
};

template <class Platform>
template <class Ready>
class BasicConditionVariable<Platform>::When final : public detail::Awaited<Platform> {
 public:
  [[nodiscard]] bool try_complete() override { return static_cast<bool>(ready_()); }
  [[nodiscard]] detail::WaitSubject subject() const noexcept override {
    return {WaitKind::condition_variable, cv_};
  }

  // A coroutine that waits for it queues as a thread does.
  friend void use_up_wakes(When& when) noexcept { when.role_ = Role::thread; }
  friend void queue_under_lock(When& when) noexcept { when.role_ = Role::thread_with_lock; }

 private:
  friend BasicConditionVariable;
  When(BasicConditionVariable& owner, Ready predicate, Role role)
      : cv_(&owner), ready_(std::move(predicate)), role_(role) {}

  [[nodiscard]] bool is_polled() const noexcept override { return true; }

  void enqueue(Waiter& waiter) override {
    cv_->queue_.enqueue(waiter.table(), waiter.index(), role_ == Role::observer ? 0 : 1, Policy{},
                        [&](auto& /*queue*/) {
                          cv_->gate_.admit(waiter, 0, /*needs_fence=*/role_ != Role::thread_with_lock);
                        });
  }

  void cancel(const Waiter& waiter, bool used_wake) noexcept override {
    Queue::cancel(&cv_->queue_, waiter.table(), waiter.index(), Policy{}, used_wake);
  }

  BasicConditionVariable* cv_;
  Ready ready_;
  Role role_;
};

using ConditionVariable = BasicConditionVariable<Platform>;

}  // namespace latchkey
