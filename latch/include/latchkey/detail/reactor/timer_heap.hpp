// TimerHeap: times on one clock, earliest first. Each entry's owner knows where it stands, and so can have it
// moved or removed in O(log n).
#pragma once

#include <latchkey/detail/os/deadline.hpp>

#include <utility>
#include <vector>

namespace latchkey::detail {

inline constexpr std::uint32_t kNoTimer = UINT32_MAX;

// `kPlace` is the member of Owner that holds its index here, or kNoTimer.
template <class Owner, std::uint32_t Owner::* kPlace>
class TimerHeap {
 public:
  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }
  [[nodiscard]] Nanos earliest() const noexcept { return empty() ? kForever : entries_[0].at; }

  // A time of kForever removes the entry.
  void set(Owner& owner, Nanos at) {
    if (at == kForever) return remove(owner);
    if (owner.*kPlace != kNoTimer) return settle(owner.*kPlace, {at, &owner});
    entries_.emplace_back();
    settle(entries_.size() - 1, {at, &owner});
  }

  void remove(Owner& owner) noexcept {
    if (owner.*kPlace == kNoTimer) return;
    const std::size_t hole = std::exchange(owner.*kPlace, kNoTimer);
    const Entry last = entries_.back();
    entries_.pop_back();
    if (hole < entries_.size()) settle(hole, last);
  }

  // Removes each entry that is due, and calls visit(owner).
  void expire(Nanos now, auto visit) noexcept {
    while (earliest() <= now) {
      Owner& owner = *entries_[0].owner;
      remove(owner);
      visit(owner);
    }
  }

 private:
  static constexpr std::size_t kArity = 4;  // Siblings share a cache line or two.

  struct Entry {
    Nanos at;
    Owner* owner;
  };

  void put(std::size_t index, Entry entry) noexcept {
    entries_[index] = entry;
    entry.owner->*kPlace = static_cast<std::uint32_t>(index);
  }

  // Moves a hole up or down to where `entry` belongs.
  void settle(std::size_t hole, Entry entry) noexcept {
    while (hole > 0 && entry.at < entries_[(hole - 1) / kArity].at) {
      put(hole, entries_[(hole - 1) / kArity]);
      hole = (hole - 1) / kArity;
    }
    for (std::size_t first = hole * kArity + 1; first < entries_.size(); first = hole * kArity + 1) {
      std::size_t child = first;
      for (std::size_t other = first + 1; other < std::min(first + kArity, entries_.size()); ++other) {
        if (entries_[other].at < entries_[child].at) child = other;
      }
      if (entries_[child].at >= entry.at) break;
      put(std::exchange(hole, child), entries_[child]);
    }
    put(hole, entry);
  }

  std::vector<Entry> entries_;
};

}  // namespace latchkey::detail
