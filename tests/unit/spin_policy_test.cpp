// AdaptiveSpin, on a machine whose clock moves only when the policy spends time.
#include "common.hpp"

namespace latchkey::test {
namespace {

using detail::kMicrosecond;
using detail::kMillisecond;
using detail::Nanos;

struct FakeMachine {
  static inline FakeMachine* self;

  static Nanos now(clockid_t /*clock*/) { return self->time; }
  static void relax(unsigned times) { self->time += detail::Nanos{20} * times; }
  static void yield() { ++self->yields, self->time += self->yield_takes; }
  static bool has_normal_priority() { return self->normal_priority; }
  static bool may_spin() { return self->spinning_allowed; }
  static detail::SpinHistory& history() { return self->thread; }
  static detail::YieldBan& yield_ban() { return self->ban; }

  detail::YieldBan ban;
  detail::SpinHistory thread;
  Nanos time = detail::kSecond;
  Nanos yield_takes = 2 * kMicrosecond;
  int yields = 0;
  bool normal_priority = true;
  bool spinning_allowed = true;
};

class SpinPolicy : public testing::Test, protected FakeMachine {
 protected:
  static constexpr Nanos kTimeSlice = 3 * kMillisecond;

  struct Totals {
    int parked = 0;
    int late = 0;     // By more than a millisecond.
    Nanos spent = 0;  // Before parking.
  };

  SpinPolicy() { self = this; }

  // Waits `count` times for a wake that comes `delay` after the wait begins.
  Totals wait(int count, Nanos delay, Nanos timeout = detail::kForever) {
    Totals totals;
    for (int i = 0; i < count; ++i) {
      const Nanos began = time;
      detail::AdaptiveSpin<FakeMachine> spin(this);
      const bool caught = spin.spin_before_park([&] { return time >= began + delay; },
                                                detail::deadline_in<FakeMachine>(timeout));
      totals.spent += time - began;
      totals.parked += caught ? 0 : 1;
      time = std::max(time, began + delay);
      totals.late += time - began - delay > kMillisecond ? 1 : 0;
    }
    return totals;
  }
};

TEST_F(SpinPolicy, AQuickAnswerIsCaughtByASpin) {
  EXPECT_EQ(wait(1000, 200).parked, 0);
  EXPECT_EQ(yields, 0);
}

TEST_F(SpinPolicy, ASlowerOneIsSoonCaughtByYields) {
  wait(300, 10 * kMicrosecond);
  EXPECT_EQ(wait(1000, 10 * kMicrosecond).parked, 0);
  EXPECT_GE(yields, 1000);
}

TEST_F(SpinPolicy, LongWaitsSoonCostNextToNothing) {
  for (const Nanos delay : {100 * kMicrosecond, kMillisecond, 20 * kMillisecond}) {
    wait(2000, delay);
    EXPECT_LT(wait(2000, delay).spent / 2000, kMicrosecond / 2) << delay;
  }
}

TEST_F(SpinPolicy, AThreadOfUnusualPriorityOnlySpinsBriefly) {
  wait(1000, 10 * kMicrosecond);
  normal_priority = false;
  wait(1, 200 * kMicrosecond);
  yields = 0;
  EXPECT_LT(wait(1000, 10 * kMicrosecond).spent, 100 * kMicrosecond);
  EXPECT_EQ(yields, 0);
}

TEST_F(SpinPolicy, BesideABusyThreadFewWakesAreLateWhateverTheThreadsAge) {
  yield_takes = kTimeSlice;
  for (const int lifetime : {1, 3, 10, 100, 10'000}) {
    for (const Nanos delay :
         {10 * kMicrosecond, 500 * kMicrosecond, 1900 * kMicrosecond, 20 * kMillisecond}) {
      int late = 0;
      for (int waits = 0; waits < 10'000; waits += lifetime) {
        thread = {};
        late += wait(lifetime, delay).late;
      }
      EXPECT_LE(late, 40) << lifetime << " waits of " << delay << " ns";
    }
  }
}

TEST_F(SpinPolicy, AShortProgramNeverYields) {
  wait(250, 10 * kMicrosecond);
  EXPECT_EQ(yields, 0);
}

TEST_F(SpinPolicy, SlowYieldsCostAFastExchangeLittleTime) {
  yield_takes = kTimeSlice;
  const Nanos began = time;
  const int late = wait(200'000, 10 * kMicrosecond).late;
  EXPECT_LT(late * kTimeSlice, (time - began) / 100);
}

TEST_F(SpinPolicy, YieldsComeBackWhenTheBusyThreadHasGone) {
  yield_takes = kTimeSlice;
  wait(20'000, 10 * kMicrosecond);
  yield_takes = 2 * kMicrosecond;
  time += detail::kSecond;
  yields = 0;
  wait(2000, 10 * kMicrosecond);
  EXPECT_GE(yields, 1000);
}

TEST_F(SpinPolicy, NoYieldIsRiskedNearADeadline) {
  wait(2000, 10 * kMicrosecond, /*timeout=*/5 * kMillisecond);
  EXPECT_EQ(yields, 0);
}

TEST_F(SpinPolicy, TurnedOffItSpendsNothing) {
  spinning_allowed = false;
  EXPECT_EQ(wait(1000, 200).spent, 0);
}

TEST(Priority, IsNormalOnlyWithTheDefaultPolicyAndNoNice) {
  if (!Platform::has_normal_priority()) GTEST_SKIP() << "the tests themselves have an unusual priority";
  const sched_param none{};
  const std::array<std::function<int()>, 3> changes{
      [] { return ::nice(1) - 1; }, [&] { return ::sched_setscheduler(0, SCHED_IDLE, &none); },
      [&] { return ::sched_setscheduler(0, SCHED_BATCH, &none); }};
  for (const auto& change : changes) {
    Thread([&] {
      ASSERT_EQ(change(), 0);
      EXPECT_FALSE(Platform::has_normal_priority());
    }).join();
  }
}

}  // namespace
}  // namespace latchkey::test
