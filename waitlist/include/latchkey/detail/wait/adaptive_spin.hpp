// Patience: what a waiter tries before it sleeps. A sleep costs both sides microseconds, and each of these
// is cheaper somewhere and ruinous elsewhere, so each is tried only while it keeps paying (see habits.hpp).
//
//   spin        a microsecond or two   when the waker runs on another core
//   yield       tens of microseconds   when it needs this core, or many waiters share it
//   long spin   the same               in place of yielding, while other work makes that slow
//   nap         about 100 µs           when the waker publishes far faster than this thread can be woken
#pragma once

#include <latchkey/detail/os/backoff.hpp>
#include <latchkey/detail/wait/spin_history.hpp>

#include <utility>

namespace latchkey::detail {

class Patience {
 public:
  explicit Patience(const void* object) noexcept : habit_(Habits::of_this_thread().about(object)) {}
  Patience(const Patience&) = delete;
  Patience& operator=(const Patience&) = delete;

  ~Patience() {
    if (gave_up_at_ == 0) return;
    habit_.last = read_clock() - gave_up_at_ > kLongSleep ? Ending::long_sleep : Ending::short_sleep;
  }

  // Returns whether ready() came true. progress() gives another number whenever the waker has published.
  template <class Ready, class Progress>
  bool linger(Ready ready, Deadline deadline, Progress progress) {
    if (deadline.at == kAlready.at) return false;
    bool found = false;
    if (habit_.spin.take_turn()) {
      found = spin(ready, kSpins);
      habit_.spin.record(found);
    }
    if (!found) found = keep_trying(ready, deadline, progress);
    if (found) habit_.last = Ending::caught;
    return found;
  }

  // Call after a sleep that ended well. `outpaced` says whether the waker has since published about a
  // thousand times, in which case waking this thread may only be slowing it down.
  template <class Outpaced>
  void after_sleep(Outpaced outpaced) {
    if (outpaced() && habit_.nap.take_turn()) habit_.naps_left = 1;
  }

 private:
  static constexpr int kSpins = 64;
  // To catch a wake later than this uses much more CPU than sleeping would have.
  static constexpr Nanos kWorthwhile = 25 * kMicrosecond;
  // Long enough for a sleeping partner to wake and answer, so that two threads can stop sleeping together.
  static constexpr Nanos kPartnerWakes = 60 * kMicrosecond;
  // About a context switch. The rest of a longer step was other threads' time.
  static constexpr Nanos kOwnShare = 1500;
  static constexpr Nanos kLongSleep = 150 * kMicrosecond;
  static constexpr Nanos kTimeSlices = 10 * kMillisecond;
  static constexpr Nanos kNap = 100 * kMicrosecond;
  static constexpr int kNaps = 64;

  template <class Ready>
  static bool spin(Ready& ready, int times) {
    for (int i = 0; i < times; ++i) {
      relax();
      if (ready()) return true;
    }
    return false;
  }

  template <class Ready, class Progress>
  bool keep_trying(Ready& ready, Deadline deadline, Progress& progress) {
    Nanos now = read_clock();
    const Nanos left = deadline.never() ? kForever : deadline.at - read_clock(deadline.clock);
    if (left < kPartnerWakes) return false;
    const bool has_time = left > kTimeSlices;  // A yield or a nap may give the core away for that long.
    if (has_time && habit_.naps_left > 0) {
      if (nap(ready, progress)) return true;
    } else if (has_time && !Habits::of_this_thread().yield_ban.holds(now)) {
      if (habit_.yield.take_turn() && persist(habit_.yield, now, [&] { return yield(ready, now); }))
        return true;
    } else if (habit_.last != Ending::long_sleep && habit_.long_spin.take_turn()) {
      if (persist(habit_.long_spin, now, [&] { return spin_on(ready, now); })) return true;
    }
    gave_up_at_ = now;
    return false;
  }

  enum class Step : std::uint8_t { found, again, give_up };

  // Takes steps, each of which moves `now` on, until this thread has used its budget.
  template <class TakeStep>
  bool persist(Tactic& tactic, const Nanos& now, TakeStep take_step) {
    const Nanos budget = habit_.last == Ending::short_sleep ? kPartnerWakes : kWorthwhile;
    Step step = Step::again;
    Nanos spent = 0;
    while (step == Step::again && spent < budget) {
      const Nanos before = now;
      step = take_step();
      spent += now - before < kOwnShare ? now - before : kOwnShare;
    }
    tactic.record(step == Step::found && spent <= kWorthwhile);
    return step == Step::found;
  }

  template <class Ready>
  static Step spin_on(Ready& ready, Nanos& now) {
    if (spin(ready, 16)) return Step::found;
    now = read_clock();
    return Step::again;
  }

  template <class Ready>
  Step yield(Ready& ready, Nanos& now) {
    YieldBan& ban = Habits::of_this_thread().yield_ban;
    ::syscall(SYS_sched_yield);
    const Nanos before = std::exchange(now, read_clock());
    ban.record(before, now);
    // Where others wait for the core, even a spin that succeeds has held them up.
    const bool alone = now - before < kOwnShare;
    if (!alone) habit_.spin.record(false);
    if (ready()) return Step::found;
    // A wait that has been long is worth yielding for only as one of a crowd that shares the core.
    return ban.holds(now) || (alone && habit_.last == Ending::long_sleep) ? Step::give_up : Step::again;
  }

  // Naps go on only while the waker shows that it needs no answer, by publishing right through a double one.
  template <class Ready, class Progress>
  bool nap(Ready& ready, Progress& progress) {
    sleep_briefly(kNap);
    if (--habit_.naps_left == 0) {
      const std::uint64_t before = progress();
      sleep_briefly(kNap);
      const bool streaming = progress() != before;
      habit_.nap.record(streaming);
      if (streaming) habit_.naps_left = kNaps;
    }
    if (ready()) return true;
    habit_.naps_left = 0;
    return false;
  }

  Habit& habit_;
  Nanos gave_up_at_ = 0;
};

}  // namespace latchkey::detail
