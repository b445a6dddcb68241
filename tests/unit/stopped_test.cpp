// A thread is stopped at each instruction of its work on a queue. Others must still be able to give up.
#include "common.hpp"

namespace latchkey::test {
namespace {

class StoppedThread : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_STEPPING(); }

  // Runs meanwhile() while another thread is held in a notify, and then in a wait.
  void at_each_step(const std::function<void()>& before, const std::function<void()>& meanwhile) {
    const auto queue_and_leave = [&] {
      std::mutex own;
      std::unique_lock lock(own);
      cv.wait_for(lock, 0s);
    };
    for (const auto& call :
         {std::function<void()>([&] { cv.notify_one(); }), std::function<void()>(queue_and_leave)}) {
      for_each_step([&](Interruption& interruption) {
        before();
        interruption.hold(call, meanwhile);
      });
    }
    cv.notify_all();
    EXPECT_EQ(slots_in_use(), 0U);
  }

  ConditionVariable cv;
  std::mutex mutex;
};

TEST_F(StoppedThread, LeavesOthersTheirTimeouts) {
  at_each_step([] {},
               [&] {
                 EXPECT_FALSE(cv.wait_for(100us, never));
                 std::unique_lock lock(mutex);
                 while (cv.wait_for(lock, 100us) == std::cv_status::no_timeout) {
                 }
               });
}

TEST_F(StoppedThread, LeavesSleepersTheirStopTokensAndOtherSources) {
  std::stop_source stop;
  Latch latch;
  std::deque<Sleeper> sleepers;
  const auto fall_asleep = [&] {
    stop = {};
    latch.reset();
    sleepers.emplace_back([&] { EXPECT_FALSE(cv.wait(stop.get_token(), never)); });
    sleepers.emplace_back([&] { EXPECT_EQ(wait_any(cv.when(never), latch), 1U); });
  };
  at_each_step(fall_asleep, [&] {
    stop.request_stop();
    latch.set();
    sleepers.clear();
  });
}

}  // namespace
}  // namespace latchkey::test
