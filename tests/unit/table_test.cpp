// The process's table of slots grows with its use, and no usual call searches it.
#include <sys/resource.h>

#include "common.hpp"

namespace latchkey::test {
namespace {

// Holds a slot for each source while it lives.
WaitSet hold_slots(ConditionVariable& cv, std::size_t count) {
  WaitSet set;
  for (std::size_t i = 0; i < count; ++i) set.add(cv.when(never), i);
  EXPECT_TRUE(set.arm());
  return set;
}

TEST(Table, HoldsAMillionSlotsRefusesOneMoreAndRecovers) {
  if (sanitized() && !long_run()) GTEST_SKIP() << "under a sanitizer, only in the suite `long`";
  static_assert(detail::Process::kSlots >= 1'000'000);
  EXPECT_TRUE(in_child([] {
    ConditionVariable cv;
    std::optional hog(hold_slots(cv, detail::Process::kSlots));
    EXPECT_TRUE(is_refused("no room for another waiter", ENOSPC, [] { Latch().wait(); }));
    hog.reset();
    EXPECT_FALSE(Latch().wait_for(1ms));
  }));
}

TEST(Table, NoUsualCallTouchesTheSlotsThatALargeWaitLeft) {
  EXPECT_TRUE(in_child([] {
    ConditionVariable large;
    hold_slots(large, 8192);
    auto& table = detail::this_process().table;
    table.header->cursor.store(0, std::memory_order_relaxed);
    detail::Runtime<Platform>::last_slot() = 0;
    ASSERT_EQ(::mprotect(&table.slot(4096), 4096 * sizeof table.slot(0), PROT_NONE), 0);

    // A crowd, some of whom have wakes to pass on as the variable is destroyed.
    std::optional<ConditionVariable> cv(std::in_place);
    std::mutex mutex;
    bool done = false;
    std::deque<Sleeper> crowd;
    for (int i = 0; i < 150; ++i) {
      crowd.emplace_back([&, &cv = *cv] {
        std::unique_lock lock(mutex);
        cv.wait(lock, [&] { return done; });
      });
    }
    {
      const std::scoped_lock lock(mutex);
      done = true;
      cv->notify_one();
      cv->notify_all();
      cv.reset();
    }

    Latch latch;
    std::array<WaitSet, 2> sets;
    for (WaitSet& set : sets) EXPECT_TRUE(set.add(latch, 0) && set.arm());
    latch.set();
    crowd.clear();
  }));
}

TEST(Table, AFirstWaitFitsASmallLimitOnLockedMemory) {
  if (sanitized() || std::getenv("MESON_EXE_WRAPPER") != nullptr) {
    GTEST_SKIP() << "a sanitizer or an emulator has memory of its own";
  }
  if (detail::this_process().table.extent() != 0) {
    EXPECT_TRUE(in_child([] { run_afresh("Table.AFirstWaitFits*"); }));
    return;
  }
  EXPECT_TRUE(in_child([] {
    const rlimit small{256 << 10, 256 << 10};
    ASSERT_EQ(::setrlimit(RLIMIT_MEMLOCK, &small), 0);
    std::ignore = ::setuid(54321);  // Root has no limit.
    ASSERT_EQ(::mlockall(MCL_FUTURE), 0);
    EXPECT_FALSE(Latch().wait_for(1ms));
  }));
}

}  // namespace
}  // namespace latchkey::test
