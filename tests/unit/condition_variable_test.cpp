// Each form of wait, and the rules that it shares with std::condition_variable_any.
#include <shared_mutex>

#include "common.hpp"

namespace latchkey::test {
namespace {

static_assert(sizeof(ConditionVariable) <= 32);
[[maybe_unused]] constinit ConditionVariable static_cv;

// The forms that take a predicate.
class CvForm : public testing::TestWithParam<int> {
 public:
  static constexpr std::array kNames{"wait",       "wait_for",   "wait_until",    "stop",
                                     "stop_for",   "stop_until", "lock",          "lock_for",
                                     "lock_until", "lock_stop",  "lock_stop_for", "lock_stop_until"};

 protected:
  static bool locked() { return GetParam() >= 6; }

  bool wait(std::chrono::nanoseconds timeout, const std::function<bool()>& predicate) {
    std::unique_lock lock(mutex, std::defer_lock);
    if (locked()) lock.lock();
    const detail::OnExit check([&] { EXPECT_EQ(lock.owns_lock(), locked()); });
    const auto ready = [&] {
      EXPECT_EQ(lock.owns_lock(), locked());
      return predicate();
    };
    const std::stop_token token = stop.get_token();
    const auto time = steady_clock::now() + timeout;
    // clang-format off
    switch (GetParam()) {
      case 0: cv.wait(ready); return true;
      case 1: return cv.wait_for(timeout, ready);
      case 2: return cv.wait_until(time, ready);
      case 3: return cv.wait(token, ready);
      case 4: return cv.wait_for(token, timeout, ready);
      case 5: return cv.wait_until(token, time, ready);
      case 6: cv.wait(lock, ready); return true;
      case 7: return cv.wait_for(lock, timeout, ready);
      case 8: return cv.wait_until(lock, time, ready);
      case 9: return cv.wait(lock, token, ready);
      case 10: return cv.wait_for(lock, token, timeout, ready);
      default: return cv.wait_until(lock, token, time, ready);
    }
    // clang-format on
  }

  void raise_flag() {
    const std::scoped_lock lock(mutex);
    flag.raise();
  }

  ConditionVariable cv;
  std::mutex mutex;
  std::stop_source stop;
  Flag flag;
};
class TimedCvForm : public CvForm {};
class StoppableCvForm : public CvForm {};

std::string form_name(const testing::TestParamInfo<int>& form) { return CvForm::kNames.at(form.param); }
INSTANTIATE_TEST_SUITE_P(, CvForm, testing::Range(0, 12), form_name);
INSTANTIATE_TEST_SUITE_P(, TimedCvForm, testing::Values(1, 2, 4, 5, 7, 8, 10, 11), form_name);
INSTANTIATE_TEST_SUITE_P(, StoppableCvForm, testing::Values(3, 4, 5, 9, 10, 11), form_name);

TEST_P(CvForm, ReturnsAtOnceOnATruePredicateThoughStoppedAndOutOfTime) {
  stop.request_stop();
  int looks = 0;
  EXPECT_TRUE(wait(-1s, [&] { return ++looks > 0; }));
  EXPECT_EQ(looks, 1);
}

TEST_P(CvForm, SleepsUntilANotifyFindsThePredicateTrue) {
  const Sleeper waiter([&] {
    const auto self = std::this_thread::get_id();
    bool was_true = false;
    EXPECT_TRUE(wait(kAges, [&] {
      EXPECT_EQ(std::this_thread::get_id(), self);
      EXPECT_FALSE(was_true);
      return was_true = flag.raised();
    }));
  });
  cv.notify_all();
  EXPECT_TRUE(waiter.falls_asleep());
  raise_flag();
  cv.notify_one();
}

TEST_P(CvForm, ThrowingPredicateLeavesNothingBehind) {
  const auto throw_once_queued = [] { return slots_in_use() == 0 ? false : throw std::range_error("mine"); };
  const Thread waiter(
      [&] { EXPECT_TRUE(throws<std::range_error>("mine", [&] { wait(kAges, throw_once_queued); })); });
  if (locked() && waiter.falls_asleep()) cv.notify_one();
  poll_until([&] { return waiter.done(); });
  EXPECT_EQ(slots_in_use(), 0U);
}

TEST_P(TimedCvForm, GivesUpNoEarlierThanAsked) {
  const auto start = steady_clock::now();
  EXPECT_FALSE(wait(2ms, never));
  EXPECT_GE(steady_clock::now() - start, 2ms);
}

TEST_P(TimedCvForm, LooksOnceMoreAtItsDeadline) {
  const auto deadline = steady_clock::now() + 2ms;
  EXPECT_TRUE(wait(2ms, [&] { return steady_clock::now() >= deadline; }));
}

TEST_P(StoppableCvForm, StopEndsItNowAndLater) {
  Sleeper waiter([&] { EXPECT_FALSE(wait(kAges, never)); });
  stop.request_stop();
  waiter.join();
  EXPECT_FALSE(wait(kAges, never));
}

TEST_P(StoppableCvForm, LooksOnceMoreWhenStopped) {
  const Sleeper waiter([&] { EXPECT_TRUE(wait(kAges, flag.predicate())); });
  raise_flag();
  stop.request_stop();
}

TEST_P(StoppableCvForm, LooksOnceMoreWhenTheStopComesDuringALook) {
  for (const int stopping_look : {1, 2}) {
    stop = {};
    int looks = 0;
    const Thread waiter([&] {
      EXPECT_TRUE(wait(kAges, [&] {
        if (++looks == stopping_look) stop.request_stop();
        return looks > stopping_look;
      }));
    });
    if (waiter.falls_asleep()) cv.notify_one();
  }
}

TEST(ConditionVariable, FormsWithoutAPredicateSayWhetherTheyWereNotified) {
  const auto cv = map_zeroed<ConditionVariable>();
  std::mutex mutex;
  const auto locked = [&](const std::function<std::cv_status(std::unique_lock<std::mutex>&)>& wait) {
    std::unique_lock lock(mutex);
    const std::cv_status status = wait(lock);
    EXPECT_TRUE(lock.owns_lock());
    return status == std::cv_status::no_timeout;
  };
  cv->notify_all();  // Not remembered.
  EXPECT_FALSE(locked([&](auto& lock) { return cv->wait_for(lock, 1ms); }));
  EXPECT_FALSE(locked([&](auto& lock) { return cv->wait_until(lock, system_clock::now() + 1ms); }));
  EXPECT_FALSE(locked([&](auto& lock) { return cv->wait_until(lock, SlowClock::now() - 1ms); }));

  const Sleeper plain(
      [&] { locked([&](auto& lock) { return cv->wait(lock), std::cv_status::no_timeout; }); });
  const Sleeper by_duration(
      [&] { EXPECT_TRUE(locked([&](auto& lock) { return cv->wait_for(lock, kAges); })); });
  const Sleeper by_time([&] {
    EXPECT_TRUE(locked([&](auto& lock) { return cv->wait_until(lock, SlowClock::now() + kAges); }));
  });
  cv->notify_all();
}

TEST(ConditionVariable, UnknownClockNeverGivesAnEarlyTimeout) {
  ConditionVariable cv;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  const auto deadline = SlowClock::now() + 2ms;
  while (cv.wait_until(lock, deadline) == std::cv_status::no_timeout) {
  }
  EXPECT_GE(SlowClock::now(), deadline);
}

TEST(ConditionVariable, TakesAnyLockable) {
  ConditionVariable cv;
  SpinLock spin;
  std::shared_mutex shared;
  bool done = false;
  const Sleeper bare([&] {
    const std::scoped_lock lock(spin);
    cv.wait(spin, [&] { return done; });
  });
  const Sleeper reader([&] {
    std::shared_lock lock(shared);
    cv.wait(lock, [&] { return done; });
  });
  const std::scoped_lock lock(spin, shared);
  done = true;
  cv.notify_all();
}

TEST(ConditionVariable, PredicateMayBeMoveOnlyAndReturnAnythingTestable) {
  ConditionVariable cv;
  EXPECT_TRUE(
      cv.wait_for(0s, [owned = std::make_unique<int>(0)]() mutable { return std::optional(++*owned); }));
  EXPECT_EQ(wait_any(cv.when([owned = std::make_unique<int>()] { return owned.get(); })), 0U);
}

TEST(ConditionVariable, PredicateRunsUnderNoLockOfTheLibrary) {
  ConditionVariable cv;
  cv.wait([&] {
    if (slots_in_use() == 0) return false;
    cv.notify_all();
    return !cv.wait_for(1ms, never);
  });
  EXPECT_EQ(slots_in_use(), 0U);
}

TEST(ConditionVariable, MayBeDestroyedOnceItsLockingWaitersAreNotified) {
  for (const bool all : {true, false}) {
    auto cv = map_zeroed<ConditionVariable>();
    std::mutex mutex;
    bool done = false;
    std::deque<Sleeper> waiters;
    for (int i = 0; i < 3; ++i) {
      waiters.emplace_back([&, &cv = *cv] {
        std::unique_lock lock(mutex);
        // One that leaves like this would pass its wake on.
        EXPECT_THROW(cv.wait(lock, [&] { return done ? throw std::range_error("mine") : false; }),
                     std::range_error);
      });
    }
    const std::scoped_lock lock(mutex);
    done = true;
    for (int i = 0; i < 3; ++i) all ? cv->notify_all() : cv->notify_one();
    std::destroy_at(cv.get());
    cv.reset();
  }
}

TEST_P(StoppableCvForm, VariableMayBeDestroyedOnceTheStopHasBeenRequested) {
  Sleeper waiter([&] { EXPECT_FALSE(wait(kAges, never)); });
  std::optional<Freeze> freeze(waiter);
  stop.request_stop();
  std::destroy_at(&cv);
  std::memset(static_cast<void*>(&cv), 0xFF, sizeof cv);  // Any use of it now aborts.
  freeze.reset();
  waiter.join();
  std::construct_at(&cv);
}

TEST(ConditionVariable, MayBeDestroyedAtAnyStepOfATimeout) {
  SKIP_WITHOUT_STEPPING();
  for_each_step([](Interruption& interruption) {
    auto mapping = map_zeroed<ConditionVariable>();
    ConditionVariable& cv = *mapping;
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::optional<Thread> destroyer;
    const auto destroy = [&] {
      const std::scoped_lock guard(mutex);
      cv.notify_all();
      std::destroy_at(&cv);
      mapping.reset();
    };
    interruption.hold([&] { cv.wait_for(lock, 0s); },
                      [&] {
                        // It may have to wait for the held thread.
                        destroyer.emplace(destroy);
                        poll_until([&] { return destroyer->done() || is_blocked(destroyer->id()); });
                      });
    lock.unlock();
  });
}

TEST(ConditionVariableDeathTest, DestroyingItUnderAWaiterAborts) {
  const auto destroy_under_waiter = [] {
    std::optional<ConditionVariable> cv(std::in_place);
    const Sleeper waiter([&] { cv->wait(never); });
    cv.reset();
  };
  EXPECT_DEATH(destroy_under_waiter(), "destroyed while a thread waits");
}

}  // namespace
}  // namespace latchkey::test
