// Occupancy: which member has a member slot, or had it last.
#pragma once

#include <latchkey/detail/queue/slot.hpp>
#include <latchkey/peer_id.hpp>

namespace latchkey::detail {

// A PeerId is a generation and a slot number. A MemberId is its low bits.
inline constexpr unsigned kMemberIndexBits = 12;
inline constexpr std::size_t kMostMembers = 1 << kMemberIndexBits;

constexpr std::uint64_t bits_of(PeerId id) noexcept { return static_cast<std::uint64_t>(id); }
constexpr std::size_t member_index(PeerId id) noexcept { return bits_of(id) % kMostMembers; }
constexpr std::uint64_t generation_of(PeerId id) noexcept { return bits_of(id) >> kMemberIndexBits; }
constexpr MemberId member_of(PeerId id) noexcept { return bits_of(id) % (1U << kMemberIdBits); }

template <class Platform>
class Occupancy {
 public:
  // The member, until it leaves or is found dead. If two members leave and then look, at least one sees
  // that the other has gone.
  [[nodiscard]] PeerId occupant() const noexcept {
    const std::uint64_t state = state_.load(std::memory_order_seq_cst);
    return (state & kOccupied) != 0 ? PeerId{state & ~kOccupied} : PeerId{};
  }

  // The last member to have it, dead or alive.
  [[nodiscard]] PeerId last() const noexcept {
    return PeerId{state_.load(std::memory_order_relaxed) & ~kOccupied};
  }

  // The PID of `member`, dead or alive, unless the slot has been taken again.
  [[nodiscard]] pid_t pid_of(MemberId member) const noexcept {
    const pid_t seen = pid_.load(std::memory_order_acquire);
    return member_of(last()) == member ? seen : 0;
  }

  // The id of its next member. A Region's slots all start from `first_generation`, which is random.
  [[nodiscard]] PeerId next(std::size_t number, std::uint64_t first_generation) const noexcept {
    const std::uint64_t generation = last() != PeerId{} ? generation_of(last()) : first_generation;
    const std::uint64_t id = ((generation + 1) << kMemberIndexBits | number) & ~kOccupied;
    // A lock's word uses the lowest member numbers for other states, so skip them.
    return PeerId{member_of(PeerId{id}) < kMostMembers ? id + kMostMembers : id};
  }

  // The caller holds the file lock.
  void occupy(PeerId id) noexcept {
    pid_.store(0, std::memory_order_relaxed);
    state_.store(bits_of(id) | kOccupied, std::memory_order_release);
  }

  // Follows occupy(), in the member's own process.
  void set_pid(pid_t pid) noexcept { pid_.store(pid, std::memory_order_release); }

  void vacate(PeerId id) noexcept {
    std::uint64_t occupied = bits_of(id) | kOccupied;
    state_.compare_exchange_strong(occupied, bits_of(id), std::memory_order_seq_cst,
                                   std::memory_order_relaxed);
  }

 private:
  static constexpr std::uint64_t kOccupied = std::uint64_t{1} << 63;

  typename Platform::template Atomic<std::uint64_t> state_{0};  // The last PeerId given out, and kOccupied.
  typename Platform::template Atomic<pid_t> pid_{0};
};

}  // namespace latchkey::detail
