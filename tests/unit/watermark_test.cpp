#include "common.hpp"

namespace latchkey::test {
namespace {

[[maybe_unused]] constinit Watermark static_mark(7);

TEST(Watermark, IsZeroWhenZeroedAndOnlyGrows) {
  const auto mark = map_zeroed<Watermark>();
  EXPECT_EQ(mark->value(), 0U);
  EXPECT_FALSE(mark->closed());
  EXPECT_TRUE(mark->wait(0));
  mark->advance(5);
  mark->advance(3);
  EXPECT_EQ(mark->value(), 5U);
  mark->advance_exclusive(8);
  mark->advance_exclusive(6);
  EXPECT_EQ(mark->value(), 8U);
}

TEST(Watermark, ManyWritersLeaveTheMaximum) {
  Watermark mark;
  std::deque<Thread> writers;
  for (std::uint64_t first = 1; first <= 4; ++first) {
    writers.emplace_back([&mark, first] {
      for (std::uint64_t position = first; position <= 400'000; position += 4) {
        mark.advance(position);
        ASSERT_GE(mark.value(), position);
      }
    });
  }
  writers.clear();
  EXPECT_EQ(mark.value(), 400'000U);
}

// One thread asleep in each form of wait.
std::deque<Sleeper> wait_in_every_form(Watermark& mark, std::uint64_t target, bool expected) {
  static const std::stop_source kNeverStopped;
  const std::stop_token stop = kNeverStopped.get_token();
  std::deque<Sleeper> waiters;
  const auto start = [&](const std::function<bool()>& wait) {
    waiters.emplace_back([wait, expected] { EXPECT_EQ(wait(), expected); });
  };
  start([=, &mark] { return mark.wait(target); });
  start([=, &mark] { return mark.wait_for(kAges, target); });
  start([=, &mark] { return mark.wait_until(SlowClock::now() + kAges, target); });
  start([=, &mark] { return mark.wait(stop, target); });
  start([=, &mark] { return mark.wait_for(stop, kAges, target); });
  start([=, &mark] { return mark.wait_until(stop, system_clock::now() + kAges, target); });
  return waiters;
}

TEST(Watermark, EveryFormReturnsTrueAtItsTarget) {
  for (const std::uint64_t target : {1UL, 1UL << 32, 1UL << 63, UINT64_MAX - 1, UINT64_MAX}) {
    Watermark mark;
    const auto waiters = wait_in_every_form(mark, target, true);
    mark.advance(target);
  }
}

TEST(Watermark, CloseEndsEveryWaitNowAndLater) {
  Watermark mark(3);
  auto waiters = wait_in_every_form(mark, UINT64_MAX, false);
  mark.close();
  waiters.clear();
  mark.advance(4);
  mark.advance_exclusive(5);
  EXPECT_TRUE(mark.closed());
  EXPECT_EQ(mark.value(), 3U);
  EXPECT_TRUE(mark.wait(3));
  EXPECT_FALSE(mark.wait(4));
  EXPECT_TRUE(mark.at_least(4).ready());
}

TEST(Watermark, StopEndsEveryStoppableWait) {
  Watermark mark(1);
  std::stop_source source;
  const std::stop_token stop = source.get_token();
  const Sleeper plain([&] { EXPECT_FALSE(mark.wait(stop, 2)); });
  const Sleeper by_duration([&] { EXPECT_FALSE(mark.wait_for(stop, kAges, 2)); });
  const Sleeper by_time([&] { EXPECT_FALSE(mark.wait_until(stop, SlowClock::now() + kAges, 2)); });
  source.request_stop();
  EXPECT_TRUE(mark.wait(stop, 1));
}

TEST(Watermark, WakesOnlyThoseWhoseTargetItHasReached) {
  SKIP_WITHOUT_MEMBARRIER();
  Watermark mark;
  Sleeper far([&] { std::ignore = mark.wait(30); });
  Sleeper near([&] { std::ignore = mark.wait(10); });
  Sleeper middle([&] { wait_any(mark.at_least(20)); });
  EXPECT_TRUE(sleeps_through(far, [&] {
    EXPECT_TRUE(sleeps_through(middle, [&] {
      EXPECT_TRUE(sleeps_through(near, [&] { mark.advance(9); }));
      mark.advance(19);
      near.join();
    }));
    mark.advance_exclusive(20);
    middle.join();
  }));
  mark.advance(30);
}

TEST(Watermark, FarWaiterWakesAtItsTargetAfterTheGateHasBeenRaised) {
  constexpr std::uint64_t kFar = 10 * Platform::kIdleNotifies;
  Watermark mark;
  const Sleeper far([&] { EXPECT_TRUE(mark.wait(kFar)); });
  EXPECT_FALSE(mark.wait_for(1ms, 1));
  for (std::uint64_t position = 1; position <= kFar; ++position) mark.advance_exclusive(position);
}

TEST(Watermark, AdvanceBetweenTheFirstLookAndTheEnqueueEndsTheWait) {
  SKIP_WITHOUT_STEPPING();
  for_each_step([](Interruption& interruption) {
    Watermark mark;
    const Sleeper far([&] { std::ignore = mark.wait(100); });  // The gate starts out above the nearer target.
    interruption.hold([&] { EXPECT_TRUE(mark.wait(10)); }, [&] { mark.advance_exclusive(10); });
    mark.close();
  });
}

TEST(Watermark, CloseAtAnyStepOfAWaitEndsIt) {
  SKIP_WITHOUT_STEPPING();
  for_each_step([](Interruption& interruption) {
    Watermark mark;
    interruption.run([&] { EXPECT_FALSE(mark.wait(1)); }, [&] { mark.close(); });
  });
}

TEST(WatermarkDeathTest, DestroyingItUnderAWaiterAborts) {
  const auto destroy_under_waiter = [] {
    std::optional<Watermark> mark(std::in_place);
    const Sleeper waiter([&] { std::ignore = mark->wait(1); });
    mark.reset();
  };
  EXPECT_DEATH(destroy_under_waiter(), "a Watermark was destroyed while a thread waits");
}

}  // namespace
}  // namespace latchkey::test
