// Coroutines that take locks, permits and items.
#include <latchkey/countdown.hpp>
#include <shared_mutex>

#include "common.hpp"
#include "support/task.hpp"

namespace latchkey::test::taking {

using Item = std::optional<int>;

void settle(Reactor& reactor) {
  while (reactor.poll() != 0) {
  }
}

[[gnu::noinline]] std::uintptr_t stack_depth() {
  return reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
}

TEST(AwaitedLock, AHundredThousandTakeItInTurnOnAFlatStack) {
  Mutex mutex;
  Reactor reactor;
  std::size_t served = 0;
  bool unlocking = false;
  std::uintptr_t depth = 0;
  const auto take = [&](std::size_t place) -> Task {
    auto guard = co_await reactor.lock(mutex);
    if (served == 0) depth = stack_depth();
    if (unlocking || served++ != place || stack_depth() != depth) std::abort();
    unlocking = true;
    guard.unlock();
    unlocking = false;
  };
  mutex.lock();
  std::vector<Task> tasks(100'000);
  for (std::size_t place = 0; place < tasks.size(); ++place) tasks[place] = take(place);
  mutex.unlock();
  EXPECT_EQ(served, 0U);
  reactor.run();
  EXPECT_EQ(served, tasks.size());
}

enum class Ending : std::uint8_t { destroyed, stopped, reactor_destroyed };

class AWaitThatEnds : public testing::TestWithParam<Ending> {
 protected:
  void end(Task& task) {
    if (GetParam() == Ending::destroyed) task = {};
    if (GetParam() == Ending::stopped) stop.request_stop(), settle(*reactor);
    if (GetParam() == Ending::reactor_destroyed) reactor.reset();
  }

  std::stop_source stop;
  std::optional<Reactor> reactor{std::in_place};
};

INSTANTIATE_TEST_SUITE_P(Reactor, AWaitThatEnds,
                         testing::Values(Ending::destroyed, Ending::stopped, Ending::reactor_destroyed));

// A stopped wait has a last look, and so gets what was handed to it.
TEST_P(AWaitThatEnds, LosesNoItemThatWasOnItsWay) {
  latchkey::Channel<int, 4> items;
  Item first;
  Item second;
  Task task = await_into(first, reactor->receive(stop.get_token(), items));
  Sleeper behind([&] { second = items.receive(); });
  items.send(7);
  end(task);
  if (first) items.close();
  behind.join();
  EXPECT_EQ(GetParam() == Ending::stopped ? first : second, 7);
}

TEST_P(AWaitThatEnds, LosesNoLockThatWasOnItsWay) {
  Mutex mutex;
  mutex.lock();
  HeldLock<Mutex> guard;
  Task task = await_into(guard, reactor->lock(stop.get_token(), mutex));
  Sleeper behind([&] { const std::scoped_lock own(mutex); });
  mutex.unlock();
  end(task);
  EXPECT_EQ(guard.owns_lock(), GetParam() == Ending::stopped);
  guard.unlock();
  behind.join();
}

TEST_P(AWaitThatEnds, HoldsBackNoReaderAfterItWaitedToWrite) {
  SharedMutex pages;
  const std::shared_lock reading(pages);
  bool taken = false;
  const auto write = [&]() -> Task {
    auto wait = reactor->lock(stop.get_token(), pages);
    taken = static_cast<bool>(co_await wait);
    co_await std::suspend_always{};
  };
  Task task = write();
  Sleeper behind([&] { const std::shared_lock own(pages); });
  end(task);
  behind.join();
  EXPECT_FALSE(taken);
}

TEST_P(AWaitThatEnds, LosesNoPermitThatWasOnItsWay) {
  Semaphore permits;
  std::optional<Permit> permit;
  Task task = await_into(permit, reactor->hold(stop.get_token(), permits, 2));
  Sleeper behind([&] { permits.acquire(); });
  permits.release(2);
  end(task);
  EXPECT_EQ(permit ? permit->count() : 0, GetParam() == Ending::stopped ? 2 : 0);
  permit.reset();
  behind.join();
  EXPECT_EQ(permits.value(), 1);
}

TEST_P(AWaitThatEnds, BreaksItsBarrier) {
  Barrier barrier{3};
  bool passed = false;
  Task task = await_into(passed, reactor->arrive_and_wait(stop.get_token(), barrier));
  Sleeper other([&] { EXPECT_FALSE(barrier.arrive_and_wait()); });
  end(task);
  other.join();
  EXPECT_FALSE(passed);
}

TEST(AwaitedCounts, CoroutinesAndAThreadGoThroughPhasesWithFewPermits) {
  constexpr int kParties = 20;
  constexpr int kPhases = 50;
  Barrier barrier{kParties + 1};
  Semaphore permits{2};
  Countdown left{kParties};
  Reactor reactor;
  int inside = 0;
  int arrivals = 0;
  const auto party = [&]() -> Task {
    for (int phase = 1; phase <= kPhases; ++phase) {
      Permit permit = co_await reactor.hold(permits);
      EXPECT_LE(++inside, 2);
      co_await reactor.sleep_for(0s);
      --inside, ++arrivals;
      permit.release();
      const bool passed = co_await reactor.arrive_and_wait(barrier);
      EXPECT_TRUE(passed && arrivals >= phase * kParties);
    }
    left.count_down();
    co_await reactor.wait(left.done());
    const bool too_many = co_await reactor.try_acquire_for(100us, permits, 3);
    EXPECT_FALSE(too_many);
  };
  const Thread thread([&] {
    for (int phase = 1; phase <= kPhases; ++phase) EXPECT_TRUE(barrier.arrive_and_wait());
  });
  std::array<Task, kParties> tasks;
  for (Task& task : tasks) task = party();
  reactor.run();
  EXPECT_EQ(permits.value(), 2);
}

TEST(AwaitedChannel, ADestroyedReceiverLeavesItsItemToTheNextCoroutine) {
  latchkey::Channel<int, 4> items;
  Reactor reactor;
  std::array<Item, 2> got;
  Task first = await_into(got[0], reactor.receive(items));
  const Task second = await_into(got[1], reactor.receive(items));
  items.send(7);
  first = {};
  reactor.run();
  EXPECT_EQ(got, (std::array<Item, 2>{std::nullopt, 7}));
}

TEST(AwaitedChannel, ASendThatFailsLeavesTheValueAndAClosedChannelDrains) {
  latchkey::Channel<std::unique_ptr<int>, 1> items;
  Reactor reactor;
  const auto body = [&]() -> Task {
    auto value = std::make_unique<int>(2);
    bool sent = co_await reactor.send(items, std::make_unique<int>(1));
    EXPECT_TRUE(sent);
    sent = co_await reactor.send_for(1ms, items, std::move(value));
    EXPECT_FALSE(sent);
    items.close();
    sent = co_await reactor.send(items, std::move(value));  // NOLINT(bugprone-use-after-move)
    EXPECT_TRUE(!sent && value);                            // NOLINT(bugprone-use-after-move)
    auto item = co_await reactor.receive_until(steady_clock::now() + kAges, items);
    EXPECT_EQ(**item, 1);
    item = co_await reactor.receive(items);
    EXPECT_EQ(item, std::nullopt);
  };
  const Task task = body();
  reactor.run();
  EXPECT_TRUE(task.done());
}

TEST(AwaitedLock, AWriterWaitsForEachKindOfReaderAndOthersRunMeanwhile) {
  SharedMutex pages;
  for (int i = 0; i < 100'000; ++i) const std::shared_lock warm(pages);  // So that threads are recorded.
  Reactor reactor;
  HeldSharedLock<SharedMutex> counted;
  HeldSharedLock<SharedMutex> late;
  HeldLock<SharedMutex> writing;
  std::shared_lock recorded(pages);
  const std::array tasks{await_into(counted, reactor.lock_shared(pages)),
                         await_into(writing, reactor.lock(pages)),
                         await_into(late, reactor.try_lock_shared_for(kAges, pages))};
  ASSERT_TRUE(counted);
  Thread([&] { counted.unlock(); }).join();
  settle(reactor);
  EXPECT_FALSE(writing);
  recorded.unlock();
  settle(reactor);
  EXPECT_TRUE(writing && !late);
  Thread([&] { writing.unlock(); }).join();
  reactor.run();
  EXPECT_TRUE(late);
}

TEST(AwaitedLock, ATimeoutGivesAnEmptyGuard) {
  Mutex mutex;
  Reactor reactor;
  const std::scoped_lock held(mutex);
  HeldLock<Mutex> guard;
  const Task task = await_into(guard, reactor.try_lock_for(1ms, mutex));
  reactor.run();
  EXPECT_TRUE(task.done() && !guard);
}

TEST(AwaitedSpinLock, OthersRunWhileItWaitsAndItMayGiveUp) {
  SpinLock lock;
  Reactor reactor;
  std::stop_source stop;
  HeldLock<SpinLock> stopped;
  HeldLock<SpinLock> patient;
  const auto hold_on = [&]() -> Task {
    const auto own = co_await reactor.lock(lock);
    const auto again = co_await reactor.try_lock_for(2ms, lock);
    EXPECT_FALSE(again);
    stop.request_stop();
    while (reactor.pending() > 1) co_await reactor.sleep_for(0s);
  };
  lock.lock();
  const std::array tasks{await_into(stopped, reactor.lock(stop.get_token(), lock)),
                         await_into(patient, reactor.lock(lock))};
  EXPECT_EQ(waiters().size(), 2U);
  lock.unlock();
  const Task holder = hold_on();
  reactor.run();
  EXPECT_TRUE(!stopped && patient);
  EXPECT_FALSE(std::unique_lock(lock, std::try_to_lock));
}

TEST(AwaitedSpinLock, InARegionOnlyTheRegionsFormTakesItFromADeadHolder) {
  const auto region = Region<SpinLock>::anonymous();
  Child child([&] { region->lock(), Latch().wait(); });
  poll_until([&] { return !std::unique_lock(*region, std::try_to_lock); });
  Reactor reactor;
  std::error_code error;
  bool owner_died = false;
  const auto take = [&]() -> Task {
    try {
      const auto held = co_await reactor.lock(*region);
    } catch (const std::system_error& thrown) {
      error = thrown.code();
    }
    const auto guard = co_await reactor.lock(region, *region);
    owner_died = guard.owner_died();
  };
  const Task task = take();
  child.kill();
  reactor.run();
  EXPECT_EQ(error, std::errc::owner_dead);
  EXPECT_TRUE(owner_died);
}

TEST(AwaitedSpinLock, TheChildOfAForkLeavesItsParentsHoldAlone) {
  const auto region = Region<SpinLock>::anonymous();
  Reactor reactor;
  HeldLock<SpinLock> held;
  const Task task = await_into(held, reactor.lock(*region));
  EXPECT_TRUE(in_child([&] { held.unlock(); }));
  EXPECT_FALSE(std::unique_lock(*region, std::try_to_lock));
  held.unlock();
  EXPECT_TRUE(std::unique_lock(*region, std::try_to_lock));
}

// Two Reactors and two threads use the same objects, while coroutines time out and are destroyed.
TEST(Reactor, ThreadsAndCoroutinesShareLocksAndChannelsAndLoseNothing) {
  const int items = long_run() ? 300'000 : 5000;
  latchkey::Channel<int, 4> jobs;
  Mutex mutex;
  SharedMutex pages;
  long sum = 0;    // Under the Mutex.
  long count = 0;  // Under the SharedMutex.
  const auto run_reactor = [&] {
    Reactor reactor;
    std::array<bool, 8> idle{};
    const auto consume = [&](std::size_t index) -> Task {
      while (!jobs.drained()) {
        idle[index] = true;
        const Item job = co_await reactor.receive_for(index % 2 == 0 ? 50us : 3'600'000'000us, jobs);
        idle[index] = false;
        if (!job) continue;
        const auto writing = co_await reactor.lock(pages);
        ++count;
        const auto guard = co_await reactor.lock(mutex);
        if (*job % 16 == 0) co_await reactor.sleep_for(0s);
        sum += *job;
      }
    };
    const auto look = [&]() -> Task {
      const auto reading = co_await reactor.lock_shared(pages);
      EXPECT_LE(count, items);
    };
    const auto meddle = [&]() -> Task {
      std::array<Task, idle.size()> consumers;
      for (std::size_t index = 0; index < idle.size(); ++index) consumers[index] = consume(index);
      Task looker;
      for (std::size_t turn = 0; !std::ranges::all_of(consumers, &Task::done); ++turn) {
        const std::size_t index = turn % idle.size();
        if (idle[index] && !consumers[index].done()) consumers[index] = {}, consumers[index] = consume(index);
        looker = look();
        co_await reactor.sleep_for(20us);
      }
    };
    const Task task = meddle();
    reactor.run();
  };
  {
    const std::array<Thread, 3> consumers{Thread(run_reactor), Thread(run_reactor), Thread([&] {
                                            for (const int job : jobs) {
                                              const std::unique_lock writing(pages);
                                              const std::scoped_lock guard(mutex);
                                              ++count, sum += job;
                                            }
                                          })};
    for (int job = 1; job <= items; ++job) jobs.send(job);
    jobs.close();
  }
  EXPECT_EQ(count, items);
  EXPECT_EQ(sum, long{items} * (items + 1) / 2);
}

}  // namespace latchkey::test::taking
