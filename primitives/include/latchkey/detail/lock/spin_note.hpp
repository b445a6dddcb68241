// SpinNote: shows in waiters() and inspect() a thread that waits for a SpinLock in a Region.
//
// Such a thread is on no queue. It borrows one of a few notes that are kept for this, and not a slot, so that
// a crowd at a lock cannot make another wait fail for lack of room.
#pragma once

#include <latchkey/detail/queue/waiter.hpp>

namespace latchkey::detail {

template <class Platform>
class SpinNote {
 public:
  SpinNote() = default;
  SpinNote(const SpinNote&) = delete;
  SpinNote& operator=(const SpinNote&) = delete;

  ~SpinNote() {
    if (row_ == nullptr) return;
    row_->note.erase();
    // Outside the model, whose tables have no such notes.
    row_->owner.store(0, std::memory_order_release);
  }

  // Only the first call does anything. If every note is taken, the thread is not shown.
  void show(const Table<Platform>& table, const void* lock) noexcept {
    if (std::exchange(tried_, true)) return;
    for (LockNote<Platform>& row : table.lock_notes) {
      MemberId last = row.owner.load(std::memory_order_relaxed);
      if (table.seems_alive(last)) continue;
      // Outside the model, as above.
      if (!row.owner.compare_exchange_strong(last, table.self, std::memory_order_acquire)) continue;
      row_ = &row;
      return row.note.write(facts_of(table, {WaitKind::lock, lock}));
    }
  }

 private:
  LockNote<Platform>* row_ = nullptr;
  bool tried_ = false;
};

}  // namespace latchkey::detail
