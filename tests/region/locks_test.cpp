// SpinLocks in a Region whose holders die.
#include <mutex>

#include "region/fixture.hpp"

namespace latchkey::test {
namespace {

using Locks = RegionTest;
using Action = std::function<void()>;

// Each way in which a lock can be taken by its own calls.
std::array<Action, 5> ways_to_take(SpinLock& lock) {
  return {[&] { lock.lock(); }, [&] { std::ignore = lock.try_lock(); },
          [&] { std::ignore = lock.try_lock_for(1h); },
          [&] { std::ignore = lock.try_lock_until(std::chrono::system_clock::now() + 1h); },
          [&] { std::ignore = lock.try_lock_for(0s); }};
}

void die_holding(SpinLock& lock) {
  idle_child([&] { lock.lock(); }).kill();
}

testing::AssertionResult finds_owner_dead(const Action& call) {
  return refuses(EOWNERDEAD, "Region::lock", call);
}

TEST_F(Locks, EveryWayOfTakingRecordsTheHolderAndEveryWayFindsItDead) {
  const SharedRegion region = create();
  for (const Action& take : ways_to_take(region->spin)) {
    Child holder = idle_child(take);
    EXPECT_FALSE(region->spin.try_lock());
    EXPECT_FALSE(region->spin.try_lock_for(1ms));
    holder.kill();
    for (const Action& again : ways_to_take(region->spin)) EXPECT_TRUE(finds_owner_dead(again));
    EXPECT_TRUE(region.lock(region->spin).owner_died());
    EXPECT_NO_THROW(const SpinLockGuard repaired(region->spin));
  }
}

TEST_F(Locks, AContenderThatIsAsleepLearnsOfTheDeath) {
  const SharedRegion region = create({.extra_bytes = sizeof(SpinLock)});
  auto& lock = *reinterpret_cast<SpinLock*>(region.extra().data());  // Zeroed, and never constructed.
  Child holder = idle_child([&] { lock.lock(); });
  const Thread contender([&] { EXPECT_TRUE(finds_owner_dead([&] { const std::scoped_lock held(lock); })); });
  poll_until([&] { return region.waiters().size() == 1; });
  holder.kill();
}

TEST_F(Locks, TheRegionsTriesTimeOutOnTheLivingAndTakeOverFromTheDead) {
  const SharedRegion region = create();
  const std::array<std::function<std::optional<RegionGuard>()>, 3> tries{
      [&] { return region.try_lock(region->spin); }, [&] { return region.try_lock_for(region->spin, 1ms); },
      [&] { return region.try_lock_until(region->spin, std::chrono::steady_clock::now() + 1ms); }};
  for (const auto& try_lock : tries) {
    Child holder = idle_child([&] { region->spin.lock(); });
    EXPECT_FALSE(try_lock());
    holder.kill();
    EXPECT_TRUE(try_lock().value().owner_died());
    const std::optional<RegionGuard> guard = try_lock();
    EXPECT_FALSE(guard.value().owner_died());
    EXPECT_FALSE(region->spin.try_lock());
  }
  SpinLock elsewhere;
  EXPECT_THROW(std::ignore = region.try_lock(elsewhere), std::logic_error);
}

TEST_F(Locks, ARepairThatThrowsLeavesTheLockMarked) {
  const SharedRegion region = create();
  const auto throw_holding = [&] {
    const RegionGuard guard = region.lock(region->spin);
    throw std::range_error("no");
  };
  EXPECT_THROW(throw_holding(), std::range_error);
  EXPECT_FALSE(region.lock(region->spin).owner_died()) << "there was nothing to repair";

  die_holding(region->spin);
  EXPECT_THROW(throw_holding(), std::range_error);
  for (const Action& take : ways_to_take(region->spin)) EXPECT_TRUE(finds_owner_dead(take));

  // A guard that begins and ends during one unwinding has not been cut short.
  const auto repair_while_unwinding = [&] {
    const detail::OnExit repair([&] { EXPECT_TRUE(region.lock(region->spin).owner_died()); });
    throw std::range_error("no");
  };
  EXPECT_THROW(repair_while_unwinding(), std::range_error);
  EXPECT_FALSE(region.lock(region->spin).owner_died());
}

TEST_F(Locks, AWaitBeforeTheRepairLeavesTheLockMarked) {
  const SharedRegion region = create();
  die_holding(region->spin);
  {
    const Sleeper waiter([&] {
      RegionGuard guard = region.lock(region->spin);
      region->ping.cv.wait(guard, [&] { return region->plain == 1; });
    });
    EXPECT_TRUE(finds_owner_dead([&] { const std::scoped_lock held(region->spin); }));
    const RegionGuard guard = region.lock(region->spin);
    EXPECT_TRUE(guard.owner_died());
    region->plain = 1;
    region->ping.cv.notify_one();
  }
  EXPECT_FALSE(region.lock(region->spin).owner_died());
}

void notify_and_die_holding(const SharedRegion& region) {
  idle_child([&] {
    region->spin.lock();
    region->ping.cv.notify_all();
  }).kill();
}

TEST_F(Locks, AWaitWhoseRelockFindsTheHolderDeadThrowsAndOwnsNothing) {
  const SharedRegion region = create();
  Child waiter = sleeping_child([&] {
    std::unique_lock lock(region->spin);
    EXPECT_TRUE(finds_owner_dead([&] { region->ping.cv.wait(lock, [] { return false; }); }));
    EXPECT_FALSE(lock.owns_lock());
  });
  notify_and_die_holding(region);
  EXPECT_TRUE(waiter.succeeds());
  EXPECT_THAT(region.waiters(), IsEmpty());
  EXPECT_TRUE(region.lock(region->spin).owner_died());
}

TEST_F(Locks, SuchAWaitWithABareLockAborts) {
  const SharedRegion region = create();
  const auto wait = [&] {
    const std::scoped_lock held(region->spin);
    const Thread killer([&] { notify_and_die_holding(region); });
    region->ping.cv.wait(region->spin, [] { return false; });
  };
  EXPECT_DEATH(wait(), "holder died");
}

TEST_F(Locks, AChildWithNoSlotCannotTakeALock) {
  const SharedRegion region = create({.members = 1});
  EXPECT_TRUE(in_child([&] {
    for (const Action& take : ways_to_take(region->spin)) EXPECT_TRUE(refuses(ENOSPC, "full", take));
  }));
  EXPECT_TRUE(region.try_lock(region->spin));
}

TEST_F(Locks, InspectShowsTheMembersAndWhoWaitsForWhoseLock) {
  const SharedRegion region = create({.waiters = 1});
  static_cast<void>(open());  // A member that has left is not listed.
  Child holder = idle_child([&] { region->spin.lock(); });
  const pid_t holder_pid = holder.pid();
  const auto contend = [&] {
    const WaitLabel label("stuck");
    const RegionGuard guard = region.lock(region->spin);
  };
  Child first(contend);
  Child second(contend);
  poll_until([&] { return inspect(path).size() == 2; });
  first.stop();
  second.stop();
  EXPECT_FALSE(region->ping.latch.wait_for(1ms)) << "they take no room from other waits";

  for (const bool holder_lives : {true, false}) {
    using testing::AllOf, testing::Field, testing::FieldsAre, testing::_;
    const auto waits = [&](const Child& child) {
      return AllOf(Field(&WaiterInfo::process, child.pid()), Field(&WaiterInfo::kind, WaitKind::lock),
                   Field(&WaiterInfo::object, offsetof(Shared, spin)), Field(&WaiterInfo::label, "stuck"),
                   Field(&WaiterInfo::holder, holder_pid), Field(&WaiterInfo::holder_alive, holder_lives));
    };
    EXPECT_THAT(inspect(path), UnorderedElementsAre(waits(first), waits(second)));
    EXPECT_THAT(
        inspect_members(path),
        ElementsAre(FieldsAre(region.self().id(), ::getpid(), true), FieldsAre(_, holder_pid, holder_lives),
                    FieldsAre(_, first.pid(), true), FieldsAre(_, second.pid(), true)));
    if (holder_lives) holder.kill();
  }
  for (Child* contender : {&first, &second}) contender->resume();
  EXPECT_TRUE(first.succeeds() && second.succeeds());
  EXPECT_THAT(inspect(path), IsEmpty());
}

}  // namespace
}  // namespace latchkey::test
