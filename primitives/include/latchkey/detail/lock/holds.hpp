// Holds: a Region's record of what its members hold that a death must end: read locks, Permits and parties.
//
// A dead member's read hold just ends. A hold with a Stake must first be settled with its object. Whoever
// finds one adopts it, by putting its own member in the claim, so it is settled once however many die in
// turn.
#pragma once

#include <latchkey/detail/counting/barrier_core.hpp>
#include <latchkey/detail/counting/semaphore_core.hpp>

#include <tuple>

namespace latchkey::detail {

template <class Platform>
class Holds {
 public:
  // A claim has no bits for an object that lies further from the start of its Region.
  static constexpr std::uint64_t kFurthestObject = std::uint64_t{8} << (64 - kMemberIdBits);

  Holds(const Table<Platform>& region, const void* object) noexcept
      : table_(region), offset_(region.offset_of(object)) {}

  [[nodiscard]] Hold<Platform>& operator[](HoldIndex index) const noexcept { return table_.holds[index]; }

  // No hold from here on has ever been used.
  [[nodiscard]] HoldIndex extent() const noexcept {
    return std::min(table_.header->hold_extent.load(std::memory_order_seq_cst), table_.hold_capacity);
  }

  // Takes a hold on the object. Whoever changes the object and then calls holder() sees it, unless a later
  // load of the object sees that change.
  [[gnu::always_inline]] HoldIndex take() const {
    table_.require_member();
    const HoldIndex last = Runtime<Platform>::reader().last_hold;
    return offset_ < kFurthestObject && last < extent() && try_take(last) ? last : search();
  }

  [[gnu::always_inline]] void end(HoldIndex index) const noexcept {
    Hold<Platform>& hold = (*this)[index];
    hold.thread.store(0, std::memory_order_relaxed);
    hold.claim.store(0, std::memory_order_release);
    hold.ended.notify_all();
  }

  // Ends a hold of this member's as its death would: a Permit goes back, and a party breaks its Barrier. It
  // never waits. A Permit that finds no lane is left to nobody, for the next who needs it to adopt.
  [[gnu::noinline]] void settle(HoldIndex index) const noexcept {
    const Stake stake = (*this)[index].stake();
    if (stake.is(Stake::Kind::party)) {
      if (auto* barrier = object_as<BarrierCore<Platform>>()) barrier->close_if_named_by(stake);
    } else if (!stake.is(Stake::Kind::none)) {
      if (auto* semaphore = object_as<SemaphoreCore<Platform>>()) return give_back(index, *semaphore);
    }
    end_with_stake(index);
  }

  // Runs move(lane) for a hold of this member's, which must have a Stake so that a death leaves it to be
  // adopted. If the living have every lane it returns false, and the next to free one wakes the waiters.
  bool in_lane(HoldIndex index, auto move) const noexcept {
    const Lanes<Platform> lanes(table_, object());
    std::optional<Lane> lane = lanes.find(index);
    while (!lane && !(lane = lanes.try_take(index))) {
      lanes.for_each_hold([this](HoldIndex other) {
        std::ignore = end_if_dead(other, (*this)[other].claim.load(std::memory_order_relaxed));
      });
      if (lanes.request_wake()) return false;
    }
    move(*lane);
    lanes.free(*lane);
    return true;
  }

  // Nobody waits for such a hold itself.
  void end_with_stake(HoldIndex index) const noexcept {
    (*this)[index].set_stake(Stake{});
    // Survives mutation: it keeps that store before the next owner's, and the model never reorders two
    // stores.
    (*this)[index].claim.store(0, std::memory_order_release);
  }

  // Settles the holds on the object that no living member has. Returns whether there were any.
  bool settle_dead() const noexcept {
    bool found = false;
    for (HoldIndex index = 0, size = extent(); index < size; ++index) {
      const std::uint64_t claim = (*this)[index].claim.load(std::memory_order_relaxed);
      found |= claim >> kMemberIdBits == offset_ / 8 && end_if_dead(index, claim);
    }
    return found;
  }

  // The living member that has this hold on the object, or zero. It ends a dead member's.
  [[nodiscard]] MemberId holder(HoldIndex index) const noexcept {
    const std::uint64_t claim = (*this)[index].claim.load(std::memory_order_seq_cst);
    return claim >> kMemberIdBits == offset_ / 8 && !end_if_dead(index, claim) ? member_named_by(claim) : 0;
  }

  // The same, dead or alive. It only reads.
  [[nodiscard]] MemberId claimant(HoldIndex index) const noexcept {
    const std::uint64_t claim = (*this)[index].claim.load(std::memory_order_relaxed);
    return claim >> kMemberIdBits == offset_ / 8 ? member_named_by(claim) : 0;
  }

  [[gnu::always_inline]] void bind_to_this_thread(HoldIndex index) const noexcept {
    (*this)[index].thread.store(table_.this_thread(), std::memory_order_relaxed);
  }

  // A hold on the object that is bound to this thread. The search begins with the newest.
  [[nodiscard, gnu::always_inline]] std::optional<HoldIndex> find_own() const noexcept {
    const std::uint64_t thread = table_.this_thread();
    const HoldIndex size = extent();
    for (HoldIndex left = size, index = Runtime<Platform>::reader().last_hold; left > 0; --left, --index) {
      if (index >= size) index = size - 1;
      if ((*this)[index].thread.load(std::memory_order_relaxed) == thread && claimant(index) != 0)
        return Runtime<Platform>::reader().last_hold = index;
    }
    return std::nullopt;
  }

 private:
  Holds(const Table<Platform>& region, std::uintptr_t offset) noexcept : table_(region), offset_(offset) {}

  static MemberId member_named_by(std::uint64_t claim) noexcept { return claim % (1U << kMemberIdBits); }

  [[nodiscard]] std::uint64_t claim_for(MemberId member) const noexcept {
    return offset_ / 8 << kMemberIdBits | member;
  }

  [[nodiscard]] void* object() const noexcept {
    return reinterpret_cast<void*>(table_.base + offset_);  // NOLINT(performance-no-int-to-ptr)
  }

  // Null if a damaged claim has named a place outside the Region.
  template <class Core>
  [[nodiscard]] Core* object_as() const noexcept {
    return offset_ <= table_.size - sizeof(Core) ? static_cast<Core*>(object()) : nullptr;
  }

  void give_back(HoldIndex index, SemaphoreCore<Platform>& semaphore) const noexcept {
    Hold<Platform>& hold = (*this)[index];
    bool must_wake = false;
    if (in_lane(index, [&](Lane lane) { must_wake = semaphore.take_back(hold, lane); })) {
      end_with_stake(index);
      // The wake comes last, since the thread that it wakes often takes this one's core.
      if (must_wake) Bucket<Platform>::wake(table_, object());
      return;
    }
    // Survives mutation: the adopter must not read a Stake from before the hold was taken, and the model
    // keeps no value that old.
    hold.claim.store(claim_for(0), std::memory_order_release);
    // The wake that in_lane() asked for may have come before that store.
    if (!Lanes<Platform>(table_, object()).request_wake()) Bucket<Platform>::wake_all(table_, object());
  }

  [[nodiscard, gnu::always_inline]] bool try_take(HoldIndex index) const noexcept {
    auto& claim = (*this)[index].claim;
    std::uint64_t vacant = 0;
    return claim.load(std::memory_order_relaxed) == 0 &&
           claim.compare_exchange_strong(vacant, claim_for(table_.self), std::memory_order_seq_cst,
                                         std::memory_order_relaxed);
  }

  // Whoever waits for a read hold looks for its member's death unasked, so ending one wakes nobody.
  [[nodiscard]] bool end_if_dead(HoldIndex index, std::uint64_t claim) const noexcept {
    const MemberId member = member_named_by(claim);
    if (claim == 0) return true;
    if (member != 0 && table_.seems_alive(member)) return false;
    Hold<Platform>& hold = (*this)[index];
    // A dead member's claim never recurs, so the stake that is read here is that member's. Nobody's may
    // recur.
    if (member != 0 && hold.stake().is(Stake::Kind::none)) {
      hold.claim.compare_exchange_strong(claim, 0, std::memory_order_release, std::memory_order_relaxed);
    } else if (table_.is_member() &&
               // Survives mutation, as does its partner in give_back().
               hold.claim.compare_exchange_strong(claim, claim - member + table_.self,
                                                  std::memory_order_acquire, std::memory_order_relaxed)) {
      Holds(table_, (claim >> kMemberIdBits) * 8).settle(index);
    }
    return true;
  }

  // Writers look at every hold below the extent, so it grows only when the others are in use.
  [[nodiscard, gnu::noinline]] HoldIndex search() const {
    if (offset_ >= kFurthestObject) refuse(ERANGE, "only an object in a region's first 128 GiB can be held");
    HoldIndex& index = Runtime<Platform>::reader().last_hold;
    for (HoldIndex size = extent();; size = extent()) {
      for (HoldIndex left = size; left > 0; --left) {
        if (++index >= size) index = 0;
        if (try_take(index)) return index;
      }
      if (size == table_.hold_capacity) break;
      table_.header->hold_extent.compare_exchange_strong(
          size, std::min(size + size / 4 + 1, table_.hold_capacity), std::memory_order_seq_cst,
          std::memory_order_relaxed);
    }
    for (index = 0; index < table_.hold_capacity; ++index) {
      if (end_if_dead(index, (*this)[index].claim.load(std::memory_order_relaxed)) && try_take(index))
        return index;
    }
    refuse(ENOSPC, "the region is full: it has no room for another hold");
  }

  const Table<Platform>& table_;
  std::uintptr_t offset_;
};

}  // namespace latchkey::detail
