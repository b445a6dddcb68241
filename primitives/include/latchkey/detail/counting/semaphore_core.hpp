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
  static std::uint64_t flip_if(bool flips) noexcept {
    return flips ? std::bit_cast<std::uint64_t>(SemaphoreWord{.parity = true}) : 0;
  }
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
    const std::uint64_t flip = Word::flip_if(flips);
    std::uint64_t seen = word_.load(std::memory_order_relaxed);
    const bool is_plain =
        (seen & bits_in(Word{.observed = true, .must_wake = true})) == 0 && fits(seen, count);
    if (!is_plain || !word_.compare_exchange_strong(seen, (seen + count) ^ flip, std::memory_order_release,
                                                    std::memory_order_relaxed))
      release_and_wake(count, flip);
  }

  // Moves permits to a hold, if take() can have them. That must flip the parity as it takes them.
  bool try_lend(const Table<Platform>& region, HoldIndex index, std::uint32_t count, bool spins,
                auto take) noexcept {
    const Stake stake = Stake::of(Kind::permits, incarnation_.number(region, this), count);
    bool taken = false;
    const auto lend = [&](auto has_waiter) {
      finish_last_move(region);
      // take() cannot see into a bucket that is locked.
      if (peek().reserved && !has_waiter())
        word_.fetch_and(~bits_in(Word{.reserved = true}), std::memory_order_relaxed);
      begin_move(region, index, stake, /*has_them_if_odd=*/!peek().parity);
      taken = take();
      region.holds[index].set_stake(taken ? stake : Stake{});
    };
    return Bucket<Platform>::try_locked(region, this, lend, spins) && taken;
  }

  // Moves back whatever permits a hold has. Returns false if the Bucket is locked.
  bool try_take_back(const Table<Platform>& region, HoldIndex index) noexcept {
    Hold<Platform>& hold = region.holds[index];
    const auto is_anothers = [&] { return !incarnation_.is_named_by(hold.stake()); };
    if (is_anothers()) return true;
    return Bucket<Platform>::try_locked(region, this, [&](auto /*has_waiter*/) {
      if (is_anothers()) return;  // Getting the lock may have taken long.
      finish_last_move(region);
      const Stake stake = hold.stake();
      if (!stake.is(Kind::permits)) return;
      begin_move(region, index, stake, /*has_them_if_odd=*/peek().parity);
      release(stake.permits, /*flips=*/true);
      hold.set_stake(Stake{});
    });
  }

 private:
  using Kind = Stake::Kind;

  static bool fits(std::uint64_t word, std::uint32_t count) noexcept {
    return (word & kMostPermits) + count <= kMostPermits;
  }

  [[gnu::noinline]] void release_and_wake(std::uint32_t count, std::uint64_t flip) noexcept {
    const void* name = this;
    bool only_observed = false;
    release_fairly<Platform, Word>(word_, [&](Word word) {
      if (!fits(bits_in(word), count)) die("Semaphore::release would take the count above max()");
      only_observed = word.observed && !word.must_wake;
      return std::optional(Word::from(((bits_in(word) + count) ^ flip) & ~bits_in(Word{.observed = true})));
    });
    if (only_observed) Bucket<Platform>::wake(name);
  }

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
