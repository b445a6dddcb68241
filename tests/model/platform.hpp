// latchkey::Platform and its Runtime, as the model checker runs them. engine.hpp shows how to write a check.
#pragma once

#include "kernel.hpp"

#include <latchkey/detail/lock/holds.hpp>
#include <latchkey/detail/lock/reader_record.hpp>
#include <latchkey/detail/queue/bucket.hpp>

#include <span>
#include <vector>

namespace latchkey::model {

// A table's slots. To use one, a thread must be ordered after their mapping.
template <class T>
class Array {
 public:
  void attach(std::span<T> elements, bool mapped) {
    elements_ = elements;
    if (!mapped) mapping_.emplace();
  }

  T& operator[](std::size_t index) const noexcept {
    if (mapping_) require(mapping_->filled);
    return elements_[index];
  }

  void reserve(std::size_t /*size*/) {
    if (!mapping_ || mapping_->published.newest(std::memory_order_acquire)) return;
    mapping_->filled = true;
    mapping_->published.put(true, std::memory_order_release);
  }

 private:
  struct Mapping {
    Plain<bool> filled;
    Atomic<bool> published;
  };

  std::span<T> elements_;
  std::optional<Mapping> mapping_;
};

struct Platform {
  template <class T>
  using Atomic = model::Atomic<T>;
  template <class T>
  using Plain = model::Plain<T>;

  using StopToken = StopSource::Token;
  template <class Function>
  using StopCallback = StopSource::Callback<Function>;

  template <class T>
  using Array = model::Array<T>;
  using Poller = model::Poller;

  // Whether a brief spin outlasts any living holder of a lock. See allow_slow_holders().
  static inline bool holders_are_prompt;

  class Backoff {
   public:
    void pause(Nanos at_most = detail::kForever, Where where = Where::current()) noexcept {
      engine::spin(/*first=*/!std::exchange(sleeping_, true), at_most, where);
    }
    [[nodiscard]] bool sleeping() const noexcept { return sleeping_ && !holders_are_prompt; }

   private:
    bool sleeping_ = false;
  };

  // One look stands for any number.
  struct Spin {
    explicit Spin(const void* /*object*/) noexcept {}
    static bool spin_before_park(auto ready, Deadline /*deadline*/) { return ready(); }
    static bool back_off_before_park(auto /*ready*/) { return false; }
  };

  // Small, so that a few notifies overflow the count and drop a fence, three threads are a crowd, and four
  // sources make a tree of three levels.
  static constexpr unsigned kMostPending = 1;
  static constexpr int kFirstIdleNotifies = 0;
  static constexpr int kIdleNotifies = 1;
  static constexpr unsigned kChildren = 2;
  static constexpr unsigned kSmallestCrowd = 3;
  // All locks share a bucket and a place in each record. One read has a lock's readers recorded, and the next
  // drops their fence.
  static constexpr unsigned kBuckets = 1;
  static constexpr unsigned kReadEntries = 1;
  static constexpr unsigned kCountedReads = 1;
  static constexpr unsigned kCalmSamples = 1;
  static constexpr unsigned kReadsPerSample = 1;
  // A third move of permits finds no lane.
  static constexpr unsigned kLanes = 2;

  // The clock all but stands still, so a waiter is due either at once or never.
  static inline bool waiters_are_due;
  static Nanos overtaking_time() noexcept { return waiters_are_due ? 0 : detail::kSecond; }

  static inline unsigned unusual_priorities;  // A bit for each thread.
  static inline Ghost<bool> refuses_heavy_fence;
  static inline Ghost<bool> refuses_wakes;

  static Nanos now(clockid_t /*clock*/) noexcept { return engine::now(); }

  static void fence(std::memory_order order, Where where = Where::current()) noexcept {
    engine::fence(order, where);
  }
  static void light_fence(Where where = Where::current()) noexcept { engine::light_fence(where); }
  static bool heavy_fence(Where where = Where::current()) noexcept {
    if (refuses_heavy_fence.get()) return false;
    engine::heavy_fence(where);
    return true;
  }

  static bool has_normal_priority() noexcept { return (unusual_priorities >> this_thread() & 1) == 0; }
  static bool has_exited(std::uint64_t /*thread*/) noexcept { return false; }
  template <void (*kForget)() noexcept>
  static void after_each_fork() noexcept {}
  static void cancellation_point() noexcept {}

  static void futex_wait(Atomic<std::uint32_t>& word, std::uint32_t expected, Deadline deadline,
                         bool /*shared*/, bool /*cancellable*/, Where where = Where::current()) {
    model::futex_wait(word, expected, deadline, where);
  }
  static long futex_wake(Atomic<std::uint32_t>& word, bool /*shared*/) noexcept {
    return refuses_wakes.get() ? -1 : model::futex_wake(word);
  }
  static bool signal_fd(int fd) noexcept;

  static bool is_shared_memory(const void* /*address*/) noexcept { return false; }
};

using Table = detail::Table<Platform>;

struct TableOptions {
  unsigned slots = kThreads - 1;
  // Whether the table is unused, so that all threads go for its first slot. Otherwise each has its own.
  bool fresh = false;
  bool notes = false;
  unsigned holds = 0;  // In a process, ReaderRecords.
};

class TableMemory {
 public:
  explicit TableMemory(TableOptions options)
      : header_{.extent = options.fresh ? 0 : options.slots},
        slots_(options.slots),
        notes_(options.notes ? options.slots : 0),
        holds_(options.holds),
        readers_(options.holds) {}

  void attach(Table& table, bool mapped = true) {
    table.header = &header_;
    table.slot_array.attach(slots_, mapped);
    table.notes.attach(notes_, /*mapped=*/true);
    table.buckets = &bucket_;
    table.holds = holds_.data();
    table.readers.attach(readers_, /*mapped=*/true);
    table.hold_capacity = static_cast<std::uint32_t>(holds_.size());
    table.capacity = static_cast<detail::SlotIndex>(slots_.size());
    table.keeps_notes = !notes_.empty();
  }

  [[nodiscard]] unsigned slots_in_use() const {
    const auto in_use = [](const auto& slot) { return slot.owner.peek() != 0 || slot.state.peek() != 0; };
    return static_cast<unsigned>(std::ranges::count_if(slots_, in_use));
  }

 private:
  detail::TableHeader<Platform> header_;
  std::vector<detail::Slot<Platform>> slots_;
  std::vector<detail::WaitNote<Platform>> notes_;
  detail::Bucket<Platform> bucket_;
  std::vector<detail::Hold<Platform>> holds_;
  std::vector<detail::ReaderRecord<Platform>> readers_;
};

// What a process keeps for the library. A check that waits makes one first.
class Process {
 public:
  explicit Process(TableOptions options = {})
      : memory_(options), table_{.tag = 2, .self = 1, .can_fence = true} {
    memory_.attach(table_, /*mapped=*/!options.fresh);
    for (unsigned i = 0; i < kThreads; ++i) last_slots_[i] = options.fresh ? 0 : std::max(i, 1U) - 1;
    Descriptors::writes = {};
    sleeps = {};
    after_futex_wait = {};
    dead_threads = 0;
    Platform::unusual_priorities = 0;
    Platform::holders_are_prompt = true;
    Platform::refuses_heavy_fence = false;
    Platform::refuses_wakes = false;
    Platform::waiters_are_due = false;
    region_of = nullptr;
    instance = this;
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() {
    require(memory_.slots_in_use() == 0);
    Platform::holders_are_prompt = false;
    region_of = nullptr;
  }

  static Process& current() noexcept { return *instance; }
  Table& table() noexcept { return table_; }
  [[nodiscard]] unsigned slots_in_use() const { return memory_.slots_in_use(); }
  detail::SlotIndex& last_slot() noexcept { return last_slots_[this_thread()]; }

  struct Reader : detail::ReaderState<Platform> {
    [[nodiscard]] void* get() const noexcept { return key; }
    void set(void* value) noexcept { key = value; }
    void* key = nullptr;
  };
  Reader& reader() noexcept { return readers_[this_thread()]; }

  // The lowest that is free, so one that a late waker still signals is soon lent again.
  std::unique_ptr<detail::WakeFd> borrow_wake_fd() {
    const int fd = std::countr_one(lent_.get());
    lent_.edit() |= 1U << fd;
    if (!opened(fd)) opened(fd) = true;
    return std::make_unique<Lease>(lent_, fd);
  }

  void signal_fd(int fd) {
    require(opened(fd));  // The waker must be ordered after the opening.
    Descriptors::write(fd);
  }

  // This thread's view of the Region that holds an object, or null.
  static inline Table* (*region_of)(const void* object);

 private:
  class Lease final : public detail::WakeFd {
   public:
    Lease(Ghost<unsigned>& lent, int fd) noexcept : WakeFd(static_cast<std::uint32_t>(fd), fd), lent_(lent) {}
    ~Lease() override { lent_.edit() &= ~(1U << fd()); }

   private:
    Ghost<unsigned>& lent_;
  };

  Plain<bool>& opened(int fd) { return opened_.at(static_cast<std::size_t>(fd)); }

  static inline Process* instance;
  TableMemory memory_;
  Table table_;
  std::array<detail::SlotIndex, kThreads> last_slots_{};
  std::array<Reader, kThreads> readers_{};
  Ghost<unsigned> lent_ = 1U << Descriptors::kSocket;
  std::array<Plain<bool>, Descriptors::kCount> opened_{};
};

// Lets a thread run out of spins while another holds a lock. It may then sleep before it has queued, so
// await_sleep() no longer shows that it has. Call it after making the Process.
inline void allow_slow_holders() noexcept { Platform::holders_are_prompt = false; }

inline bool Platform::signal_fd(int fd) noexcept {
  Process::current().signal_fd(fd);
  return true;
}

}  // namespace latchkey::model

template <>
struct latchkey::detail::Runtime<latchkey::model::Platform> {
  using Process = model::Process;

  static model::Table& own_table() { return Process::current().table(); }

  static model::Table& table_of(const void* object) {
    model::Table* region = Process::region_of != nullptr ? Process::region_of(object) : nullptr;
    return region != nullptr ? *region : own_table();
  }

  static model::Table* region_of(const void* object) noexcept {
    return Process::region_of != nullptr ? Process::region_of(object) : nullptr;
  }
  static bool may_be_in_region(const void* object) noexcept { return region_of(object) != nullptr; }
  static bool with_region_of(const void* object, auto wake) noexcept {
    const model::Table* region = region_of(object);
    if (region != nullptr) wake(*region);
    return region != nullptr;
  }

  static std::unique_ptr<WakeFd> borrow_wake_fd() { return Process::current().borrow_wake_fd(); }
  static SlotIndex& last_slot() noexcept { return Process::current().last_slot(); }
  static Process::Reader& reader() noexcept { return Process::current().reader(); }
  static Process::Reader& reader_key() noexcept { return reader(); }
  static std::int32_t thread_id() { return static_cast<std::int32_t>(model::this_thread()) + 1; }
  static std::string_view label() noexcept { return {}; }
  static ParkHooks park_hooks() noexcept { return {}; }
};
