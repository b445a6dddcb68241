#include "locks.hpp"

namespace latchkey::model::locks {
namespace {

// One unlock of a new Mutex drops its fence.
void either_fence(Counter<Mutex>& counter) {
  if (maybe()) counter.add();
}

TEST(Mutex, ExcludesAndWakesWithItsFenceOrWithout) {
  check(within(3), [] {
    Process process;
    either_fairness();
    Counter<Mutex> c;
    either_fence(c);
    run({c.adding(), c.adding()});
    require(c.lock.try_lock());
  });
}

TEST(Mutex, ThreeTakeTurns) {
  check(kLongRace, [] {
    Process process;
    either_fairness();
    Counter<Mutex> c;
    either_fence(c);
    run({c.adding(), c.adding(), c.adding()});
    require(c.lock.try_lock());
  });
}

TEST(Mutex, DropsAndRaisesItsFenceWhileAWaiterIsAwake) {
  check(within(2), [] {
    Process process;
    Counter<Mutex> c;
    run({[&] { c.add(), c.add(), c.add(), c.add(); }, c.adding()});
  });
}

TEST(Mutex, AWokenWaiterThatFindsTheFenceDroppedWakesTheNext) {
  check(at_random(3000), [] {
    Process process;
    Counter<Mutex> c;
    c.lock.lock();
    run({c.adding(), [&] { await_sleep(1), c.add(); }, [&] { await_sleep(2), c.lock.unlock(), c.add(); }});
  });
}

TEST(Mutex, IsSoonOneReadModifyWriteAndNoHeavyFenceWhenNew) {
  check(kEverySchedule, [] {
    Process process;
    Counter<Mutex> c;
    c.lock.lock();
    require(!c.lock.try_lock_for(kBriefly) && process.table().fences_raised.peek() == 0);
    c.lock.unlock(), c.add(), c.add();
    c.lock.lock();
    require(!c.lock.try_lock_for(kBriefly) && process.table().fences_raised.peek() == 1);
  });
}

TEST(Mutex, AnUnlockThatARefusedHeavyFenceHasMissedIsMadeGoodSoon) {
  check(within(3), [] {
    Process process;
    allow_time(1ms);
    Counter<Mutex> c;
    c.add();
    Platform::refuses_heavy_fence = true;
    run({[&] { c.add(), c.add(); }, c.adding()});
  });
}

TEST(Mutex, AWaiterThatIsDueIsNotOvertaken) {
  check(within(1), [] {
    Process process;
    Platform::waiters_are_due = true;
    Counter<Mutex> c;
    c.lock.lock();
    run({c.adding(), [&] {
           await_sleep(1), c.lock.unlock();
           c.lock.lock(), require(c.value == 1), c.lock.unlock();
         }});
  });
}

TEST(Mutex, SleepersAreServedInOrder) {
  check(within(2), [] {
    Process process;
    either_fairness();
    Counter<Mutex> c;
    const auto add_after = [&](int others) { c.lock.lock(), require(c.value == others), c.add_and_unlock(); };
    c.lock.lock();
    run({[&] { add_after(0); }, [&] { await_sleep(1), add_after(1); },
         [&] { await_sleep(2), c.lock.unlock(); }});
  });
}

// The one in the middle finds the lock free before the wake that is meant for the first in line has reached
// it.
TEST(Mutex, AWaiterThatTakesItBeforeItIsWokenWakesTheNext) {
  check(within(1), [] {
    Process process({.slots = 4});
    Counter<Mutex> c;
    c.lock.lock();
    const auto queue = [&](auto& source) {
      detail::WaitOp<Platform> op(Waiter(process.table()));
      op.start(source);
      return op;
    };
    auto first = LockAccess::locking(c.lock);
    auto middle = LockAccess::locking(c.lock);
    auto last = LockAccess::locking(c.lock);
    auto first_op = queue(first);
    auto middle_op = queue(middle);
    auto last_op = queue(last);
    c.lock.unlock();
    require(first_op.resume([&](bool) { return first.try_complete(); }));
    bool taken = false;
    run({[&] { c.lock.unlock(); }, [&] { taken = middle.try_complete(); }});
    if (!taken) require(middle.try_complete());
    middle_op.cancel(/*used_wake=*/true);
    c.lock.unlock();
    require(!last_op.pending());
  });
}

// With a preemption its search outgrows 8 GB.
TEST(Mutex, AWaiterThatIsPickedAsItGivesUpStrandsNobody) {
  check(at_random(5000), [] {
    Process process;
    either_fairness();
    Counter<Mutex> c;
    StopSource stop;
    const bool stops = maybe();
    c.lock.lock();
    run({[&] { c.add_if(stops ? c.lock.lock(stop.get_token()) : c.lock.try_lock_for(kBriefly)); }, c.adding(),
         [&] {
           if (stops) stop.request_stop();
           c.lock.unlock(), c.add();
         }});
    require(c.lock.try_lock());
  });
}

// The second wait finds the fence raised already, so it issues no heavy fence of its own.
TEST(Mutex, AnUnfencedUnlockWakesAWaiterThatCameAfterTheFenceWasRaised) {
  check(within(2), [] {
    Process process;
    Counter<Mutex> c;
    c.add();
    c.lock.lock();
    run({[&] { c.lock.unlock(); }, [&] { c.add_if(c.lock.try_lock_for(kBriefly)), c.add(); }});
  });
}

TEST(Mutex, MayBeDestroyedByItsNextOwner) {
  check(within(3), [] {
    Process process;
    either_fairness();
    std::optional<Counter<Mutex>> c(std::in_place);
    either_fence(*c);
    Mutex& lock = c->lock;
    lock.lock();
    run({[&] { lock.unlock(); }, [&] { c->add(), c.reset(); }});
  });
}

TEST(Mutex, TwoThatShareABucketWakeTheirOwnWaiters) {
  check(kLongRace, [] {
    Process process;
    allow_slow_holders();
    either_fairness();
    Counter<Mutex> a;
    Counter<Mutex> b;
    a.lock.lock(), b.lock.lock();
    run({a.adding(), b.adding(), [&] { a.lock.unlock(), b.lock.unlock(); }});
    detail::reclaim_slots(process.table());
  });
}

TEST(Mutex, AWaiterThatAbandonsItsSlotStrandsNobody) {
  check(kLongRace, [] {
    Process process;
    allow_slow_holders();
    Platform::waiters_are_due = true;
    Counter<Mutex> c;
    c.lock.lock();
    run({[&] { c.add_if(c.lock.try_lock_for(kBriefly)); }, c.adding(), [&] { c.lock.unlock(); }});
    detail::reclaim_slots(process.table());
  });
}

TEST(Mutex, GuardsTheWaitsOfAConditionVariable) {
  check(within(2), [] {
    Process process;
    Counter<Mutex> c;
    ConditionVariable changed;
    run({[&] {
           std::unique_lock lock(c.lock);
           changed.wait(lock, [&] { return c.value == 1; });
         },
         [&] { c.add(), changed.notify_one(); }});
  });
}

TEST(Mutex, NeedsNoSecondLookInARegion) {
  check(kLongRace, [] {
    Ledger<Mutex> ledger;
    allow_time(0s);
    either_fairness();
    const auto transfer = [&] { ledger.transfer(); };
    run({transfer, transfer, transfer});
  });
}

TEST(Mutex, SurvivesADeathAtEveryStep) {
  check(at_random(3000), [] {
    Ledger<Mutex> ledger;
    allow_slow_holders();
    either_fairness();
    const auto transfer = [&] { ledger.transfer(); };
    ledger.a_writer_dies = true;
    run({[&] { dying(transfer); }, transfer, transfer});
    ledger.require_free();
  });
}

TEST(Mutex, SurvivesTheDeathOfAWaiterThatHasBeenWoken) {
  check(only_at_random(3000), [] {
    Ledger<Mutex> ledger;
    Platform::waiters_are_due = true;
    Ghost<unsigned> held;
    const auto transfer = [&] { ledger.transfer(); };
    ledger.a_writer_dies = true;
    run({[&] { await_count(held), dying(transfer), ++sleeps[1].edit(); },
         [&] { await_sleep(1), transfer(), ++sleeps[2].edit(); },
         [&] { ledger.lock.lock(), held = 1, await_sleep(2), ledger.lock.unlock(); }});
  });
}

TEST(Mutex, TheFirstInLineLearnsOfADeathSoonAlsoIfItWasSecond) {
  check(within(1), [] {
    Ledger<Mutex> ledger;
    allow_time(100ms);
    Ghost<unsigned> held;
    ledger.a_writer_dies = true;
    run({[&] { ledger.lock.lock(), held = 1, await_sleep(3), ledger.lock.unlock(); },
         [&] { await_count(held), ledger.lock.lock(), dying([] {}); },
         [&] { await_sleep(2), ledger.transfer(); }});
  });
}

}  // namespace
}  // namespace latchkey::model::locks
