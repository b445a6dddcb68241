#pragma once

#include <latchkey/detail/queue/table.hpp>

namespace latchkey::detail {

// The wakes of one queue's holder. Their system calls wait until it has unlocked: a thread that it wakes may
// take its core, and would then spin for the lock, as would everyone else.
template <class Platform>
class WakeBatch {
 public:
  WakeBatch(const Table<Platform>& table, ObjectId queue) noexcept : table_(table), queue_(queue) {}

  // The slot has just left the queue.
  void add(SlotIndex index, SlotIndex sleeper) noexcept {
    if (count_ == asleep_.size()) {
      if (index < rest_begin_) rest_begin_ = index;
      if (index >= rest_end_) rest_end_ = index + 1;
    } else if (const std::uint32_t sleep = table_.mark_woken(sleeper); sleep >= kInFutex) {
      asleep_[count_++] = {sleeper, sleep};
    }
  }

  // Touches only the table.
  void send() const noexcept {
    for (std::size_t i = 0; i < count_; ++i) table_.rouse(asleep_[i].sleeper, asleep_[i].sleep);
    // Those who did not fit still name the queue without being on it, unless they have woken by themselves.
    for (SlotIndex index = rest_begin_; index < rest_end_; ++index) {
      const Slot<Platform>& slot = table_.slot(index);
      if ((slot.place.load(std::memory_order_relaxed) & ~kChosen) != queue_) continue;
      table_.wake(slot.sleeper.load(std::memory_order_relaxed));
    }
  }

 private:
  struct Asleep {
    SlotIndex sleeper;
    std::uint32_t sleep;
  };

  const Table<Platform>& table_;
  ObjectId queue_;
  SlotIndex rest_begin_ = UINT32_MAX;
  SlotIndex rest_end_ = 0;
  std::size_t count_ = 0;
  std::array<Asleep, Platform::kWakeBatch> asleep_;
};

}  // namespace latchkey::detail
