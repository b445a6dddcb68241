// The count of a Region's joins, which membership_changed() waits for.
#pragma once

#include <latchkey/detail/queue/waiter.hpp>

namespace latchkey::detail {

// Counts the members that have joined a Region. Those who wait for one watch its key, and a joiner
// searches the table, so there is no queue that damage to the file could break before the first member is in.
template <class Platform>
class Joins {
 public:
  // A place in the Region's control block.
  static constexpr WaitKey kKey = 128 << kStateFlagBits;

  [[nodiscard]] std::uint64_t count() const noexcept { return count_.load(std::memory_order_acquire); }

  static void await(const Waiter<Platform>& waiter) noexcept {
    waiter.watch(kKey);
    Platform::fence(std::memory_order_seq_cst);  // Partner: announce(). Comes before the next count().
  }

  void announce(const Table<Platform>& table) noexcept {
    count_.fetch_add(1, std::memory_order_release);
    Platform::fence(std::memory_order_seq_cst);  // Partner: await().
    wake_now(table, [](WakeBatch<Platform>& batch) { batch.add_watchers(kKey); });
  }

 private:
  typename Platform::template Atomic<std::uint64_t> count_{0};
};

}  // namespace latchkey::detail
