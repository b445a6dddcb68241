// WaitQueue: one atomic word and the slots that wait behind it. ConditionVariable and Watermark are built
// on it, each with its own Rules for whom a notify wakes.
//
// Every change to the word is a read-modify-write. A notifier's releases and a waiter's acquires, so of the
// two, the later one either finds the waiter queued or sees what the notifier had stored.
//
//   word                 a notifier                          a waiter
//   zero ("cold")        only loads it                       locks, and pays with a heavy fence
//   locked               adds its wake to what is owed       waits for the lock
//   occupied             locks and delivers                  locks; pays unless it is warm too
//   warm, not occupied   counts; at the limit, cools it      locks
//
// A waiter pays while it holds the lock, so the word cannot go back to zero under its fence. From then on
// every notifier writes to the word, until it is zero again.
#pragma once

#include <latchkey/detail/queue/table.hpp>
#include <latchkey/detail/queue/target_tree.hpp>
#include <latchkey/detail/queue/wake_batch.hpp>

namespace latchkey::detail {

struct QueueWord {
  std::uint64_t owes_ones : 6 = 0;  // Wakes left for the lock's holder, who delivers them as it unlocks.
  std::uint64_t owes_all : 1 = 0;
  std::uint64_t locked : 1 = 0;
  std::uint64_t occupied : 1 = 0;  // Exact whenever the word is not locked.
  std::uint64_t warm : 1 = 0;
  std::uint64_t idle : 10 = 0;               // Notifies since a waiter last came.
  std::uint64_t tag : kTagBits = 0;          // The table's. Zero only in a cold word or a tripwire.
  std::uint64_t holder : kMemberIdBits = 0;  // Who has the lock, or had it last.

  static QueueWord from(std::uint64_t bits) noexcept { return std::bit_cast<QueueWord>(bits); }
  [[nodiscard]] std::uint64_t bits() const noexcept { return std::bit_cast<std::uint64_t>(*this); }
};

struct Wakes {
  unsigned ones = 0;
  bool all = false;
};

template <class Platform>
class WaitQueue {
 public:
  class Holder;

  constexpr WaitQueue() noexcept = default;
  WaitQueue(const WaitQueue&) = delete;
  WaitQueue& operator=(const WaitQueue&) = delete;

  // Whether a notifier, having made its store, may leave at once.
  [[nodiscard, gnu::always_inline]] bool cold() const noexcept {
    Platform::light_fence();  // Partner: Table::heavy_fence(). Keeps the load behind the caller's store.
    return word_.load(std::memory_order_relaxed) == 0;
  }

  // Returns the word, having made sure that the next notify changes it: a cold one is made to need cooling.
  // That promises a waiter nothing, since it is not warm.
  std::uint64_t tripwire() noexcept {
    const auto unique = static_cast<std::uint64_t>(Platform::now(CLOCK_MONOTONIC));
    const QueueWord wire{.idle = Platform::kIdleNotifies, .holder = unique & ((1U << kMemberIdBits) - 1)};
    std::uint64_t seen = 0;
    return word_.compare_exchange_strong(seen, wire.bits(), std::memory_order_relaxed) ? wire.bits() : seen;
  }

  // Delivers the wakes, or leaves them with the lock's holder. It never waits.
  template <class Rules>
  void notify(Rules& rules, Wakes wakes) noexcept {
    // Acquire, so that table_of() finds the table that a waiter made.
    for (std::uint64_t seen = word_.load(std::memory_order_acquire); seen != 0;) {
      QueueWord word = QueueWord::from(seen);
      if (word.tag == 0) {  // A tripwire. There may be no table yet, and a notifier must not make one.
        if (swap(seen, {})) return;
        continue;
      }
      if (!word.locked && !word.occupied && word.idle < Platform::kIdleNotifies) {
        ++word.idle;
        if (swap(seen, word)) return;
        continue;
      }
      Table<Platform>& table = Runtime<Platform>::table_of(this);
      if (table.self == 0) return;  // Not a member, so it may not lock. The Region's waiters look again.
      const bool abandoned = is_abandoned(table, word, /*thorough=*/false);
      if (word.locked && !abandoned) {
        if (swap(seen, owing(word, wakes))) return;
      } else if (swap(seen, locked_by(table, word))) {
        Holder holder(*this, table, word, abandoned);
        holder.deliver(rules, wakes);
        holder.unlock(rules);
        return;
      }
    }
  }

  // Runs change(Holder&) under the lock.
  template <class Rules, class Change>
  void update(Table<Platform>& table, Rules& rules, Change change) noexcept {
    typename Platform::Backoff backoff;
    for (std::uint64_t seen = word_.load(std::memory_order_relaxed);;) {
      const QueueWord word = QueueWord::from(seen);
      const bool abandoned = is_abandoned(table, word, /*thorough=*/backoff.napping());
      if (word.locked && !abandoned) {
        backoff.pause();
        seen = word_.load(std::memory_order_relaxed);
      } else if (swap(seen, locked_by(table, word))) {
        Holder holder(*this, table, word, abandoned);
        change(holder);
        holder.unlock(rules);
        return;
      }
    }
  }

  // Ends a slot's wait: takes it off the queue, or passes on a notify_one that it has not used.
  // With neither to do it does not touch the queue, which may have been destroyed.
  template <class Rules>
  static void leave(WaitQueue* queue, Table<Platform>& table, SlotIndex index, Rules& rules) noexcept {
    auto& place = table.slot(index).place;
    std::uint64_t seen = place.load(std::memory_order_acquire);
    do {
      if ((seen & (kQueued | kChosen)) == 0) return;
      // Survives mutation on success, which acquires only because GCC wants it no weaker than failure.
    } while (!place.compare_exchange_strong(seen, seen | kVisiting, std::memory_order_acquire));

    queue->update(table, rules, [&](Holder& holder) {
      seen = place.fetch_and(~(kQueued | kChosen), std::memory_order_relaxed);
      if ((seen & kQueued) != 0) rules.unlink(holder, index);
      if ((seen & kChosen) != 0) holder.deliver(rules, {.ones = 1});
    });
    place.store(0, std::memory_order_release);
  }

  // Returns once no thread that has been woken will touch the queue again.
  template <class Rules>
  void retire(Rules& rules) noexcept {
    if (QueueWord::from(word_.load(std::memory_order_acquire)).tag == 0 && !may_be_visited_) return;
    Table<Platform>& table = Runtime<Platform>::table_of(this);
    if (table.self == 0) return;
    bool visited = false;
    update(table, rules, [&](Holder& holder) {
      if (holder.occupied() && !table.shared())
        die("a ConditionVariable was destroyed while a thread waits on it");
      if (holder.occupied()) holder.evict_all();  // The dead.
      visited = may_be_visited_;
    });
    for (SlotIndex i = 0; visited && i < table.extent(); ++i) turn_away(table, table.slot(i));
  }

  // Takes a dead member's slot off the queue that it names, whichever kind that is.
  static void evict_dead(Table<Platform>& table, ObjectId id) noexcept {
    if (id > table.size - sizeof(WaitQueue)) return;
    auto& queue = *reinterpret_cast<WaitQueue*>(table.base + id);  // NOLINT(performance-no-int-to-ptr)
    // The user may have put something else there since.
    const auto word = QueueWord::from(queue.word_.load(std::memory_order_acquire));
    if (word.tag != table.tag || (!word.occupied && !word.locked)) return;
    EmptyRules rules;
    queue.update(table, rules, [](Holder& holder) { holder.evict_all(); });
  }

 private:
  struct EmptyRules {
    static void deliver(Holder& /*holder*/, Wakes /*wakes*/) noexcept {}
    static void cool(Holder& /*holder*/) noexcept {}
  };

  bool swap(std::uint64_t& seen, QueueWord word) noexcept {
    return word_.compare_exchange_strong(seen, word.bits(), std::memory_order_acq_rel,
                                         std::memory_order_acquire);
  }

  static QueueWord owing(QueueWord word, Wakes wakes) noexcept {
    if (wakes.all || word.owes_ones == Platform::kMostOwed) {
      word.owes_all = true;
    } else {
      ++word.owes_ones;
    }
    return word;
  }

  static QueueWord locked_by(const Table<Platform>& table, QueueWord word) noexcept {
    word.locked = true;
    word.tag = table.tag & ((1U << kTagBits) - 1);
    word.holder = table.self & ((1U << kMemberIdBits) - 1);
    return word;
  }

  // Whether the queue's links cannot be trusted: its holder died, or its waiters are in a fork's parent.
  [[nodiscard]] bool is_abandoned(const Table<Platform>& table, QueueWord word,
                                  bool thorough) const noexcept {
    if (!word.locked && !word.occupied) return false;
    if (table.is_forked_copy(this, word.tag, word.holder)) return true;
    return word.locked && !(thorough ? table.is_alive(word.holder) : table.seems_alive(word.holder));
  }

  // Cancels the slot's right to pass on a wake. If it is at the queue already, waits for it to finish, which
  // takes none of the user's locks.
  void turn_away(const Table<Platform>& table, Slot<Platform>& slot) const noexcept {
    const ObjectId id = table.id_of(this);
    std::uint64_t seen = slot.place.load(std::memory_order_acquire);
    // Survives mutation on success, as in leave().
    if (seen == (id | kChosen) && slot.place.compare_exchange_strong(seen, id, std::memory_order_acquire))
      return;
    for (typename Platform::Backoff backoff; (seen & ~kChosen) == (id | kVisiting);) {
      const MemberId owner = slot.owner.load(std::memory_order_relaxed);
      if (owner != 0 && !table.is_alive(owner)) return;
      backoff.pause();
      seen = slot.place.load(std::memory_order_acquire);
    }
  }

  typename Platform::template Atomic<std::uint64_t> word_{0};
  BasicProcList<Platform> list_;  // A ConditionVariable's waiters.
  TargetTree<Platform> tree_;     // A Watermark's.
  // Whether a slot has ever left the queue while it might still come to pass on a wake or to unlink itself.
  typename Platform::template Plain<bool> may_be_visited_{};
};

// A queue while its lock is held.
template <class Platform>
class WaitQueue<Platform>::Holder {
 public:
  Holder(WaitQueue& queue, Table<Platform>& table, QueueWord found, bool abandoned) noexcept
      : queue_(queue),
        table_(table),
        word_(locked_by(table, found)),
        held_(word_.bits()),
        batch_(table, table.id_of(&queue)) {
    if (!abandoned) return;
    evict_all();
    word_.warm = true;  // So that it is counted down, with whatever gate its last holder left open.
    word_.idle = 0;
  }

  [[nodiscard]] Table<Platform>& table() const noexcept { return table_; }
  [[nodiscard]] BasicProcList<Platform>& list() const noexcept { return queue_.list_; }
  [[nodiscard]] TargetTree<Platform>& tree() const noexcept { return queue_.tree_; }
  [[nodiscard]] bool occupied() const noexcept { return !list().empty() || !tree().empty(); }
  [[nodiscard]] bool warm() const noexcept { return word_.warm; }

  // Makes visible the stores of all notifiers who took the fast path.
  void warm_up() noexcept {
    table_.heavy_fence();
    word_.warm = true;
  }

  // Call before linking the slot.
  void admit(SlotIndex index) noexcept {
    table_.slot(index).reset();
    table_.slot(index).place.store(table_.id_of(&queue_) | kQueued, std::memory_order_release);
    word_.idle = 0;
  }

  // Call after unlinking the slot: its owner may use it again at once.
  void wake(SlotIndex index, bool chosen = false) noexcept {
    Slot<Platform>& slot = table_.slot(index);
    const SlotIndex sleeper = slot.sleeper.load(std::memory_order_relaxed);
    const std::uint64_t was =
        slot.place.fetch_xor(kQueued | (chosen ? kChosen : 0), std::memory_order_release);
    if (chosen || (was & kVisiting) != 0) queue_.may_be_visited_ = true;
    batch_.add(index, sleeper);
  }

  // Wakes everyone without reading a link. Those who still need to wait will queue again.
  void evict_all() noexcept {
    list().clear();
    tree().clear();
    if (!queue_.may_be_visited_) queue_.may_be_visited_ = true;  // Once set, retire() may be reading it.
    const std::uint64_t queued_here = table_.id_of(&queue_) | kQueued;
    for (SlotIndex i = 0, extent = table_.extent(); i < extent; ++i) {
      if ((table_.slot(i).place.load(std::memory_order_relaxed) & ~kVisiting) == queued_here) wake(i);
    }
  }

  template <class Rules>
  void deliver(Rules& rules, Wakes wakes) noexcept {
    rules.deliver(*this, wakes);
    if (word_.idle < Platform::kIdleNotifies) {
      ++word_.idle;
      return;
    }
    rules.cool(*this);
    if (!occupied()) word_.warm = false;
  }

  // Nobody can queue meanwhile, so each round either shortens the queue or brings it closer to cooling.
  template <class Rules>
  void unlock(Rules& rules) noexcept {
    const std::uint64_t owed_bits = QueueWord{.owes_ones = 63, .owes_all = true}.bits();
    for (std::uint64_t seen = held_;;) {
      if (!occupied()) {  // Whatever is owed is owed to nobody.
        queue_.word_.exchange(word_.warm ? unlocked(false) : 0, std::memory_order_release);
        break;
      }
      if ((seen & owed_bits) != 0) {
        seen = queue_.word_.fetch_and(~owed_bits, std::memory_order_acquire);
        const QueueWord owed = QueueWord::from(seen);
        deliver(rules, {.ones = static_cast<unsigned>(owed.owes_ones), .all = owed.owes_all != 0});
        seen &= ~owed_bits;
      } else if (queue_.word_.compare_exchange_strong(seen, unlocked(true), std::memory_order_release,
                                                      std::memory_order_relaxed)) {
        break;
      }
    }
    batch_.send();
  }

 private:
  [[nodiscard]] std::uint64_t unlocked(bool is_occupied) const noexcept {
    QueueWord word = word_;
    word.owes_ones = 0;
    word.owes_all = false;
    word.locked = false;
    word.occupied = is_occupied;
    return word.bits();
  }

  WaitQueue& queue_;
  Table<Platform>& table_;
  QueueWord word_;      // What the word will be.
  std::uint64_t held_;  // What it was when the lock was taken.
  WakeBatch<Platform> batch_;
};

}  // namespace latchkey::detail
