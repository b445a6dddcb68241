// RegionRegistry: tells from an address which Region it lies in. Looking one up takes no lock.
#pragma once

#include <latchkey/detail/queue/table.hpp>

#include <mutex>

namespace latchkey::detail {

class RegionRegistry {
 public:
  static constexpr std::size_t kPage = 4096;
  static constexpr unsigned kCountBits = 28;
  static constexpr std::size_t kLargestRegion = (kPage << kCountBits) - kPage;

  void add(Table<Platform>& table) {
    ordered_by_other_processes(&table.slot(0), table.capacity * sizeof(Slot<Platform>));
    const std::scoped_lock guard(lock_);
    const std::size_t index = find_entry(nullptr);
    if (index == entries_.size()) refuse(EMFILE, "this process has 1,024 regions open already");
    entries_[index].table.store(&table, std::memory_order_relaxed);
    entries_[index].pages.store(table.base / kPage << kCountBits | table.size / kPage,
                                std::memory_order_relaxed);
    if (index == in_use().size()) used_.store(index + 1, std::memory_order_relaxed);
  }

  void remove(const Table<Platform>& table) noexcept {
    const std::scoped_lock guard(lock_);
    Entry& entry = entries_[find_entry(&table)];
    entry.pages.store(0, std::memory_order_relaxed);
    entry.table.store(nullptr, std::memory_order_relaxed);
  }

  // Relaxed loads are enough: whoever has an address in a Region got it after add(), and uses it before
  // remove().
  [[nodiscard]] Table<Platform>* find(const void* object) const noexcept {
    const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(object) / kPage;
    for (const Entry& entry : in_use()) {
      const std::uint64_t pages = entry.pages.load(std::memory_order_relaxed);
      if (page - (pages >> kCountBits) < pages % (1U << kCountBits)) {
        return entry.table.load(std::memory_order_relaxed);
      }
    }
    return nullptr;
  }

  // No Region is unmapped meanwhile.
  template <class Visit>
  void for_each(Visit visit) {
    const std::scoped_lock guard(lock_);
    for (const Entry& entry : in_use()) {
      if (const Table<Platform>* table = entry.table.load(std::memory_order_relaxed)) visit(*table);
    }
  }

  // The lock's holder, if there was one, is not in the child.
  void after_fork_in_child() noexcept { std::construct_at(&lock_); }

 private:
  struct Entry {
    std::atomic<std::uint64_t> pages;  // The first and their count, in one word so that they cannot be torn.
    std::atomic<Table<Platform>*> table;
  };

  [[nodiscard]] std::span<const Entry> in_use() const noexcept {
    return {entries_.data(), used_.load(std::memory_order_relaxed)};
  }

  [[nodiscard]] std::size_t find_entry(const Table<Platform>* table) const noexcept {
    const auto table_in = [](const Entry& entry) { return entry.table.load(std::memory_order_relaxed); };
    return static_cast<std::size_t>(std::ranges::find(entries_, table, table_in) - entries_.begin());
  }

  std::atomic<std::size_t> used_;
  std::array<Entry, 1024> entries_;
  std::mutex lock_;
};

}  // namespace latchkey::detail
