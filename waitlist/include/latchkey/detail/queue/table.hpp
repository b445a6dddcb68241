// A Table holds the slots of everyone who waits on a group of objects. A process has one for its own
// memory, and each Region has one. This class is one process's view of it.
#pragma once

#include <latchkey/detail/queue/slot.hpp>
#include <latchkey/detail/queue/wait_note.hpp>
#include <latchkey/detail/util/segmented_array.hpp>

#include <algorithm>
#include <memory>
#include <span>

namespace latchkey::detail {

// A descriptor that wakers make readable for a thread that is parked in epoll. It is lent from a pool, so a
// late waker never writes to a descriptor that has since come to mean something else.
class WakeFd {
 public:
  // The thread watches both descriptors. Either may be -1. Wakers empty the common one, which others watch
  // too.
  WakeFd(std::uint32_t number, int fd, int common_fd = -1) noexcept
      : number_(number), fd_(fd), common_fd_(common_fd) {}
  WakeFd& operator=(const WakeFd&) = delete;
  virtual ~WakeFd() = default;  // Gives it back.

  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  [[nodiscard]] int fd() const noexcept { return fd_; }
  [[nodiscard]] int common_fd() const noexcept { return common_fd_; }

 protected:
  WakeFd(const WakeFd&) = default;

 private:
  std::uint32_t number_;
  int fd_;
  int common_fd_;
};

// What a table that processes share needs from its Region.
class Members {
 public:
  // One load for a living member. It may be a moment late in seeing a death. Safe in a signal handler.
  virtual bool seems_alive(MemberId member) noexcept = 0;
  // Asks the kernel. Safe in a signal handler.
  virtual bool is_alive(MemberId member) noexcept = 0;
  // Looks at every member, so that each death is counted in TableHeader::missed_wakes.
  virtual void detect_deaths() noexcept = 0;
  // Called before each wait. Throws if this process is not a member, as after a fork into a full Region.
  virtual void require_membership() = 0;
  // The table stays mapped while the result is held.
  virtual std::shared_ptr<const void> keep_mapped() = 0;
  virtual std::unique_ptr<WakeFd> borrow_wake_fd() = 0;
  virtual void signal_wake_fd(std::uint32_t number) noexcept = 0;

 protected:
  ~Members() = default;
};

template <class Platform>
struct alignas(64) TableHeader {
  // No slot from here on has ever been used.
  typename Platform::template Atomic<SlotIndex> extent{0};
  // Where the last search for a free slot ended.
  typename Platform::template Atomic<SlotIndex> cursor{0};
  // When a waiter last needed a heavy fence and could not have one.
  typename Platform::template Atomic<Nanos> unfenced_at{0};
  // In a Region, counts the attempts to take a slot.
  typename Platform::template Atomic<std::uint32_t> claims{0};
  // In a Region, counts what may have cost a waiter its wake: a death, or a notify by a process that is no
  // member.
  typename Platform::template Atomic<std::uint32_t> missed_wakes{0};
  // No Hold, or in a process's own table no ReaderRecord, from here on has ever been used.
  typename Platform::template Atomic<std::uint32_t> hold_extent{0};
  // Counts the ReaderRecords that have been asked about.
  typename Platform::template Atomic<std::uint32_t> hold_cursor{0};
  // In a Region, counts the objects that have been given an Incarnation.
  typename Platform::template Atomic<std::uint32_t> incarnations{0};
};

// For a thread that waits for a lock and has no slot. See spin_note.hpp.
template <class Platform>
struct LockNote {
  typename Platform::template Atomic<MemberId> owner{0};
  WaitNote<Platform> note;
};

template <class Platform>
class Bucket;
template <class Platform>
struct Hold;
template <class Platform>
class ReaderRecord;

// What each thread keeps for its read locks.
template <class Platform>
struct ReaderState {
  ReaderRecord<Platform>* record = nullptr;  // Null until this module has looked it up.
  std::uint32_t fenced_reads = 0;
  std::uint32_t last_hold = 0;  // It is likely to be free, and in this core's cache.
};

// The second half of the seam: how a platform finds tables and per-thread state. See runtime.hpp.
template <class Platform>
struct Runtime;

// An object's word names the table of its waiters by a tag. Regions have this one; processes have even ones.
inline constexpr unsigned kRegionTag = 1;
inline constexpr unsigned kTagBits = 12;

template <class Platform>
struct Table {
  TableHeader<Platform>* header = nullptr;
  typename Platform::template Array<Slot<Platform>> slot_array{};
  typename Platform::template Array<WaitNote<Platform>> notes{};
  std::span<LockNote<Platform>> lock_notes{};
  Bucket<Platform>* buckets = nullptr;
  Hold<Platform>* holds = nullptr;                                      // In a Region.
  typename Platform::template Array<ReaderRecord<Platform>> readers{};  // In a process's own table.
  std::uint32_t hold_capacity = 0;                                      // Of either.
  SlotIndex capacity = 0;
  std::uintptr_t base = 0;  // Objects are named by their distance from here.
  std::size_t size = SIZE_MAX;
  unsigned tag = kRegionTag;
  MemberId self = 0;           // Changes only in the child of a fork, and on leaving a Region.
  Members* members = nullptr;  // Null in a process's own table.
  bool keeps_notes = true;
  // How often a waiter takes a second look, where a wake can go missing.
  Nanos look_interval = kSecond;
  // No heavy fence is sound between processes, and a sandbox may refuse the one within a process.
  typename Platform::template Atomic<bool> can_fence{false};
  // Counts the times that a waiter has had a Mutex raise its fence again.
  typename Platform::template Atomic<std::uint32_t> fences_raised{0};

  [[nodiscard]] bool shared() const noexcept { return members != nullptr; }
  // False once the Region has been closed, and in the child of a fork that could not join it.
  [[nodiscard]] bool is_member() const noexcept { return self != 0; }
  // Zero is nobody, even in a process that is no member.
  [[nodiscard]] bool is_self(MemberId member) const noexcept { return member != 0 && member == self; }
  // Returns `self`, or throws the reason why this process is no member.
  MemberId require_member() const {
    if (!is_member()) [[unlikely]]
      members->require_membership();
    return self;
  }

  [[nodiscard]] std::uintptr_t offset_of(const void* object) const noexcept {
    return reinterpret_cast<std::uintptr_t>(object) - base;
  }
  [[nodiscard]] WaitKey key_of(const void* object) const noexcept {
    return offset_of(object) << kStateFlagBits;
  }

  [[nodiscard]] Slot<Platform>& slot(SlotIndex index) const noexcept {
    if (index >= capacity) die("a table of waiters is damaged");
    return slot_array[index];
  }

  [[nodiscard]] SlotIndex extent() const noexcept {
    return std::min(header->extent.load(std::memory_order_acquire), capacity);
  }

  // Calls visit(parent, number of the child) on the way from a slot to the one on which its thread parks,
  // and returns that one. The slots may be changing owners, so the way is bounded.
  SlotIndex climb(SlotIndex index, auto visit) const noexcept {
    for (unsigned depth = 0; depth < kDeepestTree; ++depth) {
      // Survives mutation: a late waker needs it to find a new parent's segment, and the model has only one.
      const std::uint32_t parent = slot(index).parent.load(std::memory_order_acquire);
      if (parent == 0) break;
      index = parent / kMostChildren - 1;
      visit(slot(index), parent % kMostChildren);
    }
    return index;
  }
  [[nodiscard]] SlotIndex root_of(SlotIndex index) const noexcept {
    return climb(index, [](Slot<Platform>&, unsigned) {});
  }

  [[nodiscard, gnu::always_inline]] std::uint64_t this_thread() const noexcept {
    return std::uint64_t{self} << 32 | static_cast<std::uint32_t>(Runtime<Platform>::thread_id());
  }

  // The living thread that is waiting through this slot at the moment, or zero.
  [[nodiscard]] std::uint64_t waiting_thread(SlotIndex index) const noexcept {
    const std::uint64_t thread = slot(root_of(index)).thread.load(std::memory_order_relaxed);
    const MemberId owner = slot(index).owner.load(std::memory_order_relaxed);
    return thread >> 32 == owner && is_alive(owner) ? thread : 0;
  }

  [[nodiscard]] bool seems_alive(MemberId member) const noexcept {
    return member == self || (shared() && member != 0 && members->seems_alive(member));
  }

  [[nodiscard]] bool is_alive(MemberId member) const noexcept {
    return member == self || (shared() && member != 0 && members->is_alive(member));
  }

  // Checks the marks that waiters left in an object's word. Returns whether the object is a copy, made by
  // fork, whose waiters stayed behind in the parent.
  bool is_forked_copy(const void* object, unsigned word_tag, MemberId word_member) const noexcept {
    if (word_tag == tag && (shared() || word_member == self)) return false;
    if (!shared() && Platform::is_shared_memory(object)) {
      die("this object's waiters are in another process. To share an object between processes, put it in a "
          "Region");
    }
    if (word_tag == tag) return true;
    die("this object has been destroyed or overwritten, or its waiters use another version of the library");
  }

  // Since Linux 6.16 a process's private futexes may share as few as 16 hash buckets, and a wake walks a
  // whole bucket. So only the first slots use them, and a crowd goes to the system's far larger table.
  [[nodiscard]] bool has_shared_futex(SlotIndex index) const noexcept { return shared() || index >= 256; }

  struct Noted {
    MemberId owner;
    WaitFacts facts;
  };

  // What a slot's owner has written down, if it is waiting. It only reads.
  [[nodiscard]] std::optional<Noted> noted_at(SlotIndex index) const noexcept {
    const MemberId owner = slot(index).owner.load(std::memory_order_acquire);
    std::optional<WaitFacts> facts = owner != 0 ? notes[index].read() : std::nullopt;
    if (!facts || facts->subject.kind == kNoSubject) return std::nullopt;
    if (const SlotIndex root = root_of(index); root != index) {
      const WaitFacts own = *facts;
      facts = notes[root].read();
      if (facts && facts->subject.kind == kSeparateWaits.kind &&
          facts->subject.target == kSeparateWaits.target)
        facts = own;
      if (facts) facts->subject = own.subject;
    }
    if (!facts || slot(index).owner.load(std::memory_order_relaxed) != owner) return std::nullopt;
    return Noted{owner, *facts};
  }
};

// What a thread does just before and just after it is parked.
struct ParkHooks {
  void (*before)() noexcept;
  void (*after)() noexcept;
};

}  // namespace latchkey::detail
