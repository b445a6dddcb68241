#include "common.hpp"

namespace latchkey::test {
namespace {

[[maybe_unused]] constinit Latch static_latch;

TEST(Latch, IsUnsetWhenZeroedAndStaysSetUntilReset) {
  const auto latch = map_zeroed<Latch>();
  EXPECT_FALSE(latch->is_set());
  latch->set();
  latch->set();
  latch->wait();
  EXPECT_TRUE(latch->is_set());
  latch->reset();
  EXPECT_FALSE(latch->is_set());
}

TEST(Latch, TimedFormsReturnWhetherItIsSet) {
  Latch latch;
  EXPECT_FALSE(latch.wait_for(1ms));
  EXPECT_FALSE(latch.wait_until(steady_clock::now() + 1ms));
  latch.set();
  EXPECT_TRUE(latch.wait_for(0s));
  EXPECT_TRUE(latch.wait_until(steady_clock::time_point::min()));
}

TEST(Latch, StopEndsAWait) {
  Latch latch;
  std::stop_source stop;
  Sleeper owner([&] { EXPECT_FALSE(latch.wait(stop.get_token())); });
  stop.request_stop();
  owner.join();
  latch.set();
  EXPECT_TRUE(latch.wait(stop.get_token()));
}

TEST(Latch, StopOrTimeoutEndsAWait) {
  Latch latch;
  std::stop_source stop;
  EXPECT_FALSE(latch.wait_for(stop.get_token(), 1ms));
  EXPECT_FALSE(latch.wait_until(stop.get_token(), system_clock::now() + 1ms));
  Sleeper owner([&] {
    EXPECT_FALSE(latch.wait_for(stop.get_token(), kAges));
    EXPECT_FALSE(latch.wait_until(stop.get_token(), steady_clock::now() + kAges));
  });
  stop.request_stop();
  owner.join();
  const Sleeper next([&] { EXPECT_TRUE(latch.wait_for(std::stop_token(), kAges)); });
  latch.set();
}

TEST(Latch, ResetDoesNotForgetASleeper) {
  Latch latch;
  const Sleeper owner([&] { latch.wait(); });
  latch.reset();
  EXPECT_FALSE(latch.is_set());
  latch.set();
}

TEST(Latch, PassesFromOneWaitingThreadToAnother) {
  Latch latch;
  EXPECT_FALSE(latch.wait_for(1ms));
  const Sleeper next([&] { latch.wait(); });
  latch.set();
}

TEST(Latch, SecondWaitingThreadIsRefusedAndTheFirstStillWakes) {
  Latch latch;
  const Sleeper first([&] { latch.wait(); });
  EXPECT_TRUE(is_misuse("two threads", [&] { latch.wait(); }));
  latch.set();
}

TEST(Latch, OwnerSeesWorkThatIsAddedAtAnyStepOfItsLoop) {
  SKIP_WITHOUT_STEPPING();
  for_each_step([](Interruption& interruption) {
    Latch latch;
    Flag work;
    latch.set();
    interruption.run(
        [&] {
          latch.reset();
          if (!work.raised()) latch.wait();
          EXPECT_TRUE(work.raised());
        },
        [&] {
          work.raise();
          latch.set();
        });
  });
}

TEST(Latch, WaiterUnmapsItWhileTheSetterIsPausedAtAnyStep) {
  SKIP_WITHOUT_STEPPING();
  for (const bool in_epoll : {false, true}) {
    for_each_step([in_epoll](Interruption& interruption) {
      auto mapping = map_zeroed<Latch>();
      Latch* const latch = mapping.get();
      Sleeper waiter([&] {
        const Pipe idle;
        WaitSet set;
        set.add(*latch, 1);
        if (in_epoll) set.add(idle.reader(), Io::readable, 2);
        while (set.wait_for(2ms).empty()) {
        }
      });
      std::deque<Pipe> recycled;
      interruption.hold([latch] { latch->set(); },
                        [&] {
                          if (!latch->is_set()) return;
                          poll_until([&] { return waiter.done(); });
                          mapping.reset();
                          for (int i = 0; i < 4; ++i) recycled.emplace_back(Pipe::Kind::sockets);
                        });
      for (Pipe& sockets : recycled) {
        char byte = 0;
        EXPECT_FALSE(sockets.take() || ::read(sockets.writer(), &byte, 1) == 1);
      }
    });
  }
}

}  // namespace
}  // namespace latchkey::test
