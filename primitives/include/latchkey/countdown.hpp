// Countdown: a count that only falls, and the threads that wait for it to reach zero. The calls of
// std::latch.
//
//   latchkey::Countdown left{8};
//   left.count_down();      // each of eight workers
//   left.wait();            // sees what all of them wrote, and may then destroy it
//
// count_down never waits or allocates, keeps errno, and is safe in a signal handler. The Countdown may be
// destroyed once every wait has returned, even while the last count_down has not.
//
// Its word is twice the count, plus one once anyone has queued in its Bucket.
#pragma once

#include <latchkey/detail/counting/word_watch.hpp>

namespace latchkey {

template <class Platform>
class BasicCountdown {
  using StopToken = typename Platform::StopToken;

 public:
  class Done;

  [[nodiscard]] static constexpr std::ptrdiff_t max() noexcept { return PTRDIFF_MAX / kOne; }

  constexpr BasicCountdown() noexcept = default;
  constexpr explicit BasicCountdown(std::ptrdiff_t count) : word_(static_cast<std::uint64_t>(count) * kOne) {
    if (count < 0 || count > max()) detail::misuse("a Countdown's count must be from 0 to max()");
  }
  BasicCountdown(const BasicCountdown&) = delete;
  BasicCountdown& operator=(const BasicCountdown&) = delete;

  [[nodiscard]] std::ptrdiff_t value() const noexcept {
    return count_in(word_.load(std::memory_order_acquire));
  }

  void count_down(std::ptrdiff_t count = 1) noexcept {
    // Other processes may outlive this one. Only a count of one can go below zero and mislead nobody.
    if (count != 1 && !can_fall_by(count)) detail::die(kBadCount);
    const void* name = this;
    const std::uint64_t was =
        word_.fetch_sub(static_cast<std::uint64_t>(count) * kOne, std::memory_order_acq_rel);
    if (count_in(was) < count) detail::die(kBadCount);
    if (count_in(was) == count && (was & kHasWaiters) != 0) detail::Bucket<Platform>::wake(name);
  }

  void arrive_and_wait(std::ptrdiff_t count = 1) {
    if (!can_fall_by(count)) detail::misuse(kBadCount);
    count_down(count);
    wait();
  }

  void wait() const { wait_within(); }

  // Each returns whether the count has reached zero.

  [[nodiscard]] bool try_wait() const noexcept { return value() == 0; }
  [[nodiscard]] bool wait_for(const Duration auto& timeout) const { return wait_within(timeout); }
  [[nodiscard]] bool wait_until(const TimePoint auto& time) const { return wait_within(time); }
  [[nodiscard]] bool wait(const StopToken& stop) const { return wait_within(&stop); }

  [[nodiscard]] bool wait_for(const StopToken& stop, const Duration auto& timeout) const {
    return wait_within(timeout, &stop);
  }

  [[nodiscard]] bool wait_until(const StopToken& stop, const TimePoint auto& time) const {
    return wait_within(time, &stop);
  }

  // A source for a WaitSet or wait_any, ready once the count has reached zero.
  [[nodiscard]] Done done() const noexcept { return Done(*this); }

  // Common mistakes. The compiler quotes the line.
  bool wait_for(const TimePoint auto&) const = delete;   // A time point goes with wait_until.
  bool wait_until(const Duration auto&) const = delete;  // A duration goes with wait_for.

 private:
  static constexpr std::uint64_t kHasWaiters = 1;
  static constexpr unsigned kOne = 2;
  static constexpr std::string_view kBadCount =
      "a Countdown was counted down by a negative number, or below zero";

  static std::ptrdiff_t count_in(std::uint64_t word) noexcept {
    return std::max<std::ptrdiff_t>(static_cast<std::ptrdiff_t>(word), 0) / kOne;
  }

  [[nodiscard]] bool can_fall_by(std::ptrdiff_t count) const noexcept {
    return count >= 0 && count <= value();
  }

  bool wait_within(const auto&... until) const {
    return try_wait() || detail::block(done(), detail::Until<Platform>(until...));
  }

  mutable typename Platform::template Atomic<std::uint64_t> word_{0};
};

template <class Platform>
class BasicCountdown<Platform>::Done final : public detail::WordWatch<Platform> {
 public:
  [[nodiscard]] bool try_complete() override {
    return count_in(this->word().load(std::memory_order_acquire)) == 0;
  }
  [[nodiscard]] detail::WaitSubject subject() const noexcept override {
    return {WaitKind::countdown, &this->word()};
  }

 private:
  friend BasicCountdown;
  explicit Done(const BasicCountdown& countdown) noexcept
      : detail::WordWatch<Platform>(countdown.word_, kHasWaiters) {}
};

using Countdown = BasicCountdown<Platform>;

}  // namespace latchkey
