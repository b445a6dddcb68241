#pragma once

#include <latchkey/condition_variable.hpp>
#include <latchkey/latch.hpp>
#include <latchkey/watermark.hpp>

namespace bench {

// With an alignment of 64, the variable is not on the cache line that its waiters poll.
template <std::size_t kAlignment>
struct AlignedCvChannel {
  std::atomic<std::uint64_t> value{0};
  alignas(kAlignment) latchkey::ConditionVariable changed;

  void publish(std::uint64_t next) {
    value.store(next, std::memory_order_release);
    changed.notify_all();
  }
  std::uint64_t await(std::uint64_t target) {
    std::uint64_t seen = 0;
    changed.wait([&] { return (seen = value.load(std::memory_order_acquire)) >= target; });
    return seen;
  }
};

using CvChannel = AlignedCvChannel<8>;

struct WatermarkChannel {
  latchkey::Watermark mark;

  void publish(std::uint64_t next) { mark.advance_exclusive(next); }
  std::uint64_t await(std::uint64_t target) {
    std::ignore = mark.wait(target);
    return mark.value();
  }
};

struct LatchChannel {
  std::atomic<std::uint64_t> value{0};
  latchkey::Latch latch;

  void publish(std::uint64_t next) {
    value.store(next, std::memory_order_release);
    latch.set();
  }
  std::uint64_t await(std::uint64_t target) {
    return await(target, [this] { latch.wait(); });
  }
  std::uint64_t await(std::uint64_t target, auto wait_for_latch) {
    for (;;) {
      if (const std::uint64_t seen = value.load(std::memory_order_acquire); seen >= target) return seen;
      wait_for_latch();
      latch.reset();
    }
  }
};

}  // namespace bench
