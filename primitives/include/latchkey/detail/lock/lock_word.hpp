// The word of a Mutex or a SharedMutex, and the taking and releasing of its `held` bit.
//
// Whoever finds that a Region's holder has died releases the lock in its place, and marks it. Only a waiter
// that takes over may take a marked lock.
#pragma once

#include <latchkey/detail/lock/fair_wait.hpp>
#include <latchkey/detail/lock/lock_access.hpp>

namespace latchkey::detail {

inline constexpr unsigned kLargestValue = (1U << kMemberIdBits) - 1;
inline constexpr unsigned kStreakBits = 10;
inline constexpr unsigned kLongestStreak = (1U << kStreakBits) - 1;

struct LockWord {
  // In a Region, the member that holds it. Elsewhere, the readers that are counted and not recorded.
  std::uint64_t value : kMemberIdBits = 0;
  std::uint64_t held : 1 = 0;      // By a writer, who may still be waiting for the readers to leave.
  std::uint64_t marked : 1 = 0;    // What a dead holder left has not been repaired.
  std::uint64_t draining : 1 = 0;  // In a Region: the writer does still wait, so it has changed nothing.
  std::uint64_t recorded : 1 = 0;  // Readers may be named in records.
  std::uint64_t unfenced_reads : 1 = 0;   // They use no fence. Never while `held`.
  std::uint64_t unfenced_unlock : 1 = 0;  // A Mutex is unlocked by a plain store. Never with `must_wake`.
  std::uint64_t must_wake : 1 = 0;        // These three are FairWait's.
  std::uint64_t reserved : 1 = 0;
  std::uint64_t due : kDueBits = 0;
  // Counts the calm uses that lead up to `recorded` or to dropping a fence. It is last, so that it wraps.
  std::uint64_t streak : kStreakBits = 0;

  static LockWord from(std::uint64_t bits) noexcept { return std::bit_cast<LockWord>(bits); }

  // These work on all the bits at once. GCC takes the word apart to set one field, which costs nanoseconds.
  [[nodiscard, gnu::always_inline]] bool has_any(LockWord fields) const noexcept {
    return (bits_in(*this) & bits_in(fields)) != 0;
  }
  [[nodiscard, gnu::always_inline]] LockWord with(LockWord fields) const noexcept {
    return from(bits_in(*this) | bits_in(fields));
  }
  [[nodiscard, gnu::always_inline]] LockWord without(LockWord fields) const noexcept {
    return from(bits_in(*this) & ~bits_in(fields));
  }
  [[nodiscard, gnu::always_inline]] LockWord plus(LockWord fields) const noexcept {
    return from(bits_in(*this) + bits_in(fields));
  }

  // Whether a thread that is not in line may take it without asking anyone.
  [[nodiscard, gnu::always_inline]] bool is_open() const noexcept {
    return !has_any({.held = true, .marked = true, .reserved = true});
  }

  // `self` is zero outside a Region.
  [[nodiscard, gnu::always_inline]] LockWord taken_by(MemberId self) const noexcept {
    return from(bits_in(*this) + self).with({.held = true});
  }
  [[nodiscard, gnu::always_inline]] LockWord released_by(MemberId self) const noexcept {
    return from(bits_in(*this) - self).without({.held = true, .draining = true});
  }

  [[nodiscard, gnu::always_inline]] LockWord marked_if(bool needs_repair) const noexcept {
    return needs_repair ? with({.marked = true}) : without({.marked = true});
  }
};

template <class Platform>
using LockAtomic = typename Platform::template Atomic<std::uint64_t>;

[[gnu::always_inline]] inline bool try_replace(auto& atomic, LockWord seen, LockWord next) noexcept {
  std::uint64_t bits = bits_in(seen);
  return atomic.compare_exchange_strong(bits, bits_in(next), std::memory_order_acquire,
                                        std::memory_order_relaxed);
}

// What a lock's word calls this process: zero outside a Region.
template <class Platform>
MemberId member_in(const Table<Platform>* region) {
  return region == nullptr ? 0 : region->require_member();
}

// In the child of a fork, a hold in a Region is still the parent's.
template <class Platform>
bool is_inherited(const LockAtomic<Platform>& atomic) noexcept {
  const Table<Platform>* region = Runtime<Platform>::region_of(&atomic);
  return region != nullptr && !region->is_self(LockWord::from(atomic.load(std::memory_order_relaxed)).value);
}

// Unlocks, and makes the word change(word, whether it lies in a Region) in the same step.
template <class Platform>
[[gnu::noinline]] void release_lock(LockAtomic<Platform>& atomic, auto change) noexcept {
  const Table<Platform>* region = Runtime<Platform>::region_of(&atomic);
  const MemberId self = region != nullptr ? region->self : 0;
  for (std::uint64_t seen = atomic.load(std::memory_order_relaxed);;) {
    const LockWord word = LockWord::from(seen);
    if (!word.held) die("a lock was unlocked that is not locked");
    if (region != nullptr && word.value != self) die("a lock was unlocked that another process holds");
    if (try_release<Platform>(atomic, seen, change(word.released_by(self), region != nullptr))) return;
  }
}

// The same, with a short way for a lock that lies in no Region and has nobody to wake.
template <class Platform>
[[gnu::always_inline]] inline void release_quickly(LockAtomic<Platform>& atomic, LockWord seen,
                                                   auto change) noexcept {
  std::uint64_t bits = bits_in(seen);
  if (!seen.held || seen.has_any({.value = kLargestValue, .must_wake = true}) ||
      !atomic.compare_exchange_strong(bits, bits_in(change(seen.released_by(0), /*in_region=*/false)),
                                      std::memory_order_release, std::memory_order_relaxed)) {
    release_lock<Platform>(atomic, change);
  }
}

// A wait that the `held` bit holds up: a writer's or a reader's.
template <class Platform>
class LockWait : public FairWait<Platform, LockWord> {
 public:
  // Whether it has taken the lock over from a dead holder.
  [[nodiscard]] bool owner_died() const noexcept { return owner_died_; }

 protected:
  LockWait(LockAtomic<Platform>& atomic, WaitMode mode, bool take_over) noexcept
      : FairWait<Platform, LockWord>(atomic, mode),
        take_over_(take_over),
        region_(Runtime<Platform>::region_of(&atomic)) {}

  [[nodiscard]] const Table<Platform>* region() const noexcept { return region_; }

  // Changes the word to enter(word), unless it is held. Returns the word as it was.
  std::optional<LockWord> try_enter(auto enter) {
    if (region_ != nullptr) release_if_dead();
    const std::optional<LockWord> was = this->try_take([&](LockWord word) {
      if (!word.held && word.marked && !take_over_) refuse_dead_holders_lock();
      return word.held ? std::nullopt : std::optional<LockWord>(enter(word));
    });
    owner_died_ = was && was->marked;
    return was;
  }

  std::optional<LockWord> try_hold() {
    return try_enter([this, self = member_in(region_)](LockWord word) {
      if (this->in_line()) word.unfenced_unlock = false;  // It may be about to set `must_wake`.
      word.unfenced_reads = false;
      word.draining = self != 0 && word.recorded;
      return word.taken_by(self);
    });
  }

 private:
  void release_if_dead() const noexcept {
    const LockWord seen = LockWord::from(this->atomic().load(std::memory_order_relaxed));
    const auto holder = static_cast<MemberId>(seen.value);
    if (!seen.held || region_->seems_alive(holder)) return;
    // It may have unlocked before it died, or finished draining.
    release_fairly<Platform, LockWord>(this->atomic(), [holder](LockWord word) {
      word.marked = word.marked || !word.draining;
      return word.value == holder ? std::optional(word.released_by(holder)) : std::nullopt;
    });
  }

  bool take_over_;
  bool owner_died_ = false;
  const Table<Platform>* region_;
};

// Blocks until it has taken the lock for writing.
template <class Platform, std::derived_from<LockWait<Platform>> Source>
[[gnu::noinline]] LockOutcome block_for_lock(LockAtomic<Platform>& word, bool take_over,
                                             const auto&... until) {
  Source source(word, take_over);
  if (!block_to_take(source, Until<Platform>(until...))) return LockOutcome::timed_out;
  return source.owner_died() ? LockOutcome::owner_dead : LockOutcome::taken;
}

}  // namespace latchkey::detail
