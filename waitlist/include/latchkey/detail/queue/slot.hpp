// A Slot is one row of a table of waiters: a place on an object's queue, and a word to sleep on.
#pragma once

#include <latchkey/proc_list.hpp>

namespace latchkey::detail {

using SlotIndex = std::uint32_t;
inline constexpr unsigned kSlotIndexBits = 18;

// Names a process within a table: a member of a Region, or one process in a line of forks. Zero is nobody.
using MemberId = std::uint32_t;
inline constexpr unsigned kMemberIdBits = 30;

// Names an object within a table, at any mapping address. A multiple of 8.
using ObjectId = std::uint64_t;

// Slot::place holds an ObjectId and these flags. Every store to it releases, so that a destructor that waits
// for a visitor comes after the visit, whichever later value it sees.
inline constexpr std::uint64_t kQueued = 1;    // On that object's queue. Changes only under the queue's lock.
inline constexpr std::uint64_t kChosen = 2;    // Has a notify_one to use, or to pass to those behind it.
inline constexpr std::uint64_t kVisiting = 4;  // Is about to touch the queue, which must not be destroyed.
inline constexpr std::uint64_t kPlaceFlags = kQueued | kChosen | kVisiting;

// Slot::sleep holds one of these. A waker swaps in kWoken, and learns from what it finds which system call,
// if any, is needed.
inline constexpr std::uint32_t kAwake = 0;
inline constexpr std::uint32_t kWoken = 1;
inline constexpr std::uint32_t kInFutex = 2;
inline constexpr std::uint32_t kInEpoll = 3;  // Plus the number of the doorbell to ring.

// Slots are never freed, and a wake that arrives for a slot's last owner only makes the next one look again.
// So a waker may touch a slot however late it is.
template <class Platform>
struct alignas(64) Slot : BasicProcLink<Platform> {
  // Whether the owner only watches, and so uses up no notify_one.
  typename Platform::template Plain<bool> observer{};
  typename Platform::template Atomic<MemberId> owner{0};
  typename Platform::template Atomic<std::uint32_t> sleep{kAwake};
  typename Platform::template Atomic<std::uint64_t> place{0};
  // The slot to wake: this one, or the first of several that one wait holds.
  typename Platform::template Atomic<SlotIndex> sleeper{0};
  // Lets a Latch tell a second set of one thread from a second thread.
  typename Platform::template Atomic<std::int32_t> thread{0};

  // For TargetTree. Children are stored as index + 1.
  typename Platform::template Plain<SlotIndex> lower{};
  typename Platform::template Plain<SlotIndex> higher{};
  typename Platform::template Plain<std::uint64_t> target{};
};

}  // namespace latchkey::detail
