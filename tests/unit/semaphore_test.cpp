#include <latchkey/semaphore.hpp>

#include "common.hpp"

namespace latchkey::test::semaphores {
namespace {

[[maybe_unused]] constinit Semaphore static_semaphore(3);
static_assert(sizeof(Semaphore) == 16 && std::is_trivially_destructible_v<Semaphore>);

using Take =
    std::function<bool(Semaphore&, const std::stop_token&, std::chrono::nanoseconds, std::ptrdiff_t)>;

// Turns a Permit into permits that the caller has acquired.
bool kept(std::optional<Permit> permit) {
  const bool has = permit.has_value();
  if (has) std::construct_at(&*permit);
  return has;
}

const std::vector<Take> kTimed{
    [](auto& s, auto&, auto time, auto n) { return s.try_acquire_for(time, n); },
    [](auto& s, auto&, auto time, auto n) { return s.try_acquire_until(steady_clock::now() + time, n); },
    [](auto& s, auto&, auto time, auto n) { return kept(s.try_hold_for(time, n)); },
    [](auto& s, auto&, auto time, auto n) { return kept(s.try_hold_until(system_clock::now() + time, n)); },
};
const std::vector<Take> kStoppable{
    [](auto& s, auto& stop, auto, auto n) { return s.acquire(stop, n); },
    [](auto& s, auto& stop, auto time, auto n) { return s.try_acquire_for(stop, time, n); },
    [](auto& s, auto& stop, auto time, auto n) {
      return s.try_acquire_until(stop, steady_clock::now() + time, n);
    },
    [](auto& s, auto& stop, auto, auto n) { return kept(s.hold(stop, n)); },
    [](auto& s, auto& stop, auto time, auto n) { return kept(s.try_hold_for(stop, time, n)); },
    [](auto& s, auto& stop, auto time, auto n) {
      return kept(s.try_hold_until(stop, steady_clock::now() + time, n));
    },
};

// The first in line is due after a millisecond.
void let_the_first_come_due() { std::this_thread::sleep_for(3ms); }

TEST(Semaphore, IsEmptyWhenZeroedAndTakesAllOrNothing) {
  const auto permits = map_zeroed<Semaphore>();
  EXPECT_FALSE(permits->try_acquire());
  EXPECT_TRUE(permits->try_acquire(0));
  permits->release(3);
  permits->release(0);
  EXPECT_FALSE(permits->try_acquire(4));
  EXPECT_EQ(permits->value(), 3);
  permits->acquire(2);
  permits->acquire();
  EXPECT_EQ(permits->value(), 0);
  permits->release(Semaphore::max());
  EXPECT_TRUE(permits->try_acquire(Semaphore::max()));
}

TEST(Semaphore, EveryFormWaitsForAllItsPermits) {
  Semaphore permits;
  const std::stop_source stop;
  for (const auto* forms : {&kTimed, &kStoppable}) {
    for (const Take& take : *forms) {
      Sleeper taker([&] { EXPECT_TRUE(take(permits, stop.get_token(), kAges, 2)); });
      permits.release();
      EXPECT_TRUE(taker.falls_asleep());
      permits.release(2);
      taker.join();
      EXPECT_TRUE(permits.try_acquire());
      EXPECT_EQ(permits.value(), 0);
    }
  }
  EXPECT_EQ(slots_in_use(), 0U);
}

TEST(Semaphore, AWaitThatGivesUpTakesNothing) {
  Semaphore permits(1);
  for (const Take& take : kTimed) {
    const auto start = steady_clock::now();
    EXPECT_FALSE(take(permits, {}, 2ms, 2));
    EXPECT_GE(steady_clock::now() - start, 2ms);
  }
  for (const Take& take : kStoppable) {
    std::stop_source stop;
    const Sleeper taker([&] { EXPECT_FALSE(take(permits, stop.get_token(), kAges, 2)); });
    stop.request_stop();
  }
  EXPECT_EQ(permits.value(), 1);
}

TEST(Semaphore, ServesSleepersInOrderAndWakesOnlyTheFirst) {
  Semaphore permits;
  std::deque<Sleeper> takers;
  for (int i = 0; i < 4; ++i) takers.emplace_back([&] { permits.acquire(); });
  EXPECT_TRUE(sleeps_through(takers[1], [&] { permits.release(), takers[0].join(); }));
  permits.release(2);
  takers[1].join();
  takers[2].join();
  EXPECT_TRUE(takers[3].falls_asleep());
  permits.release();
}

TEST(Semaphore, PermitsCollectForALargeRequestThatIsDue) {
  Semaphore permits;
  Sleeper large([&] { permits.acquire(3); });
  let_the_first_come_due();
  for (int free = 1; free < 3; ++free) {
    permits.release();
    EXPECT_FALSE(permits.try_acquire());
    EXPECT_FALSE(permits.available().ready());
    EXPECT_TRUE(permits.try_acquire(0));
    EXPECT_EQ(permits.value(), free);
  }
  permits.release();
}

TEST(Semaphore, ALargeRequestIsNotStarvedByBusySmallOnes) {
  Semaphore permits(4);
  std::atomic<bool> served{false};
  std::deque<Thread> small;
  for (int i = 0; i < 4; ++i) {
    small.emplace_back([&] {
      // Each takes its next permit before it returns the last, if it can.
      for (Permit held; !served.load(std::memory_order_relaxed);)
        held = permits.try_hold().value_or(Permit());
    });
  }
  for (int i = 0; i < 10; ++i) const Permit all = permits.hold(4);
  served.store(true, std::memory_order_relaxed);
}

TEST(Semaphore, SmallRequestsGoOnWhenALargeOneBeforeThemIsCancelled) {
  Semaphore permits;
  std::stop_source stop;
  const Sleeper large([&] { EXPECT_FALSE(permits.acquire(stop.get_token(), 10)); });
  const Sleeper small([&] { permits.acquire(1); });
  const Sleeper next([&] { permits.acquire(2); });
  const Sleeper observer([&] { wait_any(permits.available()); });
  let_the_first_come_due();
  permits.release(4);
  EXPECT_TRUE(large.falls_asleep() && small.falls_asleep() && next.falls_asleep() && observer.falls_asleep());
  stop.request_stop();
}

TEST(Semaphore, ThousandsOfTimeoutsLeaveTheCountWhereItBegan) {
  Semaphore permits(3);
  std::atomic<int> timeouts{0};
  std::deque<Thread> takers;
  for (int i = 0; i < 8; ++i) {
    takers.emplace_back([&, count = 1 + i % 3] {
      for (int round = 0; timeouts.load(std::memory_order_relaxed) < 3000; ++round) {
        if (!permits.try_acquire_for(1us * (round % 40), count)) {
          timeouts.fetch_add(1, std::memory_order_relaxed);
          continue;
        }
        std::this_thread::sleep_for(10us);
        permits.release(count);
      }
    });
  }
  takers.clear();
  EXPECT_EQ(permits.value(), 3);
  EXPECT_TRUE(permits.try_acquire(3));
}

TEST(Semaphore, IsALevelTriggeredSourceThatTakesNothing) {
  Semaphore permits;
  WaitSet set;
  set.add(permits.available(), 1);
  set.add(permits.available(2), 2);
  for (int round = 0; round < 3; ++round) {
    {
      const Sleeper waiter([&] { EXPECT_EQ(tags_of(set.wait()), Tags{1}); });
      permits.release();
    }
    permits.release();
    EXPECT_EQ(tags_of(set.wait()), (Tags{1, 2}));
    EXPECT_TRUE(permits.try_acquire(2));
  }
}

TEST(Semaphore, AWaitSetUsesUpNoSleepersWake) {
  Semaphore permits;
  const Sleeper observer([&] { wait_any(permits.available(2)); });
  Sleeper taker([&] { permits.acquire(); });
  permits.release();
  taker.join();
  EXPECT_TRUE(observer.falls_asleep());
  permits.release(2);
}

TEST(Semaphore, ShowsItsWaitersAndTheirCounts) {
  Semaphore permits;
  const Sleeper taker([&] { permits.acquire(5); });
  const std::vector<WaiterInfo> rows = waiters();
  permits.release(5);
  ASSERT_EQ(rows.size(), 1U);
  EXPECT_EQ(rows[0].kind, WaitKind::semaphore);
  EXPECT_EQ(rows[0].target, 5U);
}

TEST(Semaphore, MayBeDestroyedAtAnyStepOfTheReleaseThatEndedTheWait) {
  SKIP_WITHOUT_STEPPING();
  for_each_step([](Interruption& interruption) {
    auto owned = map_zeroed<Semaphore>();
    Semaphore& permits = *owned;
    EXPECT_FALSE(permits.try_acquire_for(10us));  // It leaves word that there is someone to wake.
    interruption.hold([&] { permits.release(); },
                      [&] {
                        if (permits.try_acquire()) owned.reset();
                      });
  });
}

TEST(Semaphore, IsReleasedByASignalHandlerAtAnyStepOfAWait) {
  SKIP_WITHOUT_STEPPING();
  for_each_step([](Interruption& interruption) {
    Semaphore permits;
    interruption.run([&] { permits.acquire(); }, [&] { permits.release(); });
    EXPECT_EQ(permits.value(), 0);
  });
}

TEST(Semaphore, RefusesBadCounts) {
  Semaphore permits(1);
  for (const std::ptrdiff_t bad : {std::ptrdiff_t{-1}, Semaphore::max() + 1, PTRDIFF_MAX, PTRDIFF_MIN}) {
    EXPECT_TRUE(is_misuse("from 0 to", [&] { const Semaphore other(bad); }));
    EXPECT_TRUE(is_misuse("from 0 to", [&] { permits.acquire(bad); }));
    EXPECT_TRUE(is_misuse("from 0 to", [&] { std::ignore = permits.try_hold(bad); }));
    EXPECT_TRUE(is_misuse("from 0 to", [&] { std::ignore = permits.available(bad); }));
    EXPECT_DEATH(permits.release(bad), "from 0 to");
  }
  EXPECT_DEATH(permits.release(Semaphore::max()), "above max");
  EXPECT_EQ(permits.value(), 1);
}

TEST(Permit, GoesBackOnceFromWhicheverThreadHasIt) {
  Semaphore permits(5);
  Permit two = permits.hold(2);
  Permit one = permits.hold();
  EXPECT_EQ(permits.value(), 2);
  one = std::move(two);
  EXPECT_EQ(one.count(), 2);
  EXPECT_EQ(permits.value(), 3);
  EXPECT_FALSE(permits.try_hold(4));
  Thread([&] { one.release(); }).join();
  one.release();
  EXPECT_EQ(one.count(), 0);
  EXPECT_EQ(permits.value(), 5);
}

TEST(Permit, ThatASourceHasTakenGoesBackWithIt) {
  Semaphore permits(2);
  {
    auto source = detail::SemaphoreAccess::holding(permits, 2);
    auto moved = std::move(source);
    EXPECT_TRUE(moved.try_complete());
    EXPECT_FALSE(detail::SemaphoreAccess::acquiring(permits).try_complete());
  }
  EXPECT_EQ(permits.value(), 2);
}

}  // namespace
}  // namespace latchkey::test::semaphores
