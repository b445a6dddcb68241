// A Region's waiters look again unasked. Their callers notice that only if a wake may have been missed.
#include "region/fixture.hpp"

namespace latchkey::test {
namespace {

class SecondLook : public RegionTest {
 protected:
  SecondLook() { detail::Runtime<Platform>::table_of(&*region).look_interval = detail::kMillisecond; }

  std::cv_status wait_for(std::chrono::nanoseconds timeout) {
    RegionGuard guard = region.lock(region->spin);
    return region->ping.cv.wait_for(guard, timeout);
  }

  const SharedRegion region = create({.members = 2});
};

TEST_F(SecondLook, IsNoWakeEvenAfterAMemberHasLeft) {
  const Sleeper waiter([&] { EXPECT_EQ(wait_for(200ms), std::cv_status::timeout); });
  static_cast<void>(open());
}

TEST_F(SecondLook, KeepsTheWaitersPlace) {
  Sleeper first([&] { EXPECT_EQ(wait_for(1h), std::cv_status::no_timeout); });
  Child second = sleeping_child([&] {
    detail::Runtime<Platform>::table_of(&*region).look_interval = detail::kForever;
    region->ping.await(Method::notify_one, 1);
  });
  const long looks = times_blocked(first.id());
  poll_until([&] { return times_blocked(first.id()) > looks + 3; });
  region->ping.cv.notify_one();
  first.join();
  region->ping.send(Method::notify_one);
  EXPECT_TRUE(second.succeeds());
}

TEST_F(SecondLook, IsAWakeOnceAMemberHasDied) {
  Child victim = idle_child();
  const Sleeper waiter([&] { EXPECT_EQ(wait_for(1h), std::cv_status::no_timeout); });
  victim.kill();
}

TEST_F(SecondLook, IsAWakeOnceAProcessThatIsNoMemberHasNotified) {
  const SharedRegion last_member = open();
  const Sleeper waiter([&] { EXPECT_EQ(wait_for(1h), std::cv_status::no_timeout); });
  EXPECT_TRUE(in_child([&] { region->ping.cv.notify_one(); }));
}

TEST_F(SecondLook, FindsASourceOfASetThatNeverSleeps) {
  Latch always;
  WaitSet set;
  set.add(region->ping.mark.at_least(1), 0);
  set.add(always, 1);
  ASSERT_TRUE(set.wait_for(1ms).empty());
  always.set();
  const SharedRegion last_member = open();
  EXPECT_TRUE(in_child([&] { region->ping.mark.advance(1); }));
  poll_until([&] { return set.wait().size() == 2; });
}

}  // namespace
}  // namespace latchkey::test
