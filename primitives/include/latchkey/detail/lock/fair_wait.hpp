// FairWait: a wait to take something from an atomic word, in which nobody starves.
//
// Sleepers stand in line in the word's Bucket. A release wakes the first, and running threads may overtake
// it until it is due. From then on a release reserves the word for it. Nothing is ever granted to a waiter,
// so one that gives up or dies has nothing to give back.
//
// The invariant on wakes: while anyone is parked in line, `must_wake` is set or the first has been woken.
// The first keeps it by setting the flag as it parks again or takes the word, and by waking the next as it
// leaves in any other way.
#pragma once

#include <latchkey/detail/queue/bucket.hpp>
#include <latchkey/detail/wait/block.hpp>

namespace latchkey::detail {

inline constexpr unsigned kDueBits = 16;

// 64 bits, with these among them:
//
//   must_wake  the next release wakes the first in line
//   reserved   only the first in line may take
//   due        when that is to be so or, while it is, when the word was last released
template <class Word>
concept FairWord = sizeof(Word) == 8 && requires(Word word) {
  word.must_wake = word.reserved = true;
  word.due = (1U << kDueBits) - 1;
};

constexpr std::uint64_t bits_in(FairWord auto word) noexcept { return std::bit_cast<std::uint64_t>(word); }

// The times in a FairWord. They wrap, so one that lies too far ahead is taken to have passed.
struct Due {
  static constexpr Nanos kTick = 1 << 14;
  static constexpr unsigned kMask = (1U << kDueBits) - 1;
  static constexpr Nanos kFurthest = kTick * (kMask / 32);

  static Nanos since(std::uint64_t due, Nanos now) noexcept {
    return ((now / kTick - static_cast<Nanos>(due)) & kMask) * kTick;
  }

  static Nanos until(std::uint64_t due, Nanos now) noexcept {
    const Nanos left = ((static_cast<Nanos>(due) - now / kTick) & kMask) * kTick;
    return left <= kFurthest ? left : 0;
  }

  static void set(FairWord auto& word, Nanos now, Nanos delay) noexcept {
    word.due = static_cast<std::uint64_t>((now + std::min(delay, kFurthest)) / kTick) & kMask;
  }
};

// What a release makes of a word whose first in line is to be woken.
template <class Platform, FairWord Word>
[[gnu::noinline]] std::uint64_t waking(const void* object, std::uint64_t bits) noexcept {
  // Partner: the compare-and-swap in join_line(). The waiter that has set the flag is then seen in its
  // bucket.
  Platform::fence(std::memory_order_acquire);
  const Nanos now = Platform::now(CLOCK_MONOTONIC);
  auto word = std::bit_cast<Word>(bits);
  word.must_wake = false;
  word.reserved =
      word.reserved || (Due::until(word.due, now) == 0 &&
                        Bucket<Platform>::has_waiter(Runtime<Platform>::table_of(object), object));
  if (word.reserved) Due::set(word, now, 0);
  return bits_in(word);
}

// One compare-and-swap from `seen` to `word`, and then the wake that it owes. It does not touch the word
// afterwards, and never waits.
template <class Platform, FairWord Word>
[[gnu::always_inline]] inline bool try_release(typename Platform::template Atomic<std::uint64_t>& atomic,
                                               std::uint64_t& seen, Word word) noexcept {
  const bool wakes = (bits_in(word) & bits_in(Word{.must_wake = true})) != 0;
  const std::uint64_t next = wakes ? waking<Platform, Word>(&atomic, bits_in(word)) : bits_in(word);
  if (!atomic.compare_exchange_strong(seen, next, std::memory_order_acq_rel, std::memory_order_relaxed))
    return false;
  if (wakes) Bucket<Platform>::wake(&atomic);
  return true;
}

// The same until it succeeds, or give(word) is empty. Returns whether it changed the word.
template <class Platform, FairWord Word>
[[gnu::always_inline]] inline bool release_fairly(typename Platform::template Atomic<std::uint64_t>& atomic,
                                                  auto give) noexcept {
  for (std::uint64_t seen = atomic.load(std::memory_order_relaxed);;) {
    const std::optional<Word> word = give(std::bit_cast<Word>(seen));
    if (!word || try_release<Platform>(atomic, seen, *word)) return word.has_value();
  }
}

// After a hand-off, running threads may overtake for kRestFactor times as long as it took.
template <class Platform, FairWord Word, Nanos kRestFactor = 10>
class FairWait : public Awaited<Platform> {
 protected:
  using Atomic = typename Platform::template Atomic<std::uint64_t>;

  FairWait(Atomic& atomic, WaitMode mode) noexcept : atomic_(&atomic), mode_(mode) {}

  [[nodiscard]] Atomic& atomic() const noexcept { return *atomic_; }
  [[nodiscard]] bool in_line() const noexcept { return slot_ != nullptr; }
  [[nodiscard]] bool is_first() noexcept {
    return first_ = first_ || (slot_->state.load(std::memory_order_relaxed) & kHasWakeToken) != 0;
  }

  // Changes the word to take(word), unless that is empty or it is another's turn. Returns the word as it was.
  std::optional<Word> try_take(auto take) {
    for (std::uint64_t seen = atomic_->load(std::memory_order_relaxed);;) {
      const auto word = std::bit_cast<Word>(seen);
      std::optional<Word> next = take(word);
      if (!next || (word.reserved && !is_its_turn())) {
        // The first may have died after it was woken. That would break the invariant on wakes.
        if (in_line() && !is_first() && (!word.must_wake || word.reserved))
          Bucket<Platform>::wake(this->table(), atomic_);
        return std::nullopt;
      }
      if (in_line() && is_first()) count_turn(*next);
      // Even one that is not first may be woken before it has left the line, and that wake is then spent.
      next->must_wake = next->must_wake || in_line();
      next->reserved = false;
      // A SharedMutex's writer needs this order. Partner: a reader's announcement.
      if (atomic_->compare_exchange_strong(seen, bits_in(*next), std::memory_order_seq_cst,
                                           std::memory_order_relaxed)) {
        has_taken_ = true;
        return word;
      }
    }
  }

  // For enqueue(): takes a place in line, and changes the word to mark(word), which is returned as it was.
  Word join_line(Waiter<Platform>& waiter, auto mark) noexcept {
    const Nanos now = Platform::now(CLOCK_MONOTONIC);
    const bool first = Bucket<Platform>::enqueue(waiter, atomic_, mode_);
    const bool arrives = std::exchange(slot_, &waiter.slot()) == nullptr;
    if (arrives) since_ = now;
    first_ = first_ || first;
    if (first_) waiter.watch_for_death();
    for (std::uint64_t seen = atomic_->load(std::memory_order_relaxed);;) {
      Word word = mark(std::bit_cast<Word>(seen));
      word.must_wake = true;
      if (arrives && first && !word.reserved) Due::set(word, now, Platform::overtaking_time());
      if (atomic_->compare_exchange_strong(seen, bits_in(word), std::memory_order_release,
                                           std::memory_order_relaxed)) {
        return std::bit_cast<Word>(seen);
      }
    }
  }

  // For cancel(). The next in line is woken unless this waiter has taken all that there was.
  void leave_line(const Waiter<Platform>& waiter, bool takes_all) noexcept {
    slot_ = nullptr;
    Bucket<Platform>::cancel(waiter, atomic_);
    const bool may_be_free = !has_taken_ || !takes_all;
    // In a Region the next must learn that it is first, since the first watches for a holder's death.
    if (may_be_free || waiter.table().shared()) Bucket<Platform>::wake(waiter.table(), atomic_, may_be_free);
  }

 private:
  // The waiter for whom the word was reserved may have left.
  [[nodiscard]] bool is_its_turn() {
    return in_line() ? is_first() : !Bucket<Platform>::has_waiter(this->table(), atomic_);
  }

  // The next in line has waited no longer than this one.
  void count_turn(Word& word) const noexcept {
    const Nanos now = Platform::now(CLOCK_MONOTONIC);
    const Nanos rest = word.reserved ? kRestFactor * Due::since(word.due, now) : Due::until(word.due, now);
    Due::set(word, now, std::max(rest, since_ + Platform::overtaking_time() - now));
  }

  Atomic* atomic_;
  const Slot<Platform>* slot_ = nullptr;
  Nanos since_ = 0;
  WaitMode mode_;
  bool first_ = false;
  bool has_taken_ = false;
};

// Blocks until every stage of the source is complete, and returns whether they are.
template <class Platform>
bool block_to_take(std::derived_from<Awaited<Platform>> auto& source, const Until<Platform>& until) {
  const auto look = [&source] { return source.try_complete(); };
  do {
    if (look()) continue;
    if (until.reached()) return false;
    if (typename Platform::Spin(source.subject().object).back_off_before_park(look)) continue;
    if (!park_until_complete(source, until)) return false;
  } while (source.next_stage());
  return true;
}

}  // namespace latchkey::detail
