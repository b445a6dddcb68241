// Reactor.
#include "parts.hpp"
#include "region.hpp"

#include <latchkey/reactor.hpp>

#include "support/task.hpp"

namespace latchkey::model::reactors {

using Reactor = BasicReactor<Platform>;
using test::await_into;
using test::Task;

// By itself, or as another event loop would.
void run_either_way(Reactor& reactor) {
  if (maybe()) return reactor.run();
  for (const int handle = reactor.native_handle(); reactor.pending() != 0; reactor.poll()) {
    if (reactor.arm()) Poller::await_readable(handle);
  }
}

// Has the wait begin before the Reactor runs, or inside one of its turns.
template <class Result>
Task await_now_or_in_a_turn(Reactor& reactor, Result& result, auto make_wait) {
  if (maybe()) co_await reactor.sleep_for(kBriefly);
  result = co_await make_wait();
}

TEST(Reactor, EachKindOfSourceResumesItsCoroutine) {
  check(within(2), [] {
    Process process;
    Latch latch;
    ConditionVariable cv;
    Flag flag;
    Watermark mark;
    const unsigned kind = choose(4);
    if (kind == 2) any_fence_state(mark);
    run({[&] {
           Reactor reactor;
           bool got = false;
           const auto begin = [&](auto make_wait) { return await_now_or_in_a_turn(reactor, got, make_wait); };
           Task task;
           if (kind == 0) task = begin([&] { return reactor.wait(latch); });
           if (kind == 1) task = begin([&] { return reactor.wait(cv.when(flag.predicate())); });
           if (kind == 2) task = begin([&] { return reactor.wait(mark.at_least(5)); });
           if (kind == 3) task = begin([&] { return reactor.wait(Descriptors::kSocket, Io::readable); });
           run_either_way(reactor);
           require(got);
         },
         [&] {
           if (kind == 0) latch.set();
           if (kind == 1) cv.notify_one(), flag.raise(), cv.notify_one();
           if (kind == 2) mark.advance(5);
           if (kind == 3) Descriptors::write(Descriptors::kSocket);
         }});
  });
}

TEST(Reactor, AStopEndsAWaitThatNothingElseWould) {
  check(kEveryScheduleIfDeep, [] {
    Process process;
    Watermark mark;
    StopSource stop;
    run({[&] {
           Reactor reactor;
           bool got = true;
           const Task task = await_into(got, reactor.wait(stop.get_token(), mark.at_least(5)));
           run_either_way(reactor);
           require(!got);
         },
         [&] { stop.request_stop(); }});
  });
}

enum Ending : std::uint8_t { kDestroyed, kTimedOut, kStopped, kEndings };

// Two coroutines wait, each on a Reactor of its own. The first gives up in one of three ways, just as give()
// makes one thing available. If it gets that all the same, it calls give_back(). The second must get it.
template <class Result>
void race_a_cancellation(auto make_wait, auto give, auto give_back) {
  const unsigned ending = choose(kEndings);
  StopSource stop;
  std::array<Reactor, 2> reactors;
  std::array<Result, 2> got{};
  Task first;
  if (ending == kStopped) first = await_into(got[0], make_wait(reactors[0], stop.get_token(), 3600s));
  if (ending != kStopped)
    first = await_into(got[0], make_wait(reactors[0], ending == kTimedOut ? kBriefly : 3600s));
  const Task second = await_into(got[1], make_wait(reactors[1], std::chrono::microseconds::max()));
  run({[&] {
         if (ending == kDestroyed) first = {};
         if (ending == kStopped) stop.request_stop();
         reactors[0].run();
         if (got[0]) give_back(got[0]);
       },
       give});
  reactors[1].poll();  // It looks only at a wait that has been woken.
  require(static_cast<bool>(got[1]));
}

TEST(Reactor, ANotifyOneThatMeetsACancellationGoesToTheNext) {
  check(within(2), [] {
    Process process;
    ConditionVariable cv;
    Jobs jobs;
    const auto give = [&](auto...) { jobs.add(), cv.notify_one(); };
    race_a_cancellation<bool>(
        [&](Reactor& reactor, auto... limits) { return reactor.wait_for(limits..., cv.when(jobs.take())); },
        give, give);
  });
}

TEST(Reactor, AnItemThatMeetsACancellationGoesToTheNext) {
  check(within(2), [] {
    Process process;
    BasicChannel<Platform, int, 2> items;
    const auto give = [&](auto...) { items.send(7); };
    race_a_cancellation<std::optional<int>>(
        [&](Reactor& reactor, auto... limits) { return reactor.receive_for(limits..., items); }, give, give);
    require(items.size() == 0);
  });
}

TEST(Reactor, ALockThatMeetsACancellationGoesToTheNext) {
  check(within(2), [] {
    Process process;
    BasicMutex<Platform> mutex;
    mutex.lock();
    race_a_cancellation<HeldLock<BasicMutex<Platform>>>(
        [&](Reactor& reactor, auto... limits) { return reactor.try_lock_for(limits..., mutex); },
        [&] { mutex.unlock(); }, [](auto& guard) { guard.unlock(); });
  });
}

TEST(Reactor, APermitThatMeetsACancellationGoesToTheNext) {
  check(within(2), [] {
    Process process;
    BasicSemaphore<Platform> permits;
    const auto give = [&](auto...) { permits.release(); };
    race_a_cancellation<bool>(
        [&](Reactor& reactor, auto... limits) { return reactor.try_acquire_for(limits..., permits); }, give,
        give);
    require(permits.value() == 0);
  });
}

// A coroutine's side of jobs under a Mutex.
struct JobsUnderLock {
  void add() {
    mutex.lock();
    count = count + 1;
    mutex.unlock();
    cv.notify_one();
  }

  Task take(Reactor& reactor, bool& got, auto... limits) {
    auto held = co_await reactor.lock(mutex);
    const auto take_one = [this] { return count > 0 && (count = count - 1, true); };
    got = co_await reactor.wait_for(limits..., cv, held, take_one);
    require(held.owns_lock());
  }

  BasicMutex<Platform> mutex;
  ConditionVariable cv;
  Plain<int> count = 0;
};

TEST(Reactor, AWaitWithALockMissesNoNotify) {
  check(within(2), [] {
    Process process;
    JobsUnderLock jobs;
    run({[&] {
           Reactor reactor;
           bool got = false;
           const Task task = jobs.take(reactor, got, std::chrono::microseconds::max());
           run_either_way(reactor);
           require(got);
         },
         [&] { jobs.cv.notify_one(), jobs.add(); }});
  });
}

TEST(Reactor, AWaitWithALockKeepsItsDeadlineThroughItsStages) {
  check(within(2), [] {
    Process process;
    JobsUnderLock jobs;
    allow_time(2s);
    run({[&] {
           Reactor reactor;
           bool got = true;
           const Task task = jobs.take(reactor, got, 1s);
           reactor.run();
           require(!got);
         },
         [&] { jobs.mutex.lock(), jobs.cv.notify_one(), jobs.mutex.unlock(); }});
  });
}

TEST(Reactor, AWaitWithALockThatEndsPassesOnItsNotifyOne) {
  check(within(2), [] {
    Process process({.slots = 6});
    JobsUnderLock jobs;
    const unsigned ending = choose(kEndings);
    StopSource stop;
    std::array<Reactor, 2> reactors;
    std::array<bool, 2> got{};
    Task first = jobs.take(reactors[0], got[0], stop.get_token(), ending == kTimedOut ? kBriefly : 3600s);
    const Task second = jobs.take(reactors[1], got[1], std::chrono::microseconds::max());
    run({[&] {
           if (ending == kDestroyed) reactors[0].poll(), first = {};
           if (ending == kStopped) stop.request_stop();
           reactors[0].run();
           if (got[0]) jobs.add();
         },
         [&] {
           jobs.mutex.lock();
           jobs.count = jobs.count + 1;
           jobs.cv.notify_one();
           jobs.mutex.unlock();
         }});
    reactors[1].poll();
    require(got[1]);
  });
}

TEST(Reactor, AWriterGoesThroughItsStagesAsAReaderLeaves) {
  check(within(3), [] {
    Process process;
    BasicSharedMutex<Platform> pages;
    Plain<int> data = 0;
    Ghost<unsigned> reading;
    const bool starts_held = maybe();
    run({[&] {
           await_count(reading);
           Reactor reactor;
           HeldLock<BasicSharedMutex<Platform>> guard;
           const Task task = await_into(guard, reactor.lock(pages));
           reactor.run();
           data = 1;
         },
         [&] {
           starts_held ? pages.lock() : pages.lock_shared();
           ++reading.edit();
           if (starts_held) pages.downgrade();
           require(data == 0);
           pages.unlock_shared();
         }});
  });
}

TEST(Reactor, ALatchReachesTheRestAsItsFirstWaiterIsDestroyed) {
  check(within(3), [] {
    Process process({.slots = 5});
    Latch latch;
    run({[&] {
           Reactor reactor;
           std::array<bool, 3> got{};
           std::array tasks{await_into(got[0], reactor.wait(latch)), await_into(got[1], reactor.wait(latch)),
                            await_into(got[2], reactor.wait(latch))};
           tasks[0] = {};
           run_either_way(reactor);
           require(got[1] && got[2]);
         },
         [&] { latch.set(); }});
  });
}

TEST(Reactor, AWaitThatBeginsWhileItIsArmedWakesTheOtherLoop) {
  check(within(3), [] {
    Process process;
    Watermark mark;
    run({[&] {
           Reactor reactor;
           const int handle = reactor.native_handle();
           bool got = false;
           require(reactor.arm());
           const Task task = await_into(got, reactor.wait(mark.at_least(5)));
           for (bool armed = true; reactor.pending() != 0; armed = reactor.arm()) {
             if (armed) Poller::await_readable(handle);
             reactor.poll();
           }
         },
         [&] { mark.advance(5); }});
  });
}

TEST(Reactor, ALateWakerOfOneWaitLeavesTheSlotsNextOwnerUnharmed) {
  check(within(2), [] {
    Process process;
    Watermark first;
    Watermark second;
    run({[&] {
           Reactor reactor;
           bool got = false;
           Task task = await_into(got, reactor.wait(first.at_least(5)));
           task = {};
           task = await_into(got, reactor.wait(second.at_least(5)));
           reactor.run();
           require(got && second.value() == 5);
         },
         [&] { first.advance(5); }, [&] { second.advance(5); }});
  });
}

TEST(Reactor, ASecondLookMakesGoodANotifierThatDies) {
  check(within(2), [] {
    Process process;
    Region region;
    Watermark mark;
    allow_time(2s);
    run({[&] {
           Reactor reactor;
           bool got = false;
           const Task task = await_into(got, reactor.wait(mark.at_least(5)));
           run_either_way(reactor);
           require(got);
         },
         [&] { dying([&] { mark.advance(5); }); },
         [&] {
           region.await_death(2);
           if (mark.value() < 5) mark.advance(5);
         }});
  });
}

}  // namespace latchkey::model::reactors
