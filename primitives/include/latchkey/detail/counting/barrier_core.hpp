// A Barrier's memory, and the changes to its word. Each is one compare-and-swap, and then a wake by address.
#pragma once

#include <latchkey/detail/lock/hold.hpp>

namespace latchkey::detail {

inline constexpr unsigned kPartyBits = 20;
inline constexpr std::uint32_t kMostParties = (1U << kPartyBits) - 1;

struct BarrierWord {
  std::uint64_t parties : kPartyBits = 0;
  std::uint64_t arrived : kPartyBits = 0;  // In this phase.
  std::uint64_t broken : 1 = 0;            // For good. The phase then stays as it is.
  std::uint64_t must_wake : 1 = 0;         // The end of this phase wakes the word's observers.
  std::uint64_t phase : 22 = 0;

  static BarrierWord from(std::uint64_t bits) noexcept { return std::bit_cast<BarrierWord>(bits); }
  [[nodiscard]] std::uint64_t bits() const noexcept { return std::bit_cast<std::uint64_t>(*this); }

  // How many parties have yet to arrive.
  [[nodiscard]] std::ptrdiff_t missing() const noexcept {
    return static_cast<std::ptrdiff_t>(parties) - static_cast<std::ptrdiff_t>(arrived);
  }

  [[nodiscard]] BarrierWord next_phase() const noexcept {
    BarrierWord next{.parties = parties, .phase = phase};
    ++next.phase;
    return next;
  }
};

template <class Platform>
class BarrierCore {
 public:
  using Word = BarrierWord;
  using Atomic = typename Platform::template Atomic<std::uint64_t>;

  constexpr explicit BarrierCore(std::uint32_t parties) noexcept : word_(parties) {}

  // It has the address of the Barrier, by which the Bucket and the holds know both.
  [[nodiscard]] Atomic& word() noexcept { return word_; }
  [[nodiscard]] Word load() const noexcept { return Word::from(word_.load(std::memory_order_acquire)); }
  [[nodiscard]] bool may_have_holds() const noexcept { return incarnation_.is_assigned(); }
  [[nodiscard]] Incarnation<Platform>& incarnation() noexcept { return incarnation_; }

  // Returns the word as it was.
  Word arrive(std::ptrdiff_t count) {
    return update([count](Word word) {
      require_room(word, count);
      word = Word::from(word.bits() + static_cast<std::uint64_t>(count) * Word{.arrived = 1}.bits());
      return word.missing() == 0 ? word.next_phase() : word;
    });
  }

  void arrive_and_drop() {
    update([](Word word) {
      require_room(word, 1);
      --word.parties;
      return word.missing() == 0 ? word.next_phase() : word;
    });
  }

  void add_party() {
    update([](Word word) {
      if (word.parties++ == kMostParties) refuse(EAGAIN, "this Barrier has 1,048,575 parties already");
      return word;
    });
  }

  void remove_party() noexcept {
    update([](Word word) {
      if (word.parties == 0) die("a Party left a Barrier that has none: did it call arrive_and_drop?");
      --word.parties;
      return word.missing() == 0 && word.arrived != 0 ? word.next_phase() : word;
    });
  }

  // With a phase, only if that has not ended.
  void close(std::optional<std::uint32_t> phase = {}) noexcept {
    update([phase](Word word) {
      return phase && word.phase != *phase
                 ? word
                 : Word{.parties = word.parties, .broken = true, .phase = word.phase};
    });
  }

  void close_if_named_by(Stake stake) noexcept {
    if (incarnation_.is_named_by(stake)) close();
  }

 private:
  static void require_room(Word word, std::ptrdiff_t count) {
    if (count < 1 || count > word.missing())
      misuse("an arrival at a Barrier must count from 1 to the parties that have yet to arrive");
  }

  // Changes the word to change(word), unless it is broken. Returns the word as it was.
  [[gnu::always_inline]] Word update(auto change) {
    const void* name = this;
    for (std::uint64_t seen = word_.load(std::memory_order_relaxed);;) {
      const Word was = Word::from(seen);
      if (was.broken) return was;
      const Word next = change(was);
      if (word_.compare_exchange_strong(seen, next.bits(), std::memory_order_acq_rel,
                                        std::memory_order_relaxed)) {
        if (was.must_wake && !next.must_wake) Bucket<Platform>::wake(name);
        return was;
      }
    }
  }

  Atomic word_;
  Incarnation<Platform> incarnation_;
};

}  // namespace latchkey::detail
