// RegionRegistry: tells from an address which Region it lies in. Looking one up takes no lock.
//
// A thread that has been woken may close its Region while the waker is still at work in it. So a waker pins
// the Region's entry, which is never freed, and closing waits until the pins are gone.
#pragma once

#include <latchkey/detail/queue/bucket.hpp>
#include <latchkey/detail/util/raise_to.hpp>

#include <mutex>

namespace latchkey::detail {

class RegionRegistry {
 public:
  static constexpr std::size_t kPage = 4096;
  static constexpr unsigned kCountBits = 28;
  static constexpr std::size_t kLargestRegion = (kPage << kCountBits) - kPage;

  // Returns false if there is no room.
  [[nodiscard]] bool add(Table<Platform>& table) noexcept {
    ordered_by_other_processes(&table.slot(0), table.capacity * sizeof(Slot<Platform>));
    ordered_by_other_processes(table.buckets, Platform::kBuckets * sizeof(Bucket<Platform>));
    const std::scoped_lock guard(lock_);
    const std::size_t index = find_entry(nullptr);
    if (index == entries_.size()) return false;
    entries_[index].table.store(&table, std::memory_order_relaxed);
    entries_[index].pages.store(table.base / kPage << kCountBits | table.size / kPage,
                                std::memory_order_relaxed);
    if (index == in_use().size()) used_.store(index + 1, std::memory_order_relaxed);
    lowest_.store(std::min(lowest_.load(std::memory_order_relaxed), table.base), std::memory_order_relaxed);
    raise_to(highest_, table.base + table.size);
    count_chunks(table, 1);
    // Outside the model, which closes no Region.
    pins_[index].fetch_or(kOpen, std::memory_order_release);
    return true;
  }

  // Returns once no waker is at work in the Region. Later ones pass it by.
  void exclude_wakers(const Table<Platform>& table) noexcept {
    const std::size_t index = find_entry(&table);
    if (index == entries_.size()) return;
    pins_[index].fetch_and(~kOpen, std::memory_order_relaxed);
    // Outside the model, which closes no Region.
    for (Backoff backoff; pins_[index].load(std::memory_order_acquire) != 0;) backoff.pause();
  }

  void remove(const Table<Platform>& table) noexcept {
    exclude_wakers(table);
    const std::scoped_lock guard(lock_);
    const std::size_t index = find_entry(&table);
    if (index == entries_.size()) return;
    count_chunks(table, -1);
    Entry& entry = entries_[index];
    entry.pages.store(0, std::memory_order_relaxed);
    entry.table.store(nullptr, std::memory_order_relaxed);
  }

  // Relaxed loads are enough: whoever has an address in a Region got it after add(), and uses it before
  // remove().
  [[nodiscard, gnu::always_inline]] Table<Platform>* find(const void* object) const noexcept {
    const Entry* entry = entry_of(object);
    return entry != nullptr ? entry->table.load(std::memory_order_relaxed) : nullptr;
  }

  // False for most addresses that lie in no Region.
  [[nodiscard, gnu::always_inline]] bool may_cover(const void* object) const noexcept {
    const auto address = reinterpret_cast<std::uintptr_t>(object);
    if (address >= highest_.load(std::memory_order_relaxed) ||
        address < lowest_.load(std::memory_order_relaxed)) [[likely]] {
      return false;
    }
    return chunks_[address / kChunk % chunks_.size()].load(std::memory_order_relaxed) != 0;
  }

  // Calls wake(table) for the Region that holds `object`, which stays open meanwhile, unless it is being
  // closed already. Returns false if there is no such Region. It never waits.
  bool with_pinned(const void* object, auto wake) noexcept {
    const Entry* entry = entry_of(object);
    if (entry == nullptr) return false;
    auto& pins = pins_[static_cast<std::size_t>(entry - entries_.data())];
    // The entry may have passed to another Region before the pin. Outside the model, which closes no Region.
    if ((pins.fetch_add(kPin, std::memory_order_acquire) & kOpen) != 0 && entry->covers(object)) {
      wake(*entry->table.load(std::memory_order_relaxed));
    }
    // Outside the model, which closes no Region.
    pins.fetch_sub(kPin, std::memory_order_release);
    return true;
  }

  // No Region is unmapped meanwhile.
  template <class Visit>
  void for_each(Visit visit) {
    const std::scoped_lock guard(lock_);
    for (const Entry& entry : in_use()) {
      if (const Table<Platform>* table = entry.table.load(std::memory_order_relaxed)) visit(*table);
    }
  }

  // The lock's holder and the wakers are not in the child.
  void after_fork_in_child() noexcept {
    std::construct_at(&lock_);
    for (auto& pins : std::span(pins_).first(in_use().size()))
      pins.fetch_and(kOpen, std::memory_order_relaxed);
  }

 private:
  static constexpr std::size_t kChunk = 256 * 1024;
  static constexpr std::uint32_t kOpen = 1;
  static constexpr std::uint32_t kPin = 2;

  struct Entry {
    [[nodiscard]] bool covers(const void* object) const noexcept {
      const std::uint64_t range = pages.load(std::memory_order_relaxed);
      return reinterpret_cast<std::uintptr_t>(object) / kPage - (range >> kCountBits) <
             range % (1U << kCountBits);
    }

    std::atomic<std::uint64_t> pages;  // The first and their count, in one word so that they cannot be torn.
    std::atomic<Table<Platform>*> table;
  };

  [[nodiscard]] std::span<const Entry> in_use() const noexcept {
    return {entries_.data(), used_.load(std::memory_order_relaxed)};
  }

  [[nodiscard, gnu::always_inline]] const Entry* entry_of(const void* object) const noexcept {
    // Most programs have one Region at most.
    return entries_[0].covers(object) ? entries_.data() : may_cover(object) ? search(object) : nullptr;
  }

  void count_chunks(const Table<Platform>& table, std::int16_t change) noexcept {
    const std::size_t first = table.base / kChunk;
    const std::size_t end = std::min((table.base + table.size - 1) / kChunk + 1, first + chunks_.size());
    for (std::size_t chunk = first; chunk < end; ++chunk) {
      chunks_[chunk % chunks_.size()].fetch_add(change, std::memory_order_relaxed);
    }
  }

  [[nodiscard, gnu::noinline]] const Entry* search(const void* object) const noexcept {
    const std::span<const Entry> all = in_use();
    const auto found =
        std::ranges::find_if(all, [object](const Entry& entry) { return entry.covers(object); });
    return found != all.end() ? &*found : nullptr;
  }

  [[nodiscard]] std::size_t find_entry(const Table<Platform>* table) const noexcept {
    const auto table_in = [](const Entry& entry) { return entry.table.load(std::memory_order_relaxed); };
    return static_cast<std::size_t>(std::ranges::find(entries_, table, table_in) - entries_.begin());
  }

  // Every SpinLock looks itself up, so two filters spare most addresses the search. All Regions lie between
  // the bounds, and each is counted in the chunks that it touches, modulo their number.
  std::atomic<std::uintptr_t> lowest_{UINTPTR_MAX};
  std::atomic<std::uintptr_t> highest_;
  std::array<std::atomic<std::int16_t>, 4096> chunks_;
  std::atomic<std::size_t> used_;
  std::array<Entry, 1024> entries_;
  // For each entry, kOpen and a count of wakers. They lie apart, so that wakers do not slow lookups.
  std::array<std::atomic<std::uint32_t>, 1024> pins_;
  std::mutex lock_;
};

}  // namespace latchkey::detail
