#include "common.hpp"

namespace latchkey::test {
namespace {

static_assert(sizeof(SpinLock) == 4);
[[maybe_unused]] constinit SpinLock static_lock;

TEST(SpinLock, IsFreeWhenZeroedAndNotRecursive) {
  const auto lock = map_zeroed<SpinLock>();
  EXPECT_TRUE(lock->try_lock());
  EXPECT_FALSE(lock->try_lock());
  lock->unlock();
  EXPECT_TRUE(lock->try_lock());
}

TEST(SpinLock, GuardHoldsItForItsScope) {
  SpinLock lock;
  {
    const SpinLockGuard guard(lock);
    EXPECT_FALSE(lock.try_lock());
  }
  EXPECT_TRUE(lock.try_lock());
}

TEST(SpinLock, ExcludesOtherThreads) {
  SpinLock lock;
  volatile int count = 0;
  std::deque<Thread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (int j = 0; j < 100'000; ++j) {
        const std::scoped_lock guard(lock);
        count = count + 1;
      }
    });
  }
  threads.clear();
  EXPECT_EQ(+count, 400'000);
}

TEST(SpinLock, TimedFormsTakeAFreeLockWithNoTimeLeft) {
  SpinLock lock;
  EXPECT_TRUE(lock.try_lock_for(-1s));
  lock.unlock();
  EXPECT_TRUE(lock.try_lock_until(system_clock::time_point::min()));
}

TEST(SpinLock, TimedFormsGiveUpNoEarlierThanAsked) {
  SpinLock lock;
  const SpinLockGuard guard(lock);
  const auto start = steady_clock::now();
  EXPECT_FALSE(lock.try_lock_for(3ms));
  EXPECT_GE(steady_clock::now() - start, 3ms);

  const auto gives_up_in_time = [&]<class Clock>(Clock /*clock*/) {
    const auto deadline = Clock::now() + 2ms;
    return !lock.try_lock_until(deadline) && Clock::now() >= deadline;
  };
  EXPECT_TRUE(gives_up_in_time(steady_clock()));
  EXPECT_TRUE(gives_up_in_time(system_clock()));
  EXPECT_TRUE(gives_up_in_time(SlowClock()));
  EXPECT_FALSE(lock.try_lock_for(std::chrono::hours::min()));
}

TEST(SpinLock, TimedFormsTakeALockThatIsReleasedLater) {
  SpinLock lock;
  lock.lock();
  const Thread by_duration(
      [&] { EXPECT_TRUE(std::unique_lock(lock, std::chrono::hours::max()).owns_lock()); });
  const Thread by_time([&] { EXPECT_TRUE(std::unique_lock(lock, system_clock::now() + kAges).owns_lock()); });
  poll_until([&] { return times_blocked(by_duration.id()) > 2 && times_blocked(by_time.id()) > 2; });
  lock.unlock();
}

TEST(SpinLock, SixteenContendersOnOneCoreUseLittleCpuWhileTheHolderStops) {
  SpinLock lock;
  std::chrono::nanoseconds cpu{};
  int finished = 0;
  lock.lock();
  std::deque<Thread> contenders;
  for (int i = 0; i < 16; ++i) {
    contenders.emplace_back([&] {
      pin(0);
      const auto before = thread_cpu_time();
      const SpinLockGuard guard(lock);
      cpu += thread_cpu_time() - before;
      ++finished;
    });
  }
  std::this_thread::sleep_for(2s);
  lock.unlock();
  contenders.clear();
  EXPECT_EQ(finished, 16);
  EXPECT_LT(cpu, 500ms);
}

}  // namespace
}  // namespace latchkey::test
