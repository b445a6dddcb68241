// Watermark: a 64-bit position that only grows, and the threads that wait for it to reach their targets.
//
//   latchkey::Watermark replayed;
//   replayed.advance(lsn);                      // the replayer, after every record
//   if (replayed.wait_for(1s, my_commit)) ...   // a reader
//
// It wakes only those whose target it has reached, and a waiter that returns true sees what was written
// before the advance that it saw. Below every target, advance_exclusive is soon plain loads and stores.
// Advancing and closing never wait or allocate, keep errno, and are safe in a signal handler.
//
// It is a FenceGate in front of a WaitQueue, whose tokens are the waiters' targets.
#pragma once

#include <latchkey/detail/queue/fence_gate.hpp>
#include <latchkey/detail/wait/block.hpp>
#include <latchkey/detail/wait/mistakes.hpp>

namespace latchkey {

template <class Platform>
class BasicWatermark {
  using StopToken = typename Platform::StopToken;

 public:
  class AtLeast;

  constexpr BasicWatermark() noexcept = default;
  constexpr explicit BasicWatermark(std::uint64_t start) noexcept : value_(start), ceiling_(start) {}
  BasicWatermark(const BasicWatermark&) = delete;
  BasicWatermark& operator=(const BasicWatermark&) = delete;
  ~BasicWatermark() { queue_.retire(Policy{this}, "a Watermark was destroyed while a thread waits on it"); }

  [[nodiscard]] std::uint64_t value() const noexcept { return value_.load(std::memory_order_acquire); }
  [[nodiscard]] bool closed() const noexcept { return closed_.load(std::memory_order_acquire) != 0; }

  // For any number of writers. It keeps the maximum, and says nothing about positions below it.
  void advance(std::uint64_t position) noexcept {
    if (ceiling_.load(std::memory_order_relaxed) != kUnknown)
      ceiling_.store(kUnknown, std::memory_order_relaxed);
    std::uint64_t seen = value_.load(std::memory_order_relaxed);
    do {
      if (!grows(seen, position)) return;
    } while (!value_.compare_exchange_strong(seen, position, std::memory_order_release,
                                             std::memory_order_relaxed));
    publish(position);
  }

  // The same for one writer at a time, with no read-modify-write.
  [[gnu::always_inline]] void advance_exclusive(std::uint64_t position) noexcept {
    if (position <= ceiling_.load(std::memory_order_relaxed)) [[unlikely]] {
      if (!grows(value_.load(std::memory_order_relaxed), position)) return;
    }
    ceiling_.store(position, std::memory_order_relaxed);
    value_.store(position, std::memory_order_release);
    publish(position);
  }

  // Ends every wait, now and later. Later advances do nothing, unless this call overlapped an
  // advance_exclusive(): then they may go on moving the value.
  void close() noexcept {
    ceiling_.store(kUnknown, std::memory_order_relaxed);
    closed_.store(UINT64_MAX, std::memory_order_release);
    notify();
  }

  // Each returns whether the target was reached.

  [[nodiscard]] bool wait(std::uint64_t target) { return value() >= target || block(target); }

  [[nodiscard]] bool wait_for(const Duration auto& timeout, std::uint64_t target) {
    return value() >= target || block(target, timeout);
  }

  [[nodiscard]] bool wait_until(const TimePoint auto& time, std::uint64_t target) {
    return value() >= target || block(target, time);
  }

  [[nodiscard]] bool wait(const StopToken& stop, std::uint64_t target) {
    return value() >= target || block(target, &stop);
  }

  [[nodiscard]] bool wait_for(const StopToken& stop, const Duration auto& timeout, std::uint64_t target) {
    return value() >= target || block(target, timeout, &stop);
  }

  [[nodiscard]] bool wait_until(const StopToken& stop, const TimePoint auto& time, std::uint64_t target) {
    return value() >= target || block(target, time, &stop);
  }

  // A source for a WaitSet or wait_any, ready once the target is reached or the Watermark is closed.
  [[nodiscard]] AtLeast at_least(std::uint64_t target) noexcept { return {*this, target}; }

  // Common mistakes. The compiler quotes the line.
  bool wait_for(std::uint64_t, auto) = delete;  // The timeout comes first, with a unit: wait_for(1s, target).
  template <class... Arguments>
    requires detail::HasTimePoint<Arguments...>
  bool wait_for(Arguments&&...) = delete;  // A time point goes with wait_until.
  template <class... Arguments>
    requires detail::HasDuration<Arguments...>
  bool wait_until(Arguments&&...) = delete;  // A duration goes with wait_for.

 private:
  using Queue = detail::WaitQueue<Platform>;
  using Waiter = detail::Waiter<Platform>;

  static constexpr std::uint64_t kUnknown = UINT64_MAX;

  struct Policy {
    using Order = detail::ByKey;

    void wake(auto& queue, unsigned /*count*/) const noexcept {
      const std::uint64_t reached =
          mark->value_.load(std::memory_order_relaxed) | mark->closed_.load(std::memory_order_relaxed);
      for (auto lowest = queue.first(); lowest && queue.token(*lowest) <= reached; lowest = queue.first()) {
        queue.dequeue(*lowest);
      }
    }

    const BasicWatermark* mark;
  };

  [[nodiscard]] bool grows(std::uint64_t from, std::uint64_t to) const noexcept {
    return to > (from | closed_.load(std::memory_order_relaxed));
  }

  [[gnu::always_inline]] void publish(std::uint64_t position) noexcept {
    if (!gate_.skips(position)) [[unlikely]]
      notify();
  }

  [[gnu::noinline]] void notify() noexcept {
    gate_.notify(queue_, Policy{this}, detail::kAll, [](std::uint64_t target) { return target; });
  }

  [[gnu::noinline]] bool block(std::uint64_t target, const auto&... until) {
    detail::block(at_least(target), detail::Until<Platform>(until...));
    return value() >= target;
  }

  typename Platform::template Atomic<std::uint64_t> value_{0};
  typename Platform::template Atomic<std::uint64_t> closed_{0};  // All ones once closed: above any position.
  // Waiters poll the two words above. A writer that never loads from their cache line never stalls for it.
  std::array<char, 56> apart_from_waiters_{};
  typename Platform::template Atomic<std::uint64_t> ceiling_{0};  // No less than the value.
  detail::FenceGate<Platform, std::uint64_t> gate_;
  Queue queue_;
  std::array<char, 24> apart_from_next_{};
};

template <class Platform>
class BasicWatermark<Platform>::AtLeast final : public detail::Awaited<Platform> {
 public:
  [[nodiscard]] bool try_complete() override { return mark_->value() >= target_ || mark_->closed(); }
  [[nodiscard]] detail::WaitSubject subject() const noexcept override {
    return {WaitKind::watermark, mark_, target_};
  }

  // Once it is ready: whether that is only because the Watermark was closed.
  friend bool fell_short(const AtLeast& source) noexcept { return source.mark_->value() < source.target_; }

 private:
  friend BasicWatermark;
  AtLeast(BasicWatermark& mark, std::uint64_t target) noexcept : mark_(&mark), target_(target) {}

  void enqueue(Waiter& waiter) override {
    mark_->queue_.enqueue(waiter.table(), waiter.index(), target_, Policy{mark_}, [&](auto& /*queue*/) {
      mark_->gate_.admit(waiter, target_, /*needs_fence=*/true);
    });
  }

  void cancel(const Waiter& waiter, bool used_wake) noexcept override {
    Queue::cancel(&mark_->queue_, waiter.table(), waiter.index(), Policy{mark_}, used_wake);
  }

  BasicWatermark* mark_;
  std::uint64_t target_;
};

using Watermark = BasicWatermark<Platform>;

}  // namespace latchkey
