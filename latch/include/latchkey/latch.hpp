// Latch: a flag that any thread sets and one thread waits for. It stays set until it is reset.
//
//   for (;;) {                      // Not this: a set() between the last two steps would be lost.
//     latch.reset();                //   for (;;) { do_all_work(); latch.reset(); latch.wait(); }
//     do_all_work();
//     latch.wait();
//   }
//
// After reset(), the owner sees all work added before any set() that it cleared. set() never waits or
// allocates, keeps errno, and is safe in a signal handler. It touches the Latch exactly once, so a waiter
// may destroy the Latch as soon as it sees it set.
//
// The word:  zero      not set, and nobody is asleep on it
//            set       set; a setter swaps this in, and then wakes whoever the old word named
//            sleeper   not set; names the one slot to wake
//            several   not set; one thread has it in several armed sets, and a setter searches the table
#pragma once

#include <latchkey/detail/wait/block.hpp>

namespace latchkey {

template <class Platform>
class BasicLatch {
 public:
  class IsSet;

  constexpr BasicLatch() noexcept = default;
  BasicLatch(const BasicLatch&) = delete;
  BasicLatch& operator=(const BasicLatch&) = delete;

  // It writes even when the Latch is set, or a reset() could clear it without seeing this caller's work.
  void set() noexcept {
    const std::uint64_t was = word_.exchange(kSet, std::memory_order_acq_rel);
    if (was > kSet) wake(this, Word::from(was));
  }

  void reset() noexcept { word_.fetch_and(~kSet, std::memory_order_acquire); }

  [[nodiscard]] bool is_set() const noexcept { return word_.load(std::memory_order_acquire) == kSet; }

  void wait() { wait_within({}); }

  // The timed and stoppable forms return is_set().

  bool wait(const typename Platform::StopToken& stop) { return wait_within({.stop = &stop}); }

  bool wait_for(const Duration auto& timeout) {
    return is_set() || detail::block<Platform>(IsSet(*this), {detail::deadline_after<Platform>(timeout)});
  }

  bool wait_until(const TimePoint auto& time) {
    return detail::wait_until<Platform>(time, [this](detail::Deadline at) { return wait_within({at}); });
  }

  // Common mistakes. The compiler quotes the line.
  explicit BasicLatch(std::ptrdiff_t) = delete;  // This is a flag, not std::latch: it does not count.
  bool wait_for(std::integral auto) = delete;  // A timeout needs a unit, as in std::chrono::milliseconds(n).

 private:
  using Table = detail::Table<Platform>;
  using Waiter = detail::Waiter<Platform>;

  struct Word {
    std::uint64_t set : 1 = 0;
    std::uint64_t several : 1 = 0;
    std::uint64_t slot : detail::kSlotIndexBits = 0;
    std::uint64_t tag : detail::kTagBits = 0;
    std::uint64_t member : detail::kMemberIdBits = 0;

    static Word from(std::uint64_t bits) noexcept { return std::bit_cast<Word>(bits); }
    [[nodiscard]] std::uint64_t bits() const noexcept { return std::bit_cast<std::uint64_t>(*this); }
  };
  static constexpr std::uint64_t kSet = 1;

  static Word naming(const Waiter& waiter) noexcept {
    return {.slot = waiter.index() & ((1U << detail::kSlotIndexBits) - 1),
            .tag = waiter.table().tag & ((1U << detail::kTagBits) - 1),
            .member = waiter.table().self & ((1U << detail::kMemberIdBits) - 1)};
  }

  bool wait_within(const detail::Limits<Platform>& limits) {
    return is_set() || detail::block(IsSet(*this), limits);
  }

  // `latch` may be gone, and something else mapped in its place: it serves only as a name.
  [[gnu::noinline]] static void wake(const void* latch, Word was) noexcept {
    using Runtime = detail::Runtime<Platform>;
    const Table& table = was.tag == detail::kRegionTag ? Runtime::table_of(latch) : Runtime::own_table();
    if (table.is_forked_copy(latch, was.tag, was.member)) return;
    if (!was.several) return table.wake(table.slot(was.slot).sleeper.load(std::memory_order_relaxed));
    table.wake_those_at(table.id_of(latch));
  }

  void arm(Waiter& waiter) {
    const Table& table = waiter.table();
    waiter.stand_at(table.id_of(this));
    waiter.slot().thread.store(detail::Runtime<Platform>::thread_id(), std::memory_order_relaxed);
    for (std::uint64_t seen = 0; seen != naming(waiter).bits();) {
      // No setter knows of this waiter, so it must not sleep if another thread resets before it looks.
      if (seen == kSet) return table.wake(waiter.sleeper());
      Word word = naming(waiter);
      word.several = seen != 0 && has_waiter(table, Word::from(seen));
      if (word_.compare_exchange_strong(seen, word.bits(), std::memory_order_release,
                                        std::memory_order_acquire)) {
        return;
      }
    }
  }

  // Whether the word names a waiter that must still be woken.
  [[nodiscard]] bool has_waiter(const Table& table, Word word) const {
    if (table.is_forked_copy(this, word.tag, word.member)) return false;
    if (word.several) return true;
    if (!table.is_alive(word.member)) return false;
    const auto thread = table.slot(word.slot).thread.load(std::memory_order_relaxed);
    if (word.member == table.self && thread == detail::Runtime<Platform>::thread_id()) return true;
    detail::misuse("two threads wait on one Latch at once; use a ConditionVariable or a Watermark for that");
  }

  void disarm(const Waiter& waiter) noexcept {
    std::uint64_t mine = naming(waiter).bits();
    if (word_.load(std::memory_order_relaxed) != mine) return;
    word_.compare_exchange_strong(mine, 0, std::memory_order_relaxed);
  }

  typename Platform::template Atomic<std::uint64_t> word_{0};
};

// A Latch as a Waitable. WaitSet and wait_any make one themselves when they are given a Latch.
template <class Platform>
class BasicLatch<Platform>::IsSet final : public BasicWaitable<Platform> {
 public:
  explicit IsSet(BasicLatch& latch) noexcept : latch_(&latch) {}

  [[nodiscard]] bool ready() override { return latch_->is_set(); }
  [[nodiscard]] detail::WaitSubject subject() const noexcept override { return {WaitKind::latch, latch_}; }
  void arm(Waiter& waiter) override { latch_->arm(waiter); }
  void disarm(Waiter& waiter) noexcept override { latch_->disarm(waiter); }

 private:
  BasicLatch* latch_;
};

using Latch = BasicLatch<Platform>;

}  // namespace latchkey
