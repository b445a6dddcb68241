// Whom a notify of a ConditionVariable wakes.
#include "common.hpp"

namespace latchkey::test {
namespace {

// Runs without a mutex, and with one.
class Notify : public testing::TestWithParam<bool> {
 protected:
  bool wait(const std::function<bool()>& ready, const std::stop_token& stop = {},
            system_clock::time_point deadline = system_clock::time_point::max()) {
    if (!GetParam()) return cv.wait_until(stop, deadline, ready);
    std::unique_lock lock(mutex);
    return cv.wait_until(lock, stop, deadline, ready);
  }

  void change(const std::function<void()>& how) {
    std::unique_lock lock(mutex, std::defer_lock);
    if (GetParam()) lock.lock();
    how();
  }

  void add_job() {
    change([&] { jobs.fetch_add(1, std::memory_order_release); });
    cv.notify_one();
  }

  bool take_job() {
    int seen = jobs.load(std::memory_order_relaxed);
    while (seen > 0 && !jobs.compare_exchange_weak(seen, seen - 1, std::memory_order_acquire)) {
    }
    return seen > 0;
  }

  void await_job() {
    wait([this] { return take_job(); });
  }

  ConditionVariable cv;
  std::mutex mutex;
  std::atomic<int> jobs{0};
};

INSTANTIATE_TEST_SUITE_P(, Notify, testing::Bool(),
                         [](const auto& locked) { return locked.param ? "with_mutex" : "without"; });

TEST_P(Notify, OneWakesTheOldestAndNoOther) {
  SKIP_WITHOUT_MEMBARRIER();
  std::deque<Sleeper> waiters;
  for (int i = 0; i < 5; ++i) waiters.emplace_back([&] { await_job(); });
  while (waiters.size() > 1) {
    EXPECT_TRUE(sleeps_through(waiters[1], [&] {
      add_job();
      waiters.pop_front();
    }));
  }
  add_job();
}

TEST_P(Notify, TokenGoesRoundWhileOneWaiterIsPausedBetweenItsWakeAndItsReturn) {
  Sleeper paused([&] { await_job(); });
  {
    const Freeze freeze(paused);
    add_job();
    EXPECT_TRUE(take_job());  // Before the thread that was picked can.
    std::deque<Sleeper> others;
    for (int i = 0; i < 3; ++i) {
      others.emplace_back([&] {
        for (int turn = 0; turn < 50; ++turn) await_job();
      });
    }
    for (int handoff = 0; handoff < 150; ++handoff) {
      add_job();
      poll_until([&] { return jobs.load(std::memory_order_relaxed) == 0; });
      for (const Sleeper& other : others) std::ignore = other.falls_asleep();
    }
  }
  add_job();
}

TEST_P(Notify, OnePickedAsItTimesOutPassesTheWakeOn) {
  Sleeper first([&] { EXPECT_FALSE(wait(never, {}, system_clock::now() + kAges)); });
  const Sleeper next([&] { await_job(); });
  std::optional<Freeze> freeze(first);
  const WallClockStep step(2 * kAges);
  add_job();
  freeze.reset();
  first.join();
}

TEST_P(Notify, OnePickedAsItIsStoppedPassesTheWakeOn) {
  std::stop_source stop;
  Sleeper first([&] { EXPECT_FALSE(wait(never, stop.get_token())); });
  const Sleeper next([&] { await_job(); });
  const Freeze freeze(first);
  stop.request_stop();
  add_job();
}

TEST_P(Notify, OnePickedThatThrowsPassesTheWakeOn) {
  const auto choke = [&] {
    return jobs.load(std::memory_order_acquire) == 0 ? false : throw std::range_error("");
  };
  const Sleeper first([&] { EXPECT_THROW(wait(choke), std::range_error); });
  const Sleeper next([&] { await_job(); });
  add_job();
}

TEST(NotifyOne, PickedAfterItHasTakenAnEarlierJobPassesTheWakeOn) {
  const SignalHandler nudge(SIGUSR1, [] {});
  ConditionVariable cv;
  Flag earlier;
  Flag later;
  Sleeper first([&] {
    cv.wait([&] {
      if (!earlier.raised()) return false;
      later.raise();
      cv.notify_one();  // This thread is still the oldest on the queue.
      return true;
    });
  });
  const Sleeper next([&] { cv.wait(later.predicate()); });
  earlier.raise();
  poll_until([&] { return first.signal(SIGUSR1), first.done(); });
}

TEST_P(Notify, OneWakesEverySetAndAThreadBesides) {
  Flag flag;
  const Sleeper older([&] { wait_any(cv.when(flag.predicate())); });
  const Sleeper thread([&] { await_job(); });
  const Sleeper newer([&] {
    WaitSet set;
    set.add(cv.when(flag.predicate()), 1);
    set.wait();
  });
  flag.raise();
  add_job();
}

TEST_P(Notify, AllReachesWaitersThatQueueAgainAsFastAsTheyAreWoken) {
  constexpr int kWaiters = 300;
  Flag news;
  Flag finished;
  std::atomic<int> informed{0};
  std::deque<Sleeper> waiters;
  for (int i = 0; i < kWaiters; ++i) {
    waiters.emplace_back([&] {
      bool knows = false;
      wait([&] {
        if (news.raised() && !std::exchange(knows, true)) informed.fetch_add(1, std::memory_order_relaxed);
        return finished.raised();
      });
    });
  }
  change([&] { news.raise(); });
  cv.notify_all();
  poll_until([&] { return informed.load(std::memory_order_relaxed) == kWaiters; });
  change([&] { finished.raise(); });
  cv.notify_all();
}

// The newest waiter would be the first to relay.
TEST_P(Notify, AllLeavesNoRelayToAThreadThatIsStoppedOrOfLowPriority) {
  Flag done;
  std::deque<Sleeper> crowd;
  for (int i = 0; i < 20; ++i) crowd.emplace_back([&] { wait(done.predicate()); });
  Sleeper stopped([&] { wait(done.predicate()); });
  const Sleeper idle([&] {
    const sched_param none{};
    ASSERT_EQ(::sched_setscheduler(0, SCHED_IDLE, &none), 0);
    if (can_filter_calls()) forbid({SYS_futex, 1, static_cast<std::uint32_t>(FUTEX_CMD_MASK), FUTEX_WAKE});
    cv.wait(done.predicate());
  });
  const Freeze freeze(stopped);
  change([&] { done.raise(); });
  cv.notify_all();
  crowd.clear();
}

TEST(NotifyAll, WokenWaitersAtOnceWaitOnAnotherVariable) {
  constexpr int kWaiters = 8;
  constexpr int kRounds = 300;
  std::array<ConditionVariable, 2> cvs;
  std::atomic<int> round{0};
  std::atomic<int> arrivals{0};
  std::deque<Thread> waiters;
  for (int i = 0; i < kWaiters; ++i) {
    waiters.emplace_back([&] {
      for (int next = 1; next <= kRounds; ++next) {
        cvs[next % 2].wait([&] { return round.load(std::memory_order_acquire) >= next; });
        arrivals.fetch_add(1, std::memory_order_relaxed);
      }
    });
  }
  for (int next = 1; next <= kRounds; ++next) {
    round.store(next, std::memory_order_release);
    cvs[next % 2].notify_all();
    poll_until([&] { return arrivals.load(std::memory_order_relaxed) == next * kWaiters; });
  }
  waiters.clear();
  EXPECT_EQ(slots_in_use(), 0U);
}

TEST(NotifyOne, WakesLeftWithAStoppedNotifierAreAllDelivered) {
  SKIP_WITHOUT_STEPPING();
  // As many as the word can count, and then more.
  for (const unsigned pending : {3U, Platform::kMostPending + 1}) {
    for_each_step([pending](Interruption& interruption) {
      ConditionVariable cv;
      Flag flag;
      std::deque<Sleeper> waiters;
      for (int i = 0; i < 4; ++i) waiters.emplace_back([&] { cv.wait(flag.predicate()); });
      flag.raise();
      interruption.hold([&] { cv.notify_one(); },
                        [&] {
                          for (unsigned i = 0; i < pending; ++i) cv.notify_one();
                        });
    });
  }
}

}  // namespace
}  // namespace latchkey::test
