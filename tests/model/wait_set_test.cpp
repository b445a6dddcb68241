// WaitSet and wait_any.
#include "parts.hpp"
#include "region.hpp"

#include <latchkey/wait_any.hpp>
#include <latchkey/wait_set.hpp>

namespace latchkey::model {
namespace {

using WaitSet = BasicWaitSet<Platform>;

// One source of each kind, tagged with its index.
struct Sources {
  enum Kind : std::uint8_t { kLatch, kPredicate, kPosition, kStop, kSocket };

  void add_to(WaitSet& set, unsigned kind) {
    if (kind == kLatch) set.add(latch, kind);
    if (kind == kPredicate) set.add(cv.when(flag.predicate()), kind);
    if (kind == kPosition) set.add(mark.at_least(5), kind);
    if (kind == kStop) set.add(stop.get_token(), kind);
    if (kind == kSocket) set.add(Descriptors::kSocket, Io::readable, kind);
  }

  void make_ready(unsigned kind) {
    if (kind == kLatch) latch.set();
    if (kind == kPredicate) flag.raise(), cv.notify_one();
    if (kind == kPosition) mark.advance(5);
    if (kind == kStop) stop.request_stop();
    if (kind == kSocket) Descriptors::write(Descriptors::kSocket);
  }

  Latch latch;
  ConditionVariable cv;
  Flag flag;
  Watermark mark;
  StopSource stop;
};

bool is_only(const Events& events, std::uint64_t tag) { return events.size() == 1 && events[0].tag == tag; }

// Waits as another event loop would.
Events wait_in_loop(WaitSet& set) {
  const int handle = set.native_handle();
  for (;;) {
    if (set.arm()) Poller::await_readable(handle);
    if (const Events events = set.poll(); !events.empty()) return events;
  }
}

TEST(WaitSet, EachKindOfSourceWakesItOnAFutex) {
  check(kEverySchedule, [] {
    Process process;
    Sources sources;
    const unsigned kind = choose(Sources::kSocket);
    run({[&] {
           WaitSet set;
           for (unsigned each = 0; each < Sources::kSocket; ++each) sources.add_to(set, each);
           require(is_only(set.wait(), kind));
           require(is_only(set.wait(), kind));  // It is level-triggered.
         },
         [&] { sources.make_ready(kind); }});
  });
}

TEST(WaitSet, EachKindOfSourceWakesItInEpollOrAnotherLoop) {
  check(within(2), [] {
    Process process;
    Sources sources;
    const unsigned kind = choose(Sources::kSocket + 1);
    if (kind == Sources::kPredicate) any_fence_state(sources.cv);
    if (kind == Sources::kPosition) any_fence_state(sources.mark);
    run({[&] {
           WaitSet set;
           sources.add_to(set, Sources::kSocket);
           sources.add_to(set, kind % Sources::kSocket);
           if (maybe()) allow_early_wake();
           require(is_only(maybe() ? set.wait() : wait_in_loop(set), kind));
         },
         [&] { sources.make_ready(kind); }});
  });
}

TEST(WaitSet, ArmsAgainAfterAWakeThatFindsNothing) {
  check(within(3), [] {
    Process process;
    Sources sources;
    run({[&] {
           WaitSet set;
           sources.add_to(set, Sources::kPredicate);
           const unsigned how = choose(3);
           if (how == 1) sources.add_to(set, Sources::kSocket);
           require(is_only(how == 2 ? wait_in_loop(set) : set.wait(), Sources::kPredicate));
         },
         [&] { sources.cv.notify_one(), sources.make_ready(Sources::kPredicate); }});
  });
}

TEST(WaitSet, ASourceThatStayedQueuedWakesTheNextWait) {
  check(kEveryScheduleIfDeep, [] {
    Process process;
    Sources sources;
    const unsigned kind = choose(Sources::kSocket);
    WaitSet set;
    // Each kind comes to lie at the bottom of the tree.
    for (unsigned each = 1; each <= Sources::kSocket; ++each)
      sources.add_to(set, (kind + each) % Sources::kSocket);
    require(set.wait_for(kBriefly).empty());
    run({[&] { require(is_only(maybe() ? set.wait() : wait_in_loop(set), kind)); },
         [&] { sources.make_ready(kind); }});
  });
}

TEST(WaitSet, TwoSourcesBelowOneSlotFireAtOnce) {
  check(within(2), [] {
    Process process({.slots = 5});
    std::array<Latch, 5> latches;
    WaitSet set;
    for (unsigned i = 0; i < latches.size(); ++i) set.add(latches[i], i);
    require(set.wait_for(kBriefly).empty());
    run({[&] {
           for (int reported = 0; reported < 2;) {
             for (const Event& event : set.wait()) latches.at(event.tag).reset(), ++reported;
           }
         },
         [&] { latches[3].set(); }, [&] { latches[4].set(); }});
  });
}

TEST(WaitSet, APollSeesASourceWhoseWakerIsStopped) {
  check(kEverySchedule, [] {
    Process process;
    Sources sources;
    Ghost<unsigned> polled;
    WaitSet set;
    sources.add_to(set, Sources::kLatch), sources.add_to(set, Sources::kPosition);
    require(set.wait_for(kBriefly).empty());
    run({[&] { stopped_until(polled, [&] { sources.mark.advance(5); }); },
         [&] {
           require(sources.mark.value() < 5 || is_only(set.poll(), Sources::kPosition)), ++polled.edit();
         }});
  });
}

TEST(WaitSet, AnIdleOneIsNoWaiterOfItsLatchAndStillHearsIt) {
  check(kEveryScheduleIfDeep, [] {
    Process process;
    Latch latch;
    WaitSet set;
    set.add(latch, 0);
    require(set.wait_for(kBriefly).empty());
    run({[&] { maybe() ? latch.wait() : void(latch.wait_for(kBriefly)), require(is_only(set.wait(), 0)); },
         [&] { latch.set(); }});
  });
}

TEST(WaitSet, ALateSetterOfAnotherLatchCutsNobodyOff) {
  check(within(3), [] {
    Process process;
    Latch first;
    Latch second;
    Ghost<unsigned> timed_out;
    WaitSet set;
    set.add(second, 0);
    process.last_slot() = 3;
    require(set.wait_for(kBriefly).empty());
    run({[&] {
           std::ignore = first.wait_for(kBriefly), std::ignore = second.wait_for(kBriefly);  // In one slot.
           ++timed_out.edit();
           set.wait();
         },
         [&] { first.set(), await_count(timed_out), second.set(); }});
  });
}

TEST(WaitSet, ALateSetterOfTheSameLatchCutsNobodyOff) {
  check(within(2), [] {
    Process process;
    Latch latch;
    Ghost<unsigned> rearmed;
    std::array<WaitSet, 2> sets;
    for (WaitSet& set : sets) set.add(latch, 0);
    require(sets[0].arm());
    run({[&] {
           const bool was_set = !sets[0].poll().empty();
           latch.reset();
           if (was_set) std::ignore = sets[1].wait_for(kBriefly), std::ignore = sets[0].arm(), sets[0].poll();
           ++rearmed.edit();
           sets[1].wait();
         },
         [&] { latch.set(), await_count(rearmed), latch.set(); }});
  });
}

TEST(WaitSet, TwoSourcesBecomeReadyAtOnce) {
  check(within(2), [] {
    Process process;
    Sources sources;
    const unsigned second = maybe() ? Sources::kPredicate : Sources::kSocket;
    run({[&] {
           WaitSet set;
           sources.add_to(set, Sources::kLatch);
           sources.add_to(set, second);
           for (int reported = 0; reported < 2;) {
             for (const Event& event : set.wait()) set.remove(event.source), ++reported;
           }
         },
         [&] { sources.make_ready(Sources::kLatch); }, [&] { sources.make_ready(second); }});
  });
}

TEST(WaitSet, AStormOfNotifiesDoesNotStarveADescriptor) {
  check(kEverySchedule, [] {
    Process process;
    Sources sources;
    run({[&] {
      WaitSet set;
      sources.add_to(set, Sources::kSocket);
      // As if another thread notified during every look, from the second on.
      const auto never = [&, looks = 0]() mutable {
        if (++looks == 2) sources.make_ready(Sources::kSocket);
        return sources.cv.notify_all(), false;
      };
      set.add(sources.cv.when(never), Sources::kPredicate);
      require(is_only(set.wait(), Sources::kSocket));
    }});
  });
}

TEST(WaitSet, UsesUpNoNotifyOne) {
  check(within(1), [] {
    Process process;
    Sources sources;
    Ghost<unsigned> returned;
    run({[&] {
           WaitSet set;
           sources.add_to(set, Sources::kPredicate);
           if (maybe() && set.arm()) await_count(returned);  // Its loop is busy with something else.
           set.wait();
         },
         [&] { sources.cv.wait(sources.flag.predicate()), ++returned.edit(); },
         [&] { sources.make_ready(Sources::kPredicate); }});
  });
}

TEST(WaitSet, ALatchWakesEveryArmedSetOfItsThread) {
  check(kEverySchedule, [] {
    Process process;
    Latch latch;
    run({[&] {
           WaitSet outer;
           WaitSet inner;
           outer.add(latch, 0);
           inner.add(latch, 0);
           const int handle = outer.native_handle();
           const bool armed = outer.arm();
           maybe() ? void(inner.wait()) : void(inner.wait_for(kBriefly));
           if (armed) Poller::await_readable(handle);
           require(is_only(wait_in_loop(outer), 0));
         },
         [&] { latch.set(); }});
  });
}

TEST(WaitSet, AResetByAnotherThreadLosesNoLaterSet) {
  check(kEverySchedule, [] {
    Process process;
    Latch latch;
    run({[&] {
           WaitSet set;
           set.add(latch, 0);
           require(is_only(maybe() ? set.wait() : wait_in_loop(set), 0));
         },
         [&] { latch.set(), latch.reset(), latch.set(); }});
  });
}

TEST(WaitSet, AChangeToAnArmedSetSendsTheOtherLoopRound) {
  check(kEverySchedule, [] {
    Process process;
    Watermark mark;
    run({[&] {
           WaitSet set;
           const Source position = set.add(mark.at_least(9), 0);
           const int handle = set.native_handle();
           require(set.arm());
           set.modify(position, mark.at_least(5));
           Poller::await_readable(handle);
           require(is_only(wait_in_loop(set), 0));
         },
         [&] { mark.advance(5); }});
  });
}

TEST(WaitSet, ALateSetterDoesNoHarmToTheNextSet) {
  check(within(2), [] {
    Process process;
    std::array<std::optional<Latch>, 2> latches;
    for (auto& latch : latches) latch.emplace();
    run({[&] {
           for (auto& latch : latches) {  // The second gets the first one's slot and WakeFd.
             WaitSet set;
             set.add(Descriptors::kSocket, Io::readable, 1);
             const Source source = set.add(*latch, 0);
             allow_early_wake();
             require(is_only(set.wait(), 0));
             set.remove(source);
             latch.reset();
           }
         },
         [&] { latches[0]->set(); }, [&] { latches[1]->set(); }});
  });
}

TEST(WaitSet, ASignalHandlerWakesItsOwnThread) {
  check(kEverySchedule, [] {
    Process process;
    Sources sources;
    const unsigned kind = choose(Sources::kStop);
    run({[&] {
      WaitSet set;
      for (unsigned each = 0; each < Sources::kStop; ++each) sources.add_to(set, each);
      if (maybe()) sources.add_to(set, Sources::kSocket);
      interrupted_by([&] { sources.make_ready(kind); }, [&] { require(is_only(set.wait(), kind)); });
    }});
  });
}

TEST(WaitSet, MixesARegionsObjectsWithTheProcesssOwn) {
  check(kEverySchedule, [] {
    Process process;
    Region region;
    Sources sources;
    region.keep_private(&sources.latch);
    queue_and_leave(sources.cv);
    const unsigned kind = choose(2);
    run({[&] {
           WaitSet set;
           sources.add_to(set, Sources::kLatch);
           sources.add_to(set, Sources::kPredicate);
           require(is_only(maybe() ? set.wait() : wait_in_loop(set), kind));
         },
         [&] { sources.make_ready(kind); }});
  });
}

TEST(WaitSet, LooksAgainSoonWhereTheHeavyFenceIsRefused) {
  check(kEverySchedule, [] {
    Process process;
    Sources sources;
    unfence(sources.cv), unfence(sources.mark);
    Platform::refuses_heavy_fence = true;
    allow_time(200us);
    const unsigned kind = maybe() ? Sources::kPredicate : Sources::kPosition;
    run({[&] {
           WaitSet set;
           sources.add_to(set, Sources::kLatch);
           sources.add_to(set, kind);
           require(is_only(maybe() ? set.wait() : wait_in_loop(set), kind));
         },
         [&] { sources.make_ready(kind); }});
  });
}

TEST(WaitAny, ReturnsTheSourceThatIsReady) {
  check(kEverySchedule, [] {
    Process process;
    Sources s;
    const unsigned kind = choose(Sources::kSocket);
    run({[&] {
           const auto when = s.cv.when(s.flag.predicate());
           require(wait_any<Platform>(s.latch, when, s.mark.at_least(5), s.stop.get_token()) == kind);
         },
         [&] { s.make_ready(kind); }});
  });
}

TEST(WaitAny, ATimeoutRacesANotifyAndNoJobIsLost) {
  check(kEverySchedule, [] {
    Process process;
    ConditionVariable cv;
    Latch latch;
    Jobs jobs;
    run({[&] {
           if (!wait_any_for<Platform>(kBriefly, latch, cv.when(jobs.take()))) cv.wait(jobs.take());
         },
         [&] { jobs.add(), cv.notify_one(); }});
  });
}

TEST(WaitAny, TwoThreadsWaitOnTheSameObjectsInOppositeOrders) {
  check(within(1), [] {
    Process process;
    Sources s;
    const auto when = s.cv.when(s.flag.predicate());
    run({[&] { wait_any<Platform>(when, s.mark.at_least(5)); },
         [&] { wait_any<Platform>(s.mark.at_least(5), when); },
         [&] { s.make_ready(maybe() ? Sources::kPredicate : Sources::kPosition); }});
  });
}

}  // namespace
}  // namespace latchkey::model
