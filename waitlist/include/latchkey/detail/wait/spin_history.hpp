// What a thread has learnt about waiting. Patience acts on it. None of it bears on correctness.
#pragma once

#include <latchkey/detail/os/deadline.hpp>

#include <array>

namespace latchkey::detail {

// A way of waiting that may or may not pay. After each loss in a row it sits out twice as many waits.
class Tactic {
 public:
  constexpr explicit Tactic(int first_rest = 0) noexcept : rest_(first_rest) {}

  // Whether to try it in this wait.
  [[nodiscard]] bool take_turn() noexcept {
    if (rest_ == 0) return true;
    --rest_;
    return false;
  }

  void record(bool won) noexcept {
    if (won) {
      losses_ /= 2;
      return;
    }
    rest_ = (1 << losses_) - 1;
    if (losses_ < kMostLosses) ++losses_;
  }

 private:
  static constexpr int kMostLosses = 8;

  int rest_;
  int losses_ = 0;
};

enum class Ending : std::uint8_t { caught, short_sleep, long_sleep };

// About one object.
struct Habit {
  Tactic spin;
  Tactic yield{2};  // A thread that waits only once or twice should not risk a time slice.
  Tactic long_spin;
  Tactic nap;
  int naps_left = 0;
  Ending last = Ending::long_sleep;
};

// A yield hands the core to whoever is runnable. If that is a thread that never waits, it is gone for a whole
// time slice. One slow yield may be a hiccup; a second soon after bans yielding for a while.
class YieldBan {
 public:
  [[nodiscard]] bool holds(Nanos now) const noexcept { return now < until_; }

  void record(Nanos start, Nanos end) noexcept {
    if (end - start < kSlow) {
      if (++quick_since_ >= kForgiven) next_length_ = 0;
      return;
    }
    until_ = end + next_length_;
    next_length_ = next_length_ == 0 ? kFirst : kLater;
    quick_since_ = 0;
  }

 private:
  static constexpr Nanos kSlow = 700 * kMicrosecond;
  static constexpr unsigned kForgiven = 32;
  static constexpr Nanos kFirst = 50 * kMillisecond;
  static constexpr Nanos kLater = kSecond;

  Nanos until_ = 0;
  Nanos next_length_ = 0;
  unsigned quick_since_ = 0;
};

struct Habits {
  // Objects share these by a hash of their address, which at worst costs speed.
  std::array<Habit, 8> by_object;
  YieldBan yield_ban;

  static Habits& of_this_thread() noexcept {
    static constinit thread_local Habits habits;
    return habits;
  }

  Habit& about(const void* object) noexcept {
    return by_object[reinterpret_cast<std::uintptr_t>(object) * 0x9E3779B97F4A7C15 >> 61];
  }
};

}  // namespace latchkey::detail
