// Each system call that the thread types make fails in turn, and so does each allocation.
#include <sys/resource.h>

#include "common.hpp"

namespace latchkey::test {
namespace {

constexpr auto kFutexCommand = static_cast<std::uint32_t>(FUTEX_CMD_MASK);
constexpr Call kFutexWait{SYS_futex, 1, kFutexCommand, FUTEX_WAIT_BITSET};
constexpr Call kEpollModify{SYS_epoll_ctl, 1, ~0U, EPOLL_CTL_MOD};
constexpr Call kEpollDelete{SYS_epoll_ctl, 1, ~0U, EPOLL_CTL_DEL};
constexpr Call kRing{SYS_write, 2, ~0U, sizeof(std::uint64_t)};

class Refusal : public testing::Test {
  void SetUp() override { SKIP_WITHOUT_SECCOMP(); }
};
using RefusalDeathTest = Refusal;

// Makes every system call and every allocation that a set can.
void build_and_use_a_set() {
  Latch latch;
  ConditionVariable cv;
  Watermark mark;
  const Pipe pipe;
  WaitSet set;
  set.add(latch, 1);
  set.add(cv.when(never), 2);
  set.modify(set.add(mark.at_least(1), 3), mark.at_least(2));
  std::ignore = set.wait_for(1ms);
  set.modify(set.add(pipe.reader(), Io::none, 4), Io::readable);
  // Under load a short wait may be over before it comes to its system call.
  for (auto timeout = 900us; timeout < 20ms; timeout *= 3) {
    std::ignore = set.wait_for(timeout);
    std::ignore = set.wait_until(system_clock::now() + timeout);
  }
  std::ignore = set.arm();
  set.add(pipe.writer(), Io::writable, 5);
  EXPECT_EQ(tags_of(set.poll()), Tags{5});
}

struct Injection {
  const char* name;
  Call call;
  const char* words;
};
std::ostream& operator<<(std::ostream& out, const Injection& injection) { return out << injection.name; }

class RefusedCall : public Refusal, public testing::WithParamInterface<Injection> {};

INSTANTIATE_TEST_SUITE_P(
    , RefusedCall,
    testing::Values(Injection{"futex", kFutexWait, "futex"},
                    Injection{"epoll_create1", {SYS_epoll_create1}, "epoll_create1"},
                    Injection{"epoll_add", {SYS_epoll_ctl}, "cannot watch"},
                    Injection{"epoll_modify", kEpollModify, "cannot change"},
                    Injection{"epoll_wait", kEpollWait, "epoll_wait"},
                    Injection{"ppoll", {SYS_ppoll}, "ppoll"}, Injection{"eventfd", {SYS_eventfd2}, "eventfd"},
                    Injection{"timerfd_create", {SYS_timerfd_create}, "timerfd_create"},
                    Injection{"timerfd_settime", {SYS_timerfd_settime}, "timerfd_settime"}),
    testing::PrintToStringParamName());

TEST_P(RefusedCall, ThrowsAnErrorThatNamesItAndLeaksNothing) {
  EXPECT_TRUE(in_child([] {
    refuse(GetParam().call, ENOMEM);
    const auto fail = [] {
      for (;;) build_and_use_a_set();
    };
    EXPECT_TRUE(is_refused(GetParam().words, ENOMEM, fail));
    const std::size_t descriptors = open_descriptors();
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(is_refused(GetParam().words, ENOMEM, fail));
    EXPECT_LE(open_descriptors(), descriptors + 1);  // The one eventfd that the process keeps.
    EXPECT_EQ(slots_in_use(), 0U);
  }));
}

TEST(WaitSet, RunningOutOfDescriptorsAtEachStepLeaksNothing) {
  if (sanitized()) GTEST_SKIP() << "a sanitizer needs descriptors of its own";
  EXPECT_TRUE(in_child([] {
    build_and_use_a_set();
    const std::size_t descriptors = open_descriptors();
    rlimit usual{};
    ::getrlimit(RLIMIT_NOFILE, &usual);
    for (rlimit limit{8, usual.rlim_max}; limit.rlim_cur < descriptors + 8; ++limit.rlim_cur) {
      ::setrlimit(RLIMIT_NOFILE, &limit);
      try {
        build_and_use_a_set();
      } catch (const std::system_error& error) {
        EXPECT_EQ(error.code().value(), EMFILE) << error.what();
      }
      ::setrlimit(RLIMIT_NOFILE, &usual);
      EXPECT_EQ(open_descriptors(), descriptors);
      EXPECT_EQ(slots_in_use(), 0U);
    }
  }));
}

TEST(WaitSet, RunningOutOfMemoryAtEachStepLeaksNothing) {
  build_and_use_a_set();
  const std::size_t descriptors = open_descriptors();
  for (std::size_t successes = 0;; ++successes) {
    try {
      const FailingAllocation failure(successes);
      build_and_use_a_set();
      EXPECT_GT(successes, 10U);
      return;
    } catch (const std::bad_alloc&) {
      ASSERT_EQ(open_descriptors(), descriptors) << "after " << successes;
      ASSERT_EQ(slots_in_use(), 0U) << "after " << successes;
    }
  }
}

TEST(WaitSet, AddThatRunsOutOfMemoryLeavesItAsItWas) {
  Watermark mark(1);
  std::deque<Pipe> pipes(10);
  WaitSet set;
  Tags added;
  for (std::uint64_t tag = 0; tag < 20; ++tag) {
    for (std::size_t successes = 0; added.size() == tag; ++successes) {
      try {
        const FailingAllocation failure(successes);
        tag % 2 == 0 ? set.add(mark.at_least(1), tag) : set.add(pipes[tag / 2].writer(), Io::writable, tag);
      } catch (const std::bad_alloc&) {
        ASSERT_EQ(tags_of(set.poll()), added);
        continue;
      }
      added.push_back(tag);
    }
  }
  EXPECT_EQ(tags_of(set.poll()), added);
}

TEST_F(Refusal, OfASleepRelocksTheCallersMutex) {
  EXPECT_TRUE(in_child([] {
    ConditionVariable cv;
    std::mutex mutex;
    std::unique_lock lock(mutex);
    refuse(kFutexWait, ENOSYS);
    EXPECT_TRUE(is_refused("futex", ENOSYS, [&] { cv.wait(lock); }));
    EXPECT_TRUE(lock.owns_lock());
  }));
}

TEST_F(Refusal, OfEpollsDeleteIsNotSilent) {
  EXPECT_TRUE(in_child([] {
    const Pipe pipe;
    WaitSet set;
    set.add(pipe.reader(), Io::readable, 1);
    const Source source = set.add(pipe.writer(), Io::writable, 2);
    refuse(kEpollDelete, EPERM);
    EXPECT_ANY_THROW((set.remove(source), set.wait()));
  }));
}

TEST_F(Refusal, OfASleepLeavesASpinLockWorking) {
  EXPECT_TRUE(in_child([] {
    refuse({SYS_nanosleep}, EPERM);
    SpinLock lock;
    const SpinLockGuard guard(lock);
    errno = EDOM;
    const bool taken = lock.try_lock_for(2ms);
    EXPECT_EQ(+errno, EDOM);
    EXPECT_FALSE(taken);
  }));
}

TEST_F(Refusal, OfYieldsPrioritiesAndThreadIdsLosesNoWake) {
  EXPECT_TRUE(in_child([] {
    refuse({SYS_sched_yield}, EPERM);
    refuse({SYS_sched_getattr}, EPERM);
    if (!sanitized()) refuse({SYS_gettid}, EPERM);
    for (const Way way : kWays) EXPECT_TRUE(hand_back_and_forth(way, 100));
  }));
}

TEST_F(Refusal, OfProcLeavesAForkedCopyUsableAndErrnoAlone) {
  for (const long call : {SYS_openat, SYS_pread64}) {
    ConditionVariable cv;
    WaitSet set;
    set.add(cv.when(never), 1);
    ASSERT_TRUE(set.arm());
    EXPECT_TRUE(in_child([&] {
      refuse({call}, EACCES);
      errno = EDOM;
      cv.notify_all();
      EXPECT_EQ(+errno, EDOM);
      EXPECT_FALSE(cv.wait_for(1ms, never));
    }));
  }
}

TEST_F(RefusalDeathTest, OfAWakeAbortsWithAMessage) {
  const auto wake = [](Way way, Call call) {
    const auto channel = make_channel(way);
    const Sleeper waiter([&] { channel->await(1); });
    refuse(call, EPERM);
    channel->publish(1);
  };
  EXPECT_DEATH(wake(Way::latch, {SYS_futex, 1, kFutexCommand, FUTEX_WAKE}), "futex wake was refused");
  EXPECT_DEATH(wake(Way::set_in_epoll, kRing), "cannot write to an eventfd");
}

TEST_F(Refusal, OfTheTablesMemoryThrowsAndTheNextWaitTriesAgain) {
  if (sanitized()) GTEST_SKIP() << "a sanitizer cannot run under a limit on its address space";
  if (detail::this_process().table.extent() != 0) {
    EXPECT_TRUE(in_child([] { run_afresh("Refusal.OfTheTablesMemory*"); }));
    return;
  }
  rlimit usual{};
  ::getrlimit(RLIMIT_AS, &usual);
  const rlimit none{0, usual.rlim_max};
  Latch latch;
  ::setrlimit(RLIMIT_AS, &none);
  EXPECT_TRUE(is_refused("table of waiters", ENOMEM, [&] { latch.wait(); }));
  ::setrlimit(RLIMIT_AS, &usual);

  std::vector<pthread_key_t> keys;
  for (pthread_key_t key{}; ::pthread_key_create(&key, nullptr) == 0;) keys.push_back(key);
  EXPECT_TRUE(is_refused("pthread_key_create", EAGAIN, [] { const WaitLabel label("first"); }));
  for (const pthread_key_t key : keys) ::pthread_key_delete(key);

  const Sleeper waiter([&] { latch.wait(); });
  latch.set();
}

// With no heavy fence, a store may reach a sleeper after the notify that followed it has come to nothing.
void expect_no_lost_wake_without_membarrier() {
  for (const Way way : kWays) EXPECT_TRUE(hand_back_and_forth(way, 200));
  ConditionVariable cv;
  unfence(cv);
  Flag late_store;
  const Pipe idle;
  const Sleeper on_futex([&] { cv.wait(late_store.predicate()); });
  const Sleeper in_epoll([&] {
    WaitSet set;
    set.add(idle.reader(), Io::readable, 1);
    set.add(cv.when(late_store.predicate()), 2);
    EXPECT_EQ(tags_of(set.wait()), Tags{2});
  });
  const Sleeper in_another_loop([&] {
    WaitSet set;
    set.add(cv.when(late_store.predicate()), 2);
    for (pollfd handle{set.native_handle(), POLLIN, 0}; set.poll().empty();) {
      if (set.arm()) ::poll(&handle, 1, -1);
    }
  });
  late_store.raise();
}

class Membarrier : public Refusal {};

TEST_F(Membarrier, RefusedLaterLosesNoWake) {
  for (const int error : {EPERM, ENOSYS}) {
    EXPECT_TRUE(in_child([error] {
      ConditionVariable cv;
      unfence(cv);
      EXPECT_FALSE(cv.wait_for(1ms, never));
      refuse({SYS_membarrier}, error);
      expect_no_lost_wake_without_membarrier();
    }));
  }
}

TEST_F(Membarrier, RefusedFromTheStartLosesNoWake) {
  for (const int error : {EPERM, ENOSYS}) {
    EXPECT_TRUE(in_child([error] {
      refuse({SYS_membarrier}, error);
      run_afresh("Membarrier.RefusedLater*");
    }));
  }
}

TEST_F(Membarrier, TurnedOffByACallIsNeverCalled) {
  EXPECT_TRUE(in_child([] {
    disable_membarrier();
    forbid({SYS_membarrier});
    expect_no_lost_wake_without_membarrier();
  }));
}

TEST_F(Membarrier, TurnedOffInTheEnvironmentIsNeverCalled) {
  EXPECT_TRUE(in_child([] {
    ::setenv("LATCHKEY_MEMBARRIER", "off", 1);
    forbid({SYS_membarrier});
    run_afresh("Membarrier.RefusedLater*");
  }));
}

TEST_F(Membarrier, IsNeverCalledForAnObjectThatServesOneRequest) {
  EXPECT_TRUE(in_child([] {
    forbid({SYS_membarrier});
    for (const Way way : kWays) {
      const auto channel = make_channel(way);
      for (std::uint64_t value = 1; value < 24; ++value) channel->publish(value);
      const Sleeper waiter([&] { channel->await(24); });
      channel->publish(24);
    }
  }));
}

TEST_F(Refusal, NoYieldOrSpinOnceSpinningIsOff) {
  EXPECT_TRUE(in_child([] {
    if (std::getenv("LATCHKEY_SPIN") == nullptr) disable_spinning();
    ConditionVariable cv;
    int looks = 0;
    EXPECT_FALSE(cv.wait_for(1ms, [&] { return ++looks < 0; }));
    EXPECT_LE(looks, 8);
    pin(0);
    forbid({SYS_sched_yield});
    for (const Way way : kWays) EXPECT_TRUE(hand_back_and_forth(way, 300));
  }));
  if (std::getenv("LATCHKEY_SPIN") != nullptr) return;
  EXPECT_TRUE(in_child([] {
    ::setenv("LATCHKEY_SPIN", "off", 1);
    run_afresh("Refusal.NoYieldOrSpin*");
  }));
}

TEST(MembarrierOff, SleeperLooksAgainAtGrowingIntervals) {
  EXPECT_TRUE(in_child([] {
    disable_membarrier();
    ConditionVariable cv;
    unfence(cv);
    const long before = times_blocked(::gettid());
    EXPECT_FALSE(cv.wait_for(300ms, never));
    EXPECT_GE(times_blocked(::gettid()) - before, 2);
    EXPECT_LE(times_blocked(::gettid()) - before, 12);
  }));
}

}  // namespace
}  // namespace latchkey::test
