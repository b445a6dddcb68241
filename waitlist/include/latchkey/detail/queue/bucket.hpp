// Bucket: the queue of the objects that keep none of their own, found in their table by their address.
//
// So a lock fits in a word, and whoever has released it can wake its waiters without touching it again.
//
// A wake leaves a waiter its place, and gives it a wake token. The waiter hands that back if it must park
// again. A waker that finds the bucket locked cannot leave the object's name, so the holder wakes the first
// waiter of every object.
#pragma once

#include <latchkey/detail/queue/waiter.hpp>
#include <latchkey/detail/util/hash_address.hpp>

#include <array>

namespace latchkey::detail {

enum class WaitMode : std::uint8_t {
  observer,   // Takes nothing. Every wake takes it off the queue.
  exclusive,  // Is woken alone, once it is first.
  shared,     // Is woken together with those of its mode that stand right behind it.
};

template <class Platform>
class alignas(64) Bucket {
 public:
  using LaneWords = std::array<typename Platform::template Atomic<std::uint32_t>, Platform::kLanes>;

  // For the Semaphores of a Region. See lanes.hpp.
  static LaneWords& lanes(const Table<Platform>& table, const void* object) noexcept {
    return bucket_of(table, name_of(table, object)).lanes_;
  }

  // Queues the waiter, unless it has its place already. Returns whether it is first in line.
  static bool enqueue(const Waiter<Platform>& waiter, const void* object, WaitMode mode) noexcept {
    const Table<Platform>& table = waiter.table();
    // A waker that still found the token has left it to this waiter to look again.
    // Survives mutation: in every check, the waiter's next change to its object orders the same.
    const std::uint64_t state = waiter.slot().state.fetch_and(~kHasWakeToken, std::memory_order_acquire);
    bool first = (state & kHasWakeToken) != 0;
    if ((state & kQueued) != 0) return first;
    const std::uint64_t name = name_of(table, object);
    queue_of(table, name)
        .enqueue(table, waiter.index(), name + static_cast<unsigned>(mode), Policy{},
                 [&](Queue& queue) { first = first_in_line(queue, name) == waiter.index(); });
    return first;
  }

  // It passes no wake on.
  static void cancel(const Waiter<Platform>& waiter, const void* object) noexcept {
    const Table<Platform>& table = waiter.table();
    WaitQueue<Platform>::cancel(&queue_of(table, name_of(table, object)), table, waiter.index(), Policy{},
                                /*used_wake=*/true);
  }

  // None of the rest waits. The caller orders them after the enqueues that they must see.

  // Wakes the object's observers and its first waiter, `with_sharers` or alone.
  static void wake(const Table<Platform>& table, const void* object, bool with_sharers = true) noexcept {
    const std::uint64_t name = name_of(table, object);
    WaitQueue<Platform>& queue = queue_of(table, name);
    if (!queue.may_have_waiters()) return;
    queue.visit(table, Policy{}, 1, [&](Queue& locked) { wake_object(locked, name, with_sharers); });
  }

  // The object may be gone, and its Region too: the address serves only as a name.
  [[gnu::noinline]] static void wake(const void* object) noexcept {
    const auto wake_in = [object](const Table<Platform>& table) { wake(table, object); };
    if (!Runtime<Platform>::with_region_of(object, wake_in)) wake_in(Runtime<Platform>::own_table());
  }

  // Wakes the observers and the first waiter of every object in this one's bucket. It goes through the lock
  // even if nobody is queued, so that a waiter who comes later sees what the caller has written.
  static void wake_all(const Table<Platform>& table, const void* object) noexcept {
    queue_of(table, name_of(table, object)).visit(table, Policy{}, 1, [](Queue& locked) {
      Policy::wake(locked, 1);
    });
  }

  // Whether nobody is queued for any object in this one's bucket. It needs no lock.
  static bool is_empty(const Table<Platform>& table, const void* object) noexcept {
    return !queue_of(table, name_of(table, object)).had_waiters();
  }

  // Whether anyone stands in line. True as well while a bucket that is not empty is locked.
  static bool has_waiter(const Table<Platform>& table, const void* object) noexcept {
    const std::uint64_t name = name_of(table, object);
    WaitQueue<Platform>& queue = queue_of(table, name);
    if (!queue.had_waiters()) return false;
    bool found = true;
    queue.visit(table, Policy{}, 0, [&](Queue& locked) { found = first_in_line(locked, name).has_value(); });
    return found;
  }

  // Runs action(has_waiter) under the bucket's lock, and returns true. If that is held, after a brief spin,
  // it returns false, and the holder will wake the object's observers and its first waiter.
  static bool try_locked(const Table<Platform>& table, const void* object, auto action) noexcept {
    const std::uint64_t name = name_of(table, object);
    bool ran = false;
    const auto run = [&](Queue& locked) {
      action([&] { return first_in_line(locked, name).has_value(); });
      ran = true;
    };
    queue_of(table, name).visit(table, Policy{}, 1, run, /*spins=*/true);
    return ran;
  }

 private:
  using Queue = LockedQueue<Platform, ByObject>;
  static constexpr std::uint64_t kModes = ByObject::kModes;

  struct Policy {
    using Order = ByObject;

    static void wake(Queue& queue, unsigned /*count*/) noexcept {
      for (std::optional<SlotIndex> index = queue.first(); index;) {
        const std::uint64_t name = queue.token(*index) / kModes * kModes;
        wake_object(queue, name, /*with_sharers=*/true);
        index = queue.first_from(name + kModes);
      }
    }
  };

  // A waiter's token is this plus its mode.
  static std::uint64_t name_of(const Table<Platform>& table, const void* object) noexcept {
    return table.offset_of(object) * kModes;
  }

  static Bucket& bucket_of(const Table<Platform>& table, std::uint64_t name) noexcept {
    return table.buckets[hash_address(name, /*bits=*/32) * Platform::kBuckets >> 32];
  }

  static WaitQueue<Platform>& queue_of(const Table<Platform>& table, std::uint64_t name) noexcept {
    return bucket_of(table, name).queue_;
  }

  static bool is(WaitMode mode, const Queue& queue, std::optional<SlotIndex> index,
                 std::uint64_t name) noexcept {
    return index && queue.token(*index) == name + static_cast<unsigned>(mode);
  }

  // Drops the dead on its way, and passes by those who are leaving.
  static std::optional<SlotIndex> first_in_line(Queue& queue, std::uint64_t name) noexcept {
    std::optional<SlotIndex> index = queue.first_from(name + static_cast<unsigned>(WaitMode::exclusive));
    while (index && queue.token(*index) < name + kModes) {
      const bool alive = queue.seems_alive(*index);
      if (alive && !queue.is_leaving(*index)) return index;
      const SlotIndex passed = *std::exchange(index, queue.next(*index));
      if (!alive) queue.dequeue(passed);
    }
    return std::nullopt;
  }

  static void wake_object(Queue& queue, std::uint64_t name, bool with_sharers) noexcept {
    for (std::optional<SlotIndex> index;
         index = queue.first_from(name), is(WaitMode::observer, queue, index, name);) {
      queue.dequeue(*index);
    }
    // A sharer that has been woken already wakes the next as it leaves, so the search can end there.
    std::optional<SlotIndex> index = first_in_line(queue, name);
    while (index && queue.wake_in_place(*index) && with_sharers && is(WaitMode::shared, queue, index, name)) {
      index = queue.next(*index);
      if (!is(WaitMode::shared, queue, index, name)) return;
    }
  }

  WaitQueue<Platform> queue_;
  LaneWords lanes_{};
};

}  // namespace latchkey::detail
