// A Table holds the slots of everyone who waits on a group of objects. A process has one for its own
// memory, and each Region has one. This class is one process's view of it.
#pragma once

#include <latchkey/detail/queue/slot.hpp>
#include <latchkey/detail/queue/wait_note.hpp>

#include <memory>
#include <span>

namespace latchkey::detail {

// A descriptor that wakers make readable for a thread that sleeps in epoll. It is lent, not made anew, so a
// late waker never writes to a descriptor that has since come to mean something else.
class Doorbell {
 public:
  Doorbell(std::uint32_t number, int fd) noexcept : number_(number), fd_(fd) {}
  Doorbell(const Doorbell&) = delete;
  Doorbell& operator=(const Doorbell&) = delete;
  virtual ~Doorbell() = default;  // Gives it back.

  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  [[nodiscard]] int fd() const noexcept { return fd_; }

 private:
  std::uint32_t number_;
  int fd_;
};

// What a table that processes share needs from its Region.
class Members {
 public:
  // One load for a living member. It may be a moment late in seeing a death. Safe in a signal handler.
  virtual bool seems_alive(MemberId member) noexcept = 0;
  // Asks the kernel. Safe in a signal handler.
  virtual bool is_alive(MemberId member) noexcept = 0;
  // Called before each wait. Throws if this process is not a member, as after a fork into a full Region.
  virtual void require_membership() = 0;
  virtual std::unique_ptr<Doorbell> borrow_doorbell() = 0;
  virtual void ring(std::uint32_t doorbell) noexcept = 0;

 protected:
  ~Members() = default;
};

template <class Platform>
struct alignas(64) TableHeader {
  // No slot from here on has ever been used, which keeps scans short and spare memory untouched.
  typename Platform::template Atomic<SlotIndex> extent{0};
  // Where the last search for a free slot ended.
  typename Platform::template Atomic<SlotIndex> cursor{0};
  // When a queue last warmed without a heavy fence.
  typename Platform::template Atomic<Nanos> unfenced_at{0};
  // In a Region, counts the attempts to take a slot.
  typename Platform::template Atomic<std::uint32_t> claims{0};
};

// An object's word names the table of its waiters by a tag. Regions have this one; processes have even ones.
inline constexpr unsigned kRegionTag = 1;
inline constexpr unsigned kTagBits = 14;

template <class Platform>
struct Table {
  TableHeader<Platform>* header = nullptr;
  std::span<Slot<Platform>> slots;
  std::span<WaitNote<Platform>> notes;
  std::uintptr_t base = 0;  // Objects are named by their distance from here.
  std::size_t size = SIZE_MAX;
  unsigned tag = kRegionTag;
  MemberId self = 0;           // Changes only in the child of a fork.
  Members* members = nullptr;  // Null in a process's own table.
  // No heavy fence is sound between processes, and a sandbox may refuse the one within a process.
  typename Platform::template Atomic<bool> can_fence{false};

  [[nodiscard]] bool shared() const noexcept { return members != nullptr; }

  [[nodiscard]] ObjectId id_of(const void* object) const noexcept {
    return reinterpret_cast<std::uintptr_t>(object) - base;
  }

  [[nodiscard]] Slot<Platform>& slot(SlotIndex index) const noexcept {
    if (index >= slots.size()) die("a table of waiters is damaged");
    return slots[index];
  }

  [[nodiscard]] SlotIndex extent() const noexcept {
    const SlotIndex used = header->extent.load(std::memory_order_relaxed);
    return used < slots.size() ? used : static_cast<SlotIndex>(slots.size());
  }

  [[nodiscard]] bool seems_alive(MemberId member) const noexcept {
    return member == self || (shared() && members->seems_alive(member));
  }

  [[nodiscard]] bool is_alive(MemberId member) const noexcept {
    return member == self || (shared() && members->is_alive(member));
  }

  // Checks the marks that waiters left in an object's word. Returns whether the object is a copy, made by
  // fork, whose waiters stayed behind in the parent.
  bool is_forked_copy(const void* object, unsigned word_tag, MemberId word_member) const noexcept {
    if (word_tag == tag && (shared() || word_member == self)) return false;
    if (word_tag == tag && !Platform::is_shared_memory(object)) return true;
    die("this object's waiters are in another process or another copy of the library. "
        "To share an object between processes, put it in a Region");
  }

  // Pays for the notifiers that found a queue cold and so used no fence. Where it cannot, waiters learn
  // from unfenced_at that they must look again.
  void heavy_fence() noexcept {
    if (can_fence.load(std::memory_order_relaxed)) {
      if (Platform::heavy_fence()) return;  // Partner: the light fences of WaitQueue and Watermark.
      can_fence.store(false, std::memory_order_relaxed);
    }
    header->unfenced_at.store(Platform::now(CLOCK_MONOTONIC), std::memory_order_relaxed);
  }

  // Since Linux 6.16 a process's private futexes may share as few as 16 hash buckets, and a wake walks a
  // whole bucket. So only the first slots use them, and a crowd goes to the system's far larger table.
  [[nodiscard]] bool has_shared_futex(SlotIndex sleeper) const noexcept { return shared() || sleeper >= 256; }

  // The first half of a wake. Returns what rouse() needs for the second.
  [[nodiscard]] std::uint32_t mark_woken(SlotIndex sleeper) const noexcept {
    return slot(sleeper).sleep.exchange(kWoken, std::memory_order_acq_rel);
  }

  // A Region's sleepers look again every second, which makes good a wake that the system refuses.
  void rouse(SlotIndex sleeper, std::uint32_t sleep) const noexcept {
    if (sleep == kInFutex) {
      if (!Platform::futex_wake(slot(sleeper).sleep, has_shared_futex(sleeper)) && !shared())
        die("futex wake was refused");
    } else if (sleep >= kInEpoll && shared()) {
      members->ring(sleep - kInEpoll);
    } else if (sleep >= kInEpoll && !Platform::ring(static_cast<int>(sleep - kInEpoll))) {
      die("cannot write to an eventfd of the library: has the program closed it?");
    }
  }

  void wake(SlotIndex sleeper) const noexcept { rouse(sleeper, mark_woken(sleeper)); }

  // Searches the table for the waiters of an object that has no queue.
  void wake_those_at(ObjectId object) const noexcept {
    for (const Slot<Platform>& candidate : slots.first(extent())) {
      if (candidate.place.load(std::memory_order_relaxed) != object) continue;
      wake(candidate.sleeper.load(std::memory_order_relaxed));
    }
  }

  struct Noted {
    MemberId owner;
    WaitFacts facts;
  };

  // What a slot's owner has written down. It only reads.
  [[nodiscard]] std::optional<Noted> noted_at(SlotIndex index) const noexcept {
    const MemberId owner = slots[index].owner.load(std::memory_order_acquire);
    const std::optional<WaitFacts> facts = owner != 0 ? notes[index].read() : std::nullopt;
    if (!facts || slots[index].owner.load(std::memory_order_relaxed) != owner) return std::nullopt;
    return Noted{owner, *facts};
  }
};

// What the waits of one thread have in common, for as long as a scope says so.
struct ThreadContext {
  std::string_view label;
  void (*before_sleep)() = nullptr;
  void (*after_sleep)() = nullptr;
};

// The second half of the seam: how a platform finds tables and per-thread state. See process.hpp.
template <class Platform>
struct Runtime;

}  // namespace latchkey::detail
