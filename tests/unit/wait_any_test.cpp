#include "common.hpp"

namespace latchkey::test {
namespace {

TEST(WaitAny, WakesForEachKindOfSource) {
  for (std::size_t which = 0; which < 4; ++which) {
    Latch latch;
    Flag flag;
    ConditionVariable cv;
    Watermark mark;
    std::stop_source stop;
    const Sleeper waiter([&] {
      EXPECT_EQ(wait_any(latch, cv.when(flag.predicate()), mark.at_least(5), stop.get_token()), which);
    });
    if (which == 0) latch.set();
    if (which == 1) flag.raise(), cv.notify_one();
    if (which == 2) mark.advance(5);
    if (which == 3) stop.request_stop();
  }
  EXPECT_EQ(slots_in_use(), 0U);
}

TEST(WaitAny, ReturnsTheLowestReadyIndex) {
  Latch latch;
  Watermark mark(9);
  EXPECT_EQ(wait_any(latch, mark.at_least(10), mark.at_least(9), mark.at_least(1)), 2U);
}

TEST(WaitAny, TimedFormsReturnAnIndexOrNothing) {
  Latch latch;
  Watermark mark;
  EXPECT_EQ(wait_any_for(1ms, latch, mark.at_least(1)), std::nullopt);
  EXPECT_EQ(wait_any_until(steady_clock::now() + 1ms, latch, mark.at_least(1)), std::nullopt);
  latch.set();
  EXPECT_EQ(wait_any_for(0s, latch, mark.at_least(1)), 0U);
  EXPECT_EQ(wait_any_until(SlowClock::now() + kAges, latch, mark.at_least(1)), 0U);
}

TEST(WaitAny, TakesOneObjectTwice) {
  Latch latch;
  const Sleeper waiter([&] { EXPECT_LT(wait_any(latch, latch), 2U); });
  latch.set();
}

TEST(WaitAny, TakesANamedWaitableAgainAndAgain) {
  Watermark mark;
  const auto reached = mark.at_least(1);
  EXPECT_EQ(wait_any_for(1ms, reached), std::nullopt);
  mark.advance(1);
  EXPECT_EQ(wait_any(reached), 0U);
}

TEST(WaitAny, TakesOneLatchTwiceInASlotThatAnotherThreadHad) {
  Latch latch;
  detail::SlotIndex slot = 0;
  Thread([&] { std::ignore = latch.wait_for(1ms), slot = detail::Runtime<Platform>::last_slot(); }).join();
  detail::Runtime<Platform>::last_slot() = slot;
  EXPECT_FALSE(wait_any_for(1ms, latch, latch));
}

}  // namespace
}  // namespace latchkey::test
