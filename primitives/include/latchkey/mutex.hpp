// Mutex: an eight-byte lock whose waiters sleep, with the calls of std::timed_mutex.
//
//   latchkey::Mutex mutex;
//   std::scoped_lock guard(mutex);
//
// A running thread may overtake the sleepers, but the one that has waited longest is served next once it has
// waited about a millisecond. It may be destroyed as soon as it has been unlocked, even while that call has
// not returned. It is not recursive.
//
// In a Region it records its holder. If that member has died, each call here that would take it throws a
// std::system_error with std::errc::owner_dead instead, until Region::lock() has taken it over.
//
// Locking is one read-modify-write. So is unlocking at first, in a Region, and while others wait. After a run
// of unlocks that woke nobody the Mutex drops that fence, and unlocking is a plain store. The next waiter
// pays: it raises the fence again, counts that in the table, and issues the heavy fence. An unlock that has
// missed the change may overwrite it. Then either the waiter sees that store, or the unlock sees the count.
#pragma once

#include <latchkey/detail/lock/lock_sanitizer.hpp>
#include <latchkey/detail/lock/lock_word.hpp>
#include <latchkey/detail/queue/fence_gate.hpp>
#include <latchkey/lock_guard.hpp>

namespace latchkey {

template <class Platform>
class LATCHKEY_ANALYSIS(capability("mutex")) BasicMutex {
  using StopToken = typename Platform::StopToken;

 public:
  constexpr BasicMutex() noexcept = default;
  BasicMutex(const BasicMutex&) = delete;
  BasicMutex& operator=(const BasicMutex&) = delete;

  [[gnu::always_inline]] void lock() LATCHKEY_ACQUIRES() { lock_within(); }

  // The rest return whether they took it.

  [[nodiscard]] bool try_lock() LATCHKEY_TRIES() { return lock_within(detail::kAlready); }
  [[nodiscard]] bool try_lock_for(const Duration auto& timeout) LATCHKEY_TRIES() {
    return lock_within(timeout);
  }
  [[nodiscard]] bool try_lock_until(const TimePoint auto& time) LATCHKEY_TRIES() { return lock_within(time); }
  [[nodiscard]] bool lock(const StopToken& stop) LATCHKEY_TRIES() { return lock_within(&stop); }

  [[nodiscard]] bool try_lock_for(const StopToken& stop, const Duration auto& timeout) LATCHKEY_TRIES() {
    return lock_within(timeout, &stop);
  }

  [[nodiscard]] bool try_lock_until(const StopToken& stop, const TimePoint auto& time) LATCHKEY_TRIES() {
    return lock_within(time, &stop);
  }

  [[gnu::always_inline]] void unlock() noexcept LATCHKEY_RELEASES() {
    detail::tell_unlocking(this, detail::WaitMode::exclusive);
    release();
  }

 private:
  friend detail::LockAccess;
  using Word = detail::LockWord;
  using Runtime = detail::Runtime<Platform>;
  using Table = detail::Table<Platform>;
  class Locking;

  [[nodiscard, gnu::always_inline]] Word peek() const noexcept {
    return Word::from(word_.load(std::memory_order_relaxed));
  }

  [[gnu::always_inline]] bool lock_within(const auto&... until) {
    // Only a Mutex outside a Region drops its fence.
    const Word seen = peek();
    const bool is_private = seen.unfenced_unlock || !Runtime::may_be_in_region(this);
    const bool taken = (seen.is_open() && is_private && try_set_held()) || lock_slowly(until...);
    if (taken) detail::tell_locked(this, detail::WaitMode::exclusive, /*may_give_up=*/sizeof...(until) != 0);
    return taken;
  }

  // Cheaper than a compare-and-swap. If the Mutex has just been reserved, it overtakes that waiter once more.
  [[gnu::always_inline]] bool try_set_held() noexcept {
    constexpr std::uint64_t kHeld = std::uint64_t{1} << detail::kMemberIdBits;
    return (word_.fetch_or(kHeld, std::memory_order_acquire) & kHeld) == 0;
  }

  [[gnu::noinline]] bool lock_slowly(const auto&... until) {
    return take(Runtime::region_of(this), /*take_over=*/false, until...) == detail::LockOutcome::taken;
  }

  [[gnu::always_inline]] detail::LockOutcome take(const Table* region, bool take_over, const auto&... until) {
    const Word seen = peek();
    if (seen.is_open() && try_replace(word_, seen, seen.taken_by(member_in(region))))
      return detail::LockOutcome::taken;
    return detail::block_for_lock<Platform, Locking>(word_, take_over, until...);
  }

  [[gnu::always_inline]] void release(bool keep_mark = false) noexcept {
    const auto& raises = Runtime::own_table().fences_raised;
    const std::uint32_t raises_before = raises.load(std::memory_order_acquire);
    const Word seen = peek();
    if (!seen.unfenced_unlock || !seen.held) return release_fenced(seen, keep_mark);
    word_.store(bits_in(seen.without({.held = true})), std::memory_order_release);
    Platform::light_fence();  // Partner: the heavy fence in Locking::enqueue().
    if (raises.load(std::memory_order_relaxed) != raises_before) [[unlikely]]
      wake_after_store(&word_);
  }

  // A waiter that found the fence raised has issued no heavy fence. Only the bucket's lock orders the store
  // against that one, so this takes it even if nobody seems to be queued.
  [[gnu::noinline]] static void wake_after_store(const void* name) noexcept {
    detail::Bucket<Platform>::wake_all(Runtime::own_table(), name);
  }

  [[gnu::noinline]] void release_fenced(Word seen, bool keep_mark) noexcept {
    if (seen.streak == Platform::kFirstIdleNotifies && seen.value == 0) return release_and_drop_fence();
    detail::release_quickly<Platform>(word_, seen, [keep_mark](Word word, bool in_region) {
      return in_region ? word.marked_if(keep_mark) : word.plus({.streak = 1});
    });
  }

  [[gnu::noinline]] void release_and_drop_fence() noexcept {
    const bool can_fence = Runtime::own_table().can_fence.load(std::memory_order_relaxed);
    detail::release_lock<Platform>(word_, [can_fence](Word word, bool /*in_region*/) {
      return can_fence && !word.must_wake ? word.with({.unfenced_unlock = true}) : word.plus({.streak = 1});
    });
  }

  [[nodiscard]] bool is_inherited() const noexcept { return detail::is_inherited<Platform>(word_); }

  detail::LockAtomic<Platform> word_{0};
};

template <class Platform>
class BasicMutex<Platform>::Locking final : public detail::LockWait<Platform> {
 public:
  Locking(detail::LockAtomic<Platform>& word, bool take_over) noexcept
      : detail::LockWait<Platform>(word, detail::WaitMode::exclusive, take_over) {}

  // A coroutine comes here first, so this has a fast path too.
  [[nodiscard]] bool try_complete() override {
    if (!this->in_line() && this->region() == nullptr) {
      const Word seen = Word::from(this->atomic().load(std::memory_order_relaxed));
      if (seen.is_open() && try_replace(this->atomic(), seen, seen.taken_by(0))) return true;
    }
    return this->try_hold().has_value();
  }

  [[nodiscard]] detail::WaitSubject subject() const noexcept override {
    return {WaitKind::lock, &this->atomic()};
  }

 private:
  void enqueue(detail::Waiter<Platform>& waiter) override {
    const auto raise_fence = [](Word word) {
      word.unfenced_unlock = false;
      // This starts the count further back, which bounds how often the heavy fence is needed.
      word.streak = static_cast<unsigned>(Platform::kFirstIdleNotifies - Platform::kIdleNotifies) &
                    detail::kLongestStreak;
      return word;
    };
    Table& table = waiter.table();
    // Each further round finds out whether an unlock has overwritten the last.
    while (this->join_line(waiter, raise_fence).unfenced_unlock) {
      table.fences_raised.fetch_add(1, std::memory_order_release);
      detail::try_heavy_fence(table);  // Partner: the light fence in release().
    }
    if (!table.shared()) waiter.look_again_after(table.header->unfenced_at.load(std::memory_order_relaxed));
  }

  void cancel(const detail::Waiter<Platform>& waiter, bool /*used_wake*/) noexcept override {
    this->leave_line(waiter, /*takes_all=*/true);
  }
};

using Mutex = BasicMutex<Platform>;

}  // namespace latchkey
