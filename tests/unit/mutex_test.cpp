// What Mutex and SharedMutex have in common.
#include <shared_mutex>

#include "common.hpp"

namespace latchkey::test::locks {
namespace {

static_assert(sizeof(Mutex) == 8 && sizeof(SharedMutex) == 8);
static_assert(std::is_trivially_destructible_v<Mutex> && std::is_trivially_destructible_v<SharedMutex>);

template <class Lock>
class AnyMutex : public testing::Test {
 protected:
  // Enough for a Mutex to drop its fence.
  void use_often() {
    for (std::uint64_t i = 0; i < 2 * kManyNotifies; ++i) const std::scoped_lock held(lock);
  }

  static inline constinit Lock constant;
  Lock lock;
};
using Mutexes = testing::Types<Mutex, SharedMutex>;
TYPED_TEST_SUITE(AnyMutex, Mutexes);

TYPED_TEST(AnyMutex, WorksWhenZeroedAndWithTheStandardsGuards) {
  const auto zeroed = map_zeroed<TypeParam>();
  const std::scoped_lock both(*zeroed, this->constant);
  const Thread other([&] {
    EXPECT_FALSE(std::unique_lock(*zeroed, std::try_to_lock).owns_lock());
    EXPECT_FALSE(std::unique_lock(this->constant, 1ms).owns_lock());
    EXPECT_TRUE(std::unique_lock(this->lock, system_clock::now()).owns_lock());
  });
}

TYPED_TEST(AnyMutex, EveryWayOfWaitingGetsItOrGivesUp) {
  TypeParam& lock = this->lock;
  std::stop_source stop;
  const std::array<std::function<bool()>, 5> waits{
      [&] { return lock.try_lock_for(kAges); },
      [&] { return lock.try_lock_until(system_clock::now() + kAges); },
      [&] { return lock.lock(stop.get_token()); }, [&] { return lock.try_lock_for(stop.get_token(), kAges); },
      [&] { return lock.try_lock_until(stop.get_token(), steady_clock::now() + kAges); }};
  for (const auto& wait : waits) {
    this->use_often();
    lock.lock();
    const Sleeper waiter([&] {
      ASSERT_TRUE(wait());
      lock.unlock();
    });
    lock.unlock();
  }
  const std::scoped_lock held(lock);
  for (const auto& wait : std::span(waits).subspan(2)) {
    stop = {};
    const Sleeper waiter([&] { EXPECT_FALSE(wait()); });
    stop.request_stop();
  }
  const Thread timed([&] {
    const auto start = steady_clock::now();
    EXPECT_FALSE(lock.try_lock_for(3ms));
    EXPECT_GE(steady_clock::now() - start, 3ms);
  });
}

TYPED_TEST(AnyMutex, ServesSleepersInOrderAndLeavesTheOthersAsleep) {
  SKIP_WITHOUT_MEMBARRIER();
  std::vector<int> served;
  std::deque<Sleeper> sleepers;
  std::array<Latch, 4> go_on;
  this->lock.lock();
  for (int i = 0; i < 4; ++i) {
    sleepers.emplace_back([&, i] {
      const std::scoped_lock held(this->lock);
      served.push_back(i);
      go_on[static_cast<std::size_t>(i)].wait();
    });
  }
  EXPECT_TRUE(
      sleeps_through(sleepers[1], [&] { this->lock.unlock(), std::ignore = sleepers[0].falls_asleep(); }));
  for (Latch& latch : go_on) latch.set();
  sleepers.clear();
  EXPECT_EQ(served, (std::vector{0, 1, 2, 3}));
}

// The waiter is held still, so nothing but the reservation can keep the other thread out.
TYPED_TEST(AnyMutex, IsKeptForAWaiterThatIsDue) {
  this->lock.lock();
  Sleeper waiter([&] { const std::scoped_lock held(this->lock); });
  const Freeze frozen(waiter);
  std::this_thread::sleep_for(2ms);
  this->lock.unlock();
  EXPECT_FALSE(this->lock.try_lock());
}

// After a hand-off of 5 ms, running threads may overtake for longer than this test needs.
TYPED_TEST(AnyMutex, MayBeOvertakenAgainAfterAHandOff) {
  TypeParam& lock = this->lock;
  Latch has_it;
  Latch let_go;
  lock.lock();
  Sleeper first([&] {
    const std::scoped_lock held(lock);
    has_it.set(), let_go.wait();
  });
  Sleeper second([&] { const std::scoped_lock held(lock); });
  std::optional<Freeze> frozen(first);
  std::this_thread::sleep_for(2ms);
  lock.unlock();
  std::this_thread::sleep_for(5ms);
  const auto handed_off = steady_clock::now();
  frozen.reset();
  has_it.wait();
  frozen.emplace(second);
  let_go.set();
  first.join();
  const std::unique_lock overtaking(lock, std::try_to_lock);
  EXPECT_TRUE(overtaking.owns_lock() || steady_clock::now() - handed_off > 20ms);
}

TYPED_TEST(AnyMutex, MayBeUnmappedByItsNextOwnerWhileTheLastIsInsideUnlock) {
  SKIP_WITHOUT_STEPPING();
  for (const bool has_dropped_fence : {false, true}) {
    for_each_step([has_dropped_fence](Interruption& interruption) {
      auto lock = map_zeroed<TypeParam>();
      TypeParam& last = *lock;
      for (int i = 0; i < 100 * has_dropped_fence; ++i) const std::scoped_lock held(last);
      last.lock();
      interruption.hold([&] { last.unlock(); },
                        [&] {
                          if (lock->try_lock_for(1us)) lock->unlock(), lock.reset();
                        });
    });
  }
}

TYPED_TEST(AnyMutex, WakesAWaiterThatComesAtAnyInstructionOfUnlock) {
  SKIP_WITHOUT_STEPPING();
  for_each_step([this](Interruption& interruption) {
    std::optional<Thread> waiter;
    this->use_often();
    this->lock.lock();
    interruption.hold([&] { this->lock.unlock(); },
                      [&] {
                        std::ignore =
                            waiter.emplace([&] { const std::scoped_lock held(this->lock); }).falls_asleep();
                      });
  });
}

TYPED_TEST(AnyMutex, GuardsTheWaitsOfAConditionVariable) {
  ConditionVariable changed;
  bool ready = false;
  const Sleeper waiter([&] {
    std::unique_lock held(this->lock);
    changed.wait(held, [&] { return ready; });
  });
  changed.notify_one();
  const LockGuard held(this->lock);
  ready = true;
  changed.notify_one();
}

TYPED_TEST(AnyMutex, ManyThatShareTheBucketsWakeOnlyTheirOwnWaiters) {
  SKIP_WITHOUT_MEMBARRIER();
  std::vector<TypeParam> locks(8 * Platform::kBuckets);
  locks[0].lock();
  const Sleeper waiter([&] { const std::scoped_lock held(locks[0]); });
  EXPECT_TRUE(sleeps_through(waiter, [&] {
    for (TypeParam& other : std::span(locks).subspan(1)) {
      other.lock();
      EXPECT_FALSE(other.try_lock_for(30us));
      other.unlock();
      ASSERT_TRUE(other.try_lock());
      other.unlock();
    }
  }));
  locks[0].unlock();
}

TYPED_TEST(AnyMutex, TheChildOfAForkIsNotHeldUpByItsParentsWaiters) {
  this->lock.lock();
  const Sleeper waiter([&] { const std::scoped_lock held(this->lock); });
  std::this_thread::sleep_for(2ms);
  EXPECT_TRUE(in_child([&] {
    this->lock.unlock();
    EXPECT_TRUE(this->lock.try_lock());
  }));
  this->lock.unlock();
}

TYPED_TEST(AnyMutex, IsShownByWaitersAndAllocatesNothing) {
  this->lock.lock();
  const Sleeper waiter([&] {
    const std::size_t before = allocations();
    const std::scoped_lock held(this->lock);
    EXPECT_EQ(allocations(), before);
  });
  const std::vector<WaiterInfo> rows = waiters();
  this->lock.unlock();
  ASSERT_EQ(rows.size(), 1U);
  EXPECT_EQ(rows[0].kind, WaitKind::lock);
  EXPECT_EQ(rows[0].object, reinterpret_cast<std::uintptr_t>(&this->lock));
}

TYPED_TEST(AnyMutex, OneThatServesOneRequestNeedsNoHeavyFence) {
  SKIP_WITHOUT_SECCOMP();
  EXPECT_TRUE(in_child([&] {
    forbid({SYS_membarrier});
    for (int i = 0; i < 10; ++i) const std::scoped_lock held(this->lock);
    this->lock.lock();
    EXPECT_FALSE(this->lock.try_lock_for(1ms));
  }));
}

TYPED_TEST(AnyMutex, UnlockingOneThatIsNotLockedAborts) {
  EXPECT_DEATH(this->lock.unlock(), "not locked");
  this->use_often();
  EXPECT_DEATH(this->lock.unlock(), "not locked");
}

}  // namespace
}  // namespace latchkey::test::locks
