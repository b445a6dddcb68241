// What the library keeps once for each process: the table for objects in private memory, the list of open
// Regions, and a pool of eventfds. It is made at the first wait that has to queue, and is never destroyed.
#pragma once

#include <latchkey/detail/runtime/eventfd_pool.hpp>
#include <latchkey/detail/runtime/module_link.hpp>
#include <latchkey/detail/runtime/region_registry.hpp>

#include <pthread.h>
#include <sys/mman.h>

#include <new>

namespace latchkey::detail {

class Process {
 public:
  static constexpr std::size_t kSlots = 1 << 17;

  // Null until something has needed it.
  [[gnu::visibility("hidden")]] static Process* existing() noexcept { return find_home().process.get(); }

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

  std::unique_ptr<Doorbell> borrow_doorbell() { return eventfds_.borrow(table_); }

  void before_fork() noexcept { fork_unhandled_.store(true, std::memory_order_relaxed); }

  // The parent's waiters are not in the child. Its queues find that out from the new member id.
  void after_fork_in_child() noexcept {
    if (!fork_unhandled_.exchange(false, std::memory_order_relaxed)) return;  // Another module came first.
    eventfds_.close_all();
    for (SlotIndex i = 0; i < table_.extent(); ++i) {
      if (table_.slots[i].owner.load(std::memory_order_relaxed) == 0) continue;
      std::construct_at(&table_.slots[i]);
      table_.notes[i].erase();
    }
    regions_.after_fork_in_child();
    take_next_id();
  }

  // A fork runs no handler while no module is loaded. The child may have closed the eventfds since.
  void catch_up_on_forks() noexcept {
    if (table_.self % (1U << kPidBits) == static_cast<MemberId>(::getpid())) return;
    eventfds_.forget_all();
    before_fork();
    after_fork_in_child();
  }

 private:
  static constexpr unsigned kPidBits = 22;

  // The arrays follow the Process in one mapping. They are valid as the kernel's zeroed pages, and no
  // constructor touches them, so they take memory only as they are used.
  static constexpr std::size_t kSlotsAt = 1 << 16;
  static constexpr std::size_t kNotesAt = kSlotsAt + kSlots * sizeof(Slot<Platform>);
  static constexpr std::size_t kBorrowersAt = kNotesAt + kSlots * sizeof(WaitNote<Platform>);
  static constexpr std::size_t kEventfdsAt = kBorrowersAt + kSlots * sizeof(MemberId);
  static constexpr std::size_t kMappedSize = kEventfdsAt + kSlots * sizeof(int);

  template <class T>
  std::span<T> array_at(std::size_t offset) noexcept {
    return {reinterpret_cast<T*>(reinterpret_cast<char*>(this) + offset), kSlots};
  }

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
    Process* agreed = find_home().process.offer(candidate);
    if (agreed != candidate) {
      ::pthread_key_delete(key);
      ::munmap(memory, kMappedSize);
    }
    return *agreed;
  }

  // The depth of forks tells a process from its ancestors, even if it has the same PID in a new namespace.
  void take_next_id() noexcept {
    const MemberId depth = (table_.self >> kPidBits) + 1;
    table_.self = (depth << kPidBits | static_cast<MemberId>(::getpid())) % (1U << kMemberIdBits);
  }

  TableHeader<Platform> header_;
  Table<Platform> table_;
  pthread_key_t context_key_;  // Not a thread_local, of which each module might have its own.
  std::atomic<bool> fork_unhandled_{true};
  Eventfds eventfds_{array_at<std::atomic<MemberId>>(kBorrowersAt), array_at<int>(kEventfdsAt)};
  RegionRegistry regions_;
};

// Runs as each module is loaded, so that a waker in a signal handler finds everything ready.
// Each module has its own fork handlers, since they go when it is unloaded.
[[gnu::constructor(101), gnu::visibility("hidden")]] inline void start_module() noexcept {
  static constinit bool started = false;  // Each translation unit may call it.
  if (std::exchange(started, true)) return;
  const bool was_deserted = agree_on_home().was_deserted.exchange(false, std::memory_order_relaxed);
  if (was_deserted && Process::existing() != nullptr) Process::existing()->catch_up_on_forks();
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
