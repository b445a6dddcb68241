// The five ways in which the replayer can publish its position. Follower is the other half of each.
#pragma once

#include <mutex>

#include "standby/shared.hpp"

namespace demo::standby {

// Runs `body` under `lock`, and tells it whether a process was killed holding that.
template <std::invocable<bool> Body>
auto with_lock(const Context& context, latchkey::SpinLock& lock, Body body) {
  if (context.region == nullptr) {
    const std::lock_guard guard(lock);
    return body(false);
  }
  const auto guard = context.region->lock(lock);
  return body(guard.owner_died());
}

// Runs `body` with Wakeup::kLockedCv's queue to itself.
template <std::invocable<latchkey::ProcList&> Body>
auto with_queue(const Context& context, Body body) {
  Shared& shared = context.shared;
  return with_lock(context, shared.queue_lock, [&](bool torn) {
    if (torn) {  // Start afresh: whoever is woken for nothing queues again.
      shared.queue.clear();
      for (latchkey::ProcLink& link : shared.queue_links) link.reset();
      for (Slot& slot : shared.slots) slot.wake.set();
    }
    return body(shared.queue);
  });
}

template <class Way>
concept WayOfWaking = requires(const Way way, Lsn lsn) { way.publish(lsn); };

// Wakes only those whose target has been reached.
struct ByWatermark {
  Shared& shared;

  void publish(Lsn lsn) const { shared.replayed.advance_exclusive(lsn); }
};

// Baseline: the store alone. Followers sleep until replay ends.
struct ByNothing {
  Shared& shared;

  void publish(Lsn lsn) const { shared.replayed_value.store(lsn, std::memory_order_release); }
};

// Wakes every follower, which then looks for itself.
struct ByCv {
  Shared& shared;

  void publish(Lsn lsn) const {
    shared.replayed_value.store(lsn, std::memory_order_release);
    shared.replayed_cv.notify_all();
  }
};

// Baseline: a condition variable like PostgreSQL's, which takes its lock even when nobody waits.
struct ByLockedCv {
  const Context& context;

  void publish(Lsn lsn) const {
    Shared& shared = context.shared;
    shared.replayed_value.store(lsn, std::memory_order_release);
    // Bounded, since the woken may queue again as fast as they are taken off.
    for (unsigned left = kMaxSlots; left > 0; --left) {
      const auto next =
          with_queue(context, [&](latchkey::ProcList& queue) { return queue.pop_front(shared.queue_links); });
      if (!next) break;
      shared.slots[*next].wake.set();
    }
  }
};

// Baseline: what PostgreSQL did before that, a lock for every slot whether or not it is in use.
struct ByScan {
  const Context& context;

  void publish(Lsn lsn) const {
    context.shared.replayed_value.store(lsn, std::memory_order_release);
    const unsigned slots = context.options.max_senders + (context.options.readers != 0 ? 1 : 0);
    for (Slot& slot : std::span(context.shared.slots).first(slots)) {
      if (with_lock(context, slot.lock, [&](bool) { return slot.follows_replay; })) slot.wake.set();
    }
  }
};

template <class Body>
auto with_wakeup(const Context& context, Body body) {
  switch (context.options.wakeup) {
    case Wakeup::kWatermark:
      return body(ByWatermark{context.shared});
    case Wakeup::kCv:
      return body(ByCv{context.shared});
    case Wakeup::kLockedCv:
      return body(ByLockedCv{context});
    case Wakeup::kScan:
      return body(ByScan{context});
    case Wakeup::kNone:
      break;
  }
  return body(ByNothing{context.shared});
}

inline Lsn replayed_position(const Context& context) {
  const Shared& shared = context.shared;
  return context.options.wakeup == Wakeup::kWatermark ? shared.replayed.value()
                                                      : shared.replayed_value.load(std::memory_order_acquire);
}

inline void close_replayed(const Context& context) {
  context.shared.replayed.advance(replayed_position(context));
  context.shared.replayed.close();
}

}  // namespace demo::standby
