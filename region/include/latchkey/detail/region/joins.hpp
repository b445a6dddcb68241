// The count of a Region's joins, which membership_changed() waits for.
#pragma once

#include <latchkey/detail/queue/waiter.hpp>

namespace latchkey::detail {

// Counts the members that have joined a Region. Those who wait for one mark their slots, and a joiner
// searches the table, so there is no queue that damage to the file could break before the first member is in.
template <class Platform>
class Joins {
 public:
  // What those slots name as their object: a place in the Region's control block.
  static constexpr ObjectId kId = 128;

  [[nodiscard]] std::uint64_t count() const noexcept { return count_.load(std::memory_order_acquire); }

  static void await(const Waiter<Platform>& waiter) noexcept {
    waiter.stand_at(kId);
    Platform::fence(std::memory_order_seq_cst);  // Partner: announce(). Comes before the next count().
  }

  void announce(const Table<Platform>& table) noexcept {
    count_.fetch_add(1, std::memory_order_release);
    Platform::fence(std::memory_order_seq_cst);  // Partner: await().
    table.wake_those_at(kId);
  }

 private:
  typename Platform::template Atomic<std::uint64_t> count_{0};
};

}  // namespace latchkey::detail
