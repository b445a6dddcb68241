// The library within a process: threads that come and go, fork, and memory shared by mistake.
#include <pthread.h>

#include "common.hpp"

namespace latchkey::test {
namespace {

TEST(Process, GetsNoSignalHandlerAndNoThread) {
  const auto handlers = [] {
    std::vector<void (*)(int)> all;
    for (int number = 1; number < NSIG; ++number) {
      struct sigaction action{};
      ::sigaction(number, nullptr, &action);
      all.push_back(action.sa_handler);
    }
    return all;
  };
  EXPECT_TRUE(in_child([&] {
    const auto handlers_before = handlers();
    const std::size_t threads_before = running_threads();
    for (const Way way : kWays) EXPECT_FALSE(make_channel(way)->await_within(1'000'000ns, 1));
    EXPECT_EQ(handlers(), handlers_before);
    EXPECT_EQ(running_threads(), threads_before);
  }));
}

TEST_P(EveryWay, ThreadsThatComeAndGoLeaveNothingBehind) {
  std::size_t descriptors = 0;
  for (std::uint64_t value = 1; value <= 50; ++value) {
    const auto fresh = make_channel(GetParam());
    Sleeper waiter([&] { fresh->await(value); });
    fresh->publish(value);
    waiter.join();
    if (value == 1) descriptors = open_descriptors();
    ASSERT_EQ(open_descriptors(), descriptors);
  }
  EXPECT_EQ(slots_in_use(), 0U);
}

// Cancels a thread that sleeps in wait(), and joins it.
void cancel_in(const std::function<void()>& wait) {
  std::atomic<pid_t> id{0};
  std::jthread waiter([&] {
    id.store(::gettid(), std::memory_order_relaxed);
    wait();
    ADD_FAILURE() << "the wait returned";
  });
  poll_until([&] { return is_asleep(id.load(std::memory_order_relaxed)); });
  ::pthread_cancel(waiter.native_handle());
}

class Cancel : public testing::Test {
  void SetUp() override {
    if (sanitized()) GTEST_SKIP() << "the sanitizers lose track of a thread that is cancelled as it sleeps";
  }
  void TearDown() override { EXPECT_EQ(slots_in_use(), 0U); }
};

TEST_F(Cancel, EndsAWaitInEpoll) {
  const auto channel = make_channel(Way::set_in_epoll);
  cancel_in([&] { channel->await(1); });
}

TEST_F(Cancel, EndsEachWaitThatTakesALockWithTheLockHeld) {
  using Lock = std::unique_lock<std::mutex>;
  ConditionVariable cv;
  const std::stop_source stop;
  const std::array<std::function<void(Lock&)>, 4> waits{
      [&](Lock& lock) { cv.wait(lock); }, [&](Lock& lock) { cv.wait_for(lock, kAges); },
      [&](Lock& lock) { cv.wait(lock, never); }, [&](Lock& lock) { cv.wait(lock, stop.get_token(), never); }};
  for (const auto& wait : waits) {
    std::mutex mutex;
    bool held = false;
    cancel_in([&] {
      Lock lock(mutex);
      const detail::OnExit check([&] { held = lock.owns_lock(); });
      wait(lock);
    });
    EXPECT_TRUE(held);
  }
}

TEST_F(Cancel, EndsALoopOfWaitsThatNeverSleep) {
  ConditionVariable cv;
  std::mutex mutex;
  std::jthread waiter([&] {
    for (std::unique_lock lock(mutex);;) cv.wait_for(lock, 0s);
  });
  ::pthread_cancel(waiter.native_handle());
}

TEST(Process, HasRoomForThirtyThousandWaitingThreads) {
  if (!long_run() || sanitized()) GTEST_SKIP() << "only in the suite `long`, and without a sanitizer";
  constexpr std::size_t kThreads = 30'000;
  EXPECT_TRUE(in_child([] {
    // Guard pages would double the number of mappings, which the kernel limits to 65,530.
    pthread_attr_t small;
    ::pthread_attr_init(&small);
    ::pthread_attr_setstacksize(&small, 128 * 1024);
    ::pthread_attr_setguardsize(&small, 0);
    ::pthread_setattr_default_np(&small);

    Flag flag;
    ConditionVariable cv;
    Watermark mark;
    std::vector<std::jthread> threads;
    for (std::uint64_t i = 1; i <= kThreads; ++i) {
      threads.emplace_back([&, i] {
        cv.wait(flag.predicate());
        EXPECT_TRUE(mark.wait(i));
      });
    }
    poll_until([] { return slots_in_use() == kThreads; });
    flag.raise();
    cv.notify_all();
    for (std::uint64_t i = 1; i <= kThreads; ++i) mark.advance(i);
    threads.clear();
    EXPECT_EQ(slots_in_use(), 0U);
  }));
}

TEST_P(EveryWay, WorksInAChildAndAGrandchild) {
  EXPECT_FALSE(channel->await_within(1'000'000ns, 1));
  EXPECT_TRUE(in_child([] {
    EXPECT_TRUE(hand_back_and_forth(GetParam(), 100));
    EXPECT_TRUE(in_child([] { EXPECT_TRUE(hand_back_and_forth(GetParam(), 100)); }));
  }));
}

class Fork : public EveryWay {
  void SetUp() override {
#ifdef LATCHKEY_THREAD_SANITIZER
    GTEST_SKIP() << "ThreadSanitizer allows no threads in the child of a process that has threads";
#endif
    if (std::getenv("MESON_EXE_WRAPPER") != nullptr)
      GTEST_SKIP() << "qemu 7 crashes on threads in such a child";
  }
};
INSTANTIATE_TEST_SUITE_P(, Fork,
                         testing::Values(Way::latch, Way::notify_one, Way::advance, Way::wait_any,
                                         Way::with_mutex),
                         testing::PrintToStringParamName());

TEST_P(Fork, ChildUsesItsCopyOfAnObjectOnWhichTheParentWaits) {
  const Sleeper parent([&] { channel->await(3); });
  for (const bool publish_first : {false, true}) {
    EXPECT_TRUE(in_child([&] {
      EXPECT_EQ(slots_in_use(), 0U);
      if (publish_first) channel->publish(3);
      const Sleeper child([&] { channel->await(4); });
      channel->publish(4);
    }));
  }
  EXPECT_TRUE(in_child([&] { channel.reset(); }));
  EXPECT_TRUE(parent.falls_asleep());
  channel->publish(3);
}

TEST(Process, ChildUsesAnObjectThatAThreadOfTheParentWasChangingAtAnyStep) {
  SKIP_WITHOUT_STEPPING();
  for_each_step([](Interruption& interruption) {
    Watermark mark;
    const auto use_in_child = [&] {
      const Sleeper waiter([&] { EXPECT_TRUE(mark.wait(2)); });
      mark.advance(2);
    };
    interruption.hold([&] { std::ignore = mark.wait(1); },
                      [&] {
                        EXPECT_TRUE(in_child(use_in_child));
                        mark.advance(1);
                      });
  });
}

TEST(Process, InheritedWaitSetRefusesToWaitAndItsEndLeavesTheParentsAlone) {
  Latch latch;
  Pipe pipe;
  std::optional<WaitSet> set(std::in_place);
  set->add(latch, 1);
  const Source source = set->add(pipe.reader(), Io::readable, 2);
  ASSERT_TRUE(set->arm());
  EXPECT_TRUE(in_child([&] {
    EXPECT_TRUE(is_misuse("inherited through fork", [&] { set->wait(); }));
    EXPECT_TRUE(is_misuse("inherited through fork", [&] { set->remove(source); }));
    set.reset();
    EXPECT_FALSE(latch.wait_for(1ms));
  }));
  latch.set();
  pollfd handle{set->native_handle(), POLLIN, 0};
  EXPECT_EQ(::poll(&handle, 1, 0), 1);
  pipe.put();
  EXPECT_EQ(tags_of(set->poll()), (Tags{1, 2}));
}

template <class T>
void expect_abort_when_shared(const std::function<void(T&)>& wait, const std::function<void(T&)>& wake) {
  const auto object = map_zeroed<T>(MAP_SHARED);
  const Child waiter([&] { wait(*object); });
  await_asleep(waiter.pid());
  EXPECT_DEATH(wait(*object), "put it in a Region");
  EXPECT_DEATH(wake(*object), "put it in a Region");
}

TEST(StraySharedMemoryDeathTest, IsLoud) {
  expect_abort_when_shared<ConditionVariable>([](auto& cv) { cv.wait(never); },
                                              &ConditionVariable::notify_all);
  expect_abort_when_shared<Watermark>([](auto& mark) { std::ignore = mark.wait(9); }, &Watermark::close);
  expect_abort_when_shared<Latch>([](auto& latch) { latch.wait(); }, &Latch::set);
}

}  // namespace
}  // namespace latchkey::test
