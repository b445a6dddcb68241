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
// The word:  zero    not set
//            one     set; a setter swaps this in, and then wakes whoever the old word named
//            other   not set; names the last slot to watch it, which links to the one before
//
// A waiter that leaves does not touch the Latch, so the slot that it names may have stopped watching.
#pragma once

#include <latchkey/detail/wait/block.hpp>
#include <latchkey/detail/wait/mistakes.hpp>

namespace latchkey {

template <class Platform>
class BasicLatch {
  using StopToken = typename Platform::StopToken;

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

  void wait() { wait_within(); }

  // The timed and stoppable forms return is_set().

  [[nodiscard]] bool wait(const StopToken& stop) { return wait_within(&stop); }
  [[nodiscard]] bool wait_for(const Duration auto& timeout) { return wait_within(timeout); }
  [[nodiscard]] bool wait_until(const TimePoint auto& time) { return wait_within(time); }

  [[nodiscard]] bool wait_for(const StopToken& stop, const Duration auto& timeout) {
    return wait_within(timeout, &stop);
  }

  [[nodiscard]] bool wait_until(const StopToken& stop, const TimePoint auto& time) {
    return wait_within(time, &stop);
  }

  // Common mistakes. The compiler quotes the line.
  explicit BasicLatch(std::ptrdiff_t) = delete;  // This is a flag, not std::latch: it does not count.
  bool wait_for(std::integral auto) = delete;  // A timeout needs a unit, as in std::chrono::milliseconds(n).
  template <class... Arguments>
    requires detail::HasTimePoint<Arguments...>
  bool wait_for(Arguments&&...) = delete;  // A time point goes with wait_until.
  template <class... Arguments>
    requires detail::HasDuration<Arguments...>
  bool wait_until(Arguments&&...) = delete;  // A duration goes with wait_for.

 private:
  using Runtime = detail::Runtime<Platform>;
  using Table = detail::Table<Platform>;
  using Waiter = detail::Waiter<Platform>;

  struct Word {
    std::uint64_t set : 2 = 0;
    std::uint64_t slot : detail::kSlotIndexBits = 0;
    std::uint64_t member : detail::kMemberIdBits = 0;
    std::uint64_t tag : detail::kTagBits = 0;  // Never zero, so no pointer passes for a Word.

    static Word from(std::uint64_t bits) noexcept { return std::bit_cast<Word>(bits); }
    [[nodiscard]] std::uint64_t bits() const noexcept { return std::bit_cast<std::uint64_t>(*this); }
  };
  static constexpr std::uint64_t kSet = 1;

  bool wait_within(const auto&... until) {
    return is_set() || detail::block(IsSet(*this), detail::Until<Platform>(until...));
  }

  // Zero if the slot is in the parent of a fork.
  static detail::Link slot_named_by(Word word, const Table& table, const void* latch) noexcept {
    return table.is_forked_copy(latch, word.tag, word.member) ? 0 : static_cast<detail::Link>(word.slot) + 1;
  }

  // `latch` may be gone, and something else mapped in its place: it serves only as a name.
  [[gnu::noinline]] static void wake(const void* latch, Word was) noexcept {
    const auto wake_in = [&](const Table& table) {
      if (was.slot < table.capacity)
        wake_watchers(table, slot_named_by(was, table, latch), table.key_of(latch));
    };
    if (was.tag != detail::kRegionTag) return wake_in(Runtime::own_table());
    Runtime::with_region_of(latch, wake_in);
  }

  // Whoever takes the link out of a slot must wake the rest of the chain. That is the waker who ends the
  // slot's watch, or else its owner. A late waker may get a link of the slot's next wait, on another Latch.
  static void wake_watchers(const Table& table, detail::Link chain,
                            detail::WaitKey key = detail::kAnyKey) noexcept {
    detail::wake_now(table, [&](detail::WakeBatch<Platform>& batch) {
      while (chain != 0 && batch.add_if_watching(chain - 1, std::exchange(key, detail::kAnyKey))) {
        chain = take_link(table.slot(chain - 1));
      }
    });
  }

  static detail::Link take_link(detail::Slot<Platform>& slot) noexcept {
    if (slot.next_watcher.load(std::memory_order_relaxed) == 0) return 0;
    return slot.next_watcher.exchange(0, std::memory_order_acquire);
  }

  static void unwatch(const Waiter& waiter) noexcept {
    waiter.unwatch();
    if (const detail::Link rest = take_link(waiter.slot())) wake_watchers(waiter.table(), rest);
  }

  void watch(const Waiter& waiter) {
    const Table& table = waiter.table();
    const Word own{.slot = waiter.index() & ((1U << detail::kSlotIndexBits) - 1),
                   .member = table.self & ((1U << detail::kMemberIdBits) - 1),
                   .tag = table.tag & ((1U << detail::kTagBits) - 1)};
    unwatch(waiter);
    for (std::uint64_t seen = 0; seen != kSet;) {
      detail::Link earlier = seen != 0 ? slot_named_by(Word::from(seen), table, this) : 0;
      if (earlier == waiter.index() + 1) earlier = 0;
      if (earlier != 0) require_one_thread(table, earlier - 1);
      // The link comes first, so that whoever ends the watch finds it.
      waiter.slot().next_watcher.store(earlier, std::memory_order_release);
      waiter.watch(table.key_of(this));
      if (word_.compare_exchange_strong(seen, own.bits(), std::memory_order_release,
                                        std::memory_order_acquire))
        return;
    }
    // No setter knows of this waiter, so it must not park if another thread resets before it looks.
    wake_watchers(table, waiter.index() + 1);
  }

  void require_one_thread(const Table& table, detail::SlotIndex earlier) const {
    if (table.slot(earlier).state.load(std::memory_order_relaxed) != (table.key_of(this) | detail::kWatching))
      return;
    const std::uint64_t thread = table.waiting_thread(earlier);
    if (thread == 0 || thread == table.this_thread()) return;
    detail::misuse("two threads wait on one Latch at once; use a ConditionVariable or a Watermark for that");
  }

  typename Platform::template Atomic<std::uint64_t> word_{0};
};

// A Latch as a Waitable. WaitSet and wait_any make one themselves when they are given a Latch.
template <class Platform>
class BasicLatch<Platform>::IsSet final : public detail::Awaited<Platform> {
 public:
  explicit IsSet(BasicLatch& latch) noexcept : latch_(&latch) {}

  [[nodiscard]] bool try_complete() override {
    const std::uint64_t word = latch_->word_.load(std::memory_order_acquire);
    if (word > kSet && Word::from(word).tag == 0) {
      detail::misuse("a Latch has been destroyed or overwritten while it is waited for, or is in a WaitSet");
    }
    return word == kSet;
  }
  [[nodiscard]] detail::WaitSubject subject() const noexcept override { return {WaitKind::latch, latch_}; }

 private:
  void enqueue(Waiter& waiter) override { latch_->watch(waiter); }
  void cancel(const Waiter& waiter, bool /*used_wake*/) noexcept override { unwatch(waiter); }

  BasicLatch* latch_;
};

using Latch = BasicLatch<Platform>;

}  // namespace latchkey
