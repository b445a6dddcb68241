// ReaderRecord: where a thread names the SharedMutexes that it reads, so that readers share no cache line.
//
// Records are never freed. No code runs as a thread exits, since its module may be gone by then. Instead a
// new reader asks the kernel about a few owners, and takes the record of one that has exited.
#pragma once

#include <latchkey/condition_variable.hpp>
#include <latchkey/detail/util/hash_address.hpp>

namespace latchkey::detail {

template <class Platform>
class alignas(128) ReaderRecord {
  template <class T>
  using Atomic = typename Platform::template Atomic<T>;
  using Runtime = detail::Runtime<Platform>;

 public:
  // For its owner. A lock has one place in each record. If another lock has that, the reader is counted
  // instead.

  [[nodiscard, gnu::always_inline]] bool has_room_for(const void* lock) noexcept {
    // The record's last owner may have emptied the place, and writers must be ordered after that too.
    // Survives mutation: no thread of the model exits.
    return entry_for(lock).load(std::memory_order_acquire) == 0;
  }

  // Partner: the compare-and-swap by which a writer takes the lock.
  void name(const void* lock) noexcept { entry_for(lock).exchange(name_of(lock), std::memory_order_seq_cst); }

  [[gnu::always_inline]] void name_unfenced(const void* lock) noexcept {
    // A writer that sees this name is ordered after the read that had the place before. Survives mutation:
    // Relacy has the rule from before C++20, by which a thread's later stores carry on its release.
    entry_for(lock).store(name_of(lock), std::memory_order_release);
  }

  [[nodiscard, gnu::always_inline]] bool names_own(const void* lock) noexcept {
    return entry_for(lock).load(std::memory_order_relaxed) == name_of(lock);
  }

  [[gnu::always_inline]] void end(const void* lock) noexcept {
    entry_for(lock).store(0, std::memory_order_release);
    ended.notify_all();
  }

  // For writers.

  [[nodiscard]] bool names(const void* lock) noexcept {
    return entry_for(lock).load(std::memory_order_seq_cst) == name_of(lock);
  }

  // How many records there are.
  [[nodiscard]] static std::uint32_t extent() noexcept {
    return Runtime::own_table().header->hold_extent.load(std::memory_order_seq_cst);
  }
  [[nodiscard]] static ReaderRecord& at(std::uint32_t index) noexcept {
    return Runtime::own_table().readers[index];
  }

  // This thread's, or null if it has none.
  [[nodiscard]] static ReaderRecord* find() noexcept {
    ReaderRecord*& known = Runtime::reader().record;
    return known != nullptr ? known : known = static_cast<ReaderRecord*>(Runtime::reader_key().get());
  }

  [[gnu::noinline]] static ReaderRecord& find_or_claim() {
    Platform::template after_each_fork<forget_other_threads>();
    if (find() == nullptr) Runtime::reader_key().set(&claim());
    return *find();
  }

  BasicConditionVariable<Platform> ended;

 private:
  // So many owners are asked about, which keeps the records within a third more than the readers.
  static constexpr int kProbes = 4;

  struct Owner {
    std::uint64_t thread : 22 = 0;
    std::uint64_t process : kMemberIdBits = 0;
    std::uint64_t changes : 12 = 0;  // The kernel gives out a thread's id again.
  };

  static std::uintptr_t name_of(const void* lock) noexcept { return reinterpret_cast<std::uintptr_t>(lock); }

  [[nodiscard, gnu::always_inline]] Atomic<std::uintptr_t>& entry_for(const void* lock) noexcept {
    return entries_[hash_address(lock, /*bits=*/3) % Platform::kReadEntries];
  }

  static ReaderRecord& claim() {
    Table<Platform>& table = Runtime::own_table();
    for (;;) {
      std::uint32_t size = extent();
      for (int probes = 0; probes < kProbes && size != 0; ++probes) {
        ReaderRecord& record = at(table.header->hold_cursor.fetch_add(1, std::memory_order_relaxed) % size);
        if (record.try_claim(table)) return record;
      }
      if (size == table.hold_capacity) refuse(ENOSPC, "the process has no room for another reader");
      table.readers.reserve(size + 1);
      if (table.header->hold_extent.compare_exchange_strong(size, size + 1, std::memory_order_seq_cst,
                                                            std::memory_order_relaxed) &&
          at(size).try_claim(table)) {
        return at(size);
      }
    }
  }

  // They are not in the child of a fork. One of them may have named a lock that it was about to find held.
  static void forget_other_threads() noexcept {
    for (std::uint32_t index = 0; index < extent(); ++index) {
      ReaderRecord& record = at(index);
      if (&record == find()) continue;
      for (auto& entry : record.entries_) entry.store(0, std::memory_order_relaxed);
      record.owner_.store(0, std::memory_order_relaxed);
    }
  }

  // A record from before a fork is that of the thread that forked, under its old id.
  bool try_claim(const Table<Platform>& table) noexcept {
    std::uint64_t seen = owner_.load(std::memory_order_relaxed);
    auto owner = std::bit_cast<Owner>(seen);
    if (seen != 0 && (owner.process != table.self || !Platform::has_exited(owner.thread))) return false;
    owner.thread = static_cast<std::uint32_t>(Runtime::thread_id()) & ((1U << 22) - 1);
    owner.process = table.self & ((1U << kMemberIdBits) - 1);
    ++owner.changes;
    return owner_.compare_exchange_strong(seen, std::bit_cast<std::uint64_t>(owner),
                                          std::memory_order_relaxed);
  }

  Atomic<std::uint64_t> owner_{0};
  std::array<Atomic<std::uintptr_t>, Platform::kReadEntries> entries_{};
};

}  // namespace latchkey::detail
