// A Slot is one row of a table of waiters: a place on one object's queue, and a word to park on.
//
// Slots are never freed, and a wake that reaches a slot's next owner only makes that owner look again. So a
// waker may touch a slot however late it is.
#pragma once

#include <latchkey/detail/util/index_list.hpp>

namespace latchkey::detail {

using SlotIndex = std::uint32_t;
inline constexpr unsigned kSlotIndexBits = 20;

// Names a process within a table: a member of a Region, or one process in a line of forks. Zero is nobody.
using MemberId = std::uint32_t;
inline constexpr unsigned kMemberIdBits = 30;

// Names an object within a table, at any mapping address. Its low bits are zero, to make room for flags.
using WaitKey = std::uint64_t;
inline constexpr unsigned kStateFlagBits = 8;
inline constexpr WaitKey kAnyKey = 1;

// Slot::state is zero, or a WaitKey and some of these flags.
inline constexpr std::uint64_t kQueued = 1;        // On that queue's list of waiters.
inline constexpr std::uint64_t kPinsQueue = 2;     // On its list of those that may yet touch it.
inline constexpr std::uint64_t kHasWakeToken = 4;  // Has a wake to use, or to pass to those behind it.
inline constexpr std::uint64_t kCancelling = 8;    // Its owner is on its way to take it off either list.
inline constexpr std::uint64_t kAbandoned = 16;    // Its owner could not get the lock, and has left.
inline constexpr std::uint64_t kAdopted = 32;      // Flips when a member takes over a dead one's slot.
inline constexpr std::uint64_t kWatching = 64;     // Waits on no list. A waker needs no lock to end that.
inline constexpr std::uint64_t kLinked = kQueued | kPinsQueue;

constexpr WaitKey key_in(std::uint64_t state) noexcept { return state >> kStateFlagBits << kStateFlagBits; }

// Slot::park_word is kAwake, or some of these flags. The bits above them link to the next thread to unpark.
inline constexpr std::uint32_t kAwake = 0;
inline constexpr std::uint32_t kInFutex = 1;
inline constexpr std::uint32_t kInEpoll = 2;
inline constexpr std::uint32_t kMayRelay = 4;    // Can be trusted to unpark others promptly.
inline constexpr std::uint32_t kNotified = 8;    // A waker has come.
inline constexpr std::uint32_t kSignalled = 16;  // A waker has made the system call as well.
inline constexpr unsigned kParkFlagBits = 5;
inline constexpr std::uint32_t kParkFlags = (1U << kParkFlagBits) - 1;

// A wait on many objects has a slot for each. They form a tree, and the thread parks on its root.
inline constexpr unsigned kMostChildren = 64;
inline constexpr unsigned kDeepestTree = 4;

template <class Platform>
struct alignas(64) Slot {
  template <class T>
  using Atomic = typename Platform::template Atomic<T>;

  // These two and `arrival` belong to the holder of the queue's lock. The policy gives the token its meaning.
  Links<Platform> links;
  typename Platform::template Plain<std::uint64_t> token{};

  Atomic<std::uint64_t> state{0};
  Atomic<MemberId> owner{0};
  Atomic<Link> next_watcher{0};     // One that came earlier to the same object.
  Atomic<std::uint32_t> parent{0};  // Its Link times kMostChildren, plus the number of this child.
  Atomic<std::uint32_t> park_word{kAwake};
  Atomic<std::uint64_t> fired{0};  // A bit for each child at or below which a slot has been woken.
  // Who is waiting, as Table::this_thread() gives it. Zero between a WaitSet's waits, and after a stop.
  Atomic<std::uint64_t> thread{0};
  Atomic<std::uint32_t> wake_fd{0};  // The number of the WakeFd to signal while it is parked in epoll.
  typename Platform::template Plain<std::uint32_t> arrival{};  // For the order ByObject.
};

}  // namespace latchkey::detail
