// Lanes: who may flip each of the parity bits of a Semaphore in a Region. semaphore_core.hpp says what for.
//
// A lane is a word in the Semaphore's Bucket, since it is freed when the Semaphore may be gone. It is zero,
// or names the hold that has it. So it passes with the hold to whoever adopts that after a death.
#pragma once

#include <latchkey/detail/lock/hold.hpp>

namespace latchkey::detail {

using Lane = unsigned;

template <class Platform>
class Lanes {
 public:
  Lanes(const Table<Platform>& region, const void* object) noexcept
      : region_(region), object_(object), words_(Bucket<Platform>::lanes(region, object)) {}

  // The lane that a hold of the caller's has.
  [[nodiscard]] std::optional<Lane> find(HoldIndex index) const noexcept {
    for (Lane lane = 0; lane < words_.size(); ++lane) {
      if ((words_[lane].load(std::memory_order_relaxed) & ~kWanted) == index + 1) return lane;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Lane> try_take(HoldIndex index) const noexcept {
    for (Lane lane = 0; lane < words_.size(); ++lane) {
      std::uint32_t vacant = 0;
      // Survives mutation: its release keeps the hold's Stake before it if the member is killed, and the
      // model never reorders two writes.
      if (words_[lane].compare_exchange_strong(vacant, index + 1, std::memory_order_acq_rel,
                                               std::memory_order_relaxed))
        return lane;
    }
    return std::nullopt;
  }

  void free(Lane lane) const noexcept {
    const std::uint32_t was = words_[lane].exchange(0, std::memory_order_acq_rel);
    if ((was & kWanted) != 0) Bucket<Platform>::wake_all(region_, object_);
  }

  // Calls visit(index) for each hold that has a lane.
  void for_each_hold(auto visit) const noexcept {
    for (const auto& word : words_) {
      const HoldIndex index = (word.load(std::memory_order_relaxed) & ~kWanted) - 1;
      if (index < region_.hold_capacity) visit(index);
    }
  }

  // Has whoever next frees a lane wake the object's waiters. Returns false if one is free already.
  [[nodiscard]] bool request_wake() const noexcept {
    for (auto& word : words_) {
      std::uint32_t seen = word.load(std::memory_order_relaxed);
      // It writes even if the flag is set, so that free() sees what this caller has done.
      while (seen != 0 && !word.compare_exchange_strong(seen, seen | kWanted, std::memory_order_release,
                                                        std::memory_order_relaxed)) {
      }
      if (seen == 0) return false;
    }
    return true;
  }

 private:
  static constexpr std::uint32_t kWanted = 1U << 31;

  const Table<Platform>& region_;
  const void* object_;
  typename Bucket<Platform>::LaneWords& words_;
};

}  // namespace latchkey::detail
