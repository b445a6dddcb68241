// A WaitQueue's memory, and what the holder of its lock can do with it.
//
// The invariant on pins: a slot whose owner may still touch the queue is on one of its two lists. So the
// queue's destructor finds them all without searching the table.
#pragma once

#include <latchkey/detail/queue/orders.hpp>
#include <latchkey/detail/queue/wake_batch.hpp>

#include <utility>

namespace latchkey::detail {

// As a number of wakes.
inline constexpr unsigned kAll = 127;

// Zero while the lock is free and both lists are empty. Whoever finds the lock held leaves its business in
// the word, so nobody has to wait for a holder that is not running.
struct QueueWord {
  std::uint64_t locked : 1 = 0;
  std::uint64_t has_waiters : 1 = 0;  // These two are exact whenever the word is not locked.
  std::uint64_t has_pins : 1 = 0;
  std::uint64_t pending_wakes : 7 = 0;       // The holder delivers them before it unlocks.
  std::uint64_t has_abandoned : 1 = 0;       // A holder unlinks those slots before it unlocks.
  std::uint64_t has_blocked : 1 = 0;         // Slots watch the lock. The holder wakes them after it unlocks.
  std::uint64_t tag : kTagBits = 0;          // The table's.
  std::uint64_t holder : kMemberIdBits = 0;  // Who has the lock, or had it last.
  std::uint64_t unused : 10 = 0;

  static QueueWord from(std::uint64_t bits) noexcept { return std::bit_cast<QueueWord>(bits); }
  [[nodiscard]] std::uint64_t bits() const noexcept { return std::bit_cast<std::uint64_t>(*this); }
};

template <class Platform>
struct QueueMemory {
  typename Platform::template Atomic<std::uint64_t> word{0};
  IndexList<Platform> waiters;
  IndexList<Platform> pins;
};

template <class Platform, class Order>
class LockedQueue {
 public:
  // `word` is what the caller has just stored.
  LockedQueue(QueueMemory<Platform>& queue, const Table<Platform>& table, QueueWord word) noexcept
      : queue_(queue), table_(table), key_(table.key_of(&queue)), word_(word), batch_(table) {}

  // For policies.

  [[nodiscard]] std::optional<SlotIndex> first() const noexcept {
    return Order::first(queue_.waiters, table_);
  }
  [[nodiscard]] std::optional<SlotIndex> next(SlotIndex index) const noexcept {
    return Order::next(queue_.waiters, table_, index);
  }
  [[nodiscard]] std::optional<SlotIndex> first_from(std::uint64_t token) const noexcept {
    return Order::first_from(queue_.waiters, table_, token);
  }
  [[nodiscard]] std::uint64_t token(SlotIndex index) const noexcept { return table_.slot(index).token; }
  [[nodiscard]] bool seems_alive(SlotIndex index) const noexcept {
    return table_.seems_alive(table_.slot(index).owner.load(std::memory_order_relaxed));
  }

  // Takes a slot off the queue and wakes it. Returns false if its owner had given up. With a wake token the
  // owner comes back, to say whether it used the wake.
  bool dequeue(SlotIndex index, bool with_wake_token = false) noexcept {
    Order::remove(queue_.waiters, table_, index);
    return wake_unlinked(index, with_wake_token);
  }

  [[nodiscard]] bool is_leaving(SlotIndex index) const noexcept {
    return (table_.slot(index).state.load(std::memory_order_relaxed) & (kCancelling | kAbandoned)) != 0;
  }

  // Wakes a slot and leaves it queued, with a wake token. Returns false if it had one already.
  bool wake_in_place(SlotIndex index) noexcept {
    const std::uint64_t was = table_.slot(index).state.fetch_or(kHasWakeToken, std::memory_order_release);
    if ((was & kHasWakeToken) != 0) return false;
    batch_.add(index);
    return true;
  }

  // For WaitQueue.

  void link(SlotIndex index, std::uint64_t token) noexcept {
    Slot<Platform>& slot = table_.slot(index);
    if ((slot.state.load(std::memory_order_relaxed) & kPinsQueue) != 0)
      Fifo::remove(queue_.pins, table_, index);
    slot.state.store(key_ | kQueued, std::memory_order_relaxed);
    slot.token = token;
    Order::insert(queue_.waiters, table_, index);
  }

  // For the slot's owner.
  void unlink(SlotIndex index) noexcept {
    auto& state = table_.slot(index).state;
    remove(index, state.load(std::memory_order_relaxed));
    state.store(0, std::memory_order_relaxed);
  }

  // Wakes every waiter without reading a link. Those who still need to wait will queue again.
  void rebuild() noexcept {
    queue_.waiters.clear();
    queue_.pins.clear();
    for (SlotIndex index = 0, extent = table_.extent(); index < extent; ++index) {
      const std::uint64_t state = table_.slot(index).state.load(std::memory_order_relaxed);
      if (key_in(state) == key_ && (state & kLinked) != 0) wake_unlinked(index, /*with_wake_token=*/false);
    }
    word_.has_abandoned = true;
  }

  // Unlinks the slots that have any of `flags`, unless their owners are on their way to do it. Returns
  // whether any such owner is.
  bool sweep(std::uint64_t flags) noexcept {
    bool any_cancelling = false;
    const auto visit = [&](SlotIndex index) {
      const Slot<Platform>& slot = table_.slot(index);
      const std::uint64_t state = slot.state.load(std::memory_order_acquire);
      const bool cancelling = (state & kCancelling) != 0;
      if (cancelling && table_.is_alive(slot.owner.load(std::memory_order_relaxed))) {
        any_cancelling = true;
      } else if (cancelling || (state & flags) != 0) {
        remove(index, state);
        any_cancelling |= !release_or_pin(index, state, /*with_wake_token=*/false);
        if ((state & kWatching) != 0) batch_.add(index);  // The last holder may have yet to wake it.
      }
    };
    for_each<Fifo>(queue_.pins, visit);
    for_each<Order>(queue_.waiters, visit);
    return any_cancelling;
  }

  // Calls wake(count) for the wakes that others leave meanwhile. Nobody can queue until it is done, so there
  // are soon none to wake.
  void unlock(auto wake) noexcept {
    bool swept = false;
    bool keep_abandoned = false;
    for (std::uint64_t seen = word_.bits();;) {
      const QueueWord word = QueueWord::from(seen);
      if (word.pending_wakes != 0 && first()) {
        wake(static_cast<unsigned>(take_request({.pending_wakes = kAll}, seen).pending_wakes));
      } else if (word.has_abandoned && !std::exchange(swept, true)) {
        take_request({.has_abandoned = true}, seen);
        keep_abandoned = sweep(kAbandoned);
      } else if (queue_.word.compare_exchange_strong(seen, unlocked(word.has_abandoned || keep_abandoned),
                                                     std::memory_order_acq_rel, std::memory_order_relaxed)) {
        if (word.has_blocked) batch_.add_watchers(key_);
        return batch_.send();
      }
    }
  }

 private:
  // Clears a field of the word and of `seen`, and returns the word as it was.
  QueueWord take_request(QueueWord field, std::uint64_t& seen) noexcept {
    const std::uint64_t was = queue_.word.fetch_and(~field.bits(), std::memory_order_acquire);
    seen = was & ~field.bits();
    return QueueWord::from(was);
  }

  template <class ListOrder>
  void for_each(const IndexList<Platform>& list, auto visit) const noexcept {
    for (std::optional<SlotIndex> index = ListOrder::first(list, table_); index;) {
      visit(*std::exchange(index, ListOrder::next(list, table_, *index)));
    }
  }

  void remove(SlotIndex index, std::uint64_t state) noexcept {
    if ((state & kQueued) != 0) Order::remove(queue_.waiters, table_, index);
    if ((state & kPinsQueue) != 0) Fifo::remove(queue_.pins, table_, index);
  }

  bool wake_unlinked(SlotIndex index, bool with_wake_token) noexcept {
    if (!release_or_pin(index, key_ | kQueued, with_wake_token)) return false;
    batch_.add(index);
    return true;
  }

  // Gives a slot that is on neither list back to its owner, who may use it again at once. If its state is
  // not as expected, the owner may be coming to the queue: then it goes on the pins, and the result is false.
  bool release_or_pin(SlotIndex index, std::uint64_t expected, bool with_wake_token) noexcept {
    auto& state = table_.slot(index).state;
    if (with_wake_token) Fifo::insert(queue_.pins, table_, index);
    if (state.compare_exchange_strong(expected, with_wake_token ? key_ | kPinsQueue | kHasWakeToken : 0,
                                      std::memory_order_release, std::memory_order_relaxed)) {
      return true;
    }
    if (!with_wake_token) Fifo::insert(queue_.pins, table_, index);
    if ((expected & kQueued) != 0) state.fetch_xor(kQueued | kPinsQueue, std::memory_order_relaxed);
    return false;
  }

  [[nodiscard]] std::uint64_t unlocked(bool has_abandoned) const noexcept {
    const QueueWord word{.has_waiters = queue_.waiters.head != 0,
                         .has_pins = queue_.pins.head != 0,
                         .has_abandoned = has_abandoned,
                         .tag = word_.tag,
                         .holder = word_.holder};
    return word.has_waiters || word.has_pins ? word.bits() : 0;
  }

  QueueMemory<Platform>& queue_;
  const Table<Platform>& table_;
  WaitKey key_;
  QueueWord word_;
  WakeBatch<Platform> batch_;
};

}  // namespace latchkey::detail
