// Mutex and SharedMutex in a Region whose members die.
#include <random>
#include <shared_mutex>

#include "region/fixture.hpp"
#include "support/stepping.hpp"

namespace latchkey::test::locks {
namespace {

// Two numbers that differ only in the middle of a write.
template <class Lock>
struct Ledger {
  void write() {
    debits.store(credits.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    detail::relax(5);
    credits.store(debits.load(std::memory_order_relaxed), std::memory_order_relaxed);
  }
  [[nodiscard]] bool is_whole() const {
    return debits.load(std::memory_order_relaxed) == credits.load(std::memory_order_relaxed);
  }

  Lock lock;
  std::atomic<std::uint64_t> debits{0};
  std::atomic<std::uint64_t> credits{0};
};

testing::AssertionResult finds_holder_dead(const std::function<void()>& call) {
  return refuses(EOWNERDEAD, "Region::lock", call);
}

// So that a second look cannot make good a lost wake. One sixteenth is how often the first in line looks.
void look_every(const auto& region, std::chrono::nanoseconds interval) {
  detail::Runtime<Platform>::table_of(&*region).look_interval = interval.count();
}

template <class Lock>
class SharedLock : public RegionTest {
 protected:
  const Region<Ledger<Lock>> region =
      Region<Ledger<Lock>>::create(path, {.waiters = 16, .members = 16, .holds = 4});
  Lock& lock = region->lock;
};
using SharedLocks = testing::Types<Mutex, SharedMutex>;
TYPED_TEST_SUITE(SharedLock, SharedLocks);

TYPED_TEST(SharedLock, PassesFromProcessToProcessWithNoSecondLook) {
  look_every(this->region, 100h);
  std::vector<Child> writers;
  writers.reserve(3);
  this->lock.lock();
  for (int i = 0; i < 3; ++i) {
    writers.push_back(sleeping_child([&] {
      for (int turn = 0; turn < 2000; ++turn) this->region.lock(this->lock).unlock();
      const std::scoped_lock held(this->lock);
      this->region->write();
    }));
  }
  this->lock.unlock();
  for (Child& writer : writers) EXPECT_TRUE(writer.succeeds());
  EXPECT_EQ(this->region->credits.load(std::memory_order_relaxed), 3U);
}

TYPED_TEST(SharedLock, EveryWayOfTakingRecordsTheHolderAndEveryWayFindsItDead) {
  TypeParam& lock = this->lock;
  const std::array<std::function<void()>, 4> ways{
      [&] { lock.lock(); }, [&] { std::ignore = lock.try_lock(); },
      [&] { std::ignore = lock.try_lock_for(1h); }, [&] { std::ignore = lock.lock(std::stop_token()); }};
  for (const auto& take : ways) {
    Child holder = idle_child(take);
    EXPECT_FALSE(lock.try_lock());
    EXPECT_FALSE(this->region.try_lock_for(lock, 1ms));
    holder.kill();
    for (const auto& again : ways) EXPECT_TRUE(finds_holder_dead(again));
    EXPECT_TRUE(this->region.try_lock(lock).value().owner_died());
    EXPECT_FALSE(this->region.lock(lock).owner_died());
  }
}

TYPED_TEST(SharedLock, StaysMarkedUntilItHasBeenRepaired) {
  idle_child([&] { this->lock.lock(); }).kill();
  attempt([&] {
    const RegionGuard guard = this->region.lock(this->lock);
    throw std::runtime_error("the repair failed");
  });
  EXPECT_TRUE(finds_holder_dead([&] { this->lock.lock(); }));
  idle_child([&] { new RegionGuard(this->region.lock(this->lock)); }).kill();
  RegionGuard repairing = this->region.lock(this->lock);
  EXPECT_TRUE(repairing.owner_died());
  Child waiter = sleeping_child([&] { this->lock.lock(), this->lock.unlock(); });
  repairing.unlock();
  EXPECT_TRUE(waiter.succeeds());
}

TYPED_TEST(SharedLock, OnlyTheFirstInLineWatchesForADeathAndItTellsTheRest) {
  Child holder = idle_child([&] { this->lock.lock(); });
  std::vector<Child> sleepers;
  sleepers.reserve(3);
  for (int i = 0; i < 3; ++i) {
    sleepers.push_back(sleeping_child([&] {
      if (i != 0) look_every(this->region, 100h);
      EXPECT_TRUE(finds_holder_dead([&] { this->lock.lock(); }));
    }));
  }
  const long looks = times_blocked(sleepers[0].pid());
  const auto start = std::chrono::steady_clock::now();
  poll_until([&] { return times_blocked(sleepers[0].pid()) >= looks + 3; });
  EXPECT_LT(std::chrono::steady_clock::now() - start, 2s) << "it looks only as often as any waiter";
  holder.kill();
  for (Child& sleeper : sleepers) EXPECT_TRUE(sleeper.succeeds());
}

TYPED_TEST(SharedLock, PassesByDeadWaiters) {
  look_every(this->region, 100h);
  this->lock.lock();
  Child dead = sleeping_child([&] { this->lock.lock(); });
  Child living = sleeping_child([&] { this->lock.lock(), this->lock.unlock(); });
  dead.kill();
  this->lock.unlock();
  EXPECT_TRUE(living.succeeds());

  // It is reserved for this one, which dies before it can take it.
  this->lock.lock();
  Child due = sleeping_child([&] { this->lock.lock(); });
  due.stop();
  std::this_thread::sleep_for(40ms);
  this->lock.unlock();
  due.kill();
  EXPECT_TRUE(this->region.try_lock(this->lock));
}

TYPED_TEST(SharedLock, AWaitWhoseRelockFindsTheHolderDeadLeavesItsGuardUnowned) {
  ConditionVariable changed;
  const Sleeper waiter([&] {
    std::unique_lock held(this->lock);
    EXPECT_TRUE(finds_holder_dead([&] { changed.wait(held); }));
    EXPECT_FALSE(held.owns_lock());
  });
  idle_child([&] { this->lock.lock(); }).kill();
  changed.notify_one();
}

TYPED_TEST(SharedLock, InspectNamesTheHolder) {
  const Child holder = idle_child([&] { this->lock.lock(); });
  const Child waiter = sleeping_child([&] { this->lock.lock(); });
  const std::vector<WaiterInfo> rows = inspect(this->path);
  ASSERT_EQ(rows.size(), 1U);
  EXPECT_EQ(std::tuple(rows[0].process, rows[0].kind, rows[0].holder, rows[0].holder_alive),
            std::tuple(waiter.pid(), WaitKind::lock, holder.pid(), true));
}

TYPED_TEST(SharedLock, UnlockingAnotherProcesssHoldAborts) {
  const std::scoped_lock held(this->lock);
  EXPECT_EQ(Child([&] { ::close(STDERR_FILENO), this->lock.unlock(); }).wait(), 128 + SIGABRT);
}

TYPED_TEST(SharedLock, AWriterThatIsKilledAtAnyInstructionTearsNothingUnseen) {
  SKIP_WITHOUT_STEPPING();
  int torn = 0;
  bool finished = false;
  for (std::size_t step = 1; !finished; step += long_run() ? 1 : 1 + seed() % 3) {
    if constexpr (std::same_as<TypeParam, SharedMutex>) this->lock.lock_shared(), this->lock.unlock_shared();
    Child writer([&] {
      std::atomic<bool> done{false};
      const auto write = [&] {
        this->lock.lock(), this->region->write(), this->lock.unlock(),
            done.store(true, std::memory_order_relaxed);
      };
      Interruption(step).run(write, [&] {
        if (!done.load(std::memory_order_relaxed)) ::raise(SIGKILL);
      });
    });
    finished = writer.wait() == 0;
    const std::optional<RegionGuard> guard = this->region.try_lock(this->lock);
    ASSERT_TRUE(guard);
    EXPECT_TRUE(guard->owner_died() || this->region->is_whole());
    torn += this->region->is_whole() ? 0 : 1;
    this->region->write();
  }
  EXPECT_GT(torn, 0);
}

using SharedReads = SharedLock<SharedMutex>;

TEST_F(SharedReads, ADeadReadersHoldJustEnds) {
  Child reader = idle_child([&] { lock.lock_shared(); });
  EXPECT_FALSE(lock.try_lock());
  Child writer = sleeping_child([&] { lock.lock(), lock.unlock(); });
  Child behind = sleeping_child([&] { lock.lock_shared(), lock.unlock_shared(); });
  for (const WaiterInfo& row : region.waiters()) {
    EXPECT_EQ(row.kind, row.process == writer.pid() ? WaitKind::lock : WaitKind::shared_lock);
    EXPECT_EQ(row.holder, reader.pid());
  }
  reader.kill();
  EXPECT_TRUE(writer.succeeds());
  EXPECT_TRUE(behind.succeeds());
}

TEST_F(SharedReads, AReaderWakesTheWriterWithNoSecondLook) {
  look_every(region, 100h);
  lock.lock_shared();
  Child writer = sleeping_child([&] { lock.lock(), lock.unlock(); });
  lock.unlock_shared();
  EXPECT_TRUE(writer.succeeds());
}

TEST_F(SharedReads, AreRefusedAfterAWritersDeathButNotAfterThatOfOneThatOnlyWaited) {
  lock.lock_shared();
  sleeping_child([&] { lock.lock(); }).kill();
  EXPECT_TRUE(in_child([&] { EXPECT_TRUE(lock.try_lock_shared()); }));
  lock.unlock_shared();
  idle_child([&] { lock.lock(); }).kill();
  EXPECT_TRUE(finds_holder_dead([&] { lock.lock_shared(); }));
  EXPECT_TRUE(finds_holder_dead([&] { std::ignore = lock.try_lock_shared_for(1h); }));
  EXPECT_TRUE(region.lock(lock).owner_died());
  EXPECT_TRUE(std::shared_lock(lock, std::try_to_lock).owns_lock());
}

TEST_F(SharedReads, AreLimitedByTheOptionAndTheDeadGiveTheirsBack) {
  Child greedy = idle_child([&] {
    for (int i = 0; i < 4; ++i) lock.lock_shared();
  });
  EXPECT_TRUE(refuses(ENOSPC, "another hold", [&] { lock.lock_shared(); }));
  greedy.kill();
  for (int i = 0; i < 4; ++i) lock.lock_shared();
  for (int i = 0; i < 4; ++i) lock.unlock_shared();
  EXPECT_TRUE(region.try_lock(lock));
  EXPECT_TRUE(
      refuses(EINVAL, "holds", [&] { std::ignore = Region<int>::create(home / "other", {.holds = 0}); }));
}

TEST_F(SharedReads, TheChildOfAForkLeavesItsParentsWriterAlone) {
  Child reader = idle_child([&] { lock.lock_shared(); });
  std::optional writer(detail::LockAccess::locking(lock));
  ASSERT_TRUE(writer->try_complete() && writer->next_stage());
  EXPECT_TRUE(in_child([&] {
    writer.reset();
    detail::LockAccess::unlock(lock);
    EXPECT_FALSE(lock.try_lock_shared());
  }));
}

TEST_F(SharedReads, UpgradeAndDowngrade) {
  lock.lock_shared();
  Child other = idle_child([&] { lock.lock_shared(); });
  EXPECT_FALSE(lock.try_upgrade());
  other.kill();
  ASSERT_TRUE(lock.try_upgrade());
  EXPECT_TRUE(in_child([&] { EXPECT_FALSE(lock.try_lock_shared()); }));
  lock.downgrade();
  EXPECT_TRUE(in_child([&] { EXPECT_TRUE(!lock.try_lock() && lock.try_lock_shared()); }));
  lock.unlock_shared();
  EXPECT_FALSE(region.lock(lock).owner_died());
}

// Victims and survivors write and read two ledgers. Whoever finds one torn, and has not been told, counts
// that.
class LockStorm : public RegionTest {
 protected:
  static constexpr std::size_t kVictims = 4;
  static constexpr std::size_t kSurvivors = 2;

  struct Arena {
    Ledger<Mutex> exclusive;
    Ledger<SharedMutex> shared;
    std::array<std::atomic<std::uint64_t>, kVictims + kSurvivors> turns{};
    std::atomic<std::uint64_t> torn{0};
    std::atomic<std::uint64_t> told{0};
  };

  void check(const auto& ledger) {
    arena->torn.fetch_add(ledger.is_whole() ? 0 : 1, std::memory_order_relaxed);
  }

  void write(auto& ledger, std::chrono::nanoseconds patience) {
    const std::optional<RegionGuard> guard = arena.try_lock_for(ledger.lock, patience);
    if (!guard) return;
    guard->owner_died() ? void(arena->told.fetch_add(1, std::memory_order_relaxed)) : check(ledger);
    ledger.write();
  }

  void read(std::chrono::nanoseconds patience, bool upgrades) {
    SharedMutex& lock = arena->shared.lock;
    try {
      if (!lock.try_lock_shared_for(patience)) return;
      if (upgrades && lock.try_upgrade()) arena->shared.write(), lock.downgrade();
      for (int i = 0; i < 3; ++i) check(arena->shared);
      lock.unlock_shared();
    } catch (const std::system_error& error) {
      if (error.code() != std::errc::owner_dead) throw;
      write(arena->shared, patience);
    }
  }

  [[noreturn]] void work(std::size_t me, unsigned own_seed) {
    for (std::minstd_rand random(own_seed);; arena->turns[me].fetch_add(1, std::memory_order_relaxed)) {
      feed_watchdog();
      const std::chrono::nanoseconds patience = me < kVictims ? 1us * (random() % 300) : 1h;
      const unsigned choice = random() % 6;
      choice == 0   ? write(arena->exclusive, patience)
      : choice == 1 ? write(arena->shared, patience)
                    : read(patience, choice == 2);
    }
  }

  static void be_killed_in(std::chrono::nanoseconds delay) {
    sigevent event{};
    event.sigev_signo = SIGKILL;
    timer_t timer{};
    const itimerspec when{{}, detail::to_timespec(delay.count())};
    detail::checked(::timer_create(CLOCK_MONOTONIC, &event, &timer), "timer_create");
    detail::checked(::timer_settime(timer, 0, &when, nullptr), "timer_settime");
  }

  void await_turns(std::size_t worker, std::uint64_t count) {
    const std::uint64_t target = arena->turns[worker].load(std::memory_order_relaxed) + count;
    poll_until([&] { return arena->turns[worker].load(std::memory_order_relaxed) >= target; });
  }

  const Region<Arena> arena = Region<Arena>::create(path, {.waiters = 16, .members = 16, .holds = 16});
};

TEST_F(LockStorm, ShowsNobodyHalfAWriteUntold) {
  look_every(arena, 16ms);  // Or each death would hold everyone up for 60 ms.
  std::minstd_rand random(seed());
  std::array<std::optional<Child>, kVictims + kSurvivors> workers;
  const auto start = [&](std::size_t me) {
    workers[me].emplace([&, me, own_seed = static_cast<unsigned>(random())] {
      if (me < kVictims) be_killed_in(10us + 1us * (own_seed % 200));
      work(me, own_seed);
    });
  };
  for (std::size_t me = 0; me < workers.size(); ++me) start(me);
  for (std::size_t kills = 0; kills < (long_run() ? 100'000 : 500); ++kills) {
    ASSERT_EQ(workers[kills % kVictims]->wait(), 128 + SIGKILL);
    start(kills % kVictims);
    feed_watchdog();
  }
  for (std::size_t victim = 0; victim < kVictims; ++victim) workers[victim].reset();
  for (std::size_t survivor = kVictims; survivor < workers.size(); ++survivor) await_turns(survivor, 1000);
  EXPECT_EQ(arena->torn.load(std::memory_order_relaxed), 0U);
  EXPECT_GT(arena->told.load(std::memory_order_relaxed), 0U);
  RecordProperty("lock_takeovers", static_cast<int>(arena->told.load(std::memory_order_relaxed)));
}

}  // namespace
}  // namespace latchkey::test::locks
