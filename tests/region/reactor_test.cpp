// Coroutines that wait for objects in a Region, and for its members.
#include <poll.h>
#include <sys/ioctl.h>

#include "region/fixture.hpp"
#include "support/task.hpp"

namespace latchkey::test::region_reactors {

using Outcome = std::optional<bool>;
using std::chrono::steady_clock;

class RegionReactor : public RegionTest {};

// Arms it, and clears what was left over.
void arm_quietly(Reactor& reactor) {
  for (pollfd handle{reactor.native_handle(), POLLIN, 0}; !reactor.arm() || ::poll(&handle, 1, 0) != 0;)
    reactor.poll();
}

// Each wake that makes a system call leaves eight bytes in one of a Region's FIFOs.
int writes_waiting_in(const fs::path& folder) {
  int total = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    int bytes = 0;
    if (!entry.is_fifo()) continue;
    ::ioctl(detail::Descriptor::open(AT_FDCWD, entry.path().c_str(), O_RDONLY | O_NONBLOCK).get(), FIONREAD,
            &bytes);
    total += bytes;
  }
  return total / 8;
}

TEST_F(RegionReactor, AnotherProcessWakesACrowdWithOneWrite) {
  const SharedRegion region = create();
  Watermark own;
  Reactor reactor;
  std::vector<Outcome> got(1000);
  std::vector<Task> tasks;
  tasks.reserve(got.size());
  for (std::size_t i = 0; i < got.size(); ++i)
    tasks.push_back(await_into(got[i], reactor.wait(region->ping.mark.at_least(i + 1))));
  Outcome other;
  const Task in_another_table = await_into(other, reactor.wait(own.at_least(1)));
  EXPECT_EQ(region.waiters().size(), got.size());
  arm_quietly(reactor);
  EXPECT_TRUE(in_child([&] {
    region->ping.mark.advance(600);
    region->ping.mark.advance(900);
  }));
  EXPECT_EQ(writes_waiting_in(folder), 1);
  while (reactor.poll() != 0) {
  }
  EXPECT_EQ(std::ranges::count(got, true), 900);
}

TEST_F(RegionReactor, AFullRegionRefusesOneWaitAndGetsItsSlotsBack) {
  const SharedRegion region = create(kSmall);
  Reactor reactor;
  int refusals = 0;
  const auto follow = [&]() -> Task {
    try {
      co_await reactor.wait(region->ping.mark.at_least(1));
    } catch (const std::system_error& error) {
      EXPECT_EQ(error.code(), std::errc::no_space_on_device);
      ++refusals;
    }
  };
  std::array<Task, 8> tasks;
  for (Task& task : tasks) task = follow();
  EXPECT_EQ(refusals, 1);
  region->ping.mark.advance(1);
  reactor.run();
  WaitSet set;
  for (int i = 0; i < 7; ++i) set.add(region->pong.mark.at_least(1), 0);
  EXPECT_TRUE(set.wait_for(1ms).empty());
}

TEST_F(RegionReactor, APeersDeathMakesTheHandleReadable) {
  const SharedRegion region = create();
  Child child = idle_child();
  const Peer peer = peer_of(region, child.pid());
  Reactor reactor;
  std::array<Outcome, 3> got;
  const std::array tasks{await_into(got[0], reactor.wait(peer.exited())),
                         await_into(got[1], reactor.wait(peer.exited())),
                         await_into(got[2], reactor.wait(region.membership_changed()))};
  arm_quietly(reactor);
  child.kill();
  pollfd handle{reactor.native_handle(), POLLIN, 0};
  EXPECT_EQ(::poll(&handle, 1, 0), 1);
  EXPECT_EQ(reactor.poll(), 3U);
  EXPECT_EQ(got, (std::array<Outcome, 3>{true, true, true}));
}

TEST_F(RegionReactor, ASecondLookFindsWhatNobodyAnnounced) {
  const SharedRegion region = create();
  Reactor reactor;
  std::array<Outcome, 2> got;
  const auto has_count = [&] { return region->ping.has(1); };
  const std::array tasks{await_into(got[0], reactor.wait(region->ping.cv.when(has_count))),
                         await_into(got[1], reactor.wait(region.removed()))};
  region->ping.count = 1;
  SharedRegion::remove(path);
  reactor.run();
  EXPECT_EQ(got, (std::array<Outcome, 2>{true, true}));
}

TEST_F(RegionReactor, ItOutlivesARegionAndLetsGoOfIt) {
  Reactor reactor;
  for (int round = 0; round < 3; ++round) {
    const SharedRegion region = open_or_create();
    Outcome got;
    const Task task = await_into(got, reactor.wait(region->ping.latch));
    arm_quietly(reactor);
    region->ping.latch.set();
    reactor.run();
    region->ping.latch.reset();
    EXPECT_EQ(got, true);
  }
  reactor.poll();
  EXPECT_EQ(mappings(), 0U);
}

struct Locks {
  Semaphore permits{1};
  Mutex mutex;
  SharedMutex pages;
  ConditionVariable cv;
};

TEST_F(RegionReactor, TheFirstInLineSeesAHoldersDeathAndTheOtherWaitsAreLeftAlone) {
  const auto region = Region<Locks>::create(path);
  Child holder = idle_child([&] { region->mutex.lock(), region->pages.lock_shared(); });
  Reactor reactor;
  int looks = 0;
  Outcome unused;
  Task idle = await_into(unused, reactor.wait(region->cv.when([&] { return ++looks < 0; })));
  const auto kill = [&]() -> Task {
    looks = 0;
    const auto start = steady_clock::now();
    co_await reactor.sleep_for(250ms);
    EXPECT_LE(looks, 2 + 2 * ((steady_clock::now() - start) / 1s));
    idle = {};
    holder.kill();
  };
  const auto take = [&]() -> Task {
    std::optional<RegionGuard> none = co_await reactor.try_lock_for(1ms, region, region->mutex);
    EXPECT_FALSE(none);
    try {
      std::ignore = co_await reactor.lock(region->mutex);
      ADD_FAILURE();
    } catch (const std::system_error& error) {
      EXPECT_EQ(error.code(), std::errc::owner_dead);
    }
    const RegionGuard guard = co_await reactor.lock(region, region->mutex);
    EXPECT_TRUE(guard.owner_died());
  };
  const auto write = [&]() -> Task {
    const RegionGuard guard = co_await reactor.lock(region, region->pages);
    EXPECT_FALSE(guard.owner_died());
  };
  const std::array tasks{take(), write(), kill()};
  reactor.run();
  EXPECT_TRUE(region->mutex.try_lock());
  region->mutex.unlock();
}

// Such a child's member is zero, and so is the holder of a free lock.
TEST_F(RegionReactor, AChildThatCouldNotJoinLeavesItsParentsLocksAlone) {
  const auto region = Region<Locks>::create(path, {.members = 1});
  Reactor reactor;
  const auto hold = [&]() -> Task {
    const auto held = co_await reactor.lock(region->mutex);
    const auto read = co_await reactor.lock_shared(region->pages);
    co_await std::suspend_always();
  };
  Task holder = hold();
  Child child([&] {
    std::ignore = ::raise(SIGSTOP);
    holder = {};
  });
  await_stopped(child);
  holder = {};
  Permit permit = region->permits.hold();  // It takes the hold that the reader had.
  child.resume();
  EXPECT_TRUE(child.succeeds());
  const auto& table = detail::Runtime<Platform>::table_of(&region->permits);
  EXPECT_EQ(detail::Holds<Platform>(table, &region->permits).claimant(0), table.self);
}

}  // namespace latchkey::test::region_reactors
