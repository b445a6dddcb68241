// What AdaptiveSpin has learnt from earlier waits. None of it bears on correctness.
#pragma once

#include <latchkey/detail/os/deadline.hpp>
#include <latchkey/detail/util/hash_address.hpp>

#include <array>
#include <atomic>

namespace latchkey::detail {

// A way of waiting that may or may not pay. After each failure in a row it sits out twice as many waits.
class Strategy {
 public:
  // Whether to try it in this wait.
  [[nodiscard]] bool take_turn() noexcept {
    if (rest_ == 0) return true;
    --rest_;
    return false;
  }

  void record(bool paid) noexcept {
    if (!paid) rest_ = (1 << failures_) - 1;
    failures_ = paid ? failures_ / 2 : std::min(failures_ + 1, kMostFailures);
  }

 private:
  static constexpr int kMostFailures = 8;

  int rest_ = 0;
  int failures_ = 0;
};

// A yield hands the core to whoever is runnable. If that is a thread that never waits, the wake comes a time
// slice late. So each slow yield must be followed by hundreds of waits with none, and so must the start of
// the program. One ban serves the whole process, since a new thread has no history of its own.
class alignas(64) YieldBan {
 public:
  // Counts one wait towards its end.
  [[nodiscard]] bool holds(Nanos now) noexcept {
    if (waits_left_.load(std::memory_order_relaxed) <= 0) return now < until_.load(std::memory_order_relaxed);
    waits_left_.fetch_sub(1, std::memory_order_relaxed);
    return true;
  }

  // Returns whether the yield was slow. One may be a hiccup, but a second soon after bans yields for a while.
  bool record(Nanos start, Nanos end) noexcept {
    if (end - start < kSlow) return false;
    const Nanos until = until_.load(std::memory_order_relaxed);
    if (start < until) return true;  // Another thread has met the same delay.
    const Nanos last = length_.load(std::memory_order_relaxed);
    const Nanos length = start - until > kSoon ? 0 : last == 0 ? kFirstLength : kLaterLength;
    length_.store(length, std::memory_order_relaxed);
    until_.store(end + length, std::memory_order_relaxed);
    waits_left_.store(kWaits, std::memory_order_relaxed);
    return true;
  }

 private:
  static constexpr Nanos kSlow = 700 * kMicrosecond;
  static constexpr Nanos kSoon = 20 * kMillisecond;
  static constexpr Nanos kFirstLength = 50 * kMillisecond;
  static constexpr Nanos kLaterLength = kSecond;
  static constexpr int kWaits = 256;

  std::atomic<int> waits_left_{kWaits};
  std::atomic<Nanos> until_{0};
  std::atomic<Nanos> length_{0};
};

// One thread's.
struct SpinHistory {
  struct OfObject {
    Strategy spin;
    Strategy yield;
    Strategy long_spin;
    Nanos last_park = kForever;  // How long the last wait was parked. Zero if it was not.
  };

  // Objects share these by a hash of their address, which at worst costs speed.
  OfObject& of(const void* object) noexcept { return by_object[hash_address(object, /*bits=*/3)]; }

  std::array<OfObject, 8> by_object;
  bool has_normal_priority = false;
  Nanos priority_known_until = 0;
};

}  // namespace latchkey::detail
