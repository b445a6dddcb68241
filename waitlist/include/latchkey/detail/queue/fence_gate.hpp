// FenceGate: stands in front of a WaitQueue, and lets a notifier that wakes nobody use no fence.
//
// A notifier publishes a position, and a waiter waits for a target. Below the gate's threshold a notifier
// does nothing more, and the threshold is never above a queued target. docs/architecture.md has the proof.
//
//   at first      the threshold is zero, so every notifier takes the fenced path, and no waiter needs more
//   it is raised  to the lowest target, after a run of fenced notifies with no new waiter
//   it is lowered by a waiter, who issues the heavy fence for the notifiers that saw the old one
#pragma once

#include <latchkey/detail/queue/waiter.hpp>

#include <limits>

namespace latchkey::detail {

// If there is none to be had, it leaves the time in the table, for waiters' second looks.
template <class Platform>
bool try_heavy_fence(Table<Platform>& table) noexcept {
  // Partners: the light fences that its callers name.
  if (table.can_fence.load(std::memory_order_relaxed) && Platform::heavy_fence()) return true;
  table.can_fence.store(false, std::memory_order_relaxed);
  table.header->unfenced_at.store(Platform::now(CLOCK_MONOTONIC), std::memory_order_relaxed);
  return false;
}

template <class Platform, std::unsigned_integral Position>
class FenceGate {
 public:
  // Whether a notifier, having made its store, may leave at once.
  [[nodiscard, gnu::always_inline]] bool skips(Position position) const noexcept {
    Platform::light_fence();  // Partner: the heavy fence in admit(). Keeps the load behind the caller's
                              // store.
    return position < threshold_.load(std::memory_order_relaxed);
  }

  // The fenced path. target_of(token) gives a waiter's target.
  void notify(WaitQueue<Platform>& queue, const auto& policy, unsigned count, auto target_of) noexcept {
    // This and admit() both change idle_, so the later one sees the notifier's store, or the waiter's lock.
    const bool is_idle = idle_.fetch_add(1, std::memory_order_acq_rel) >= Platform::kFirstIdleNotifies;
    if (!is_idle && !queue.may_have_waiters()) return;
    queue.wake(policy, count, [&](const auto& locked) {
      if (!is_idle) return;
      const std::optional<SlotIndex> first = locked.first();
      threshold_.store(first ? target_of(locked.token(*first)) : std::numeric_limits<Position>::max(),
                       std::memory_order_relaxed);
      idle_.exchange(0, std::memory_order_relaxed);
    });
  }

  // Call under the queue's lock. A waiter needs no fence if the user's lock orders it and its notifiers.
  void admit(Waiter<Platform>& waiter, Position target, bool needs_fence) noexcept {
    if (target < threshold_.load(std::memory_order_relaxed)) {
      lacks_fence_ = true;
      threshold_.store(target, std::memory_order_relaxed);
    }
    idle_.exchange(kAfterAWaiter, std::memory_order_acq_rel);
    if (!needs_fence) return;
    Table<Platform>& table = waiter.table();
    if (lacks_fence_) {
      // Partner: the light fence in skips().
      try_heavy_fence(table);
      lacks_fence_ = false;
    }
    waiter.look_again_after(table.header->unfenced_at.load(std::memory_order_relaxed));
  }

 private:
  // A waiter starts the count further back, which bounds how often the heavy fence is needed.
  static constexpr auto kAfterAWaiter =
      static_cast<std::int16_t>(Platform::kFirstIdleNotifies - Platform::kIdleNotifies);

  typename Platform::template Atomic<Position> threshold_{0};
  typename Platform::template Atomic<std::int16_t> idle_{0};
  typename Platform::template Plain<bool> lacks_fence_{};  // Since the threshold was last lowered.
};

}  // namespace latchkey::detail
