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
// Notifying nobody is one load and a branch. A notify never waits or allocates, keeps errno, and is safe in
// a signal handler. notify_one wakes the thread that has been queued longest, and that thread passes the wake
// on if it cannot use it.
//
// The state word and its lock are WaitQueue's. The list holds observers (wait sets) first, then threads from
// the oldest to the newest.
#pragma once

#include <latchkey/detail/wait/block.hpp>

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

template <class Platform>
class BasicConditionVariable {
  using StopToken = typename Platform::StopToken;

 public:
  template <class Ready>
  class When;

  constexpr BasicConditionVariable() noexcept = default;
  BasicConditionVariable(const BasicConditionVariable&) = delete;
  BasicConditionVariable& operator=(const BasicConditionVariable&) = delete;

  // Threads that wait with a lock need only have been notified. They need not have returned.
  ~BasicConditionVariable() { queue_.retire(kRules); }

  [[gnu::always_inline]] void notify_one() noexcept {
    if (!queue_.cold()) [[unlikely]]
      notify({.ones = 1});
  }

  [[gnu::always_inline]] void notify_all() noexcept {
    if (!queue_.cold()) [[unlikely]]
      notify({.all = true});
  }

  // Without a mutex. Each returns the predicate's last result, and never runs it again once it is true.

  void wait(Predicate auto ready) { wait_within({}, ready); }

  bool wait_for(const Duration auto& timeout, Predicate auto ready) {
    return ready() ? true : block({after(timeout)}, ready);
  }

  bool wait_until(const TimePoint auto& time, Predicate auto ready) {
    return until(time, nullptr, [&](const Limits& limits) { return wait_within(limits, ready); });
  }

  bool wait(const StopToken& stop, Predicate auto ready) { return wait_within({.stop = &stop}, ready); }

  bool wait_for(const StopToken& stop, const Duration auto& timeout, Predicate auto ready) {
    return ready() ? true : block({after(timeout), &stop}, ready);
  }

  bool wait_until(const StopToken& stop, const TimePoint auto& time, Predicate auto ready) {
    return until(time, &stop, [&](const Limits& limits) { return wait_within(limits, ready); });
  }

  // With a lock, which is held on entry, whenever the predicate runs, and on return.

  void wait(Lockable auto& lock) { wait_for_notify(lock, {}); }

  std::cv_status wait_for(Lockable auto& lock, const Duration auto& timeout) {
    return status(wait_for_notify(lock, {after(timeout)}));
  }

  std::cv_status wait_until(Lockable auto& lock, const TimePoint auto& time) {
    // With a clock of the user's own, a second round would miss the notifies since the first.
    bool first = true;
    return status(until(time, nullptr, [&](const Limits& limits) {
      return !std::exchange(first, false) || wait_for_notify(lock, limits);
    }));
  }

  void wait(Lockable auto& lock, Predicate auto ready) { wait_locked(lock, {}, ready); }

  bool wait_for(Lockable auto& lock, const Duration auto& timeout, Predicate auto ready) {
    return wait_locked(lock, {after(timeout)}, ready);
  }

  bool wait_until(Lockable auto& lock, const TimePoint auto& time, Predicate auto ready) {
    return until(time, nullptr, [&](const Limits& limits) { return wait_locked(lock, limits, ready); });
  }

  bool wait(Lockable auto& lock, StopToken stop, Predicate auto ready) {
    return wait_locked(lock, {.stop = &stop}, ready);
  }

  bool wait_for(Lockable auto& lock, StopToken stop, const Duration auto& timeout, Predicate auto ready) {
    return wait_locked(lock, {after(timeout), &stop}, ready);
  }

  bool wait_until(Lockable auto& lock, StopToken stop, const TimePoint auto& time, Predicate auto ready) {
    return until(time, &stop, [&](const Limits& limits) { return wait_locked(lock, limits, ready); });
  }

  // A source for a WaitSet or wait_any, ready while the predicate holds. Every notify wakes it, and it uses
  // up no notify_one.
  template <Predicate Ready>
  [[nodiscard]] When<Ready> when(Ready ready) {
    return {*this, std::move(ready), /*observer=*/true};
  }

  // A common mistake. The compiler quotes the line.
  void wait(bool) = delete;  // Pass a function that returns the condition: wait([&] { return ...; }).

 private:
  using Limits = detail::Limits<Platform>;
  using Queue = detail::WaitQueue<Platform>;
  using Holder = typename Queue::Holder;
  using Waiter = detail::Waiter<Platform>;

  struct Rules {
    static void deliver(Holder& holder, detail::Wakes wakes) noexcept {
      const auto& table = holder.table();
      while (const auto oldest = holder.list().front()) {
        const auto& slot = table.slot(*oldest);
        const bool uses_one = !wakes.all && !slot.observer;
        if (uses_one && wakes.ones == 0) return;
        holder.list().remove(table.slots, *oldest);
        const bool chosen = uses_one && table.seems_alive(slot.owner.load(std::memory_order_relaxed));
        if (chosen) --wakes.ones;
        holder.wake(*oldest, /*chosen=*/chosen && !holder.list().empty());
      }
    }

    static void unlink(Holder& holder, detail::SlotIndex index) noexcept {
      holder.list().remove(holder.table().slots, index);
    }

    static void cool(Holder& /*holder*/) noexcept {}
  };
  static constexpr Rules kRules{};

  static detail::Deadline after(const Duration auto& timeout) {
    return detail::deadline_after<Platform>(timeout);
  }
  static std::cv_status status(bool woken) {
    return woken ? std::cv_status::no_timeout : std::cv_status::timeout;
  }

  // Runs wait(Limits), which returns whether it succeeded.
  static bool until(const TimePoint auto& time, const StopToken* stop, auto wait) {
    bool succeeded = false;
    detail::wait_until<Platform>(time, [&](detail::Deadline deadline) {
      const Limits limits{deadline, stop};
      succeeded = wait(limits);
      return succeeded || limits.stopped();
    });
    return succeeded;
  }

  [[gnu::noinline]] void notify(detail::Wakes wakes) noexcept { queue_.notify(kRules, wakes); }

  // `fenced` is false where the user's lock orders this waiter and its notifiers.
  void enqueue(Waiter& waiter, bool observer, bool fenced) noexcept {
    queue_.update(waiter.table(), kRules, [&](Holder& holder) {
      if (fenced && !holder.warm()) holder.warm_up();
      holder.admit(waiter.index());
      waiter.slot().observer = observer;
      if (observer) {
        holder.list().push_front(waiter.table().slots, waiter.index());
      } else {
        holder.list().push_back(waiter.table().slots, waiter.index());
      }
    });
    if (fenced) waiter.queued_without_lock();
  }

  static void leave(Queue* queue, const Waiter& waiter) noexcept {
    Queue::leave(queue, waiter.table(), waiter.index(), kRules);
  }

  bool wait_within(const Limits& limits, auto& ready) { return ready() ? true : block(limits, ready); }

  bool block(const Limits& limits, auto& ready) {
    const auto by_reference = [&ready] { return static_cast<bool>(ready()); };
    return detail::block(When<decltype(by_reference)>(*this, by_reference, /*observer=*/false), limits);
  }

  // Queues, unlocks, sleeps and locks again. Returns false if it gave up without a wake.
  // Once the waiter is off the queue, *this may have been destroyed.
  bool sleep_unlocked(Lockable auto& lock, Waiter& waiter, const Limits& limits) {
    Queue* const queue = &queue_;
    enqueue(waiter, /*observer=*/false, /*fenced=*/false);
    lock.unlock();
    const detail::OnExit relock([&lock] { lock.lock(); });

    typename Platform::Patience patience(queue);
    if (patience.linger([&] { return !waiter.queued(); }, limits.deadline, [] { return 0U; })) return true;
    const detail::WakeOnStop<Platform> wake_on_stop(limits, waiter);
    // In a Region a waker may die half-way, and only the caller can tell whether it is time to go on.
    const auto look_again = detail::sooner<Platform>(detail::kNever, waiter.longest_sleep());
    while (waiter.queued()) {
      const bool giving_up = limits.reached();
      if (giving_up || detail::expired<Platform>(look_again)) {
        leave(queue, waiter);
        return !giving_up;
      }
      waiter.sleep(detail::sooner<Platform>(limits.deadline, detail::time_left<Platform>(look_again)));
    }
    return true;
  }

  Waiter make_waiter() {
    return {detail::Runtime<Platform>::table_of(this), {WaitKind::condition_variable, this}};
  }

  bool wait_for_notify(Lockable auto& lock, const Limits& limits) {
    Waiter waiter = make_waiter();
    const detail::OnExit pass_on([queue = &queue_, &waiter] { leave(queue, waiter); });
    const bool woken = sleep_unlocked(lock, waiter, limits);
    waiter.use_wake();
    return woken;
  }

  bool wait_locked(Lockable auto& lock, const Limits& limits, auto& ready) {
    // The limits are read before each look, so that a wait that gives up has had a last look since.
    bool giving_up = limits.stopped();
    if (ready()) return true;
    if (giving_up) return false;
    Waiter waiter = make_waiter();
    const detail::OnExit pass_on([queue = &queue_, &waiter] { leave(queue, waiter); });
    do {
      sleep_unlocked(lock, waiter, limits);
      giving_up = limits.reached();
      if (ready()) {
        waiter.use_wake();
        return true;
      }
    } while (!giving_up);
    return false;
  }

  Queue queue_;
};

template <class Platform>
template <class Ready>
class BasicConditionVariable<Platform>::When final : public BasicWaitable<Platform> {
 public:
  [[nodiscard]] bool ready() override { return static_cast<bool>(ready_()); }
  [[nodiscard]] detail::WaitSubject subject() const noexcept override {
    return {WaitKind::condition_variable, cv_};
  }
  void arm(Waiter& waiter) override { cv_->enqueue(waiter, observer_, /*fenced=*/true); }
  void disarm(Waiter& waiter) noexcept override { leave(&cv_->queue_, waiter); }
  [[nodiscard]] bool outpaced() const noexcept override { return cv_->queue_.cold(); }
  [[nodiscard]] std::uint64_t progress() noexcept override { return cv_->queue_.tripwire(); }

 private:
  friend BasicConditionVariable;
  When(BasicConditionVariable& owner, Ready predicate, bool observer)
      : cv_(&owner), ready_(std::move(predicate)), observer_(observer) {}

  BasicConditionVariable* cv_;
  Ready ready_;
  bool observer_;
};

using ConditionVariable = BasicConditionVariable<Platform>;

}  // namespace latchkey
