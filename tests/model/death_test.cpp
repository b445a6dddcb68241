// Between processes: a member dies at every step of every operation, and the survivors finish.
#include "parts.hpp"
#include "region.hpp"

#include <latchkey/wait_any.hpp>
#include <latchkey/wait_set.hpp>

#include <list>

namespace latchkey::model {
namespace {

// What the members share. Thread 1 is the one that dies.
struct Shared {
  explicit Shared(TableOptions options = {}) : region(options) { allow_time(2s); }

  // Afterwards every slot can be had, and each object queues and wakes a newcomer at once.
  void require_whole() {
    std::list<Waiter> others;
    while (others.size() + 1 < region.table().capacity) others.emplace_back(region.table());
    detail::WaitOp<Platform> op(Waiter(region.table()));
    const detail::Parker<Platform> parker(op.waiter());
    const auto require_wake = [&](auto source, auto wake) {
      op.start(source), op.cancel();  // It may get a wake that the dead left pending.
      op.start(source);
      parker.finish_park();
      wake();
      require(parker.notified() && !op.pending());
      op.cancel();
    };
    const std::uint64_t next = mark.value() + 1;
    latch.reset();
    require_wake(cv.when([] { return false; }), [&] { cv.notify_one(); });
    if (!mark.closed()) require_wake(mark.at_least(next), [&] { mark.advance(next); });
    require_wake(Latch::IsSet(latch), [&] { latch.set(); });
  }

  Process process{{.slots = 0}};
  Region region;
  ConditionVariable cv;
  Watermark mark;
  Latch latch;
  Flag done;
};

TEST(Region, AFencedObjectNeedsNoSecondLook) {
  check(within(3), [] {
    Shared s;
    allow_time(0s);
    queue_and_leave(s.cv);
    require(!s.mark.wait_for(kBriefly, 1));
    run({[&] { s.cv.wait(s.done.predicate()), require(s.mark.wait(1)), s.latch.wait(); },
         [&] { s.done.raise(), s.cv.notify_one(), s.mark.advance(1), s.latch.set(); }});
  });
}

TEST(Region, AWakeThatMissesAnUnfencedObjectIsMadeGoodSoon) {
  check(kEverySchedule, [] {
    Shared s;
    allow_time(200us);
    const bool uses_mark = maybe();
    uses_mark ? unfence(s.mark) : unfence(s.cv);
    run({[&] { uses_mark ? require(s.mark.wait(2)) : s.cv.wait(s.done.predicate()); },
         [&] { uses_mark ? s.mark.advance(2) : (s.done.raise(), s.cv.notify_one()); }});
  });
}

TEST(Region, AnotherMembersClockCannotKeepASleeperPolling) {
  check(kEverySchedule, [] {
    Shared s;
    queue_and_leave(s.cv);
    s.region.table().header->unfenced_at.store(maybe() ? INT64_MAX : INT64_MIN, std::memory_order_relaxed);
    require(!s.cv.wait_for(1s, s.done.predicate()) && sleeps[0].get() < 10);
  });
}

TEST(Region, AWakeThatTheSystemRefusesIsMadeGood) {
  check(kEverySchedule, [] {
    Shared s;
    Platform::refuses_wakes = true;
    const bool uses_latch = maybe();
    run({[&] { uses_latch ? s.latch.wait() : s.cv.wait(s.done.predicate()); },
         [&] { uses_latch ? s.latch.set() : (s.done.raise(), s.cv.notify_one()); }});
  });
}

TEST(Region, LookingAgainUnderALockRacesANotifyOne) {
  check(within(2), [] {
    Shared s;
    allow_time(0s);
    Mutex mutex;
    Jobs jobs;
    const auto consume = [&] {
      Lock lock(mutex);
      s.cv.wait(lock, jobs.take());
    };
    const auto produce = [&] { Lock{mutex}, jobs.add(), s.cv.notify_one(); };
    run({[&] { allow_early_wake(), consume(), produce(); }, [&] { await_sleep(1), consume(), produce(); },
         [&] { await_sleep(2), produce(); }});
  });
}

TEST(Region, ASecondLookIsNoWakeAndKeepsTheWaitersPlace) {
  check(within(2), [] {
    Shared s;
    Mutex mutex;
    const auto wait_for = [&](auto timeout) {
      Lock lock(mutex);
      return s.cv.wait_for(lock, timeout);
    };
    run({[&] { require(wait_for(1500ms) == std::cv_status::no_timeout); },
         [&] { await_sleep(1), sleep_for(500ms), require(wait_for(1200ms) == std::cv_status::timeout); },
         [&] { await_count(sleeps[1], 2), s.cv.notify_one(); }});
  });
}

TEST(Death, OfANotifierWhoseWaiterHasNoPredicate) {
  check(kEverySchedule, [] {
    Shared s;
    Mutex mutex;
    run({[&] { Lock{mutex}, s.done.raise(), dying([&] { notify_either(s.cv); }); },
         [&] {
           for (Lock lock(mutex); !s.done.raised();) s.cv.wait(lock);
         }});
  });
}

TEST(Death, OfAHolderForWhomOthersHaveLeftWork) {
  check(within(1), [] {
    Shared s;
    allow_slow_holders();
    run({[&] { dying([&] { queue_and_leave(s.cv); }); },
         [&] { queue_and_leave(s.cv), s.done.raise(), s.cv.notify_all(); }});
    s.require_whole();
  });
}

TEST(Death, OfAHolderBehindWhomAWaiterIsBlocked) {
  check(within(2), [] {
    Shared s;
    allow_slow_holders();
    run({[&] { s.done.raise(), dying([&] { s.cv.notify_all(); }); }, [&] { s.cv.wait(s.done.predicate()); }});
    s.require_whole();
  });
}

TEST(Death, OfARelay) {
  check(within(0), [] {
    Shared s;
    const auto wait = [&] { s.cv.wait(s.done.predicate()); };
    const auto is_asleep_or_dead = [] { return sleeps[1].peek() + dead_threads.peek() != 0; };
    run({[&] { await_sleep(3), dying(wait); }, wait, [&] { await_sleep(2), wait(); },
         [&] {
           engine::sleep_until(is_asleep_or_dead, detail::kNever, Where::current());
           s.done.raise(), s.cv.notify_all();
         }});
  });
}

TEST(Death, OfANotifier) {
  check(kEveryScheduleIfDeep, [] {
    Shared s;
    any_fence_state(s.cv);
    run({[&] { s.done.raise(), dying([&] { notify_either(s.cv); }); },
         [&] { s.cv.wait(s.done.predicate()); }});
    s.require_whole();
  });
}

TEST(Death, OfANotifierWithTwoWaiters) {
  check(within(1), [] {
    Shared s;
    const auto wait = [&] { s.cv.wait(s.done.predicate()); };
    run({[&] {
           await_sleep(2), await_sleep(3);
           s.done.raise(), dying([&] { s.cv.notify_all(); });
         },
         wait, wait});
    s.require_whole();
  });
}

TEST(Death, OfANotifierWhileAnotherNotifies) {
  check(within(1), [] {
    Shared s;
    run({[&] { await_sleep(2), dying([&] { s.cv.notify_one(); }); }, [&] { s.cv.wait(s.done.predicate()); },
         [&] { await_sleep(2), s.done.raise(), s.cv.notify_one(); }});
    s.require_whole();
  });
}

TEST(Death, OfANotifierWhoseWaiterHasALock) {
  check(kEverySchedule, [] {
    Shared s;
    Mutex mutex;
    run({[&] { Lock{mutex}, s.done.raise(), dying([&] { notify_either(s.cv); }); },
         [&] {
           Lock lock(mutex);
           s.cv.wait(lock, s.done.predicate());
         }});
    s.require_whole();
  });
}

TEST(Death, OfAWaiterThatQueuesAndLeaves) {
  check(Search{2, INT_MAX}, [] {
    Shared s;
    run({[&] { dying([&] { queue_and_leave(s.cv); }); }, [&] { queue_and_leave(s.cv); }});
    s.require_whole();
  });
}

TEST(Death, OfTheOldestWaiterAroundANotifyOne) {
  check(within(0), [] {
    Shared s;
    Ghost<unsigned> started;
    run({[&] { dying([&] { s.cv.wait(s.done.predicate()), s.cv.notify_one(); }); },
         [&] { s.cv.wait(s.done.predicate()), s.cv.notify_one(); },
         [&] { s.done.raise(), s.cv.notify_one(); }});
    s.require_whole();
  });
}

TEST(Death, OfAWaiterWithALock) {
  check(within(0), [] {
    Shared s;
    struct {
      void lock() {}
      void unlock() {}
    } own_lock;
    run({[&] { dying([&] { s.cv.wait_for(own_lock, kBriefly); }); }, [&] { s.cv.wait(s.done.predicate()); },
         [&] { await_sleep(2), s.done.raise(), s.cv.notify_one(); }});
    s.require_whole();
  });
}

TEST(Death, NotifiesSkipTheDeadAtOnce) {
  check(within(2), [] {
    Shared s;
    allow_time(0s);
    run({[&] { dying([&] { s.cv.wait(s.done.predicate()); }, Death::asleep); },
         [&] { await_sleep(1), s.cv.wait(s.done.predicate()); },
         [&] { s.region.await_death(1), s.done.raise(), notify_either(s.cv); }});
    s.require_whole();
  });
}

TEST(Death, LeavesNoHalfMadeLinkForTheNextWaiter) {
  check(within(1), [] {
    Shared s;
    allow_time(200us);
    run({[&] { dying([&] { queue_and_leave(s.cv); }); },
         [&] { s.region.await_death(1), s.cv.wait(s.done.predicate()); },
         [&] { await_sleep(2), s.done.raise(), s.cv.notify_all(); }});
    s.require_whole();
  });
}

TEST(Death, ANotifyTakesOverFromAHolderKnownToBeDead) {
  check(within(1), [] {
    Shared s;
    allow_time(200us);
    run({[&] { await_sleep(2), dying([&] { queue_and_leave(s.cv); }); },
         [&] { s.cv.wait(s.done.predicate()); },
         [&] { s.region.await_death(1), s.done.raise(), notify_either(s.cv); }});
    s.require_whole();
  });
}

TEST(Death, OfAWriter) {
  check(within(2), [] {
    Shared s;
    any_fence_state(s.mark);
    run({[&] {
           dying([&] { maybe() ? s.mark.advance(5) : s.mark.close(); });
           if (s.mark.value() < 5 && !s.mark.closed()) s.done.raise();
         },
         [&] {
           std::ignore = s.mark.wait_for(1900ms, 5),
           require(s.mark.value() == 5 || s.mark.closed() || s.done.raised());
         }});
    s.require_whole();
  });
}

TEST(Death, OfAWriterThatWakesOneTargetAndRaisesTheThreshold) {
  check(within(0), [] {
    Shared s;
    run({[&] {
           await_sleep(2), await_sleep(3);
           dying([&] { s.mark.advance(1), s.mark.advance(2); });
         },
         [&] { require(s.mark.wait(1)); }, [&] { require(s.mark.wait(5)); },
         [&] { s.region.await_death(1), s.mark.advance(5); }});
    s.require_whole();
  });
}

TEST(Death, OfAWriterWhoseWaiterIsASet) {
  check(within(2), [] {
    Shared s;
    run({[&] { await_sleep(2), dying([&] { s.mark.advance(5); }), s.mark.advance(5); },
         [&] {
           BasicWaitSet<Platform> set;
           set.add(s.latch, 0), set.add(s.mark.at_least(5), 1);
           require(set.wait().front().tag == 1);
         }});
  });
}

TEST(Death, OfAWatermarksWaiter) {
  check(within(0), [] {
    Shared s;
    const std::uint64_t target = maybe() ? 3 : 9;
    run({[&] { dying([&] { std::ignore = s.mark.wait_for(kBriefly, target); }); },
         [&] { require(s.mark.wait(5)); }, [&] { s.mark.advance(5); }});
    s.require_whole();
  });
}

TEST(Death, OfALatchsSetter) {
  check(kEverySchedule, [] {
    Shared s;
    run({[&] { dying([&] { s.latch.set(); }); }, [&] { s.latch.wait(); },
         [&] { s.region.await_death(1), s.latch.set(); }});
    s.require_whole();
  });
}

TEST(Death, OfALatchsOwnerWhoseSuccessorWaits) {
  check(kEverySchedule, [] {
    Shared s;
    allow_time(0s);
    run({[&] { dying([&] { std::ignore = s.latch.wait_for(kBriefly); }); },
         [&] { s.region.await_death(1), s.latch.wait(); }, [&] { s.region.await_death(1), s.latch.set(); }});
    s.require_whole();
  });
}

TEST(Death, OfAWaiterOnSeveralObjects) {
  check(within(0), [] {
    Shared s;
    const auto when = s.cv.when(s.done.predicate());
    run({[&] {
           dying([&] { std::ignore = wait_any_for<Platform>(kBriefly, s.latch, when, s.mark.at_least(1)); });
         },
         [&] { s.cv.wait(s.done.predicate()); }, [&] { await_sleep(2), s.done.raise(), s.cv.notify_one(); }});
    s.require_whole();
  });
}

TEST(Death, OfANotifierOfAWaiterOnSeveralObjects) {
  check(kEverySchedule, [] {
    Shared s;
    run({[&] { s.done.raise(), dying([&] { s.cv.notify_one(); }); },
         [&] { require(wait_any<Platform>(s.latch, s.cv.when(s.done.predicate())) == 1); }});
    s.require_whole();
  });
}

TEST(Death, AWaiterOnSeveralObjectsThatWasDroppedQueuesAgain) {
  check(within(1), [] {
    Shared s;
    allow_time(1500ms);
    run({[&] { await_sleep(2), dying([&] { s.cv.notify_one(); }); },
         [&] { wait_any<Platform>(s.latch, s.cv.when(s.done.predicate())); },
         [&] {
           sleep_for(1400ms);
           s.done.raise(), s.cv.notify_one();
         }});
  });
}

TEST(Death, FreeingASlotCleansItsQueueAndLeavesAnotherAlone) {
  check(within(1), [] {
    Shared s({.slots = 2});
    allow_time(0s);
    require(!s.mark.wait_for(kBriefly, 1));
    run({[&] { await_sleep(2), dying([&] { queue_and_leave(s.cv); }); },
         [&] { require(s.mark.wait(1) && sleeps[2].get() == 1); },
         [&] { s.region.await_death(1), queue_and_leave(s.cv), s.mark.advance(1); }});
    s.require_whole();
  });
}

TEST(Death, ASlotIsFreedWhileItsQueueIsNotified) {
  check(kEverySchedule, [] {
    Shared s({.slots = 1});
    ConditionVariable other;
    run({[&] { dying([&] { s.cv.wait(s.done.predicate()); }, Death::asleep); }});
    run({[] {}, [&] { queue_and_leave(other); }, [&] { notify_either(s.cv); }});
    s.require_whole();
  });
}

TEST(Death, ASlotIsFreedWhileItsQueueIsDestroyed) {
  check(within(2), [] {
    Shared s({.slots = 1});
    std::optional<ConditionVariable> cv(std::in_place);
    run({[&] { dying([&] { cv->wait(s.done.predicate()); }, Death::asleep); }});
    run({[] {}, [&] { std::ignore = s.latch.wait_for(kBriefly); },
         [&] {
           for (unsigned notifies = choose(3); notifies > 0; --notifies) cv->notify_all();
           cv.reset();
         }});
  });
}

TEST(Death, OfTheMemberThatFreesADeadOnesSlot) {
  check(only_at_random(10000), [] {
    Shared s({.slots = 2});
    run({[&] { dying([&] { std::ignore = s.mark.wait(9); }, Death::asleep); }});
    run({[] {}, [&] { await_sleep(3), dying([&] { queue_and_leave(s.cv); }); },
         [&] { require(s.mark.wait(5)); }, [&] { s.region.await_death(2), s.mark.advance(5); }});
    s.require_whole();
  });
}

TEST(Death, OneMemberUsesASlotThatAnotherFreed) {
  check(within(1), [] {
    Shared s({.slots = 2});
    ConditionVariable other;
    const auto when = s.cv.when(s.done.predicate());
    run({[&] { dying([&] { wait_any<Platform>(when, s.latch); }, Death::asleep); },
         [&] { s.region.await_death(1), s.latch.wait(); },
         [&] { await_sleep(2), queue_and_leave(other), s.latch.set(); }});
    s.require_whole();
  });
}

TEST(Death, TwoMembersFreeSlotsAtOnce) {
  check(within(0), [] {
    Shared s({.slots = 3});
    const auto when = s.cv.when(s.done.predicate());
    run({[&] { dying([&] { wait_any<Platform>(s.latch, when, s.mark.at_least(9)); }, Death::asleep); }});
    run({[] {}, [&] { queue_and_leave(s.cv); }, [&] { queue_and_leave(s.cv); }});
    s.require_whole();
  });
}

TEST(Death, DoesNotHoldUpADestructor) {
  check(kEveryScheduleIfDeep, [] {
    Shared s({.slots = 1});
    std::optional<ConditionVariable> cv(std::in_place);
    struct {
      Flag& unlocked;
      void lock() {}
      void unlock() { unlocked.raise(); }
    } own_lock{s.done};
    run({[&] { dying([&] { cv->wait_for(own_lock, kBriefly); }); },
         [&] {
           if (s.done.raised()) cv->notify_all(), cv.reset();
         }});
    s.require_whole();
  });
}

}  // namespace
}  // namespace latchkey::model
