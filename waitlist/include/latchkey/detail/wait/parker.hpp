// Parker: the slot on which a thread parks, in a futex or in epoll.
//
//   if (parker.prepare_park(how)) sleep;   // False if a waker has come since the last finish_park().
//   parker.finish_park();                  // Only then look at what has fired.
#pragma once

#include <latchkey/detail/queue/waiter.hpp>
#include <latchkey/detail/util/on_exit.hpp>

namespace latchkey::detail {

// Runs sleep() between the thread's hooks, if it has any.
template <class Platform>
void with_park_hooks(auto sleep) {
  const ParkHooks hooks = Runtime<Platform>::park_hooks();
  if (hooks.before == nullptr) return sleep();
  hooks.before();
  const OnExit after(hooks.after);
  sleep();
}

template <class Platform>
class Parker {
 public:
  explicit Parker(const Waiter<Platform>& waiter) noexcept
      : table_(waiter.table()), slot_(waiter.slot()), index_(waiter.index()) {}

  // Says whether this thread counts as a waiter of its slots' objects, which then must not be destroyed.
  void set_waiting(bool waiting) const noexcept {
    slot_.thread.store(waiting ? table_.this_thread() : 0, std::memory_order_relaxed);
  }

  [[nodiscard]] bool notified() const noexcept {
    return (slot_.park_word.load(std::memory_order_relaxed) & kNotified) != 0;
  }

  [[nodiscard]] bool prepare_park(const WakeFd& wake_fd) const noexcept {
    // Survives mutation, as does its partner in signal_parked().
    slot_.wake_fd.store(wake_fd.number(), std::memory_order_release);
    return prepare_park(kInEpoll);
  }

  // The waker may have left other threads for this one to unpark.
  void finish_park() const noexcept {
    const Link chain = slot_.park_word.exchange(kAwake, std::memory_order_acquire) >> kParkFlagBits;
    if (chain != 0) unpark_crowd(table_, chain);
  }

  // All three steps, on the futex. May return early.
  void park(Deadline deadline, bool cancellable = false) const {
    const OnExit finish([this] { finish_park(); });
    if (expired<Platform>(deadline)) return;
    const std::uint32_t how = kInFutex | (Platform::has_normal_priority() ? kMayRelay : 0);
    if (!prepare_park(how)) return;
    with_park_hooks<Platform>([&] {
      Platform::futex_wait(slot_.park_word, how, deadline, table_.has_shared_futex(index_), cancellable);
    });
  }

  void unpark() const noexcept {
    wake_now(table_, [this](WakeBatch<Platform>& batch) { batch.add(index_); });
  }

 private:
  [[nodiscard]] bool prepare_park(std::uint32_t how) const noexcept {
    std::uint32_t awake = kAwake;
    return slot_.park_word.compare_exchange_strong(awake, how, std::memory_order_release,
                                                   std::memory_order_relaxed);
  }

  const Table<Platform>& table_;
  Slot<Platform>& slot_;
  SlotIndex index_;
};

}  // namespace latchkey::detail
