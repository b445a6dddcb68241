// ConditionVariable with a mutex.
#include "parts.hpp"

namespace latchkey::model {
namespace {

TEST(LockedWait, NeedsNoHeavyFence) {
  check(kEverySchedule, [] {
    Process process;
    Guarded shared;
    any_fence_state(*shared.cv);
    Platform::refuses_heavy_fence = true;
    run({[&] {
           if (maybe()) allow_early_wake();
           shared.consume();
         },
         [&] { shared.add(), notify_either(*shared.cv); }});
  });
}

TEST(LockedWait, WithoutAPredicateReturnsOnlyWhenNotified) {
  check(kEverySchedule, [] {
    Process process;
    Guarded shared;
    run({[&] {
           if (maybe()) allow_early_wake();
           Lock lock(shared.mutex);
           if (shared.jobs == 0) shared.cv->wait(lock);
           require(shared.jobs == 1);
         },
         [&] { shared.add(), notify_either(*shared.cv); }});
  });
}

TEST(LockedWait, IssuesNoHeavyFenceForAWaiterWithoutALock) {
  check(within(2), [] {
    Process process;
    Guarded shared;
    Flag done;
    unfence(*shared.cv);
    run({[&] { shared.consume(); },
         [&] {
           await_sleep(1);
           shared.cv->wait(done.predicate());
           shared.add(), shared.cv->notify_one();
         },
         [&] { done.raise(), shared.cv->notify_all(); }});
  });
}

TEST(LockedWait, EachJobFindsAWaiter) {
  check(within(2), [] {
    Process process;
    Guarded shared;
    const auto consume = [&] { shared.consume(); };
    run({consume, consume, [&] {
           shared.add(), shared.cv->notify_one();
           shared.add(), shared.cv->notify_one();
         }});
  });
}

// Thread 1 is the oldest waiter. Unless it takes the one job, the notify_one must reach thread 2.
void race_the_oldest_locker(const std::function<bool(Guarded&, Lock&, StopSource&)>& oldest,
                            bool stops = false) {
  check(within(2), [&] {
    Process process;
    Guarded shared;
    StopSource stop;
    run({[&] {
           Lock lock(shared.mutex);
           const bool took = oldest(shared, lock, stop);
           lock.unlock();
           if (took) shared.add(), shared.cv->notify_one();
         },
         [&] { await_sleep(1), shared.consume(); },
         [&] {
           await_sleep(2);
           if (stops) stop.request_stop();
           shared.add(), shared.cv->notify_one();
         }});
  });
}

TEST(LockedWait, AWaiterThatTimesOutPassesItsWakeOn) {
  race_the_oldest_locker([](Guarded& shared, Lock& lock, StopSource&) {
    if (maybe()) return shared.cv->wait_for(lock, kBriefly, shared.take());
    return shared.cv->wait_for(lock, kBriefly) == std::cv_status::no_timeout && shared.take()();
  });
}

TEST(LockedWait, AWaiterThatIsStoppedPassesItsWakeOn) {
  race_the_oldest_locker(
      [](Guarded& shared, Lock& lock, StopSource& stop) {
        return shared.cv->wait(lock, stop.get_token(), shared.take());
      },
      /*stops=*/true);
}

TEST(LockedWait, AWaiterWhosePredicateThrowsPassesItsWakeOn) {
  race_the_oldest_locker([](Guarded& shared, Lock& lock, StopSource&) {
    try {
      shared.cv->wait(lock, [] { return sleeps[1].get() == 0 ? false : throw std::exception(); });
    } catch (const std::exception&) {
      return false;
    }
    return true;
  });
}

TEST(LockedWait, AStopEndsAWait) {
  check(kEverySchedule, [] {
    Process process;
    Guarded shared;
    StopSource stop;
    run({[&] {
           Lock lock(shared.mutex);
           require(!shared.cv->wait(lock, stop.get_token(), shared.take()));
         },
         [&] { stop.request_stop(); }});
  });
}

TEST(LockedWait, MayBeDestroyedAfterARequestToStop) {
  check(within(3), [] {
    Process process;
    Guarded shared;
    StopSource stop;
    Ghost<unsigned> locked;
    run({[&] {
           Lock lock(shared.mutex);
           ++locked.edit();
           require(!shared.cv->wait(lock, stop.get_token(), shared.take()));
         },
         [&] {
           await_count(locked);
           Lock lock(shared.mutex);
           if (maybe()) lock.unlock();
           if (maybe()) shared.cv->notify_one();  // The waiter may then be about to queue again.
           stop.request_stop();
           shared.cv.reset();
         }});
  });
}

TEST(LockedWait, TheWokenWaiterMayDestroyIt) {
  check(kEverySchedule, [] {
    Process process;
    Guarded shared;
    Ghost<unsigned> locked;
    run({[&] {
           Lock lock(shared.mutex);
           ++locked.edit();
           shared.cv->wait(lock);
           shared.cv.reset();
         },
         [&] { await_count(locked), shared.add(), notify_either(*shared.cv); }});
  });
}

// Each of `waiters` threads waits once, perhaps with a timeout. The last thread notifies, and then destroys
// the variable with or without the mutex. A woken waiter goes on to use its slot for something else.
void destroy_after(Search search, unsigned waiters, const std::function<void(ConditionVariable&)>& notify) {
  check(search, [&] {
    Process process({.slots = waiters});
    Guarded shared;
    ConditionVariable next;
    Latch next_latch;
    Ghost<unsigned> waiting;
    const auto wait = [&] {
      if (this_thread() > waiters) return;
      await_count(waiting, this_thread() - 1);
      Lock lock(shared.mutex);
      ++waiting.edit();
      maybe() ? shared.cv->wait(lock) : void(shared.cv->wait_for(lock, kBriefly));
      lock.unlock();
      if (waiters == 1) maybe() ? queue_and_leave(next) : void(next_latch.wait_for(kBriefly));
    };
    run({wait, wait, [&] {
           await_count(waiting, waiters);
           Lock lock(shared.mutex);
           if (maybe()) lock.unlock();
           notify(*shared.cv);
           shared.cv.reset();
         }});
  });
}

TEST(LockedWait, TheNotifierMayDestroyIt) { destroy_after(within(2), 1, notify_either); }

TEST(LockedWait, MayBeDestroyedAfterNotifyAll) {
  destroy_after(within(1), 2, [](ConditionVariable& cv) { cv.notify_all(); });
}

TEST(LockedWait, MayBeDestroyedWhileAWaiterThatThrowsPassesItsWakeOn) {
  check(within(1), [] {
    Process process({.slots = 2});
    Guarded shared;
    run({[&] {
           Lock lock(shared.mutex);
           try {
             shared.cv->wait(lock, [&] { return shared.jobs == 0 ? false : throw std::exception(); });
           } catch (const std::exception&) {
             return;
           }
         },
         [&] { await_sleep(1), shared.consume(); },
         [&] {
           await_sleep(2);
           shared.add(), shared.add(), shared.cv->notify_one(), shared.cv->notify_one();
           shared.cv.reset();
         }});
  });
}

TEST(LockedWait, MayBeDestroyedAfterANotifyOneForEach) {
  destroy_after(within(1), 2, [](ConditionVariable& cv) { cv.notify_one(), cv.notify_one(); });
}

}  // namespace
}  // namespace latchkey::model
