// AdaptiveSpin: what a waiter tries before it parks. Parking costs both sides microseconds. Each of these is
// cheaper somewhere and ruinous elsewhere, so each is tried only while it keeps paying.
//
//   spin        a microsecond or two   when the waker runs on another core
//   yield       tens of microseconds   when it needs this core, or many waiters share it
//   long spin   the same               in place of yielding, while that is banned
//
// A thread of unusual priority only spins: the scheduler can make it pay hundreds of milliseconds for more.
#pragma once

#include <latchkey/detail/wait/spin_history.hpp>

#include <utility>

namespace latchkey::detail {

// Lives for one wait, and learns from how long that is parked. Tests pass a Machine with a clock of their
// own.
template <class Machine>
class AdaptiveSpin {
 public:
  explicit AdaptiveSpin(const void* object) noexcept : history_(Machine::history().of(object)) {}
  AdaptiveSpin(const AdaptiveSpin&) = delete;
  AdaptiveSpin& operator=(const AdaptiveSpin&) = delete;

  ~AdaptiveSpin() {
    if (gave_up_at_ != 0) history_.last_park = Machine::now(CLOCK_MONOTONIC) - gave_up_at_;
  }

  // Returns whether ready() came true.
  bool spin_before_park(auto ready, Deadline deadline) {
    if (deadline.at == kAlready.at || !Machine::may_spin()) return false;
    bool found = false;
    if (history_.spin.take_turn()) {
      found = spin(ready, kSpins);
      history_.spin.record(found);
    }
    if (!found) found = keep_trying(ready, time_left<Machine>(deadline));
    if (found) history_.last_park = 0;
    return found;
  }

  // For a lock. Each look takes its cache line from the holder, so the looks are further and further apart.
  bool back_off_before_park(auto ready) {
    if (!Machine::may_spin() || !history_.spin.take_turn()) return false;
    bool found = false;
    for (unsigned pauses = 4; pauses <= kLongestBackOff && !found; pauses *= 2) {
      Machine::relax(pauses);
      found = ready();
    }
    history_.spin.record(found);
    return found;
  }

 private:
  enum class Step : std::uint8_t { found, again, give_up };

  static constexpr int kSpins = 64;
  static constexpr unsigned kLongestBackOff = 256;
  // To catch a wake later than this uses much more CPU than parking would have.
  static constexpr Nanos kWorthwhile = 25 * kMicrosecond;
  // Long enough for a parked partner to wake and answer, so that two threads can stop parking together.
  static constexpr Nanos kPartnerWakes = 60 * kMicrosecond;
  // About a context switch. The rest of a longer step was other threads' time.
  static constexpr Nanos kOwnShare = 1500;
  static constexpr Nanos kShortPark = 150 * kMicrosecond;
  // A crowd that shares a core takes its turns within this time. Wakes that are rarer gain nothing by a
  // yield.
  static constexpr Nanos kLongPark = 2 * kMillisecond;
  static constexpr Nanos kTimeSlices = 10 * kMillisecond;
  static constexpr Nanos kPriorityLasts = 100 * kMicrosecond;

  static bool spin(auto& ready, int times) {
    for (int i = 0; i < times; ++i) {
      Machine::relax(1);
      if (ready()) return true;
    }
    return false;
  }

  static bool has_normal_priority(Nanos now) noexcept {
    SpinHistory& thread = Machine::history();
    if (now >= thread.priority_known_until) {
      thread.has_normal_priority = Machine::has_normal_priority();
      thread.priority_known_until = now + kPriorityLasts;
    }
    return thread.has_normal_priority;
  }

  bool keep_trying(auto& ready, Nanos left) {
    if (left < kPartnerWakes) return false;
    Nanos now = Machine::now(CLOCK_MONOTONIC);
    const auto persist = [&](Strategy& strategy, auto take_step) {
      if (!strategy.take_turn() || !has_normal_priority(now)) return false;
      const bool parked_briefly = history_.last_park != 0 && history_.last_park < kShortPark;
      Step step = Step::again;
      Nanos spent = 0;
      while (step == Step::again && spent < (parked_briefly ? kPartnerWakes : kWorthwhile)) {
        const Nanos before = now;
        step = take_step();
        spent += std::min(now - before, kOwnShare);
      }
      strategy.record(step == Step::found && spent <= kWorthwhile);
      return step == Step::found;
    };
    // A yield may give the core away for time slices.
    if (left > kTimeSlices && history_.last_park < kLongPark && !Machine::yield_ban().holds(now)) {
      if (persist(history_.yield, [&] { return yield(ready, now); })) return true;
    } else if (history_.last_park < kShortPark) {
      if (persist(history_.long_spin, [&] { return spin_on(ready, now); })) return true;
    }
    gave_up_at_ = now;
    return false;
  }

  // These two move `now` on.

  static Step spin_on(auto& ready, Nanos& now) {
    if (spin(ready, 16)) return Step::found;
    now = Machine::now(CLOCK_MONOTONIC);
    return Step::again;
  }

  Step yield(auto& ready, Nanos& now) {
    Machine::yield();
    const Nanos before = std::exchange(now, Machine::now(CLOCK_MONOTONIC));
    const bool slow = Machine::yield_ban().record(before, now);
    // Where others wait for the core, even a spin that succeeds has held them up.
    const bool alone = now - before < kOwnShare;
    if (!alone) history_.spin.record(false);
    if (ready()) return Step::found;
    // A wait that has been long is worth yielding for only as one of a crowd that shares the core.
    return slow || (alone && history_.last_park >= kShortPark) ? Step::give_up : Step::again;
  }

  SpinHistory::OfObject& history_;
  Nanos gave_up_at_ = 0;
};

}  // namespace latchkey::detail
