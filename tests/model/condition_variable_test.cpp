// ConditionVariable without a mutex.
#include "parts.hpp"

namespace latchkey::model {
namespace {

TEST(ConditionVariable, StoreThenNotifyIsNeverLost) {
  check(kEveryScheduleIfDeep, [] {
    Process process;
    ConditionVariable cv;
    Flag done;
    any_fence_state(cv);
    run({[&] {
           if (maybe()) allow_early_wake();
           cv.wait(done.predicate());
         },
         [&] { done.raise(), notify_either(cv); }});
  });
}

void notify_in_vain_during_a_wait(Search search, int times) {
  check(search, [times] {
    Process process;
    ConditionVariable cv;
    Flag done;
    any_fence_state(cv);
    run({[&] { cv.wait(done.predicate()); },
         [&] {
           for (int i = 0; i < times; ++i) i == 0 ? cv.notify_one() : cv.notify_all();
           done.raise(), cv.notify_one();
         }});
  });
}

TEST(ConditionVariable, DropsItsFenceDuringAWait) { notify_in_vain_during_a_wait(within(3), 1); }
TEST(ConditionVariable, IsFencedAndDropsItDuringAWait) { notify_in_vain_during_a_wait(within(2), 2); }

TEST(ConditionVariable, AnotherThreadDropsTheFenceUnderTheNotifier) {
  check(within(2), [] {
    Process process;
    ConditionVariable cv;
    Flag done;
    queue_and_leave(cv);
    run({[&] { cv.wait(done.predicate()); }, [&] { done.raise(), cv.notify_one(); },
         [&] { cv.notify_all(), cv.notify_all(); }});
  });
}

TEST(ConditionVariable, ANewOneNeedsNoHeavyFence) {
  check(kEverySchedule, [] {
    Process process;
    ConditionVariable cv;
    Flag done;
    queue_and_leave(cv);  // In the model, only this keeps the fence through a notify.
    Platform::refuses_heavy_fence = true;
    run({[&] { cv.wait(done.predicate()); }, [&] { done.raise(), notify_either(cv); }});
    require(process.table().can_fence.load(std::memory_order_relaxed));
  });
}

TEST(ConditionVariable, TwoWaitersFenceIt) {
  check(within(2), [] {
    Process process;
    ConditionVariable cv;
    unfence(cv);
    Flag done;
    const auto wait = [&] { cv.wait(done.predicate()); };
    run({wait, wait, [&] { done.raise(), cv.notify_all(); }});
  });
}

TEST(ConditionVariable, AWaiterSeesTheStoresOfTwoNotifiers) {
  check(within(1), [] {
    Process process;
    ConditionVariable cv;
    Flag first;
    Flag second;
    any_fence_state(cv);
    run({[&] { cv.wait([&] { return first.raised() && second.raised(); }); },
         [&] { first.raise(), cv.notify_one(); }, [&] { second.raise(), cv.notify_all(); }});
  });
}

TEST(ConditionVariable, NotifyingNobodyIsSoonOneLoadAndAgainAfterAWaiter) {
  check(kEverySchedule, [] {
    Process process;
    ConditionVariable cv;
    Flag done;
    const auto cost = [&] {
      const unsigned before = steps_taken();
      notify_either(cv);
      return steps_taken() - before;
    };
    unfence(cv);
    require(cost() == 1);
    run({[&] { cv.wait(done.predicate()); }, [&] { done.raise(), cv.notify_one(); }});
    for (int i = 0; i <= Platform::kIdleNotifies; ++i) cv.notify_one();
    require(cost() == 1);
  });
}

TEST(ConditionVariable, AWokenWaiterAtOnceWaitsOnAnother) {
  check(within(0), [] {
    Process process;
    ConditionVariable first;
    ConditionVariable second;
    Flag first_done;
    Flag second_done;
    const auto wait_on_both = [&] {
      first.wait(first_done.predicate());
      second.wait(second_done.predicate());
    };
    run({wait_on_both, wait_on_both, [&] {
           await_sleep(1), await_sleep(2);
           first_done.raise(), first.notify_all();
           second_done.raise(), second.notify_all();
         }});
  });
}

TEST(ConditionVariable, NotifyAllReachesWaitersThatQueueAgainAndIsBounded) {
  check(within(0), [] {
    Process process;
    ConditionVariable cv;
    Flag done;
    const auto wait = [&] { cv.wait(done.predicate()); };
    run({wait, wait, [&] {
           await_sleep(1), await_sleep(2);
           const unsigned before = steps_taken();
           cv.notify_all();
           require(steps_taken() - before <=
                   6 + 2 * 5 + 8);  // The gate and the word, two waiters, and their chain.
           await_count(sleeps[1], 2), await_count(sleeps[2], 2);
           done.raise(), cv.notify_all();
         }});
  });
}

TEST(ConditionVariable, NotifyOneWakesOnlyTheOldest) {
  check(kEverySchedule, [] {
    Process process;
    ConditionVariable cv;
    Flag done;
    Ghost<unsigned> returned;
    run({[&] { cv.wait(done.predicate()), ++returned.edit(); },
         [&] {
           await_sleep(1);
           cv.wait([&] { return require(sleeps[2].get() == 0 || returned.get() == 1), done.raised(); });
         },
         [&] {
           await_sleep(2);
           done.raise(), cv.notify_one();
           await_count(returned);
           cv.notify_one();
         }});
  });
}

TEST(ConditionVariable, EachJobFindsAWaiter) {
  check(within(1), [] {
    Process process;
    ConditionVariable cv;
    Jobs jobs;
    any_fence_state(cv);
    const auto consume = [&] { cv.wait(jobs.take()); };
    run({consume, consume, [&] {
           jobs.add(), cv.notify_one();
           jobs.add(), cv.notify_one();
         }});
  });
}

TEST(ConditionVariable, TwoProducersFeedTwoWaiters) {
  check(within(0), [] {
    Process process;
    ConditionVariable cv;
    Jobs jobs;
    const auto consume = [&] { cv.wait(jobs.take()); };
    const auto produce = [&] { jobs.add(), cv.notify_one(); };
    run({consume, consume, produce, produce});
  });
}

TEST(ConditionVariable, ATokenGoesRound) {
  check(within(1), [] {
    Process process;
    ConditionVariable cv;
    Jobs token;
    token.add();
    const auto take_turns = [&](int turns) {
      for (int i = 0; i < turns; ++i) {
        cv.wait(token.take());
        token.add(), cv.notify_one();
      }
    };
    run({[&] { take_turns(2); }, [&] { take_turns(1); }, [&] { take_turns(1); }});
  });
}

// Thread 1 is the oldest waiter. Unless it takes the one job, the notify_one must reach thread 2.
void race_the_oldest_waiter(const std::function<bool(ConditionVariable&, Jobs&, StopSource&)>& oldest,
                            bool stops = false) {
  check(within(1), [&] {
    Process process;
    ConditionVariable cv;
    Jobs jobs;
    StopSource stop;
    run({[&] {
           if (oldest(cv, jobs, stop)) jobs.add(), cv.notify_one();
         },
         [&] { await_sleep(1), cv.wait(jobs.take()); },
         [&] {
           await_sleep(2);
           if (stops) stop.request_stop();
           jobs.add(), cv.notify_one();
         }});
  });
}

TEST(ConditionVariable, AWaiterThatTimesOutPassesItsWakeOn) {
  race_the_oldest_waiter(
      [](auto& cv, Jobs& jobs, StopSource&) { return cv.wait_for(kBriefly, jobs.take()); });
}

TEST(ConditionVariable, AWaiterThatIsStoppedPassesItsWakeOn) {
  race_the_oldest_waiter(
      [](auto& cv, Jobs& jobs, StopSource& stop) { return cv.wait(stop.get_token(), jobs.take()); },
      /*stops=*/true);
}

TEST(ConditionVariable, AWaiterWhosePredicateThrowsPassesItsWakeOn) {
  race_the_oldest_waiter([](auto& cv, Jobs&, StopSource&) {
    try {
      cv.wait([] { return sleeps[1].get() == 0 ? false : throw std::exception(); });
    } catch (const std::exception&) {
      return false;
    }
    return true;
  });
}

TEST(ConditionVariable, AWaiterThatHasTakenAnEarlierJobPassesItsWakeOn) {
  check(within(3), [] {
    Process process;
    ConditionVariable cv;
    Jobs jobs;
    Ghost<unsigned> queued;
    int looks = 0;
    const auto find_another_job_once_queued = [&] {
      if (++looks < 3) return false;
      ++queued.edit();
      return true;
    };
    run({[&] { cv.wait(find_another_job_once_queued); }, [&] { await_count(queued), cv.wait(jobs.take()); },
         [&] { await_sleep(2), jobs.add(), cv.notify_one(); }});
  });
}

TEST(ConditionVariable, AStopEndsAWait) {
  check(kEverySchedule, [] {
    Process process;
    ConditionVariable cv;
    StopSource stop;
    Flag done;
    const bool raises = maybe();
    run({[&] { require(cv.wait(stop.get_token(), done.predicate()) == raises); },
         [&] {
           if (raises) done.raise();
           stop.request_stop();
         }});
  });
}

TEST(ConditionVariable, PendingWakesAreDeliveredAndOverflowIntoAll) {
  check(only_at_random(10000), [] {
    Process process;
    ConditionVariable cv;
    Jobs jobs;
    const auto produce = [&] { jobs.add(), cv.notify_one(); };
    const auto consume_after = [&](unsigned thread) { await_sleep(thread), cv.wait(jobs.take()); };
    run({[&] { cv.wait(jobs.take()); }, [&] { consume_after(1); }, [&] { consume_after(2); },
         [&] {
           await_sleep(3);
           interrupted_by([&] { produce(), produce(); }, produce);
         }});
  });
}

TEST(ConditionVariable, ASignalHandlerNotifiesItsOwnThread) {
  check(kEverySchedule, [] {
    Process process;
    ConditionVariable cv;
    Flag done;
    any_fence_state(cv);
    run({[&] {
      interrupted_by([&] { done.raise(), notify_either(cv); }, [&] { cv.wait(done.predicate()); });
    }});
  });
}

TEST(ConditionVariable, ASignalHandlerNotifiesInsideANotify) {
  check(within(2), [] {
    Process process;
    ConditionVariable cv;
    Flag done;
    any_fence_state(cv);
    run({[&] { cv.wait(done.predicate()); },
         [&] { interrupted_by([&] { done.raise(), cv.notify_one(); }, [&] { cv.notify_one(); }); }});
  });
}

TEST(ConditionVariable, AFrozenWaiterNeverHoldsUpANotifier) {
  check(kEverySchedule, [] {
    Process process;
    ConditionVariable cv;
    Flag done;
    Ghost<unsigned> notified;
    run({[&] { stopped_until(notified, [&] { cv.wait(done.predicate()); }); },
         [&] { done.raise(), notify_either(cv), ++notified.edit(); }});
  });
}

TEST(ConditionVariable, APredicateRunsUnderNoLock) {
  check(kEverySchedule, [] {
    Process process;
    ConditionVariable cv;
    Flag done;
    const auto wait_inside = [&] { return cv.wait_for(kBriefly, done.predicate()); };
    run({[&] { cv.wait(wait_inside); }, [&] { await_count(sleeps[1], 3), done.raise(), cv.notify_all(); }});
  });
}

TEST(ConditionVariable, LooksAgainSoonWhereTheHeavyFenceIsRefused) {
  check(within(2), [] {
    Process process;
    ConditionVariable cv;
    Flag done;
    unfence(cv);
    if (maybe()) queue_and_leave(cv), cv.notify_all(), cv.notify_all();  // It worked at first.
    Platform::refuses_heavy_fence = true;
    allow_time(200us);
    const auto wait = [&] { cv.wait(done.predicate()); };
    run({wait, wait, [&] { done.raise(), cv.notify_all(); }});
  });
}

}  // namespace
}  // namespace latchkey::model
