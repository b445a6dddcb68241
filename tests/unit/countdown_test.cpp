#include <latchkey/countdown.hpp>

#include "common.hpp"

namespace latchkey::test::countdowns {
namespace {

[[maybe_unused]] constinit Countdown static_countdown(3);
static_assert(sizeof(Countdown) == 8 && std::is_trivially_destructible_v<Countdown>);

TEST(Countdown, IsDoneWhenZeroed) {
  const auto left = map_zeroed<Countdown>();
  EXPECT_TRUE(left->try_wait());
  left->count_down(0);
  left->wait();
  Countdown most(Countdown::max());
  most.count_down(Countdown::max() - 1);
  EXPECT_EQ(most.value(), 1);
}

TEST(Countdown, OnlyTheLastCountWakesAndItWakesEveryForm) {
  Countdown left(4);
  const std::stop_source source;
  const std::stop_token stop = source.get_token();
  std::deque<Sleeper> sleepers;
  sleepers.emplace_back([&] { left.wait(); });
  sleepers.emplace_back([&] { left.arrive_and_wait(); });
  sleepers.emplace_back([&] { EXPECT_TRUE(left.wait(stop)); });
  sleepers.emplace_back([&] { EXPECT_TRUE(left.wait_for(kAges)); });
  sleepers.emplace_back([&] { EXPECT_TRUE(left.wait_for(stop, kAges)); });
  sleepers.emplace_back([&] { EXPECT_TRUE(left.wait_until(system_clock::now() + kAges)); });
  sleepers.emplace_back([&] { EXPECT_TRUE(left.wait_until(stop, steady_clock::now() + kAges)); });
  sleepers.emplace_back([&] { EXPECT_EQ(wait_any(stop, left.done()), 1U); });
  EXPECT_TRUE(sleeps_through(sleepers[0], [&] { left.count_down(2); }));
  EXPECT_EQ(waiters().at(0).kind, WaitKind::countdown);
  left.count_down();
  sleepers.clear();
  EXPECT_EQ(slots_in_use(), 0U);
}

TEST(Countdown, AWaitThatGivesUpChangesNothing) {
  const Countdown left(1);
  EXPECT_FALSE(left.try_wait());
  EXPECT_FALSE(left.wait_for(1ms));
  EXPECT_FALSE(left.wait_until(steady_clock::now() + 1ms));
  std::stop_source stop;
  {
    const Sleeper a([&] { EXPECT_FALSE(left.wait(stop.get_token())); });
    const Sleeper b([&] { EXPECT_FALSE(left.wait_for(stop.get_token(), kAges)); });
    const Sleeper c([&] { EXPECT_FALSE(left.wait_until(stop.get_token(), steady_clock::now() + kAges)); });
    stop.request_stop();
  }
  EXPECT_EQ(left.value(), 1);
}

TEST(Countdown, MayBeDestroyedAtAnyStepOfTheLastCount) {
  SKIP_WITHOUT_STEPPING();
  for_each_step([](Interruption& interruption) {
    auto owned = map_zeroed<Countdown>();
    Countdown& left = *std::construct_at(owned.get(), 1);
    EXPECT_FALSE(left.wait_for(10us));  // It leaves word that there is someone to wake.
    interruption.hold([&] { left.count_down(); },
                      [&] {
                        if (left.try_wait()) owned.reset();
                      });
  });
}

TEST(Countdown, IsCountedByASignalHandlerAtAnyStepOfAWait) {
  SKIP_WITHOUT_STEPPING();
  for_each_step([](Interruption& interruption) {
    Countdown left(1);
    interruption.run([&] { left.wait(); }, [&] { left.count_down(); });
    EXPECT_TRUE(left.try_wait());
  });
}

TEST(Countdown, RefusesBadCountsAndMisleadsNoOtherProcess) {
  EXPECT_TRUE(is_misuse("from 0 to", [] { const Countdown left(-1); }));
  EXPECT_TRUE(is_misuse("from 0 to", [] { const Countdown left(PTRDIFF_MAX); }));
  const auto left = map_zeroed<Countdown>(MAP_SHARED);
  EXPECT_DEATH(left->count_down(), "below zero");
  EXPECT_TRUE(left->try_wait());
  std::construct_at(left.get(), 2);
  for (const std::ptrdiff_t bad : {std::ptrdiff_t{-1}, std::ptrdiff_t{3}, PTRDIFF_MAX, PTRDIFF_MIN}) {
    EXPECT_DEATH(left->count_down(bad), "below zero");
    EXPECT_TRUE(is_misuse("below zero", [&] { left->arrive_and_wait(bad); }));
  }
  EXPECT_EQ(left->value(), 2);
}

}  // namespace
}  // namespace latchkey::test::countdowns
