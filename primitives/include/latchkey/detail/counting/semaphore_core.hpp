// A Semaphore's memory, and how permits move between its word and a Region's holds.
//
// A move changes two words, and its member may be killed in between. So moves are made one at a time, under
// the lock of the word's Bucket, and each flips the word's parity as it changes the count:
//
//   1. the Semaphore names the hold as the last to move
//   2. the hold's Stake says that it has the permits if the word has a certain parity
//   3. the word changes
//   4. the Stake says plainly whether it has them
//
// The next move begins by doing step 4 for a member that did not live to. After step 3 only the table is
// touched. Permits that no hold records come and go meanwhile, with no lock.
#pragma once

#include <latchkey/detail/lock/fair_wait.hpp>
#include <latchkey/detail/lock/hold.hpp>

namespace latchkey::detail {

inline constexpr std::uint32_t kMostPermits = (1U << kPermitBits) - 1;

struct SemaphoreWord {
  std::uint64_t free : kPermitBits = 0;
  std::uint64_t parity : 1 = 0;
  std::uint64_t observed : 1 = 0;   // The next release wakes the sources of wait sets.
  std::uint64_t must_wake : 1 = 0;  // These three are FairWait's.
  std::uint64_t reserved : 1 = 0;
  std::uint64_t unused : 13 = 0;
  std::uint64_t due : kDueBits = 0;

  static SemaphoreWord from(std::uint64_t bits) noexcept { return std::bit_cast<SemaphoreWord>(bits); }
};

template <class Platform>
class SemaphoreCore {
 public:
  using Word = SemaphoreWord;
  using Atomic = typename Platform::template Atomic<std::uint64_t>;

  constexpr explicit SemaphoreCore(std::uint32_t permits) noexcept : word_(permits) {}

  // It has the address of the Semaphore, by which the Bucket and the holds know both.
  [[nodiscard]] Atomic& word() noexcept { return word_; }
  [[nodiscard]] Word peek() const noexcept { return Word::from(word_.load(std::memory_order_relaxed)); }
  [[nodiscard]] bool may_have_holds() const noexcept { return incarnation_.is_assigned(); }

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
  [[gnu::always_inline]] void release(std::uint32_t count, bool flips = false) noexcept {
    const void* name = this;
    bool only_observed = false;
    release_fairly<Platform, Word>(word_, [&](Word word) {
      if (count > kMostPermits - word.free) die("Semaphore::release would take the count above max()");
      only_observed = word.observed && !word.must_wake;
      const std::uint64_t bits = (bits_in(word) + count) ^ bits_in(Word{.parity = flips});
      return std::optional(Word::from(bits & ~bits_in(Word{.observed = true})));
    });
    if (only_observed) [[unlikely]]
      Bucket<Platform>::wake(name);
  }

  // Moves permits to a hold, if take() can have them. That must flip the parity as it takes them.
  bool try_lend(const Table<Platform>& region, HoldIndex index, std::uint32_t count, auto take) noexcept {
    const Stake stake = Stake::of(Kind::permits, incarnation_.number(region, this), count);
    bool taken = false;
    Bucket<Platform>::try_locked(region, this, [&](auto has_waiter) {
      finish_last_move(region);
      // take() cannot see into a bucket that is locked.
      if (peek().reserved && !has_waiter())
        word_.fetch_and(~bits_in(Word{.reserved = true}), std::memory_order_relaxed);
      begin_move(region, index, stake, /*has_them_if_odd=*/!peek().parity);
      taken = take();
      region.holds[index].set_stake(taken ? stake : Stake{});
    });
    return taken;
  }

  // Moves back whatever permits a hold has. Returns false if the Bucket is locked.
  bool try_take_back(const Table<Platform>& region, HoldIndex index) noexcept {
    Hold<Platform>& hold = region.holds[index];
    if (!incarnation_.is_named_by(hold.stake())) return true;
    return Bucket<Platform>::try_locked(region, this, [&](auto /*has_waiter*/) {
      finish_last_move(region);
      const Stake stake = hold.stake();
      if (!stake.is(Kind::permits)) return;
      begin_move(region, index, stake, /*has_them_if_odd=*/peek().parity);
      release(stake.permits, /*flips=*/true);
      hold.set_stake(Stake{});
    });
  }

  // Follows the leaving of a hold to nobody. It goes through the lock even if nobody is queued, so that a
  // waiter who comes later sees the hold. The Semaphore may be gone.
  static void wake_to_adopt(const Table<Platform>& region, const void* name) noexcept {
    Bucket<Platform>::try_locked(region, name,
                                 [&](auto /*has_waiter*/) { Bucket<Platform>::wake(region, name); });
  }

 private:
  using Kind = Stake::Kind;

  void begin_move(const Table<Platform>& region, HoldIndex index, Stake stake,
                  bool has_them_if_odd) noexcept {
    last_moved_.store(index, std::memory_order_relaxed);
    region.holds[index].set_stake(stake.as(has_them_if_odd ? Kind::permits_if_odd : Kind::permits_if_even));
  }

  void finish_last_move(const Table<Platform>& region) noexcept {
    Hold<Platform>& hold = region.holds[last_moved_.load(std::memory_order_relaxed) % region.hold_capacity];
    const Stake stake = hold.stake();
    // The hold may be another Semaphore's by now.
    if (stake.kind < Kind::permits_if_even || !incarnation_.is_named_by(stake)) return;
    const bool has_them = stake.is(peek().parity ? Kind::permits_if_odd : Kind::permits_if_even);
    hold.set_stake(has_them ? stake.as(Kind::permits) : Stake{});
  }

  Atomic word_;
  Incarnation<Platform> incarnation_;
  typename Platform::template Atomic<HoldIndex> last_moved_{0};
};

}  // namespace latchkey::detail
