// The promises about waking that every way of waiting keeps.
#include "common.hpp"

namespace latchkey::test {
namespace {

INSTANTIATE_TEST_SUITE_P(, EveryWay, testing::ValuesIn(kWays), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, EveryLockFreeWay, testing::ValuesIn(kLockFreeWays),
                         testing::PrintToStringParamName());

// A value above all that prepare() publishes.
constexpr std::uint64_t kNext = kManyNotifies + 1;

// Leaves the channel unfenced, or else just waited on.
void prepare(Channel& channel, bool fenced) {
  for (std::uint64_t value = 1; value < kManyNotifies; ++value) channel.publish(value);
  if (!fenced) return;
  const Sleeper waiter([&] { channel.await(kManyNotifies); });
  channel.publish(kManyNotifies);
}

TEST_P(EveryWay, HandsPlainDataBackAndForth) { EXPECT_TRUE(hand_back_and_forth(GetParam(), 2'000)); }

TEST_P(EveryWay, WakesASleeperWhetherFencedOrNot) {
  std::uint64_t value = 0;
  for (const int idle : {0, 0, 1, Platform::kIdleNotifies - 1, Platform::kIdleNotifies,
                         Platform::kIdleNotifies + 1, 3 * Platform::kIdleNotifies}) {
    for (int i = 0; i < idle; ++i) channel->publish(++value);
    ++value;
    const Sleeper waiter([&] { channel->await(value); });
    channel->publish(value);
  }
  channel.reset();
  EXPECT_EQ(slots_in_use(), 0U);
}

TEST_P(EveryLockFreeWay, SignalHandlerWakesItsOwnThreadAtAnyStepOfAWait) {
  SKIP_WITHOUT_STEPPING();
  for (const bool fenced : {false, true}) {
    for_each_step([&](Interruption& interruption) {
      channel = make_channel(GetParam());
      prepare(*channel, fenced);
      int kept = 0;
      interruption.run([&] { channel->await(kNext); },
                       [&] {
                         const int saved = std::exchange(errno, EDOM);
                         channel->publish(kNext);
                         kept = std::exchange(errno, saved);
                       });
      EXPECT_EQ(kept, EDOM);
    });
  }
}

TEST_P(EveryLockFreeWay, WaiterThatComesAtAnyStepOfAPublishIsWoken) {
  SKIP_WITHOUT_STEPPING();
  for (const bool fenced : {false, true}) {
    for_each_step([&](Interruption& interruption) {
      channel = make_channel(GetParam());
      prepare(*channel, fenced);
      std::optional<Thread> waiter;
      interruption.hold([&] { channel->publish(kNext); },
                        [&] { std::ignore = waiter.emplace([&] { channel->await(kNext); }).falls_asleep(); });
    });
  }
  channel.reset();
  EXPECT_EQ(slots_in_use(), 0U);
}

TEST_P(EveryLockFreeWay, PublisherIsNotHeldUpByAWaiterStoppedAtAnyStep) {
  SKIP_WITHOUT_STEPPING();
  constexpr std::uint64_t kLast = 3 * Platform::kIdleNotifies;
  for_each_step([&](Interruption& interruption) {
    channel = make_channel(GetParam());
    interruption.hold([&] { channel->await(kLast); },
                      [&] {
                        for (std::uint64_t value = 1; value <= kLast; ++value) channel->publish(value);
                      });
  });
  channel.reset();
  EXPECT_EQ(slots_in_use(), 0U);
}

TEST_P(EveryWay, WakingAllocatesNothingAndKeepsErrno) {
  const Sleeper waiter([&] { channel->await(1); });
  const std::size_t before = allocations();
  errno = EDOM;
  channel->publish(1);
  EXPECT_EQ(+errno, EDOM);
  EXPECT_EQ(allocations(), before);
}

static_assert(noexcept(Latch().set()));
static_assert(noexcept(ConditionVariable().notify_one()) && noexcept(ConditionVariable().notify_all()));
static_assert(noexcept(Watermark().advance(1)) && noexcept(Watermark().advance_exclusive(1)));
static_assert(noexcept(Watermark().close()));

TEST_P(EveryWay, PublishingToNobodyMakesNoSystemCall) {
  SKIP_WITHOUT_SECCOMP();
  if (sanitized()) GTEST_SKIP() << "a sanitizer makes calls of its own";
  EXPECT_TRUE(in_child([&] {
    const auto fresh = make_channel(GetParam());
    prepare(*fresh, /*fenced=*/true);
    forbid_all_but({SYS_exit_group});
    for (std::uint64_t value = kNext; value < 3 * Platform::kIdleNotifies; ++value) fresh->publish(value);
    ::_exit(0);
  }));
}

TEST(IdleNotifies, StopWritingToTheObjectAfterAboutAThousand) {
  const auto cv = map_zeroed<ConditionVariable>();
  EXPECT_FALSE(cv->wait_for(5ms, never));
  for (int i = 0; i < 1'100; ++i) cv->notify_one();
  ASSERT_EQ(::mprotect(cv.get(), sizeof(ConditionVariable), PROT_READ), 0);
  cv->notify_one();
  cv->notify_all();
}

TEST(IdleNotifies, StopWritingToANewObjectAfterAFewDozen) {
  const auto cv = map_zeroed<ConditionVariable>();
  for (int i = 0; i < 40; ++i) cv->notify_one();
  ASSERT_EQ(::mprotect(cv.get(), sizeof(ConditionVariable), PROT_READ), 0);
  cv->notify_all();
}

TEST(IdleNotifies, AdvancesBelowEveryTargetWriteOnlyTheValueAfterAboutAThousand) {
  Watermark mark;
  const Sleeper far([&] { std::ignore = mark.wait(UINT64_MAX); });
  EXPECT_FALSE(mark.wait_for(5ms, 1));
  for (std::uint64_t position = 1; position <= 1'100; ++position) mark.advance_exclusive(position);

  using Words = std::array<std::uint64_t, sizeof(Watermark) / 8>;
  const auto snapshot = [&] {
    Words words;
    std::memcpy(words.data(), static_cast<const void*>(&mark), sizeof words);
    return words;
  };
  Words expected = snapshot();
  std::ranges::replace(expected, 1'100U, 1'101U);
  mark.advance_exclusive(1'101);
  EXPECT_EQ(snapshot(), expected);
  mark.close();
}

TEST_P(EveryWay, SleeperIsNotRunUntilItIsWoken) {
  SKIP_WITHOUT_MEMBARRIER();
  const Sleeper waiter([&] { channel->await(1); });
  EXPECT_TRUE(sleeps_through(waiter, [] { std::this_thread::sleep_for(long_run() ? 2500ms : 20ms); }));
  channel->publish(1);
}

TEST_P(EveryWay, SignalDoesNotEndAWait) {
  std::atomic<int> handled{0};
  const SignalHandler handler(SIGUSR1, [&] { handled.fetch_add(1, std::memory_order_relaxed); });
  Sleeper waiter([&] { channel->await(1); });
  waiter.signal(SIGUSR1);
  poll_until([&] { return handled.load(std::memory_order_relaxed) == 1; });
  EXPECT_TRUE(waiter.falls_asleep());
  channel->publish(1);
}

}  // namespace
}  // namespace latchkey::test
