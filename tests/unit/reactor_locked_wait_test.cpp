// Coroutines that wait on a ConditionVariable with a lock.
#include "common.hpp"
#include "support/task.hpp"

namespace latchkey::test::locked_waits {

using Outcome = std::optional<bool>;

bool is_free(auto& lock) { return std::unique_lock(lock, std::try_to_lock).owns_lock(); }

class AwaitedCondition : public testing::Test {
 protected:
  auto take_job() {
    return [this] {
      if (jobs == 0) return false;
      --jobs;
      return true;
    };
  }

  void add_job() {
    const std::scoped_lock lock(mutex);
    ++jobs;
    cv.notify_one();
  }

  // Awaits make_wait(held), which must end with the lock.
  Task consume(Outcome& outcome, auto make_wait) {
    auto held = co_await reactor.lock(mutex);
    outcome = co_await make_wait(held);
    EXPECT_TRUE(held && !is_free(mutex));
  }

  Task consume(Outcome& outcome) {
    return consume(outcome, [this](auto& held) { return reactor.wait(cv, held, take_job()); });
  }

  Mutex mutex;
  ConditionVariable cv;
  int jobs = 0;
  Reactor reactor;
};

TEST_F(AwaitedCondition, RunsItsPredicateOnlyUnderTheLockAndWaitsWithoutIt) {
  Outcome got;
  const Task task = consume(got, [this](auto& held) {
    return reactor.wait(cv, held, [this] {
      EXPECT_FALSE(is_free(mutex));
      return jobs > 0;
    });
  });
  EXPECT_TRUE(is_free(mutex));
  cv.notify_all();
  reactor.poll();
  EXPECT_TRUE(is_free(mutex) && !got);
  add_job();
  reactor.run();
  EXPECT_EQ(got, true);
}

TEST_F(AwaitedCondition, OneThatBeginsInsideATurnUnlocksBeforeTheNextCoroutineRuns) {
  Outcome got;
  Task consumer;
  const auto begin = [&]() -> Task {
    co_await reactor.sleep_for(100us);
    consumer = consume(got);
    EXPECT_TRUE(is_free(mutex));
    consumer = {};
  };
  const Task task = begin();
  reactor.run();
}

TEST_F(AwaitedCondition, ANotifyOneReachesOnlyTheOldest) {
  std::array<Outcome, 2> got;
  const std::array tasks{consume(got[0]), consume(got[1])};
  jobs = 1;
  add_job();
  reactor.poll();
  EXPECT_EQ(got, (std::array<Outcome, 2>{true, std::nullopt}));
}

TEST_F(AwaitedCondition, ATimeoutOrAStopStillWaitsForTheLockAndGivesThePredicatesLastResult) {
  std::stop_source stop;
  std::array<Outcome, 3> got;
  const std::array tasks{
      consume(got[0], [&](auto& held) { return reactor.wait(stop.get_token(), cv, held, take_job()); }),
      consume(got[1], [&](auto& held) { return reactor.wait_for(1ms, cv, held, never); }),
      consume(got[2], [&](auto& held) { return reactor.wait_until(system_clock::now(), cv, held, never); })};
  const auto hold_on = [&]() -> Task {
    const auto held = co_await reactor.lock(mutex);
    stop.request_stop();
    co_await reactor.sleep_for(3ms);
    EXPECT_EQ(got, (std::array<Outcome, 3>{}));
    ++jobs;
  };
  const Task holder = hold_on();
  reactor.run();
  EXPECT_EQ(got, (std::array<Outcome, 3>{true, false, false}));
}

TEST_F(AwaitedCondition, KeepsItsDeadlineAfterItHasWaitedForTheLock) {
  Outcome got;
  const Task task = consume(got, [&](auto& held) { return reactor.wait_for(20ms, cv, held, never); });
  mutex.lock();
  cv.notify_one();
  reactor.poll();
  mutex.unlock();
  reactor.run();
  EXPECT_EQ(got, false);
}

TEST_F(AwaitedCondition, PollingWithNoTimeLeftLetsOthersHaveTheLock) {
  const auto poll_for_job = [&]() -> Task {
    auto held = co_await reactor.lock(mutex);
    for (bool got = false; !got;) got = co_await reactor.wait_for(0s, cv, held, take_job());
  };
  const Task task = poll_for_job();
  const Thread producer([&] { add_job(); });
  reactor.run();
  EXPECT_TRUE(task.done());
}

TEST_F(AwaitedCondition, ADestroyedCoroutinePassesOnItsNotifyOneAndLeavesTheLockAlone) {
  for (const bool waits_for_lock : {false, true}) {
    std::array<Outcome, 2> got;
    std::array tasks{consume(got[0]), consume(got[1])};
    add_job();
    std::unique_lock lock(mutex);
    if (waits_for_lock) reactor.poll();
    tasks[0] = {};
    EXPECT_FALSE(is_free(mutex));
    lock.unlock();
    reactor.poll();
    EXPECT_EQ(got[1], true);
  }
}

TEST_F(AwaitedCondition, APredicateThatThrowsKeepsTheLockAndPassesOnItsNotifyOne) {
  bool kept_lock = false;
  const auto fail = [&]() -> Task {
    auto held = co_await reactor.lock(mutex);
    try {
      co_await reactor.wait(cv, held, [this] { return jobs > 0 ? throw std::range_error("") : false; });
    } catch (const std::range_error&) {
      kept_lock = held && !is_free(mutex);
    }
  };
  Outcome got;
  const std::array tasks{fail(), consume(got)};
  add_job();
  reactor.run();
  EXPECT_TRUE(kept_lock);
  EXPECT_EQ(got, true);
}

TEST_F(AwaitedCondition, RefusesAnEmptyGuard) {
  HeldLock<Mutex> empty;
  EXPECT_TRUE(
      is_misuse("holds no lock", [&] { std::ignore = reactor.wait(cv, empty, always).await_ready(); }));
}

TEST_F(AwaitedCondition, AWriterWhoseReactorIsDestroyedAsItRelocksHoldsBackNoReader) {
  SharedMutex pages;
  std::optional<Reactor> own{std::in_place};
  const auto write = [&]() -> Task {
    auto held = co_await own->lock(pages);
    co_await own->wait(cv, held, never);
  };
  const Task task = write();
  pages.lock_shared();
  cv.notify_one();
  own->poll();
  Sleeper behind([&] { pages.lock_shared(), pages.unlock_shared(); });
  own.reset();
  behind.join();
  pages.unlock_shared();
}

TEST_F(AwaitedCondition, ReadersResumeTogether) {
  SharedMutex pages;
  std::array<HeldSharedLock<SharedMutex>, 2> held;
  const auto read = [&](HeldSharedLock<SharedMutex>& own) -> Task {
    own = co_await reactor.lock_shared(pages);
    co_await reactor.wait(cv, own, [this] { return jobs > 0; });
  };
  const std::array tasks{read(held[0]), read(held[1])};
  std::unique_lock writing(pages);
  ++jobs;
  cv.notify_all();
  reactor.poll();
  writing.unlock();
  reactor.run();
  EXPECT_TRUE(held[0] && held[1] && !is_free(pages));
}

TEST_F(AwaitedCondition, InARegionItOutlivesANotifierThatDies) {
  struct Shared {
    Mutex mutex;
    ConditionVariable cv;
    bool ready = false;
  };
  for (const bool unlocks : {true, false}) {
    const auto region = Region<Shared>::anonymous();
    std::error_code error;
    const auto await_ready = [&]() -> Task {
      auto held = co_await reactor.lock(region->mutex);
      try {
        co_await reactor.wait(region->cv, held, [&] { return region->ready; });
      } catch (const std::system_error& thrown) {
        error = thrown.code();
      }
      EXPECT_EQ(held.owns_lock(), unlocks);
    };
    const Task task = await_ready();
    EXPECT_TRUE(in_child([&] {
      region->mutex.lock();
      region->ready = true;
      unlocks ? region->mutex.unlock() : region->cv.notify_one();
    }));
    reactor.run();
    EXPECT_EQ(error == std::errc::owner_dead, !unlocks);
  }
}

// Two Reactors and a thread take jobs, while coroutines time out and are destroyed.
template <class Lock>
void share_jobs(int count) {
  Lock lock;
  ConditionVariable filled;
  ConditionVariable emptied;
  int jobs = 0;
  int taken = 0;
  const auto has_news = [&] { return jobs > 0 || taken == count; };
  // Returns false once there will be no more.
  const auto take = [&] {
    if (jobs > 0) --jobs, ++taken, emptied.notify_one();
    if (taken == count) filled.notify_all();
    return taken != count;
  };
  const auto run_reactor = [&] {
    Reactor reactor;
    const auto consume = [&](std::chrono::microseconds timeout) -> Task {
      auto held = co_await reactor.lock(lock);
      while (take()) co_await reactor.wait_for(timeout, filled, held, has_news);
    };
    const auto meddle = [&]() -> Task {
      const std::array steady{consume(kAges), consume(kAges)};
      for (bool brief = false; !std::ranges::all_of(steady, &Task::done); brief = !brief) {
        const Task doomed = consume(brief ? 10us : kAges);
        co_await reactor.sleep_for(50us);
      }
    };
    const Task task = meddle();
    reactor.run();
  };
  const std::array<Thread, 3> consumers{Thread(run_reactor), Thread(run_reactor), Thread([&] {
                                          for (std::unique_lock held(lock); take();)
                                            filled.wait(held, has_news);
                                        })};
  for (int job = 0; job < count; ++job) {
    std::unique_lock held(lock);
    emptied.wait(held, [&] { return jobs == 0; });
    ++jobs;
    if (job % 2 == 0) held.unlock();
    filled.notify_one();
  }
}

TEST_F(AwaitedCondition, ThreadsAndCoroutinesShareOneAndLoseNoJob) {
  const int count = long_run() ? 100'000 : 2000;
  share_jobs<Mutex>(count);
  share_jobs<SharedMutex>(count);
  share_jobs<SpinLock>(count);
}

}  // namespace latchkey::test::locked_waits
