#include <random>
#include <shared_mutex>

#include "common.hpp"

namespace latchkey::test::locks {
namespace {

// So many reads leave a lock's readers counted, recorded and unfenced.
class Readers : public testing::TestWithParam<unsigned> {
 protected:
  Readers() { prepare(lock); }

  static void prepare(SharedMutex& lock) {
    for (unsigned i = 0; i < GetParam(); ++i) const SharedLockGuard reading(lock);
  }

  static bool can_write(SharedMutex& lock) {
    bool taken = false;
    Thread([&] { taken = std::unique_lock(lock, std::try_to_lock).owns_lock(); }).join();
    return taken;
  }

  static bool can_read(SharedMutex& lock) {
    bool taken = false;
    Thread([&] { taken = std::shared_lock(lock, std::try_to_lock).owns_lock(); }).join();
    return taken;
  }

  SharedMutex lock;
};
INSTANTIATE_TEST_SUITE_P(, Readers, testing::Values(0, 1100, 5000));

TEST_P(Readers, ShareItAndKeepWritersOut) {
  std::shared_lock reading(lock);
  EXPECT_TRUE(can_read(lock));
  EXPECT_FALSE(can_write(lock));
  EXPECT_FALSE(can_write(lock));
  Sleeper writer([&] {
    const std::scoped_lock writing(lock);
    EXPECT_FALSE(can_read(lock));
  });
  EXPECT_FALSE(can_read(lock));
  reading.unlock();
}

TEST_P(Readers, WaitInEveryWay) {
  std::stop_source stop;
  const std::array<std::function<bool()>, 5> waits{
      [&] { return lock.try_lock_shared_for(kAges); },
      [&] { return lock.try_lock_shared_until(system_clock::now() + kAges); },
      [&] { return lock.lock_shared(stop.get_token()); },
      [&] { return lock.try_lock_shared_for(stop.get_token(), kAges); },
      [&] { return lock.try_lock_shared_until(stop.get_token(), steady_clock::now() + kAges); }};
  Watermark inside;
  std::atomic<std::uint64_t> count{0};
  std::deque<Sleeper> readers;
  lock.lock();
  for (const auto& wait : waits) {
    readers.emplace_back([&] {
      ASSERT_TRUE(wait());
      inside.advance(count.fetch_add(1, std::memory_order_relaxed) + 1);
      EXPECT_TRUE(inside.wait(waits.size()));
      lock.unlock_shared();
    });
  }
  EXPECT_EQ(std::ranges::count(waiters(), WaitKind::shared_lock, &WaiterInfo::kind), 5);
  lock.unlock();
  readers.clear();

  lock.lock();
  for (const auto& wait : std::span(waits).subspan(2)) readers.emplace_back([&] { EXPECT_FALSE(wait()); });
  stop.request_stop();
  readers.clear();
  Thread([&] { EXPECT_FALSE(lock.try_lock_shared_for(1ms)); }).join();
  lock.unlock();
  EXPECT_TRUE(can_write(lock));
}

TEST_P(Readers, GoOnWhenTheWriterBeforeThemGivesUp) {
  const std::shared_lock reading(lock);
  std::stop_source stop;
  const Sleeper first([&] { EXPECT_FALSE(lock.lock(stop.get_token())); });
  const Sleeper second([&] { EXPECT_FALSE(lock.lock(stop.get_token())); });
  Sleeper reader([&] { const std::shared_lock too(lock); });
  stop.request_stop();
  reader.join();
}

TEST_P(Readers, GetTheirTurnBetweenWriters) {
  std::string order;
  std::deque<Sleeper> sleepers;
  lock.lock_shared();
  for (const char kind : std::string_view("wrwr")) {
    sleepers.emplace_back([&, kind] {
      kind == 'w' ? lock.lock() : lock.lock_shared();
      order += kind;
      kind == 'w' ? lock.unlock() : lock.unlock_shared();
    });
  }
  lock.unlock_shared();
  sleepers.clear();
  EXPECT_EQ(order, "wrwr");
}

TEST_P(Readers, UpgradeOnlyWhenAloneAndDowngrade) {
  lock.lock_shared();
  Latch leave;
  Sleeper other([&] { lock.lock_shared(), leave.wait(), lock.unlock_shared(); });
  EXPECT_FALSE(lock.try_upgrade());
  EXPECT_TRUE(can_read(lock));
  leave.set();
  other.join();
  EXPECT_FALSE(can_write(lock));
  ASSERT_TRUE(lock.try_upgrade());
  EXPECT_FALSE(can_read(lock));
  Sleeper reader([&] { const std::shared_lock reading(lock); });
  lock.downgrade();
  reader.join();
  EXPECT_FALSE(can_write(lock));
  lock.unlock_shared();
  EXPECT_TRUE(can_write(lock));
}

TEST_P(Readers, HoldTwoHundredAtOnceAndLetGoInAnyOrder) {
  // ThreadSanitizer follows at most 64 locks of one thread.
  std::vector<SharedMutex> locks(sanitized() ? 50 : 200);
  std::vector<SharedMutex*> held;
  for (SharedMutex& each : locks) prepare(each);
  for (SharedMutex& each : locks) each.lock_shared(), held.push_back(&each);
  std::ranges::shuffle(held, std::minstd_rand(seed()));
  for (SharedMutex* each : held) {
    EXPECT_FALSE(can_write(*each));
    each->unlock_shared();
    EXPECT_TRUE(can_write(*each));
  }
}

TEST_P(Readers, MayBeUnmappedByAWriterWhileTheLastIsInsideUnlock) {
  SKIP_WITHOUT_STEPPING();
  for_each_step([](Interruption& interruption) {
    auto mapped = map_zeroed<SharedMutex>();
    SharedMutex& last = *mapped;
    prepare(last);
    last.lock_shared();
    interruption.hold([&] { last.unlock_shared(); },
                      [&] {
                        if (mapped->try_lock_for(1us)) mapped->unlock(), mapped.reset();
                      });
  });
}

TEST_P(Readers, KeepOutAWriterThatComesAtAnyInstruction) {
  SKIP_WITHOUT_STEPPING();
  for_each_step([](Interruption& interruption) {
    SharedMutex fresh;
    prepare(fresh);
    bool reads = false;
    bool writes = false;
    interruption.hold([&] { reads = fresh.try_lock_shared(); }, [&] { writes = fresh.try_lock(); });
    EXPECT_FALSE(reads && writes);
    if (reads) fresh.unlock_shared();
  });
}

TEST_P(Readers, AreStillWaitedForOnceASandboxRefusesTheHeavyFence) {
  SKIP_WITHOUT_SECCOMP();
  EXPECT_TRUE(in_child([&] {
    std::shared_lock reading(lock);
    refuse({SYS_membarrier}, EPERM);
    EXPECT_FALSE(can_write(lock));
    const Sleeper writer([&] { const std::scoped_lock writing(lock); });
    reading.unlock();
  }));
}

TEST_P(Readers, KeepTheirRecordInTheChildOfAFork) {
  lock.lock_shared();
  EXPECT_TRUE(in_child([&] {
    for (int i = 0; i < 50; ++i) EXPECT_TRUE(can_read(lock));
    EXPECT_FALSE(can_write(lock));
    lock.unlock_shared();
    EXPECT_TRUE(can_write(lock));
  }));
  lock.unlock_shared();
}

TEST_P(Readers, ThatStayInTheParentOfAForkDoNotHoldUpTheChild) {
  for (int i = 0; i < 1100; ++i) lock.lock_shared(), lock.unlock_shared();  // A count is part of the lock.
  Latch leave;
  const Sleeper reader([&] { lock.lock_shared(), leave.wait(), lock.unlock_shared(); });
  EXPECT_TRUE(in_child([&] { EXPECT_TRUE(lock.try_lock()); }));
  leave.set();
}

TEST_P(Readers, AbortIfTheyUnlockWhatTheyDoNotHold) {
  EXPECT_DEATH(lock.unlock_shared(), "does not hold");
  EXPECT_DEATH(std::ignore = lock.try_upgrade(), "does not hold");
}

TEST(ReaderRecords, OfThreadsThatHaveExitedAreUsedAgain) {
  SharedMutex lock;
  const auto read = [&] { const std::shared_lock reading(lock); };
  for (int i = 0; i < 1100; ++i) read();
  const std::uint32_t before = detail::ReaderRecord<Platform>::extent();
  for (int i = 0, threads = long_run() ? 100'000 : 1000; i < threads; ++i)
    std::thread(read).join(), feed_watchdog();
  EXPECT_GT(detail::ReaderRecord<Platform>::extent(), 1U);
  EXPECT_LE(detail::ReaderRecord<Platform>::extent(), before + 16);
  EXPECT_TRUE(lock.try_lock());
  lock.unlock();
}

}  // namespace
}  // namespace latchkey::test::locks
