// Hold: one row of a Region's record of what its members hold. holds.hpp takes and ends them.
#pragma once

#include <latchkey/condition_variable.hpp>
#include <latchkey/detail/queue/bucket.hpp>

namespace latchkey::detail {

using HoldIndex = std::uint32_t;

inline constexpr unsigned kPermitBits = 31;
inline constexpr unsigned kIncarnationBits = 30;

// What a hold's object is owed at its member's death. A read hold has none.
struct Stake {
  enum class Kind : std::uint8_t {
    none,
    party,
    permits,
    no_permits,  // But the hold may have a lane.
    // While permits are on their way: the hold has them if its lane's bit in the Semaphore has this parity.
    permits_if_even,
    permits_if_odd,
  };

  Kind kind : 3 {};
  std::uint64_t permits : kPermitBits = 0;
  std::uint64_t incarnation : kIncarnationBits = 0;

  static Stake of(Kind kind, std::uint32_t incarnation, std::uint32_t permits = 0) noexcept {
    return Stake{kind, permits & ((1U << kPermitBits) - 1), incarnation & ((1U << kIncarnationBits) - 1)};
  }

  [[nodiscard]] bool is(Kind other) const noexcept { return kind == other; }
  [[nodiscard]] Stake as(Kind other) const noexcept { return Stake{other, permits, incarnation}; }
};

template <class Platform>
struct alignas(64) Hold {
  template <class T>
  using Atomic = typename Platform::template Atomic<T>;

  [[nodiscard]] Stake stake() const noexcept {
    return std::bit_cast<Stake>(stake_bits.load(std::memory_order_relaxed));
  }
  void set_stake(Stake next) noexcept {
    // Survives mutation: a member that is killed must have made its earlier writes, and the model's always
    // has.
    stake_bits.store(std::bit_cast<std::uint64_t>(next), std::memory_order_release);
  }

  // Names both the member and the object, so a member that is killed has the hold or has not.
  Atomic<std::uint64_t> claim{0};
  // As Table::this_thread() gives it, if only that thread is to find the hold. Otherwise zero.
  Atomic<std::uint64_t> thread{0};
  Atomic<std::uint64_t> stake_bits{0};  // Zero whenever the claim is.
  BasicConditionVariable<Platform> ended;
};

// Tells an object from whatever is put at its address later, which a dead member's Stake must leave alone.
template <class Platform>
class Incarnation {
 public:
  // False until the object is first held, and always outside a Region.
  [[nodiscard]] bool is_assigned() const noexcept { return number_.load(std::memory_order_relaxed) != 0; }
  [[nodiscard]] bool is_named_by(Stake stake) const noexcept {
    return number_.load(std::memory_order_relaxed) == stake.incarnation;
  }

  // Assigns the number at the first call. The object's waiters are then woken, to start watching for deaths.
  std::uint32_t number(const Table<Platform>& region, const void* object) noexcept {
    constexpr std::uint32_t kScramble = 0x9E3779B1;  // Other data is unlikely to hold the same number.
    std::uint32_t known = number_.load(std::memory_order_relaxed);
    while (known == 0) {
      const std::uint32_t count = region.header->incarnations.fetch_add(1, std::memory_order_relaxed) + 1;
      const std::uint32_t fresh = count * kScramble % (1U << kIncarnationBits);
      if (!number_.compare_exchange_strong(known, fresh, std::memory_order_relaxed)) break;
      known = fresh;
      Bucket<Platform>::wake_all(region, object);
    }
    return known;
  }

 private:
  typename Platform::template Atomic<std::uint32_t> number_{0};
};

}  // namespace latchkey::detail
