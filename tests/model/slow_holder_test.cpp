// The holder of a queue's lock is slow or stopped, so that others leave their business in its word.
#include "parts.hpp"
#include "region.hpp"

#include <latchkey/wait_set.hpp>

namespace latchkey::model {
namespace {

// Thread 1 is stopped at any step of a wait or a notify until wait() has returned on thread 2.
void beside_a_stopped_thread(const std::function<void(Guarded&)>& wait) {
  check(within(2), [&] {
    Process process;
    allow_slow_holders();
    Guarded shared;
    Ghost<unsigned> returned;
    run({[&] {
           stopped_until(returned, [&] { maybe() ? queue_and_leave(*shared.cv) : shared.cv->notify_all(); });
         },
         [&] { wait(shared), ++returned.edit(); }});
  });
}

TEST(SlowHolder, AWaiterKeepsItsTimeout) {
  beside_a_stopped_thread([](Guarded& shared) { queue_and_leave(*shared.cv); });
}

TEST(SlowHolder, AWaiterWithALockKeepsItsTimeout) {
  beside_a_stopped_thread([](Guarded& shared) {
    Lock lock(shared.mutex);
    shared.cv->wait_for(lock, kBriefly);
  });
}

TEST(SlowHolder, AWaiterHearsItsStopToken) {
  check(within(2), [] {
    Process process;
    allow_slow_holders();
    ConditionVariable cv;
    StopSource stop;
    Ghost<unsigned> returned;
    run({[&] { await_sleep(2), stopped_until(returned, [&] { cv.notify_all(); }); },
         [&] { require(!cv.wait(stop.get_token(), [] { return false; })), ++returned.edit(); },
         [&] { await_sleep(2), stop.request_stop(); }});
  });
}

TEST(SlowHolder, ASetHearsItsOtherSources) {
  check(within(1), [] {
    Process process;
    allow_slow_holders();
    Watermark mark;
    Latch latch;
    Ghost<unsigned> returned;
    run({[&] { stopped_until(returned, [&] { mark.advance(1); }); },
         [&] {
           BasicWaitSet<Platform> set;
           const Source position = set.add(mark.at_least(1 + choose(2)), 0);
           set.add(latch, 1);
           set.wait();
           set.remove(position);
           set.wait(), ++returned.edit();
         },
         [&] { latch.set(); }});
  });
}

TEST(SlowHolder, ASetQueuesAgainBesideASlotThatItAbandoned) {
  check(within(2), [] {
    Process process;
    allow_slow_holders();
    Watermark mark;
    Watermark other;
    BasicWaitSet<Platform> set;
    const Source source = set.add(mark.at_least(9), 0);
    require(set.wait_for(kBriefly).empty());
    run({[&] { mark.advance(1), mark.advance(2), other.advance(1); },
         [&] { set.modify(source, other.at_least(1)), set.wait(); }});
  });
}

TEST(SlowHolder, ABlockedWaiterMissesNoNotify) {
  check(within(1), [] {
    Process process;
    allow_slow_holders();
    Guarded shared;
    Flag done;
    const bool locks = maybe();
    run({[&] { queue_and_leave(*shared.cv); },
         [&] { locks ? shared.consume() : shared.cv->wait(done.predicate()); },
         [&] { locks ? shared.add() : done.raise(), shared.cv->notify_all(); }});
  });
}

TEST(SlowHolder, AWaiterThatAbandonsItsSlotPassesItsWakeOn) {
  check(within(1), [] {
    Process process;
    ConditionVariable cv;
    Jobs jobs;
    Ghost<unsigned> picked;
    const auto choke = [&] {
      if (sleeps[1].get() == 0) return false;
      ++picked.edit();
      throw std::exception();
    };
    run({[&] {
           try {
             cv.wait(choke);
           } catch (const std::exception&) {
             return;
           }
         },
         [&] { await_sleep(1), cv.wait(jobs.take()); },
         [&] {
           await_sleep(2), allow_slow_holders(), jobs.add(), cv.notify_one(), await_count(picked),
               queue_and_leave(cv);
         }});
  });
}

TEST(SlowHolder, AWaiterWithAWakeTokenQueuesAgain) {
  check(within(2), [] {
    Process process;
    Guarded shared;
    const auto consume = [&] { shared.consume(); };
    run({consume, [&] { await_sleep(1), consume(); },
         [&] {
           await_sleep(2), allow_slow_holders();
           shared.cv->notify_one();
           shared.add(), shared.add(), shared.cv->notify_all();
           shared.cv.reset();
         }});
  });
}

TEST(SlowHolder, TheVariableIsDestroyedBeforeAHolderWakesTheBlocked) {
  // Holds its thread between queueing and parking, until thread 1 has gone to sleep a second time.
  struct SlowToUnlock {
    void lock() const { mutex.lock(); }
    void unlock() const { mutex.unlock(), ++queued.edit(), await_count(sleeps[1], 2); }

    Mutex& mutex;
    Ghost<unsigned>& queued;
  };
  check(within(2), [] {
    Process process;
    Guarded shared;
    Ghost<unsigned> queued;
    run({[&] { shared.consume(); },
         [&] {
           await_sleep(1);
           const SlowToUnlock lock{shared.mutex, queued};
           lock.lock(), shared.cv->wait(lock), shared.mutex.unlock();
           shared.add(), shared.cv->notify_all(), shared.cv.reset();
         },
         [&] {
           await_count(queued), Lock{shared.mutex}, shared.cv->notify_one();
           allow_slow_holders(), shared.cv->notify_one();
         }});
  });
}

TEST(SlowHolder, TheVariableIsDestroyedAsAWaiterAbandonsItsSlot) {
  check(kEveryScheduleIfDeep, [] {
    Process process({.slots = 1});
    allow_slow_holders();
    Guarded shared;
    Watermark next;
    Ghost<unsigned> locked;
    allow_time(2s);
    run({[&] {
           Lock lock(shared.mutex);
           ++locked.edit();
           shared.cv->wait_for(lock, kBriefly);
           lock.unlock();
           std::ignore = next.wait_for(kBriefly, 1);
         },
         [&] { await_count(locked), Lock{shared.mutex}, shared.cv->notify_all(), shared.cv.reset(); }});
  });
}

TEST(SlowHolder, AHolderUnlinksASlotThatWasAbandonedMeanwhile) {
  check(within(2), [] {
    Process process;
    allow_slow_holders();
    Watermark mark;
    Ghost<unsigned> returned;
    // No advance reaches its target, so only a sweep can unlink it: this holder's, or the next one's.
    run({[&] { require(!mark.wait_for(kBriefly, 9)), ++returned.edit(); },
         [&] { stopped_until(returned, [&] { mark.advance(1); }); }});
    require(!mark.wait_for(kBriefly, 9) && process.slots_in_use() == 0);
  });
}

TEST(SlowHolder, AnAbandonedSlotComesBackInAFullRegion) {
  check(within(2), [] {
    Process process({.slots = 0});
    Region region({.slots = 1});
    allow_slow_holders();
    Watermark mark;
    run({[&] { require(!mark.wait_for(kBriefly, 9) && !mark.wait_for(kBriefly, 9)); },
         [&] { mark.advance(1), mark.advance(2); }});
  });
}

}  // namespace
}  // namespace latchkey::model
