// latchkey::Platform and its Runtime, as the model checker runs them. engine.hpp shows how to write a check.
#pragma once

#include "kernel.hpp"

#include <latchkey/detail/queue/table.hpp>
#include <latchkey/detail/util/set_once.hpp>

#include <vector>

namespace latchkey::model {

struct Platform {
  template <class T>
  using Atomic = model::Atomic<T>;
  template <class T>
  using Plain = model::Plain<T>;

  using StopToken = StopSource::Token;
  template <class Function>
  using StopCallback = StopSource::Callback<Function>;

  using Poller = model::Poller;

  class Backoff {
   public:
    void pause(Nanos at_most = detail::kForever, Where where = Where::current()) noexcept {
      engine::spin(/*first=*/!std::exchange(napping_, true), at_most, where);
    }
    [[nodiscard]] bool napping() const noexcept { return napping_; }

   private:
    bool napping_ = false;
  };

  // One look stands for any number.
  struct Patience {
    explicit Patience(const void* /*object*/) noexcept {}
    static bool linger(auto ready, Deadline /*deadline*/, auto /*progress*/) { return ready(); }
    static void after_sleep(auto /*outpaced*/) {}
  };

  // Small, so that a few notifies overflow the count and the batch, and cool a queue.
  static constexpr unsigned kMostOwed = 1;
  static constexpr unsigned kIdleNotifies = 1;
  static constexpr unsigned kWakeBatch = 1;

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

  static void futex_wait(Atomic<std::uint32_t>& word, std::uint32_t expected, Deadline deadline,
                         bool /*shared*/, Where where = Where::current()) {
    model::futex_wait(word, expected, deadline, where);
  }
  static bool futex_wake(Atomic<std::uint32_t>& word, bool /*shared*/) noexcept {
    if (refuses_wakes.get()) return false;
    model::futex_wake(word);
    return true;
  }
  static bool ring(int fd) noexcept;

  static bool is_shared_memory(const void* /*address*/) noexcept { return false; }
};

using Table = detail::Table<Platform>;

struct TableOptions {
  unsigned slots = kThreads - 1;
  // Whether the table is unused, so that all threads go for its first slot. Otherwise each has a favourite.
  bool fresh = false;
  bool notes = false;
};

class TableMemory {
 public:
  explicit TableMemory(TableOptions options)
      : header_{.extent = options.fresh ? 0 : options.slots},
        slots_(options.slots),
        notes_(options.notes ? options.slots : 0) {}

  void attach(Table& table) {
    table.header = &header_;
    table.slots = slots_;
    table.notes = notes_;
  }

  [[nodiscard]] unsigned slots_in_use() const {
    const auto in_use = [](const auto& slot) { return slot.owner.peek() != 0; };
    return static_cast<unsigned>(std::ranges::count_if(slots_, in_use));
  }

 private:
  detail::TableHeader<Platform> header_;
  std::vector<detail::Slot<Platform>> slots_;
  std::vector<detail::WaitNote<Platform>> notes_;
};

// What a process keeps for the library. A check that waits makes one first.
class Process {
 public:
  explicit Process(TableOptions options = {})
      : memory_(options), table_{.slots = {}, .notes = {}, .tag = 2, .self = 1, .can_fence = true} {
    memory_.attach(table_);
    for (unsigned i = 0; i < kThreads; ++i) favourites_[i] = options.fresh ? 0 : i;
    Descriptors::writes = {};
    sleeps = {};
    Platform::refuses_heavy_fence = false;
    Platform::refuses_wakes = false;
    region_of = nullptr;
    instance = this;
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { require(memory_.slots_in_use() == 0); }

  static Process& current() noexcept { return *instance; }
  Table& table() noexcept {
    if (maker_ != 0 && made_.get() == 0) require(this_thread() == maker_), made_.offer(1);
    return table_;
  }

  // As in a real process, the table does not exist until it is needed. No other thread may have to make it.
  void leave_table_to(unsigned thread) noexcept { maker_ = thread; }

  detail::SlotIndex& favourite_slot() noexcept { return favourites_[this_thread()]; }

  // The lowest that is free, so one that a late waker still rings is soon lent again.
  std::unique_ptr<detail::Doorbell> borrow_doorbell() {
    const int fd = std::countr_one(lent_.get());
    lent_.edit() |= 1U << fd;
    if (!opened(fd)) opened(fd) = true;
    return std::make_unique<Loan>(lent_, fd);
  }

  void ring(int fd) {
    require(opened(fd));  // The waker must be ordered after the opening.
    Descriptors::write(fd);
  }

  // This thread's view of the Region that holds an object, or null.
  static inline Table* (*region_of)(const void* object);

 private:
  class Loan final : public detail::Doorbell {
   public:
    Loan(Ghost<unsigned>& lent, int fd) noexcept
        : Doorbell(static_cast<std::uint32_t>(fd), fd), lent_(lent) {}
    ~Loan() override { lent_.edit() &= ~(1U << fd()); }

   private:
    Ghost<unsigned>& lent_;
  };

  Plain<bool>& opened(int fd) { return opened_.at(static_cast<std::size_t>(fd)); }

  static inline Process* instance;
  TableMemory memory_;
  Table table_;
  unsigned maker_ = 0;
  detail::SetOnce<Platform, int> made_;
  std::array<detail::SlotIndex, kThreads> favourites_{};
  Ghost<unsigned> lent_ = 1U << Descriptors::kSocket;
  std::array<Plain<bool>, Descriptors::kCount> opened_{};
};

inline bool Platform::ring(int fd) noexcept {
  Process::current().ring(fd);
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

  static std::unique_ptr<Doorbell> borrow_doorbell() { return Process::current().borrow_doorbell(); }
  static SlotIndex& favourite_slot() noexcept { return Process::current().favourite_slot(); }
  static std::int32_t thread_id() { return static_cast<std::int32_t>(model::this_thread()) + 1; }
  static const ThreadContext* context() { return nullptr; }
};
