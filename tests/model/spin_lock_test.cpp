#include "region.hpp"

#include <latchkey/spin_lock.hpp>

#include <gtest/gtest.h>

namespace latchkey::model {
namespace {

using SpinLock = BasicSpinLock<Platform>;

// Returns whether it took the lock from a dead holder.
bool lock_as_member(Region& region, SpinLock& lock) {
  return detail::LockAccess::take_over(lock, region.table()) == detail::LockOutcome::owner_dead;
}

TEST(SpinLock, ExcludesAndOrders) {
  check(kEverySchedule, [] {
    SpinLock lock;
    Plain<int> count = 0;
    const auto add = [&] { lock.lock(), count = count + 1, lock.unlock(); };
    run({add, add, add});
    require(count == 3);
  });
}

TEST(SpinLock, ATryThatSucceedsExcludes) {
  check(kEverySchedule, [] {
    SpinLock lock;
    Plain<int> count = 0;
    const auto add_if = [&](bool locked) {
      if (locked) count = count + 1, lock.unlock();
    };
    run({[&] { lock.lock(), add_if(true); }, [&] { add_if(lock.try_lock()); },
         [&] { add_if(lock.try_lock_for(kBriefly)); }});
    require(lock.try_lock());
  });
}

TEST(SpinLock, ExactlyOneSurvivorTakesOverFromADeadHolder) {
  check(kEverySchedule, [] {
    Process process;
    allow_slow_holders();
    Region region;
    SpinLock lock;
    Plain<int> count = 0;
    Plain<int> takeovers = 0;
    bool died_holding = false;
    const auto survive = [&] {
      if (lock_as_member(region, lock)) takeovers = takeovers + 1;
      count = count + 1;
      lock.unlock();
    };
    run({[&] {
           dying([&] {
             require(!lock_as_member(region, lock));
             died_holding = true;
             count = count + 1;
             lock.unlock();
             died_holding = false;
           });
         },
         survive, survive});
    const int last = lock_as_member(region, lock) ? 1 : 0;
    require(takeovers + last == (died_holding ? 1 : 0));
  });
}

TEST(SpinLock, OnlyAHolderThatDiedHoldingItIsReportedDead) {
  check(kEverySchedule, [] {
    Process process;
    allow_slow_holders();
    Region region;
    SpinLock lock;
    Ghost<bool> holds;
    run({[&] { dying([&] { lock.lock(), holds = true, lock.unlock(), holds = false; }); },
         [&] {
           try {
             lock.lock(), lock.unlock();
           } catch (const std::system_error&) {
             require(holds.get());
           }
         }});
  });
}

}  // namespace
}  // namespace latchkey::model
