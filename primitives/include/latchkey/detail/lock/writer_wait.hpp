// WriterWait: the taking of a SharedMutex for writing, in stages.
//
// It first takes the `held` bit as if this were a Mutex, which keeps new readers out. Then it waits for the
// counted readers, and for each recorded one in turn. If it is destroyed before the end, it lets go.
#pragma once

#include <latchkey/detail/lock/holds.hpp>
#include <latchkey/detail/lock/lock_word.hpp>
#include <latchkey/detail/lock/reader_record.hpp>

namespace latchkey::detail {

// The name under which a writer waits for the counted readers, apart from the line.
inline const void* counted_readers_of(const void* lock) noexcept {
  return static_cast<const char*>(lock) + 1;
}

template <class Platform>
class WriterWait final : public LockWait<Platform> {
 public:
  // To upgrade, `own` is where the caller's read hold is: its record, its Hold, or the word that counts it.
  WriterWait(LockAtomic<Platform>& word, bool take_over, const void* own = nullptr) noexcept
      : LockWait<Platform>(word, WaitMode::exclusive, take_over), own_(own) {}

  // Only before it has been started.
  WriterWait(WriterWait&&) noexcept = default;
  WriterWait& operator=(WriterWait&&) = delete;

  ~WriterWait() override { let_go(); }

  // Ends the wait, and releases the `held` bit if it has got only that far.
  void let_go() noexcept {
    if ((stage_ == Stage::counted || stage_ == Stage::recorded) && !is_inherited<Platform>(this->atomic()))
      release_lock<Platform>(this->atomic(),
                             [](LockWord word, bool) { return word.without({.streak = kLongestStreak}); });
    stage_ = Stage::done;
  }

  [[nodiscard]] bool try_complete() override {
    if (stage_ == Stage::counted) return !has_counted_readers();
    if (stage_ == Stage::recorded) return !is_read_at(next_);
    const std::optional<LockWord> was = this->try_hold();
    if (!was) return false;
    if (was->unfenced_reads) fence_readers();
    may_be_recorded_ = was->recorded;
    stage_ = Stage::counted;
    return true;
  }

  [[nodiscard]] bool next_stage() override {
    if (has_counted_readers()) return true;
    stage_ = Stage::recorded;
    for (const std::uint32_t extent = may_be_recorded_ ? records() : 0; next_ < extent; ++next_) {
      if (is_read_at(next_)) return true;
    }
    if (may_be_recorded_ && this->region() != nullptr) {
      // From here on a death leaves the lock marked, so no write of the caller's may come before this.
      // Survives mutation: the model moves no write ahead of a step at which its thread dies.
      this->atomic().fetch_and(~bits_in(LockWord{.draining = true}), std::memory_order_acquire);
    }
    stage_ = Stage::done;
    return false;
  }

  [[nodiscard]] WaitSubject subject() const noexcept override { return {WaitKind::lock, &this->atomic()}; }

 private:
  using Record = ReaderRecord<Platform>;
  enum class Stage : std::uint8_t { line, counted, recorded, done };

  // Partner: the light fence in SharedMutex::try_unfenced_read(). A sandbox may have begun to refuse since
  // they dropped their fence. Then no lock drops it again, and their stores are given time to arrive.
  static void fence_readers() noexcept {
    if (try_heavy_fence(Runtime<Platform>::own_table())) return;
    typename Platform::Backoff backoff;
    for (const Deadline arrived = deadline_in<Platform>(kMillisecond); !expired<Platform>(arrived);)
      backoff.pause();
  }

  [[nodiscard]] bool has_counted_readers() const noexcept {
    return this->region() == nullptr && LockWord::from(this->atomic().load(std::memory_order_acquire)).value >
                                            (own_ == &this->atomic() ? 1 : 0);
  }

  [[nodiscard]] Holds<Platform> holds() const noexcept { return {*this->region(), &this->atomic()}; }
  [[nodiscard]] std::uint32_t records() const noexcept {
    return this->region() != nullptr ? holds().extent() : Record::extent();
  }

  [[nodiscard]] bool is_read_at(std::uint32_t index) const noexcept {
    if (this->region() != nullptr) return &holds()[index] != own_ && holds().holder(index) != 0;
    return &Record::at(index) != own_ && Record::at(index).names(&this->atomic());
  }

  // Only its place in a queue is used, which holds no state.
  [[nodiscard]] auto next_reader_leaves() const {
    auto& ended = this->region() != nullptr ? holds()[next_].ended : Record::at(next_).ended;
    return ended.when([] { return false; });
  }

  void enqueue(Waiter<Platform>& waiter) override {
    if (stage_ == Stage::line) {
      this->join_line(waiter, [](LockWord word) { return word; });
    } else if (stage_ == Stage::counted) {
      Bucket<Platform>::enqueue(waiter, counted_readers_of(&this->atomic()), WaitMode::observer);
      this->atomic().fetch_or(bits_in(LockWord{.must_wake = true}), std::memory_order_release);
    } else {
      auto source = next_reader_leaves();
      static_cast<Awaited<Platform>&>(source).enqueue(waiter);
      waiter.watch_for_death();
    }
  }

  void cancel(const Waiter<Platform>& waiter, bool used_wake) noexcept override {
    if (this->in_line()) {
      this->leave_line(waiter, /*takes_all=*/true);
    } else if (stage_ == Stage::counted) {
      Bucket<Platform>::cancel(waiter, counted_readers_of(&this->atomic()));
    } else {
      auto source = next_reader_leaves();
      static_cast<Awaited<Platform>&>(source).cancel(waiter, used_wake);
    }
  }

  const void* own_;
  std::uint32_t next_ = 0;  // The records before this one name no reader.
  Stage stage_ = Stage::line;
  bool may_be_recorded_ = false;
};

}  // namespace latchkey::detail
