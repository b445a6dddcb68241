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
  [[nodiscard]] Incarnation<Platform>& incarnation() noexcept { return incarnation_; }

  // Changes the word to change(word), unless it is broken. Returns the word as it was.
  [[gnu::always_inline]] Word update(auto change) {
    const void* name = this;
    for (std::uint64_t seen = word_.load(std::memory_order_acquire);;) {
      const Word was = Word::from(seen);
      if (was.broken) return was;
      const Word next = change(was);
      if (word_.compare_exchange_strong(seen, next.bits(), std::memory_order_acq_rel,
                                        std::memory_order_acquire)) {
        if (was.must_wake && !next.must_wake) Bucket<Platform>::wake(name);
        return was;
      }
    }
  }

  // With a phase, only if that has not ended.
  Word close(std::optional<std::uint32_t> phase = {}) noexcept {
    return update([phase](Word word) {
      return phase && word.phase != *phase
                 ? word
                 : Word{.parties = word.parties, .broken = true, .phase = word.phase};
    });
  }

  void close_if_named_by(Stake stake) noexcept {
    if (incarnation_.is_named_by(stake)) close();
  }

 private:
  Atomic word_;
  Incarnation<Platform> incarnation_;
};

}  // namespace latchkey::detail
