// What the library keeps once for each process: the table for objects in private memory, the list of open
// Regions, and a pool of eventfds. It is made at the first wait that has to queue, and is never destroyed.
#pragma once

#include <latchkey/detail/anchor.hpp>
#include <latchkey/detail/on_exit.hpp>
#include <latchkey/detail/region_registry.hpp>
#include <latchkey/detail/table.hpp>

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <new>

namespace latchkey::detail {

class Process {
 public:
  static constexpr std::size_t kSlots = 1 << 17;

  // Null until something has needed it.
  [[gnu::visibility("hidden")]] static Process* existing() noexcept {
    return latchkey_anchor_1.load(std::memory_order_acquire);
  }

  [[gnu::visibility("hidden")]] static Process& get() {
    Process* process = existing();
    return process != nullptr ? *process : create();
  }

  static bool membarrier_allowed() noexcept {
    const char* setting = std::getenv("LATCHKEY_MEMBARRIER");
    return setting == nullptr || std::string_view(setting) != "off";
  }

  Table<Platform>& table() noexcept { return table_; }
  RegionRegistry& regions() noexcept { return regions_; }
  [[nodiscard]] pthread_key_t context_key() const noexcept { return context_key_; }

  std::unique_ptr<Doorbell> borrow_doorbell() {
    // Each element is zero, a free eventfd plus one, or minus that while it is lent.
    for (std::atomic<int>& pooled : doorbells()) {
      int seen = pooled.load(std::memory_order_relaxed);
      Descriptor made;
      if (seen == 0) made = Descriptor(checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"));
      const int fd = seen == 0 ? made.get() : seen - 1;
      if (seen < 0 || !pooled.compare_exchange_strong(seen, -(fd + 1), std::memory_order_acquire)) continue;
      made.release();
      bool lent = false;
      const OnExit give_back([&] {
        if (!lent) pooled.store(fd + 1, std::memory_order_release);
      });
      auto loan = std::make_unique<Loan>(pooled, fd, table_);
      lent = true;
      return loan;
    }
    refuse(EMFILE, "too many wait sets sleep in epoll");
  }

  void before_fork() noexcept { fork_unhandled_.store(true, std::memory_order_relaxed); }

  // The parent's waiters are not in the child. Its queues find that out from the new member id.
  void after_fork_in_child() noexcept {
    if (!fork_unhandled_.exchange(false, std::memory_order_relaxed)) return;  // Another module came first.
    for (std::atomic<int>& pooled : doorbells()) {
      const int seen = pooled.load(std::memory_order_relaxed);
      if (seen == 0) break;
      ::close(std::abs(seen) - 1);
      pooled.store(0, std::memory_order_relaxed);
    }
    for (SlotIndex i = 0; i < table_.extent(); ++i) {
      if (table_.slots[i].owner.load(std::memory_order_relaxed) == 0) continue;
      std::construct_at(&table_.slots[i]);
      table_.notes[i].erase();
    }
    regions_.after_fork_in_child();
    take_next_id();
  }

 private:
  class Loan final : public Doorbell {
   public:
    Loan(std::atomic<int>& pooled, int eventfd, const Table<Platform>& table) noexcept
        : Doorbell(static_cast<std::uint32_t>(eventfd), eventfd), pooled_(pooled), table_(table) {}
    ~Loan() override {
      if (table_.self == borrower_) pooled_.store(fd() + 1, std::memory_order_release);
    }

   private:
    std::atomic<int>& pooled_;
    const Table<Platform>& table_;
    MemberId borrower_ = table_.self;
  };

  // The arrays follow the Process in one mapping. They are valid as the kernel's zeroed pages, and no
  // constructor touches them, so they take memory only as they are used.
  static constexpr std::size_t kSlotsAt = 1 << 16;
  static constexpr std::size_t kNotesAt = kSlotsAt + kSlots * sizeof(Slot<Platform>);
  static constexpr std::size_t kDoorbellsAt = kNotesAt + kSlots * sizeof(WaitNote<Platform>);
  static constexpr std::size_t kMappedSize = kDoorbellsAt + kSlots * sizeof(std::atomic<int>);

  template <class T>
  std::span<T> array_at(std::size_t offset) noexcept {
    return {reinterpret_cast<T*>(reinterpret_cast<char*>(this) + offset), kSlots};
  }

  std::span<std::atomic<int>> doorbells() noexcept { return array_at<std::atomic<int>>(kDoorbellsAt); }

  explicit Process(pthread_key_t context_key) noexcept : context_key_(context_key) {
    table_.header = &header_;
    table_.slots = array_at<Slot<Platform>>(kSlotsAt);
    table_.notes = array_at<WaitNote<Platform>>(kNotesAt);
    table_.tag = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(this) / 4096 % 8191 + 1) * 2;
    table_.can_fence.store(membarrier_allowed(), std::memory_order_relaxed);
    take_next_id();
  }

  [[gnu::cold, gnu::noinline, gnu::visibility("hidden")]] static Process& create() {
    static_assert(sizeof(Process) <= kSlotsAt);
    void* memory = ::mmap(nullptr, kMappedSize, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) refuse(errno, "cannot map the table of waiters");
    pthread_key_t key{};
    if (const int error = ::pthread_key_create(&key, nullptr)) {
      ::munmap(memory, kMappedSize);
      refuse(error, "pthread_key_create");
    }
    auto* candidate = new (memory) Process(key);
    Process* agreed = agree_on(candidate);
    if (agreed != candidate) {
      ::pthread_key_delete(key);
      ::munmap(memory, kMappedSize);
    }
    return *agreed;
  }

  // The depth of forks tells a process from its ancestors, even if it has the same PID in a new namespace.
  void take_next_id() noexcept {
    constexpr unsigned kPidBits = 22;
    const MemberId depth = (table_.self >> kPidBits) + 1;
    table_.self = (depth << kPidBits | static_cast<MemberId>(::getpid())) % (1U << kMemberIdBits);
  }

  TableHeader<Platform> header_;
  Table<Platform> table_;
  pthread_key_t context_key_;  // Not a thread_local, of which each module might have its own.
  std::atomic<bool> fork_unhandled_{true};
  RegionRegistry regions_;
};

// Runs as each module is loaded, so that a waker in a signal handler finds everything ready.
// Each module has its own fork handlers, since they go when it is unloaded.
[[gnu::constructor(101), gnu::visibility("hidden")]] inline void start_module() noexcept {
  static constinit bool started = false;  // Each translation unit may call it.
  if (std::exchange(started, true)) return;
  agree_on(nullptr);
  const auto before = [] {
    if (Process* process = Process::existing()) process->before_fork();
  };
  const auto in_child = [] {
    if (Process* process = Process::existing()) process->after_fork_in_child();
  };
  if (::pthread_atfork(before, nullptr, in_child) != 0) die("no memory for a fork handler");
  if (Process::existing() == nullptr && Process::membarrier_allowed()) Platform::prepare_heavy_fence();
}

template <>
struct Runtime<Platform> {
  static Table<Platform>& own_table() { return Process::get().table(); }

  static Table<Platform>& table_of(const void* object) {
    Process& process = Process::get();
    Table<Platform>* region = process.regions().find(object);
    return region != nullptr ? *region : process.table();
  }

  static std::unique_ptr<Doorbell> borrow_doorbell() { return Process::get().borrow_doorbell(); }

  // The slot that this thread had last, plus one. It is likely to be free and in this core's cache.
  static SlotIndex& favourite_slot() noexcept {
    static constinit thread_local SlotIndex favourite = 0;
    return favourite;
  }

  static std::int32_t thread_id() {
    static constinit thread_local MemberId known_in = 0;
    static constinit thread_local std::int32_t id = 0;
    if (const MemberId self = own_table().self; known_in != self) {
      known_in = self;
      id = static_cast<std::int32_t>(::syscall(SYS_gettid));
    }
    return id;
  }

  static const ThreadContext* context() {
    return static_cast<const ThreadContext*>(::pthread_getspecific(Process::get().context_key()));
  }
};

}  // namespace latchkey::detail
