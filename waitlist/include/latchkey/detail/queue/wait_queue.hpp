// WaitQueue: the slots that wait for one object, behind a lock for which nobody waits long.
//
// Each primitive is a WakePolicy on it: an Order, and a wake(queue, count) that says whom to dequeue. If the
// lock is held, then after a brief spin at most:
//
//   wake      leaves its count in the word, for the holder to deliver
//   enqueue   watches the lock instead of the object, and is woken to try again when the holder unlocks
//   cancel    marks its slot abandoned, for a holder to unlink
//
// If the holder has died, the next to come takes the lock over and rebuilds the queue from the slots' states.
#pragma once

#include <latchkey/detail/queue/locked_queue.hpp>

namespace latchkey::detail {

template <class Policy, class Platform>
concept WakePolicy = requires(const Policy& policy, LockedQueue<Platform, typename Policy::Order>& queue) {
  policy.wake(queue, kAll);
};

template <class Platform>
class WaitQueue {
 public:
  constexpr WaitQueue() noexcept = default;
  WaitQueue(const WaitQueue&) = delete;
  WaitQueue& operator=(const WaitQueue&) = delete;

  // Links the slot, and then runs admit(queue) under the lock.
  void enqueue(const Table<Platform>& table, SlotIndex index, std::uint64_t token,
               const WakePolicy<Platform> auto& policy, auto admit) noexcept {
    const auto link = [&](auto& queue) {
      queue.link(index, token);
      admit(queue);
    };
    with_lock(table, policy, kSpin, link, [&](QueueWord& word) {
      update(table.slot(index),
             [&](std::uint64_t state) { return table.key_of(&memory_) | (state & kPinsQueue) | kWatching; });
      word.has_blocked = true;
    });
  }

  // Never waits. If it takes the lock, it runs afterwards(queue) under it.
  void wake(const WakePolicy<Platform> auto& policy, unsigned count, auto afterwards) noexcept {
    const auto wake_in = [&](const Table<Platform>& table) {
      visit(table, policy, count, [&](auto& queue) {
        policy.wake(queue, count);
        afterwards(queue);
      });
    };
    if (!Runtime<Platform>::with_region_of(this, wake_in)) wake_in(Runtime<Platform>::own_table());
  }

  // Runs deliver(queue) under the lock, or leaves `count` wakes with its holder. Never waits, but
  // briefly if it `spins`.
  void visit(const Table<Platform>& table, const WakePolicy<Platform> auto& policy, unsigned count,
             auto deliver, bool spins = kNoSpin) noexcept {
    if (!table.is_member()) {  // Only a member may take the lock. The Region's waiters look again.
      table.header->missed_wakes.fetch_add(1, std::memory_order_relaxed);
      return;
    }
    with_lock(table, policy, spins, deliver, [count](QueueWord& word) { add_pending(word, count); });
  }

  // The caller orders this after the enqueues that it must see.
  [[nodiscard]] bool may_have_waiters() const noexcept {
    const QueueWord word = QueueWord::from(memory_.word.load(std::memory_order_relaxed));
    return word.locked || word.has_waiters;
  }

  // Whether it had any when it was last unlocked.
  [[nodiscard]] bool had_waiters() const noexcept {
    return QueueWord::from(memory_.word.load(std::memory_order_relaxed)).has_waiters;
  }

  // Ends a slot's wait, and passes on a wake token unless it has been used. It touches the queue only if the
  // slot is linked, since the queue may otherwise have been destroyed.
  static void cancel(WaitQueue* self, const Table<Platform>& table, SlotIndex index,
                     const WakePolicy<Platform> auto& policy, bool used_wake) noexcept {
    const std::uint64_t state = update(table.slot(index), [](std::uint64_t seen) {
      return (seen & kLinked) != 0 ? (seen & ~kWatching) | kCancelling : 0;
    });
    if (state == 0) return;
    const unsigned unused = (state & kHasWakeToken) != 0 && !used_wake ? 1 : 0;
    self->leave(table, index, policy, unused, [&](auto& queue) {
      queue.unlink(index);
      if (unused != 0) policy.wake(queue, unused);
    });
  }

  // Takes a slot whose owner is gone off the queue that it names, whichever kind that is. The caller owns
  // the slot now.
  static void reclaim(const Table<Platform>& table, SlotIndex index) noexcept {
    const std::uint64_t state = update(table.slot(index), [](std::uint64_t seen) {
      return (seen & kLinked) != 0 ? ((seen & ~(kAbandoned | kWatching)) ^ kAdopted) | kCancelling : 0;
    });
    if (state == 0) return;
    const std::uintptr_t offset = state >> kStateFlagBits;
    auto* self = reinterpret_cast<WaitQueue*>(table.base + offset);  // NOLINT(performance-no-int-to-ptr)
    // The user may have put something else there since.
    if (offset > table.size - sizeof(WaitQueue) ||
        QueueWord::from(self->memory_.word.load(std::memory_order_relaxed)).tag != table.tag) {
      return table.slot(index).state.store(0, std::memory_order_relaxed);
    }
    self->leave(table, index, NoPolicy{}, 0, [index](auto& queue) {
      queue.rebuild();
      queue.unlink(index);
    });
  }

  // For the object's destructor. Returns once nobody will touch the queue again, and dies with `complaint`
  // if a thread is waiting on it.
  void retire(const WakePolicy<Platform> auto& policy, std::string_view complaint) noexcept {
    for (typename Platform::Backoff backoff; memory_.word.load(std::memory_order_acquire) != 0;) {
      const Table<Platform>& table = Runtime<Platform>::table_of(this);
      if (!table.is_member()) return;
      bool pinned = true;
      const auto empty = [&](auto& queue) {
        while (const auto index = queue.first()) {
          const bool waits = table.waiting_thread(*index) != 0;
          if (queue.dequeue(*index) && waits) die(complaint);
        }
        pinned = queue.sweep(kPinsQueue);
      };
      with_lock(table, policy, kSpin, empty, [](QueueWord&) {});
      if (!pinned) return;
      backoff.pause();
    }
  }

 private:
  static constexpr bool kSpin = true;
  static constexpr bool kNoSpin = false;

  struct NoPolicy {
    using Order = Fifo;
    static void wake(auto& /*queue*/, unsigned /*count*/) noexcept {}
  };

  // Returns the slot's new state.
  static std::uint64_t update(Slot<Platform>& slot, auto change) noexcept {
    std::uint64_t seen = slot.state.load(std::memory_order_relaxed);
    while (change(seen) != seen &&
           !slot.state.compare_exchange_strong(seen, change(seen), std::memory_order_release,
                                               std::memory_order_relaxed)) {
    }
    return change(seen);
  }

  static void add_pending(QueueWord& word, unsigned count) noexcept {
    const unsigned sum = static_cast<unsigned>(word.pending_wakes) + count;
    word.pending_wakes = (sum > Platform::kMostPending ? kAll : sum) & kAll;
  }

  void leave(const Table<Platform>& table, SlotIndex index, const auto& policy, unsigned unused_wakes,
             auto unlink) noexcept {
    const bool unlinked = with_lock(table, policy, kSpin, unlink, [unused_wakes](QueueWord& word) {
      add_pending(word, unused_wakes);
      word.has_abandoned = true;
    });
    if (!unlinked) table.slot(index).state.fetch_xor(kCancelling | kAbandoned, std::memory_order_relaxed);
  }

  // Runs change(LockedQueue&) under the lock and returns true, or has request(QueueWord&) leave word for the
  // holder and returns false.
  template <class Policy>
  bool with_lock(const Table<Platform>& table, const Policy& policy, bool spin, auto change,
                 auto request) noexcept {
    typename Platform::Backoff backoff;
    for (std::uint64_t seen = memory_.word.load(std::memory_order_relaxed);;) {
      QueueWord word = QueueWord::from(seen);
      const bool last_try = !spin || backoff.sleeping() || word.has_blocked;
      const bool broken = is_broken(table, word, /*ask_kernel=*/spin && last_try);
      if (!word.locked || broken) {
        word.locked = true;
        word.tag = table.tag & ((1U << kTagBits) - 1);
        word.holder = table.self & ((1U << kMemberIdBits) - 1);
        if (!memory_.word.compare_exchange_strong(seen, word.bits(), std::memory_order_acquire,
                                                  std::memory_order_relaxed)) {
          continue;
        }
        LockedQueue<Platform, typename Policy::Order> queue(memory_, table, word);
        if (broken) queue.rebuild();
        change(queue);
        queue.unlock([&](unsigned count) { policy.wake(queue, count); });
        return true;
      }
      if (last_try) {
        request(word);
        if (memory_.word.compare_exchange_strong(seen, word.bits(), std::memory_order_release,
                                                 std::memory_order_relaxed)) {
          return false;
        }
      } else {
        backoff.pause();
        seen = memory_.word.load(std::memory_order_relaxed);
      }
    }
  }

  // Whether the links cannot be trusted: the lock's holder died, or the waiters are in a fork's parent.
  [[nodiscard]] bool is_broken(const Table<Platform>& table, QueueWord word, bool ask_kernel) const noexcept {
    if (word.bits() == 0) return false;
    if (table.is_forked_copy(this, word.tag, word.holder)) return true;
    return word.locked && !(ask_kernel ? table.is_alive(word.holder) : table.seems_alive(word.holder));
  }

  QueueMemory<Platform> memory_;
};

}  // namespace latchkey::detail
