// A Semaphore's memory, and how permits move between its word and a Region's holds.
//
// A move changes two words, and its member may be killed in between. So it flips a parity bit of the word as
// it changes the count. There is one such bit for each lane, and a lane serves one move at a time:
//
//   1. the hold takes a lane
//   2. its Stake says that it has the permits if that lane's bit has a certain value
//   3. the word changes
//   4. the Stake says plainly whether it has them
//   5. the lane is freed
//
// A dead member's lane stays taken, and its bit as it was, until whoever adopts the hold has moved the
// permits back. After step 3 only the table is touched. Permits that no hold records need no lane.
#pragma once

#include <latchkey/detail/counting/lanes.hpp>
#include <latchkey/detail/lock/fair_wait.hpp>

namespace latchkey::detail {

inline constexpr std::uint32_t kMostPermits = (1U << kPermitBits) - 1;
inline constexpr unsigned kParityBits = 14;

struct SemaphoreWord {
  std::uint64_t free : kPermitBits = 0;
  std::uint64_t parities : kParityBits = 0;
  std::uint64_t observed : 1 = 0;   // The next release wakes the sources of wait sets.
  std::uint64_t must_wake : 1 = 0;  // These three are FairWait's.
  std::uint64_t reserved : 1 = 0;
  std::uint64_t due : kDueBits = 0;

  static SemaphoreWord from(std::uint64_t bits) noexcept { return std::bit_cast<SemaphoreWord>(bits); }
  static std::uint64_t parity_of(Lane lane) noexcept {
    return std::bit_cast<std::uint64_t>(SemaphoreWord{.parities = 1}) << lane;
  }
};

template <class Platform>
class SemaphoreCore {
  static_assert(Platform::kLanes <= kParityBits);

 public:
  using Word = SemaphoreWord;
  using Atomic = typename Platform::template Atomic<std::uint64_t>;

  constexpr explicit SemaphoreCore(std::uint32_t permits) noexcept : word_(permits) {}

  // It has the address of the Semaphore, by which the Bucket and the holds know both.
  [[nodiscard]] Atomic& word() noexcept { return word_; }
  [[nodiscard]] Word peek() const noexcept { return Word::from(word_.load(std::memory_order_relaxed)); }
  [[nodiscard]] bool may_have_holds() const noexcept { return incarnation_.is_assigned(); }
  [[nodiscard]] Incarnation<Platform>& incarnation() noexcept { return incarnation_; }

  [[gnu::always_inline]] bool try_take_unreserved(std::uint32_t count) noexcept {
    std::uint64_t seen = word_.load(std::memory_order_relaxed);
    while (Word::from(seen).free >= count && !Word::from(seen).reserved) {
      if (word_.compare_exchange_strong(seen, seen - count, std::memory_order_acquire,
                                        std::memory_order_relaxed))
        return true;
    }
    return false;
  }

  // It does not touch the Semaphore after its one change.
  [[gnu::always_inline]] void release(std::uint32_t count) noexcept {
    std::uint64_t seen = word_.load(std::memory_order_relaxed);
    const bool is_plain =
        (seen & bits_in(Word{.observed = true, .must_wake = true})) == 0 && fits(seen, count);
    if (!is_plain || !word_.compare_exchange_strong(seen, seen + count, std::memory_order_release,
                                                    std::memory_order_relaxed))
      release_and_wake(count);
  }

  // Steps 2 to 4 of a move to a hold, if take(flip) can have the permits. That must flip the bit as it takes.
  bool lend(Hold<Platform>& hold, Lane lane, auto take) noexcept {
    const Stake stake = hold.stake();
    hold.set_stake(stake.as(permits_if(!is_odd(lane))));
    const bool taken = take(Word::parity_of(lane));
    hold.set_stake(stake.as(taken ? Kind::permits : Kind::no_permits));
    return taken;
  }

  // The same for a move back, of whatever the hold has. Returns whether the caller must wake the Bucket.
  [[nodiscard]] bool take_back(Hold<Platform>& hold, Lane lane) noexcept {
    const Stake stake = hold.stake();
    if (!incarnation_.is_named_by(stake)) return false;
    const Kind until_flipped = permits_if(is_odd(lane));
    bool must_wake = false;
    if (stake.is(Kind::permits) || stake.is(until_flipped)) {
      hold.set_stake(stake.as(until_flipped));
      must_wake = add(stake.permits, Word::parity_of(lane));
    }
    hold.set_stake(stake.as(Kind::no_permits));
    return must_wake;
  }

 private:
  using Kind = Stake::Kind;

  static bool fits(std::uint64_t word, std::uint32_t count) noexcept {
    return (word & kMostPermits) + count <= kMostPermits;
  }

  static Kind permits_if(bool odd) noexcept { return odd ? Kind::permits_if_odd : Kind::permits_if_even; }
  [[nodiscard]] bool is_odd(Lane lane) const noexcept {
    return (bits_in(peek()) & Word::parity_of(lane)) != 0;
  }

  [[gnu::noinline]] void release_and_wake(std::uint32_t count) noexcept {
    const void* name = this;
    if (add(count, /*flip=*/0)) Bucket<Platform>::wake(name);
  }

  // Returns whether the caller must wake the Bucket.
  [[nodiscard]] bool add(std::uint32_t count, std::uint64_t flip) noexcept {
    for (std::uint64_t seen = word_.load(std::memory_order_relaxed);;) {
      if (!fits(seen, count)) die("Semaphore::release would take the count above max()");
      const Word was = Word::from(seen);
      std::uint64_t next = ((seen + count) ^ flip) & ~bits_in(Word{.observed = true});
      if (was.must_wake) next = waking<Platform, Word>(this, next);
      if (word_.compare_exchange_strong(seen, next, std::memory_order_acq_rel, std::memory_order_relaxed))
        return was.must_wake || was.observed;
    }
  }

  Atomic word_;
  Incarnation<Platform> incarnation_;
};

}  // namespace latchkey::detail
