// A Reactor and the sources of a WaitSet. reactor_taking_test.cpp has locks, permits and items.
#include <poll.h>

#include <random>

#include "common.hpp"
#include "support/task.hpp"

namespace latchkey::test::reactors {

using Outcome = std::optional<bool>;

bool is_readable(int fd) {
  pollfd watched{fd, POLLIN, 0};
  return ::poll(&watched, 1, 0) == 1;
}

// Polls until nothing is ready.
void settle(Reactor& reactor) {
  while (reactor.poll() != 0) {
  }
}

template <class Awaiter>
Task await_error(std::string& message, Awaiter awaiter) {
  try {
    co_await awaiter;
    message = "nothing";
  } catch (const std::exception& error) {
    message = error.what();
  }
}

TEST(Reactor, ResumesForEachKindOfSourceAndNeverInsideTheWake) {
  Latch latch;
  ConditionVariable cv;
  Flag flag;
  Watermark mark;
  std::stop_source stop;
  Pipe pipe;
  Reactor reactor;
  std::array<Outcome, 5> got;
  const std::array tasks{
      await_into(got[0], reactor.wait(latch)), await_into(got[1], reactor.wait(cv.when(flag.predicate()))),
      await_into(got[2], reactor.wait(mark.at_least(5))), await_into(got[3], reactor.wait(stop.get_token())),
      await_into(got[4], reactor.wait(pipe.reader(), Io::readable))};
  const std::array<std::function<void()>, 5> wakes{
      [&] { latch.set(); }, [&] { flag.raise(), cv.notify_one(); }, [&] { mark.advance(5); },
      [&] { stop.request_stop(); }, [&] { pipe.put(); }};
  for (std::size_t i = 0; i < wakes.size(); ++i) {
    EXPECT_EQ(reactor.pending(), wakes.size() - i);
    EXPECT_EQ(reactor.poll(), 0U);
    wakes[i]();
    EXPECT_EQ(got[i], std::nullopt);
    EXPECT_EQ(reactor.poll(), 1U);
    EXPECT_EQ(got[i], true);
  }
  reactor.run();
}

TEST(Reactor, SleepsUntilAnotherThreadWakesIt) {
  for (const bool in_epoll : {false, true}) {
    Watermark mark;
    Pipe pipe;
    Outcome got;
    Sleeper loop([&] {
      Reactor reactor;
      Outcome unused;
      const Task socket = in_epoll ? await_into(unused, reactor.wait(pipe.reader(), Io::readable)) : Task();
      const Task task = await_into(got, reactor.wait(mark.at_least(5)));
      reactor.run();
    });
    EXPECT_TRUE(sleeps_through(loop, [&] { mark.advance(4); }));
    mark.advance(5);
    pipe.put();
    loop.join();
    EXPECT_EQ(got, true);
  }
}

TEST(Reactor, AWatermarkThatClosesShortGivesFalse) {
  Watermark mark;
  Reactor reactor;
  Outcome near;
  Outcome far;
  const Task first = await_into(near, reactor.wait(mark.at_least(5)));
  const Task second = await_into(far, reactor.wait(mark.at_least(6)));
  mark.advance(5);
  mark.close();
  reactor.run();
  EXPECT_EQ(near, true);
  EXPECT_EQ(far, false);
}

// A clock that the kernel does not know, at half its speed.
struct HalfSpeed {
  using duration = std::chrono::nanoseconds;
  using time_point = std::chrono::time_point<HalfSpeed>;
  static time_point now() { return time_point(steady_clock::now().time_since_epoch() / 2); }
};

template <class Clock>
Task time_out(Reactor& reactor, Watermark& mark, typename Clock::time_point time, int& count) {
  const bool reached = co_await reactor.wait_until(time, mark.at_least(1));
  EXPECT_FALSE(reached);
  EXPECT_GE(Clock::now(), time);
  ++count;
}

TEST(Reactor, TimesOutOnEveryClockAndNeverEarly) {
  for (const bool in_another_loop : {false, true}) {
    Watermark mark;
    Reactor reactor;
    int count = 0;
    const std::array tasks{time_out<steady_clock>(reactor, mark, steady_clock::now() + 3ms, count),
                           time_out<system_clock>(reactor, mark, system_clock::now() + 20ms, count),
                           time_out<HalfSpeed>(reactor, mark, HalfSpeed::now() + 4ms, count)};
    if (!in_another_loop) reactor.run();
    for (pollfd handle{reactor.native_handle(), POLLIN, 0}; reactor.pending() != 0; reactor.poll()) {
      if (reactor.arm()) ::poll(&handle, 1, -1);
    }
    EXPECT_EQ(count, 3);
  }
}

TEST(Reactor, EveryDurationIsLegal) {
  Latch latch;
  Reactor reactor;
  std::array<Outcome, 4> got;
  const std::array tasks{await_into(got[0], reactor.wait_for(0s, latch)),
                         await_into(got[1], reactor.wait_for(std::chrono::hours::min(), latch)),
                         await_into(got[2], reactor.wait_for(std::chrono::hours::max(), latch)),
                         await_into(got[3], reactor.wait_until(system_clock::time_point::max(), latch))};
  EXPECT_EQ(reactor.pending(), 2U);
  latch.set();
  reactor.run();
  EXPECT_EQ(got, (std::array<Outcome, 4>{false, false, true, true}));
}

TEST(Reactor, DeadlinesComeInOrderWhicheverAreCancelled) {
  Reactor reactor;
  std::mt19937 random(1);
  std::vector<steady_clock::time_point> woken;
  const auto sleep = [&](steady_clock::time_point time) -> Task {
    co_await reactor.sleep_until(time);
    woken.push_back(time);
  };
  std::vector<Task> tasks(1000);
  const auto start = steady_clock::now() + 100ms;
  for (Task& task : tasks) task = sleep(start + std::chrono::microseconds(random() % 20'000));
  woken.clear();  // On a slow machine some were due already.
  for (int i = 0; i < 500; ++i) tasks[random() % tasks.size()] = {};
  const std::size_t left = reactor.pending();
  reactor.run();
  EXPECT_EQ(woken.size(), left);
  EXPECT_TRUE(std::ranges::is_sorted(woken));
}

TEST(Reactor, AStopFromAnotherThreadEndsOnlyItsOwnWaits) {
  Watermark mark;
  Pipe pipe;
  std::stop_source stop;
  std::array<Outcome, 3> got;
  Latch stopped;
  Sleeper loop([&] {
    Reactor reactor;
    const auto stoppable = [&]() -> Task {
      got[0] = co_await reactor.wait(stop.get_token(), mark.at_least(1));
      got[1] = co_await reactor.wait_for(stop.get_token(), kAges, pipe.reader(), Io::readable);
      stopped.set();
    };
    const std::array tasks{stoppable(), await_into(got[2], reactor.wait(mark.at_least(1)))};
    reactor.run();
  });
  stop.request_stop();
  stopped.wait();
  mark.advance(1);
  loop.join();
  EXPECT_EQ(got, (std::array<Outcome, 3>{false, false, true}));
}

TEST(Reactor, WaitAnyGivesTheLowestThatIsReady) {
  Latch latch;
  Watermark mark;
  std::stop_source stop;
  Reactor reactor;
  std::size_t first = 9;
  std::optional<std::size_t> timed = 9;
  const std::array tasks{await_into(first, reactor.wait_any(stop.get_token(), latch, mark.at_least(1))),
                         await_into(timed, reactor.wait_any_for(1ms, stop.get_token(), mark.at_least(2)))};
  mark.advance(1);
  latch.set();
  reactor.run();
  EXPECT_EQ(first, 1U);
  EXPECT_EQ(timed, std::nullopt);
}

TEST(Reactor, NotifyOneReachesOneCoroutineOrThreadInOrder) {
  ConditionVariable cv;
  Flag flag;
  Reactor reactor;
  std::array<Outcome, 2> got;
  const Task first = await_into(got[0], reactor.wait(cv.when(flag.predicate())));
  Sleeper second([&] { cv.wait(flag.predicate()); });
  const Task third = await_into(got[1], reactor.wait(cv.when(flag.predicate())));
  flag.raise();
  EXPECT_TRUE(sleeps_through(second, [&] { cv.notify_one(), settle(reactor); }));
  EXPECT_EQ(got, (std::array<Outcome, 2>{true, std::nullopt}));
  cv.notify_one();
  second.join();
  EXPECT_EQ(reactor.poll(), 0U);
  cv.notify_one();
  EXPECT_EQ(reactor.poll(), 1U);
}

TEST(Reactor, ADestroyedCoroutinePassesItsWakeOn) {
  ConditionVariable cv;
  Flag flag;
  Reactor reactor;
  std::array<Outcome, 2> got;
  Task first = await_into(got[0], reactor.wait(cv.when(flag.predicate())));
  const Task second = await_into(got[1], reactor.wait(cv.when(flag.predicate())));
  flag.raise();
  cv.notify_one();
  first = {};
  EXPECT_EQ(reactor.poll(), 1U);
  EXPECT_EQ(got, (std::array<Outcome, 2>{std::nullopt, true}));
}

TEST(Reactor, AnExceptionComesOutOfItsOwnAwaitAndTheWakeGoesOn) {
  ConditionVariable cv;
  Flag flag;
  Reactor reactor;
  const auto throwing = [&] {
    return flag.raised() ? throw std::runtime_error("from the predicate") : false;
  };
  std::string message;
  Outcome got;
  const Task first = await_error(message, reactor.wait(cv.when(throwing)));
  const Task second = await_into(got, reactor.wait(cv.when(flag.predicate())));
  flag.raise();
  cv.notify_one();
  reactor.run();
  EXPECT_EQ(message, "from the predicate");
  EXPECT_EQ(got, true);
}

// Two of these answer each other.
Task answer(Reactor& reactor, Watermark& in, Watermark& out, std::uint64_t lead, std::uint64_t rounds) {
  for (std::uint64_t round = 1; round <= rounds; ++round) {
    out.advance(round - 1 + lead);
    const bool reached = co_await reactor.wait(in.at_least(round));
    if (!reached) break;
  }
  out.advance(UINT64_MAX - 1);
}

TEST(Reactor, AnIdlePredicateIsNotRunWhileOthersWork) {
  ConditionVariable cv;
  std::array<Watermark, 2> marks;
  Reactor reactor;
  int looks = 0;
  std::vector<Outcome> got(200);  // So many that some of their slots have others below them.
  std::vector<Task> idle;
  idle.reserve(got.size());
  for (Outcome& each : got)
    idle.push_back(await_into(each, reactor.wait(cv.when([&] { return ++looks < 0; }))));
  looks = 0;
  const std::array tasks{answer(reactor, marks[0], marks[1], 1, 1000),
                         answer(reactor, marks[1], marks[0], 0, 1000)};
  settle(reactor);
  EXPECT_TRUE(tasks[0].done() && tasks[1].done());
  // Without a heavy fence there are second looks.
  if (sleepers_stay_asleep()) {
    EXPECT_EQ(looks, 0);
  }
}

TEST(Reactor, ARoundTripMakesNoSystemCall) {
  SKIP_WITHOUT_SECCOMP();
  EXPECT_TRUE(in_child([] {
    std::array<Watermark, 2> marks;
    Reactor reactor;
    const std::array tasks{answer(reactor, marks[0], marks[1], 1, 10'000),
                           answer(reactor, marks[1], marks[0], 0, 10'000)};
    for (const long call : {SYS_futex, SYS_write, SYS_sched_yield, SYS_membarrier, SYS_epoll_ctl, SYS_ppoll})
      forbid({call});
    forbid(kEpollWait);
    reactor.run();
    ::_exit(tasks[0].done() && tasks[1].done() ? 0 : 1);
  }));
}

TEST(Reactor, BusyCoroutinesStarveNoDescriptorAndNoTimer) {
  std::array<Watermark, 2> marks;
  Latch set;
  Pipe pipe;
  Reactor reactor;
  const auto ender = [&]() -> Task {
    co_await reactor.sleep_for(2ms);
    pipe.put();
    co_await reactor.wait(pipe.reader(), Io::readable);
    marks[0].close(), marks[1].close();
  };
  const auto never_kept_waiting = [&]() -> Task {
    co_await reactor.wait(set);
    while (!marks[0].closed()) co_await reactor.wait(set);
  };
  const std::array tasks{ender(), never_kept_waiting(), answer(reactor, marks[0], marks[1], 1, UINT64_MAX),
                         answer(reactor, marks[1], marks[0], 0, UINT64_MAX)};
  set.set();
  reactor.run();
  EXPECT_TRUE(std::ranges::all_of(tasks, &Task::done));
}

TEST(Reactor, AllocatesNothingOnceWarm) {
  Watermark mark;
  Latch latch;
  Pipe pipe;
  std::stop_source stop;
  Reactor reactor;
  const auto follow = [&]() -> Task {
    for (std::uint64_t round = 1;; ++round) {
      co_await reactor.wait_any_for(stop.get_token(), kAges, latch, mark.at_least(round));
      co_await reactor.wait(pipe.writer(), Io::writable);
    }
  };
  std::vector<Task> tasks(100);
  for (Task& task : tasks) task = follow();
  std::size_t when_warm = 0;
  for (std::uint64_t round = 1; round <= 20; ++round) {
    if (round == 3) when_warm = allocations();
    std::ignore = reactor.arm();
    mark.advance(round);
    while (reactor.poll() != 0 || !reactor.arm()) {
    }
  }
  EXPECT_EQ(allocations(), when_warm);
}

TEST(Reactor, ReadersAndWritersShareOneDescriptor) {
  Pipe sockets(Pipe::Kind::sockets);
  const int fd = sockets.writer();
  sockets.fill();
  Reactor reactor;
  std::array<Outcome, 4> got;
  std::array tasks{
      await_into(got[0], reactor.wait(fd, Io::readable)), await_into(got[1], reactor.wait(fd, Io::readable)),
      await_into(got[2], reactor.wait(fd, Io::readable)), await_into(got[3], reactor.wait(fd, Io::writable))};
  tasks[1] = {};
  ::shutdown(sockets.reader(), SHUT_WR);  // That end still reads.
  settle(reactor);
  EXPECT_EQ(got, (std::array<Outcome, 4>{true, std::nullopt, true, std::nullopt}));
  for (std::array<char, 65536> bytes; ::read(sockets.reader(), bytes.data(), bytes.size()) > 0;) {
  }
  reactor.run();
  EXPECT_EQ(got[3], true);
}

TEST(Reactor, ADescriptorMayBeClosedAfterItsWaitAndItsNumberUsedAgain) {
  Reactor reactor;
  for (const bool has_data : {true, false, true}) {
    Pipe pipe;
    Outcome got;
    const Task task = await_into(got, reactor.wait(pipe.reader(), Io::readable));
    has_data ? void(pipe.put()) : pipe.close_writer();
    reactor.run();
    EXPECT_EQ(got, has_data);
  }
}

TEST(Reactor, AWaitWithNoTimeLeftStillLooksAtItsDescriptor) {
  Pipe pipe;
  Reactor reactor;
  std::array<Outcome, 2> got;
  const std::array tasks{await_into(got[0], reactor.wait_for(0s, pipe.reader(), Io::readable)),
                         await_into(got[1], reactor.wait_for(0s, pipe.writer(), Io::writable))};
  EXPECT_EQ(got, (std::array<Outcome, 2>{false, true}));
}

TEST(Reactor, ABadDescriptorIsRefusedInItsOwnAwait) {
  const detail::Descriptor folder = detail::Descriptor::open(AT_FDCWD, "/", O_RDONLY);
  const std::size_t slots_before = slots_in_use();
  {
    Reactor reactor;
    for (const auto& [fd, words] : {std::pair(-1, "descriptor -1"), std::pair(INT_MAX, "Bad file descriptor"),
                                    std::pair(folder.get(), "a regular file or a directory")}) {
      std::string message;
      const Task task = await_error(message, reactor.wait(fd, Io::readable));
      EXPECT_NE(message.find(words), std::string::npos) << message;
    }
    EXPECT_EQ(reactor.pending(), 0U);
  }
  EXPECT_EQ(slots_in_use(), slots_before);
}

TEST(Reactor, ACrowdOnLatchesIsWokenWhoeverLeaves) {
  std::array<Latch, 100> latches;
  Reactor reactor;
  std::mt19937 random(1);
  std::vector<Outcome> got(1000);
  std::vector<Task> tasks;
  tasks.reserve(got.size());
  for (std::size_t i = 0; i < got.size(); ++i)
    tasks.push_back(await_into(got[i], reactor.wait(latches[i % 100])));
  for (int i = 0; i < 1000; ++i) {
    tasks[random() % tasks.size()] = {};
    if (i % 7 == 0) settle(reactor);
  }
  const auto left = static_cast<std::ptrdiff_t>(reactor.pending());
  for (Latch& latch : latches) latch.set();
  reactor.run();
  EXPECT_EQ(std::ranges::count(got, true), left);
}

TEST(Reactor, AWaitThatNamesALatchTwiceLeavesItToTheNext) {
  Latch latch;
  Reactor reactor;
  std::size_t which = 0;
  Outcome got;
  Task twice = await_into(which, reactor.wait_any(latch, latch));
  const Task next = await_into(got, reactor.wait(latch));
  twice = {};
  settle(reactor);
  latch.set();
  settle(reactor);
  EXPECT_EQ(got, true);
}

// Lets the others have turns until done(), and counts those.
Task yield_until(Reactor& reactor, std::function<bool()> done, int& turns) {
  for (; !done() && turns < 1000; ++turns) co_await reactor.sleep_for(0s);
}

Task begin_in_a_turn(Reactor& reactor, std::function<Task()> begin) {
  co_await reactor.sleep_for(1ms);
  const Task task = begin();
  while (!task.done()) co_await reactor.sleep_for(1ms);
}

TEST(Reactor, ACrowdOnOneLatchResumesInAFewTurns) {
  Latch latch;
  Reactor reactor;
  std::vector<Outcome> got(500);
  std::vector<Task> tasks;
  tasks.reserve(got.size());
  for (Outcome& each : got) tasks.push_back(await_into(each, reactor.wait(latch)));
  int turns = 0;
  const Task busy = begin_in_a_turn(reactor, [&] {
    latch.set();
    return yield_until(reactor, [&] { return got.back().has_value(); }, turns);
  });
  reactor.run();
  EXPECT_LT(turns, 5);
}

TEST(Reactor, ALabelThatIsHeldAcrossAWaitDoesNotStopOthersFromYielding) {
  Latch latch;
  Reactor reactor;
  Outcome got;
  std::optional<WaitLabel> label;
  int turns = 0;
  const Task waiter = await_into(got, reactor.wait(latch));
  const Task busy = begin_in_a_turn(reactor, [&] {
    label.emplace("request");
    latch.set();
    return yield_until(reactor, [&] { return got.has_value(); }, turns);
  });
  reactor.run();
  EXPECT_LT(turns, 5);
}

TEST(Reactor, OneThatLeavesALatchDoesNotWakeTheCrowd) {
  Latch shutdown;
  ConditionVariable cv;
  Reactor reactor;
  int looks = 0;
  std::vector<std::size_t> got(100);
  std::vector<Task> tasks;
  tasks.reserve(got.size());
  for (std::size_t& each : got)
    tasks.push_back(await_into(each, reactor.wait_any(shutdown, cv.when([&] { return ++looks < 0; }))));
  looks = 0;
  tasks.back() = {};
  tasks.front() = {};
  settle(reactor);
  if (sleepers_stay_asleep()) {
    EXPECT_LE(looks, 4);
  }
}

TEST(Reactor, DestroyingItCancelsItsWaitsAndResumesNobody) {
  const std::size_t slots_before = slots_in_use();
  ConditionVariable cv;
  Latch latch;
  Flag flag;
  Pipe pipe;
  std::stop_source stop;
  auto reactor = std::make_unique<Reactor>();
  std::array<Outcome, 4> got;
  const std::array tasks{
      await_into(got[0], reactor->wait_for(stop.get_token(), kAges, cv.when(flag.predicate()))),
      await_into(got[1], reactor->wait(latch)), await_into(got[2], reactor->wait(latch)),
      await_into(got[3], reactor->wait(pipe.reader(), Io::readable))};
  Sleeper behind([&] { cv.wait(flag.predicate()); });
  EXPECT_TRUE(reactor->arm());
  flag.raise();
  cv.notify_one();
  reactor.reset();
  behind.join();
  stop.request_stop();
  latch.set();
  EXPECT_EQ(got, (std::array<Outcome, 4>{}));
  EXPECT_EQ(slots_in_use(), slots_before);
}

TEST(Reactor, ACoroutineMayDestroyAnotherThatIsReady) {
  Watermark mark;
  Reactor reactor;
  Outcome got;
  Task victim;
  const auto destroyer = [&]() -> Task {
    co_await reactor.wait(mark.at_least(1));
    victim = {};
  };
  const Task first = destroyer();
  victim = await_into(got, reactor.wait(mark.at_least(2)));
  mark.advance(2);
  reactor.run();
  EXPECT_EQ(got, std::nullopt);
}

TEST(Reactor, WaitersListsEachWaitWithItsOwnLabelAndAge) {
  Watermark mark;
  Reactor reactor;
  const auto labelled = [&](std::string_view name, std::uint64_t target) -> Task {
    co_await reactor.wait(mark.at_least(1));
    const WaitLabel label(name);
    co_await reactor.wait(mark.at_least(target));
  };
  const std::array tasks{labelled("first", 7), labelled("second", 8)};
  mark.advance(1);
  settle(reactor);
  std::vector<WaiterInfo> rows = waiters();
  std::ranges::sort(rows, {}, &WaiterInfo::target);
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_EQ(rows[0].label + rows[1].label, "firstsecond");
  EXPECT_EQ(rows[0].target, 7U);
  EXPECT_EQ(rows[0].kind, WaitKind::watermark);
  EXPECT_EQ(rows[0].object, reinterpret_cast<std::uintptr_t>(&mark));
  mark.advance(7);
  settle(reactor);
  EXPECT_EQ(waiters().size(), 1U);
}

TEST(Reactor, WaitsThatBeginWhileItIsArmedReachTheOtherLoop) {
  Watermark mark;
  Reactor reactor;
  const int handle = reactor.native_handle();
  std::array<Outcome, 3> got;
  ASSERT_TRUE(reactor.arm());
  const Task first = await_into(got[0], reactor.wait(mark.at_least(2)));
  mark.advance(2);
  EXPECT_TRUE(is_readable(handle));
  EXPECT_EQ(reactor.poll(), 1U);

  ASSERT_TRUE(reactor.arm());
  reactor.poll();  // An eventfd that has just been borrowed may be readable.
  ASSERT_TRUE(reactor.arm());
  const Task second = await_into(got[1], reactor.wait(mark.at_least(3)));
  EXPECT_FALSE(is_readable(handle) && sleepers_stay_asleep());
  const Task third = await_into(got[2], reactor.wait_for(20ms, mark.at_least(4)));
  poll_until([&] { return is_readable(handle); });
  mark.advance(4);
  reactor.run();
}

TEST(Reactor, GivesItsSlotsBackAfterACrowd) {
  const std::size_t slots_before = slots_in_use();
  Watermark mark;
  Reactor reactor;
  std::vector<Outcome> got(6400);
  std::vector<Task> tasks;
  tasks.reserve(got.size());
  for (std::size_t i = 0; i < got.size(); ++i)
    tasks.push_back(await_into(got[i], reactor.wait(mark.at_least(i + 1))));
  mark.advance(got.size() - 1);
  settle(reactor);
  EXPECT_LE(slots_in_use() - slots_before, 102U);
  mark.close();
  reactor.run();
  EXPECT_LE(slots_in_use() - slots_before, 1U);
}

TEST(Reactor, HoldsAMillionWaitsWithDeadlinesAndThenRefuses) {
#ifdef LATCHKEY_THREAD_SANITIZER
  GTEST_SKIP() << "its shadow memory would take gigabytes";
#endif
  EXPECT_TRUE(in_child([] {
    constexpr std::size_t kSlots = detail::Process::kSlots;
    Watermark mark;
    Reactor reactor;
    std::size_t reached = 0;
    std::string message;
    const auto follow = [&](std::uint64_t target) -> Task {
      try {
        const bool was_reached = co_await reactor.wait_for(kAges, mark.at_least(target));
        reached += was_reached ? 1 : 0;
      } catch (const std::system_error& error) {
        message = error.what();
      }
    };
    std::vector<Task> tasks;
    while (message.empty() && tasks.size() <= kSlots) tasks.push_back(follow(tasks.size() + 1));
    EXPECT_EQ(reactor.pending(), kSlots - 1);
    EXPECT_NE(message.find("no room for another waiter"), std::string::npos) << message;
    mark.advance(kSlots);
    reactor.run();
    EXPECT_EQ(reached, kSlots - 1);
  }));
}

TEST(Reactor, SurvivesEachFailureToAllocate) {
  Latch latch;
  Pipe pipe;
  for (std::size_t successes = 0;; ++successes) {
    Reactor reactor;
    int failures = 0;
    const auto wait = [&]() -> Task {
      const FailingAllocation failing(successes);
      try {
        co_await reactor.wait_any_for(1ms, latch, latch);
        co_await reactor.wait_for(1ms, pipe.reader(), Io::readable);
      } catch (const std::bad_alloc&) {
        ++failures;
      }
    };
    const Task task = wait();
    try {
      reactor.run();
    } catch (const std::bad_alloc&) {
      ++failures;
      reactor.run();
    }
    EXPECT_TRUE(task.done());
    if (failures == 0) break;
  }
}

TEST(Reactor, RefusesMisuse) {
  Latch latch;
  Reactor reactor;
  std::string again;
  const auto misuser = [&]() -> Task {
    auto wait = reactor.wait(latch);
    co_await wait;
    EXPECT_TRUE(is_misuse("running already", [&] { reactor.run(); }));
    Thread other([&] { EXPECT_TRUE(is_misuse("two threads use one Reactor", [&] { reactor.poll(); })); });
    other.join();
    const Task second = await_error(again, std::move(wait));
  };
  const Task task = misuser();
  latch.set();
  reactor.run();
  EXPECT_NE(again.find("awaited already"), std::string::npos) << again;
}

TEST(Reactor, AChildOfForkCanOnlyDestroyItAndLeavesTheParentsAlone) {
  Latch latch;
  Pipe pipe;
  auto reactor = std::make_unique<Reactor>();
  std::array<Outcome, 2> got;
  std::array tasks{await_into(got[0], reactor->wait(pipe.reader(), Io::readable)),
                   await_into(got[1], reactor->wait(latch))};
  EXPECT_TRUE(in_child([&] {
    EXPECT_TRUE(is_misuse("inherited through fork", [&] { reactor->run(); }));
    tasks[0] = {};
    reactor.reset();
  }));
  pipe.put();
  latch.set();
  reactor->run();
  EXPECT_EQ(got, (std::array<Outcome, 2>{true, true}));
}

}  // namespace latchkey::test::reactors
