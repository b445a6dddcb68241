// Unparking threads. A waker first marks each one, and makes the system calls when it has unlocked the queue:
// a thread that it wakes may take its core.
//
// The marked threads form a chain through their park words. Whoever takes the link out of a word must unpark
// the rest of the chain, and a thread takes its own as it wakes. So a waker can cut a crowd in two and wake
// only the head of each half, who does the same. That is a relay.
#pragma once

#include <latchkey/detail/queue/table.hpp>

namespace latchkey::detail {

// Makes the system call for a thread that was parked as `word` says. Returns whether a futex sleeper woke.
// A Region's waiters look again every second, which makes good a call that the system refuses.
template <class Platform>
bool signal_parked(const Table<Platform>& table, SlotIndex index, std::uint32_t word) noexcept {
  Slot<Platform>& slot = table.slot(index);
  long woken = 0;
  if ((word & kInFutex) != 0) {
    woken = Platform::futex_wake(slot.park_word, table.has_shared_futex(index));
    if (woken < 0 && !table.shared()) die("futex wake was refused");
  } else {
    // Survives mutation: only a late waker needs it, when the slot's next owner has a new descriptor.
    const std::uint32_t number = slot.wake_fd.load(std::memory_order_acquire);
    if (table.shared()) {
      table.members->signal_wake_fd(number);
    } else if (!Platform::signal_fd(static_cast<int>(number))) {
      die("cannot write to an eventfd of the library: has the program closed it?");
    }
  }
  // A futex sleeper that woke is about to clear the word itself.
  if (woken <= 0) slot.park_word.compare_exchange_strong(word, word | kSignalled, std::memory_order_relaxed);
  return woken > 0;
}

constexpr bool is_parked(std::uint32_t word) noexcept { return (word & (kInFutex | kInEpoll)) != 0; }

// Takes the link out of a park word, and returns the word as it was.
template <class Platform>
std::uint32_t take_link(const Table<Platform>& table, Link thread) noexcept {
  // Survives mutation: only a late waker needs it, when it meets the chain of a later wake.
  return table.slot(thread - 1).park_word.fetch_and(kParkFlags, std::memory_order_acquire);
}

// Unparks each thread of a chain or, if `relays`, each up to the first that can be left the rest.
template <class Platform>
void unpark_in_turn(const Table<Platform>& table, Link chain, bool relays) noexcept {
  while (chain != 0) {
    if (relays) {
      // A thread that is stopped, dead or in a signal handler is not in the futex, and does not count.
      const std::uint32_t word = table.slot(chain - 1).park_word.load(std::memory_order_relaxed);
      if ((word & kMayRelay) != 0 && word > kParkFlags && signal_parked(table, chain - 1, word)) return;
    }
    const std::uint32_t word = take_link(table, chain);
    if (is_parked(word) && (word & kNotified) != 0) signal_parked(table, chain - 1, word & kParkFlags);
    chain = word >> kParkFlagBits;
  }
}

template <class Platform>
void unpark_crowd(const Table<Platform>& table, Link chain) noexcept {
  // Threads that wake by themselves change the links meanwhile. That may spoil the cut, but any cut is safe.
  const auto next = [&table](Link thread) {
    if (thread == 0) return thread;
    // Survives mutation, as in take_link().
    return table.slot(thread - 1).park_word.load(std::memory_order_acquire) >> kParkFlagBits;
  };
  unsigned length = 1;
  Link middle = chain;
  for (Link last = next(chain); last != 0 && length < table.capacity; last = next(last)) {
    if (++length % 2 == 1) middle = next(middle);
  }
  if (length < Platform::kSmallestCrowd || middle == 0) return unpark_in_turn(table, chain, /*relays=*/false);
  const Link second_half = take_link(table, middle) >> kParkFlagBits;
  unpark_in_turn(table, chain, /*relays=*/true);
  unpark_in_turn(table, second_half, /*relays=*/true);
}

template <class Platform>
class WakeBatch {
 public:
  explicit WakeBatch(const Table<Platform>& table) noexcept : table_(table) {}

  // Tells a slot's owner that the slot has fired. Its state must say so already.
  void add(SlotIndex index) noexcept {
    const SlotIndex root = table_.climb(index, [](Slot<Platform>& parent, unsigned child) {
      parent.fired.fetch_or(std::uint64_t{1} << child, std::memory_order_release);
    });
    auto& park_word = table_.slot(root).park_word;
    std::uint32_t word = park_word.load(std::memory_order_relaxed);
    Link* chain = nullptr;
    do {
      // A thread of unusual priority must not wait for a relay, any more than others may wait for it.
      chain = !is_parked(word) || (word & kNotified) != 0 ? nullptr
              : (word & kMayRelay) != 0                   ? &crowd_
                                                          : &others_;
      // Survives mutation on success: acquire shows wake_fd to a second waker, who matters only if the first
      // stops.
    } while (!park_word.compare_exchange_strong(word,
                                                word | kNotified | (chain ? *chain << kParkFlagBits : 0),
                                                std::memory_order_acq_rel, std::memory_order_relaxed));
    if (chain != nullptr) {
      *chain = root + 1;
    } else if (is_parked(word) && (word & kSignalled) == 0 && root + 1 != crowd_ && root + 1 != others_) {
      signal_parked(table_, root, word);  // The waker that came first may have been stopped.
    }
  }

  // Ends a slot's watch on an object, and returns whether it had one.
  bool add_if_watching(SlotIndex index, WaitKey key) noexcept {
    auto& state = table_.slot(index).state;
    std::uint64_t seen = state.load(std::memory_order_relaxed);
    do {
      if ((key != kAnyKey && key_in(seen) != key) || (seen & kWatching) == 0) return false;
    } while (!state.compare_exchange_strong(seen, (seen & kLinked) != 0 ? seen - kWatching : 0,
                                            std::memory_order_acquire, std::memory_order_relaxed));
    add(index);
    return true;
  }

  // Searches the whole table, so it is for rare events.
  void add_watchers(WaitKey key) noexcept {
    for (SlotIndex index = 0, extent = table_.extent(); index < extent; ++index) add_if_watching(index, key);
  }

  // Touches only the table.
  void send() const noexcept {
    unpark_in_turn(table_, others_, /*relays=*/false);
    if (crowd_ != 0) unpark_crowd(table_, crowd_);
  }

 private:
  const Table<Platform>& table_;
  Link crowd_ = 0;
  Link others_ = 0;
};

// Calls add(WakeBatch&), and sends the batch.
template <class Platform>
void wake_now(const Table<Platform>& table, auto add) noexcept {
  WakeBatch<Platform> batch(table);
  add(batch);
  batch.send();
}

}  // namespace latchkey::detail
