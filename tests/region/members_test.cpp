// Members: waking each other, joining and leaving, fork and exec, and seeing who waits.
#include <sched.h>
#include <spawn.h>
#include <sys/eventfd.h>
#include <sys/mount.h>

#include <deque>
#include <mutex>
#include <set>

#include "region/fixture.hpp"
#include "support/pipe.hpp"
#include "support/seccomp.hpp"
#include "support/stepping.hpp"

namespace latchkey::test {
namespace {

using Members = RegionTest;

// A wake that is lost makes its round last a second, and so many of those set off the watchdog.
constexpr std::uint64_t kRounds = 1000;

[[noreturn]] void become_echo_peer(const fs::path& path) {
  ::execl(ECHO_PEER, ECHO_PEER, path.c_str(), nullptr);
  ::_exit(127);
}

Peer await_echo_peer(const SharedRegion& region) {
  poll_until([&] { return region->peer.load(std::memory_order_acquire) != PeerId{}; });
  return region.peer(region->peer.exchange(PeerId{}, std::memory_order_acquire));
}

void play_ping_pong(const SharedRegion& region, const Peer& peer) {
  const auto is_waiting = [&](const WaiterInfo& waiter) {
    return waiter.alive && waiter.process == peer.pid();
  };
  for (std::uint64_t round = 0; round < kRounds; ++round) {
    const std::uint64_t n = region->ping.count.load(std::memory_order_relaxed) + 1;
    poll_until([&] { return std::ranges::any_of(region.waiters(), is_waiting); });
    region->ping.send(kMethods[n % 4]);
    region->pong.await(kMethods[n % 4], n);
  }
}

// Whether its alive flag shows it alive, with no question to the kernel.
bool is_alive_without_asking(const Peer& peer) {
  return can([&] {
    Peer fresh;
    fresh = peer;
    if (!fresh.alive()) return false;  // The first call on a copy may ask, and the next few hundred do not.
    forbid({SYS_fcntl});
    return fresh.alive();
  });
}

TEST_F(Members, UnrelatedProgramsMapItAtDifferentAddresses) {
  const SharedRegion region = create();
  const Child echo([&] { become_echo_peer(path); });
  const Peer peer = await_echo_peer(region);
  EXPECT_EQ(peer.pid(), echo.pid());
  EXPECT_NE(region->address.load(std::memory_order_relaxed), reinterpret_cast<std::uintptr_t>(&*region));
  play_ping_pong(region, peer);
}

TEST_F(Members, TwoHaveOnePidInDifferentNamespaces) {
  const fs::path elsewhere = home / "elsewhere";
  fs::create_directory(elsewhere);
  const auto isolate = [&] {
    return enter_namespaces(CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWIPC) &&
           ::mount(home.c_str(), elsewhere.c_str(), nullptr, MS_BIND, nullptr) == 0;
  };
  if (!can(isolate)) GTEST_SKIP() << "this system allows no PID, network and mount namespaces";
  std::optional region = create({.members = 4});
  const auto start_container = [&] {
    return Child([&] {
      region.reset();
      ASSERT_TRUE(isolate());
      Child([&] { become_echo_peer(elsewhere / "region"); }).wait();
    });
  };
  Child first = start_container();
  const Peer old = await_echo_peer(*region);
  play_ping_pong(*region, old);

  Child second = start_container();
  const Peer young = await_echo_peer(*region);
  EXPECT_EQ(old.pid(), 1);
  EXPECT_EQ(young.pid(), 1);
  EXPECT_NE(old, young);
  EXPECT_TRUE(old.alive());
  first.kill();
  wait_any(old.exited());
  EXPECT_TRUE(young.alive());
  play_ping_pong(*region, young);
  EXPECT_FALSE(old.alive());
}

TEST_F(Members, AStalePeerNeverStandsForItsSlotsNextMember) {
  const SharedRegion region = create({.members = 2});
  std::vector<Peer> dead;
  std::set<PeerId> ids{region.self().id()};
  for (int i = 0; i < 20; ++i) {
    const Child child = idle_child();
    for (const Peer& peer : dead) {
      EXPECT_FALSE(peer.alive());
      EXPECT_EQ(peer.pid(), 0);
      EXPECT_EQ(wait_any_for(0s, peer.exited()), 0U);
    }
    dead.push_back(peer_of(region, child.pid()));
    EXPECT_TRUE(ids.insert(dead.back().id()).second);
  }
  EXPECT_LE(names_in(folder).size(), 3U);
}

TEST_F(Members, AnyIdIsLegal) {
  const SharedRegion region = create({.members = 2});
  const auto other = SharedRegion::anonymous();
  for (const Peer& nobody : {Peer(), region.peer({}), region.peer(PeerId{1}), region.peer(PeerId{UINT64_MAX}),
                             region.peer(other.self().id())}) {
    EXPECT_FALSE(nobody.alive());
    EXPECT_EQ(nobody.pid(), 0);
    WaitSet set;
    set.add(nobody.exited(), 1);
    EXPECT_THAT(tags_of(set.wait()), ElementsAre(1));
  }
  EXPECT_EQ(region.peer(region.self().id()), region.creator());
  EXPECT_EQ(region.self().pid(), ::getpid());
}

TEST_F(Members, AFullRegionRefusesUntilASlotIsFree) {
  const SharedRegion region = create({.members = 2});
  Child child = idle_child();
  EXPECT_TRUE(refuses(ENOSPC, "room for 2 members", [&] { static_cast<void>(open()); }));
  child.kill();
  const Peer left = open().self();  // It keeps the mapping, but not the slot.
  EXPECT_FALSE(left.alive());
  EXPECT_TRUE(open().self() != left);
}

TEST_F(Members, AFullTableRefusesUntilAWaiterLeavesOrDies) {
  const SharedRegion region = create({.waiters = 2});
  Child first = sleeping_child([&] { region->ping.await(Method::notify_all, 1); });
  Child second = sleeping_child([&] { region->ping.await(Method::notify_all, 1); });
  const auto wait = [&] {
    WaitSet set;
    set.add(region->pong.latch, 0);
    EXPECT_TRUE(set.arm());
  };
  EXPECT_TRUE(refuses(ENOSPC, "full", wait));
  first.kill();
  wait();
  region->ping.send(Method::notify_all);
  EXPECT_TRUE(second.succeeds());
}

TEST_F(Members, WakeFifosRunOutAndComeBack) {
  constexpr std::size_t kWakeFifos = 70;  // More than a waker keeps open.
  const SharedRegion region = create({.waiters = kWakeFifos});
  std::deque<WaitSet> sets;
  const auto borrow = [&](std::uint64_t n) {
    region->ping.add_to(sets.emplace_back(), Method::watermark, n);
    EXPECT_TRUE(sets.back().arm());
  };
  Child child = idle_child([&] {
    // A set keeps its FIFO, but gives back its slots when most of its sources have gone.
    WaitSet& set = sets.emplace_back();
    set.add(region->pong.latch, 0);
    const Source source = set.add(region->pong.mark.at_least(1), 0);
    EXPECT_TRUE(set.arm());
    set.remove(source);
  });
  for (std::size_t i = 1; i < kWakeFifos; ++i) borrow(1);
  EXPECT_TRUE(refuses(ENOSPC, "another wait set", [&] { borrow(1); }));
  sets.pop_back();
  child.kill();
  borrow(1);
  region->ping.send(Method::watermark);
  for (WaitSet& set : sets) EXPECT_TRUE(is_readable(set));
  sets.pop_front();
  borrow(2);
}

TEST_F(Members, ASupervisorsDeathReachesEveryWorker) {
  const auto stage = SharedRegion::anonymous();
  std::optional<SharedRegion> kept;
  Child supervisor = idle_child([&] { kept = create(); });
  const auto worker = [&](const std::function<void(const SharedRegion&, const Peer&)>& work) {
    return [&, work] {
      const SharedRegion region = open();
      const Peer boss = region.creator();
      EXPECT_TRUE(boss.alive());
      stage->ping.send(Method::notify_all);
      work(region, boss);
      EXPECT_FALSE(boss.alive());
    };
  };
  Child asleep = sleeping_child(
      worker([](auto& region, auto& boss) { EXPECT_EQ(wait_any(region->ping.latch, boss.exited()), 1U); }));
  Child late(worker([&](auto&, auto& boss) {
    stage->pong.latch.wait();
    wait_any(boss.exited());
  }));
  Child busy(worker([](auto& region, auto& boss) {
    WaitSet set;
    region->pong.latch.set();
    set.add(region->pong.latch, 0);
    set.add(boss.exited(), 1);
    while (set.wait().size() != 2) std::this_thread::yield();
  }));
  Child looking(worker([](auto&, auto& boss) { poll_until([&] { return !boss.alive(); }); }));
  stage->ping.await(Method::notify_all, 4);
  supervisor.kill();
  stage->pong.latch.set();
  for (Child* child : {&asleep, &late, &busy, &looking}) EXPECT_TRUE(child->succeeds());
}

TEST_F(Members, EachEndOfAMemberWakesASleeperAtOnce) {
  std::optional region = create();
  const std::array<std::function<void()>, 4> ends{[] { ::raise(SIGKILL); }, [] { ::_exit(0); },
                                                  [&] { region.reset(); },
                                                  [] { ::execlp("sleep", "sleep", "60", nullptr); }};
  for (const auto& end : ends) {
    (*region)->ping.latch.reset();
    const Child child = sleeping_child([&] {
      (*region)->ping.latch.wait();
      end();
      sleep_for_ever();
    });
    const Peer peer = peer_of(*region, child.pid());
    WaitSet set;
    set.add(peer.exited(), 1);
    set.add(region->membership_changed(), 2);
    ASSERT_TRUE(set.arm());
    (*region)->ping.latch.set();
    poll_until([&] { return !peer.alive(); });
    poll_until([&] { return is_readable(set); });
    EXPECT_THAT(tags_of(set.poll()), ElementsAre(1, 2));
  }
}

TEST_F(Members, JoinsAndDeathsMakeAnArmedSetReadable) {
  const SharedRegion region = create();
  WaitSet set;
  const Source source = set.add(region.membership_changed(), 1);
  const auto expect_news_of = [&](const std::function<void()>& change) {
    set.modify(source, region.membership_changed());
    EXPECT_TRUE(set.poll().empty());
    ASSERT_TRUE(set.arm());
    change();
    EXPECT_TRUE(is_readable(set));
    EXPECT_THAT(tags_of(set.poll()), ElementsAre(1));
    EXPECT_THAT(tags_of(set.poll()), ElementsAre(1)) << "it stays ready";
  };
  std::optional<Child> child;
  std::optional<SharedRegion> other;
  expect_news_of([&] { child.emplace(idle_child()); });
  expect_news_of([&] { child.reset(); });
  expect_news_of([&] { other = open(); });
  expect_news_of([&] { other.reset(); });
  expect_news_of([&] { static_cast<void>(open()); });
}

TEST_F(Members, AStoppedMemberIsAliveAndCostsOneLoad) {
  SKIP_WITHOUT_SECCOMP();
  const SharedRegion region = create();
  const Child child = idle_child();
  child.stop();
  EXPECT_TRUE(is_alive_without_asking(peer_of(region, child.pid())));
}

TEST_F(Members, WithoutRobustMutexesADeathStillShows) {
  SKIP_WITHOUT_SECCOMP();
  const SharedRegion region = create();
  EXPECT_TRUE(in_child([&] {
    refuse({SYS_set_robust_list}, ENOSYS);
    Child child = idle_child();
    const Peer peer = peer_of(region, child.pid());
    child.kill();
    EXPECT_FALSE(peer.alive());
  }));
}

TEST_F(Members, AThreadsExitIsNoDeath) {
  SKIP_WITHOUT_SECCOMP();
  std::optional<SharedRegion> region;
  Thread([&] { region = create(); }).join();
  const Peer self = region->self();
  EXPECT_TRUE(self.alive());
  for (int i = 0; i < 2; ++i) {
    // The next thread to use the Region takes the alive flag over.
    Thread([&] {
      static_cast<void>(region->self());
      EXPECT_TRUE(is_alive_without_asking(self));
    }).join();
    EXPECT_TRUE(in_child([&] { EXPECT_TRUE(self.alive()); }));
  }
}

TEST_F(Members, AnExecByAnyThreadEndsTheMembership) {
  const SharedRegion region = create();
  const Child child([&] {
    Thread([&] {
      const SharedRegion own = open();
      own->peer.store(own.self().id(), std::memory_order_release);
      own->ping.latch.wait();
      ::execlp("sleep", "sleep", "60", nullptr);
    }).join();
  });
  const Peer peer = await_echo_peer(region);
  EXPECT_TRUE(peer.alive());
  region->ping.latch.set();
  poll_until([&] { return !peer.alive(); });
}

TEST_F(Members, AnotherThreadMayCloseIt) {
  std::optional<SharedRegion> region;
  Latch opened;
  Latch closed;
  Thread opener([&] {
    region = create({.members = 2});
    opened.set();
    closed.wait();
    static_cast<void>(SharedRegion::anonymous());  // Its robust list still leads through the first Region.
  });
  opened.wait();
  const PeerId id = region->self().id();
  region.reset();
  EXPECT_FALSE(open().peer(id).alive());
  EXPECT_EQ(mappings(), 1U) << "it must stay mapped until its opener lets go";
  closed.set();
  opener.join();
  EXPECT_EQ(mappings(), 0U);

  Thread([&] { region = open(); }).join();
  region.reset();
  EXPECT_EQ(mappings(), 0U);
}

TEST_F(Members, AWokenWaiterClosesItWhileTheWakerIsPausedAtAnyStep) {
  SKIP_WITHOUT_STEPPING();
  const SignalHandler nudge(SIGUSR1, [] {});
  static_cast<void>(create(kSmall));
  for (const bool by_latch : {true, false}) {
    for_each_step([&](Interruption& interruption) {
      std::atomic<Mailbox*> mailbox{nullptr};
      Latch finish;
      const auto wait_and_close = [&] {
        const SharedRegion region = open();
        region->ping.latch.reset();
        std::unique_lock lock(region->spin);
        mailbox.store(&region->ping, std::memory_order_release);
        by_latch ? region->ping.latch.wait() : region->ping.cv.wait(lock);
      };
      Sleeper waiter([&] { wait_and_close(), finish.wait(); });
      Mailbox& box = *mailbox.load(std::memory_order_acquire);
      interruption.hold([&] { by_latch ? box.latch.set() : box.cv.notify_all(); },
                        [&] {
                          // The signal makes the waiter look, without the waker's help.
                          const long blocked = times_blocked(waiter.id());
                          waiter.signal(SIGUSR1);
                          poll_until([&] { return times_blocked(waiter.id()) > blocked; });
                        });
      finish.set();
      waiter.join();
      EXPECT_EQ(mappings(), 0U);
    });
  }
}

TEST_F(Members, PeersOutliveTheirRegion) {
  std::optional region = create();
  Child child = idle_child();
  const Peer peer = peer_of(*region, child.pid());
  const Peer self = region->self();
  MembershipChanged changed = region->membership_changed();
  {
    const Thread watcher([&] { poll_until([&] { return peer.alive() && !self.alive(); }); });
    region.reset();
  }
  EXPECT_TRUE(changed.ready());
  const Sleeper sleeper([&] { wait_any(peer.exited()); });
  child.kill();
}

TEST_F(Members, AfterRemovalOnlyMembersCanWaitForAnExit) {
  std::optional region = create();
  Child child = idle_child();
  const Peer peer = peer_of(*region, child.pid());
  SharedRegion::remove(path);
  EXPECT_EQ(wait_any_for(1ms, peer.exited()), std::nullopt);
  EXPECT_TRUE(
      in_child([&] { EXPECT_TRUE(refuses(ENOENT, "", [&] { static_cast<void>(region->self()); })); }));
  region.reset();
  EXPECT_TRUE(refuses(ENOENT, "removed", [&] { wait_any(peer.exited()); }));
}

TEST_F(Members, AChildIsAMemberWhenForkReturns) {
  const SharedRegion region = create();
  const PeerId parent = region.self().id();
  const Child child([&] {
    EXPECT_NE(region.self().id(), parent);
    sleep_for_ever();
  });
  EXPECT_EQ(region.peers().size(), 2U);
}

TEST_F(Members, AChildDoesNotKeepItsDeadParentAlive) {
  const SharedRegion region = create();
  Child parent = idle_child([&] {
    if (::fork() != 0) return;
    region->peer.store(region.self().id(), std::memory_order_release);
    std::ignore = region->ping.latch.wait_for(kWatchdogLimit);
    ::_exit(0);
  });
  const Peer orphan = await_echo_peer(region);
  const Peer peer = peer_of(region, parent.pid());
  WaitSet set;
  set.add(peer.exited(), 1);
  ASSERT_TRUE(set.arm());
  parent.kill();
  EXPECT_TRUE(is_readable(set));
  EXPECT_FALSE(peer.alive());
  EXPECT_TRUE(orphan.alive());
  region->ping.latch.set();
  wait_any(orphan.exited());
}

TEST_F(Members, AChildLeavesItsParentsSetsAndGuardsAlone) {
  const SharedRegion region = create({.waiters = 1});
  std::optional<WaitSet> set(std::in_place);
  region->ping.add_to(*set, Method::notify_all, 1);
  ASSERT_TRUE(set->arm());
  RegionGuard guard = region.lock(region->spin);
  EXPECT_TRUE(in_child([&] {
    EXPECT_THROW(static_cast<void>(set->poll()), std::logic_error);
    set.reset();
    guard.unlock();
    EXPECT_FALSE(region->spin.try_lock());
  }));
  EXPECT_EQ(region.waiters().size(), 1U);
  region->ping.send(Method::notify_all);
  EXPECT_TRUE(is_readable(*set));
}

TEST_F(Members, AChildWithNoSlotSaysWhyAndHarmsNobody) {
  std::optional region = create({.members = 2});
  Child other = idle_child();
  const Peer peer = peer_of(*region, other.pid());
  const Sleeper parent([&] { (*region)->ping.await(Method::notify_one, 1); });
  Child child([&] {
    const SharedRegion& full = *region;
    EXPECT_TRUE(refuses(ENOSPC, "full", [&] { static_cast<void>(full.self()); }));
    EXPECT_TRUE(refuses(ENOSPC, "full", [&] { full->pong.latch.wait(); }));
    EXPECT_TRUE(refuses(ENOSPC, "full", [&] { full.lock(full->spin).unlock(); }));
    full->ping.send(Method::notify_one);
    ::kill(other.pid(), SIGKILL);
    poll_until([&] { return !peer.alive(); });
    region.reset();
  });
  EXPECT_TRUE(child.succeeds());
  EXPECT_THAT(region->peers(), ElementsAre(region->self()));
}

TEST_F(Members, AChildOfManyThreadsKeepsNothingOfTheirs) {
  std::optional<SharedRegion> region;
  Latch opened;
  Latch done;
  Thread opener([&] {
    region = create();
    opened.set();
    done.wait();
  });
  opened.wait();
  EXPECT_TRUE(in_child([&] {
    region.reset();
    EXPECT_EQ(mappings(), 0U);
    EXPECT_EQ(descriptors(), descriptors_at_start);
  }));
  done.set();
  opener.join();
}

TEST_F(Members, ForksRaceWithOpeningWaitingAndClosing) {
  const SharedRegion region = create();
  std::atomic<bool> done{false};
  Thread churn([&] {
    while (!done.load(std::memory_order_relaxed)) {
      const SharedRegion visit = open();
      std::ignore = wait_any_for(20us, visit->ping.mark.at_least(1), visit.creator().exited());
    }
  });
  for (std::uint64_t n = 1; n <= 100; ++n) {
    // Nothing here allocates: a sanitizer's allocator does not survive such a fork.
    const pid_t child = ::fork();
    if (child == 0) {
      region->pong.send(Method::watermark);
      ::_exit(region.self().alive() && region.creator().alive() ? 0 : 1);
    }
    region->pong.await(Method::watermark, n);
    int status = -1;
    ::waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  done.store(true, std::memory_order_relaxed);
  churn.join();
  EXPECT_THAT(region.peers(), ElementsAre(region.self()));
}

TEST_F(Members, AChildForkedDuringAnOpenDoesNotKeepItsParentAlive) {
  const SharedRegion region = create();
  for (int round = 0; round < 5; ++round) {
    std::vector<SharedRegion> opened;
    Child parent = idle_child([&] {
      const Thread opener([&] {
        while (opened.size() < 20) opened.push_back(open());
      });
      for (int forks = 0; forks < 20 && !opener.done(); ++forks) {
        if (::fork() != 0) continue;
        feed_watchdog();
        while (!region->ping.has(round + 1)) std::this_thread::sleep_for(5ms);
        ::_exit(0);
      }
    });
    const pid_t dead = parent.pid();
    // Until a child has run, it has its parent's descriptors.
    poll_until([&] { return std::ranges::count(region.peers(), 0, &Peer::pid) == 0; });
    parent.kill();
    EXPECT_EQ(std::ranges::count(region.peers(), dead, &Peer::pid), 0);
    region->ping.send(Method::latch);
    poll_until([&] { return region.peers().size() == 1; });
  }
}

TEST_F(Members, ASpawnedProgramIsNoMemberAndInheritsNothing) {
  const SharedRegion region = create();
  WaitSet set;
  set.add(region.membership_changed(), 0);
  ASSERT_TRUE(set.arm());
  pid_t child = 0;
  std::string name = "sleep";
  std::string seconds = "60";
  const std::array<char*, 3> arguments{name.data(), seconds.data(), nullptr};
  ASSERT_EQ(::posix_spawnp(&child, "sleep", nullptr, nullptr, arguments.data(), environ), 0);
  const fs::path its = "/proc/" + std::to_string(child);
  poll_until([&] { return contents_of(its / "cmdline").starts_with("sleep"); });
  for (const auto& fd : fs::directory_iterator(its / "fd")) {
    std::error_code closed;
    EXPECT_FALSE(fs::read_symlink(fd, closed).string().starts_with(home.string()));
  }
  EXPECT_TRUE(set.poll().empty());
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
}

TEST_F(Members, ALockExcludesAndIsTakenOverOnlyFromTheDead) {
  const SharedRegion region = create();
  const auto count = [&] {
    for (int i = 0; i < 20'000; ++i) {
      const RegionGuard guard = region.lock(region->spin);
      EXPECT_FALSE(guard.owner_died());
      ++region->plain;
    }
  };
  Child counter(count);
  {
    const Thread thread(count);
    count();
  }
  EXPECT_TRUE(counter.succeeds());
  EXPECT_EQ(region->plain, 60'000);

  std::optional<RegionGuard> held;
  Child holder = idle_child([&] { held.emplace(region.lock(region->spin)); });
  holder.stop();
  Thread heir([&] {
    RegionGuard guard = region.lock(region->spin);
    const RegionGuard moved = std::move(guard);
    EXPECT_TRUE(moved.owner_died());
  });
  poll_until([&] { return heir.done() || times_blocked(heir.id()) > 10; });
  EXPECT_FALSE(heir.done());
  holder.kill();
  heir.join();
  EXPECT_FALSE(region.lock(region->spin).owner_died());

  SpinLock elsewhere;
  EXPECT_THROW(region.lock(elsewhere).unlock(), std::logic_error);
}

TEST_F(Members, AWaitWithAGuardTakesTheLockBackFromTheDead) {
  const SharedRegion region = create();
  Child waiter = sleeping_child([&] {
    RegionGuard guard = region.lock(region->spin);
    EXPECT_THROW(guard.lock(), std::logic_error);
    region->ping.cv.wait(guard, [&] { return region->plain == 1; });
    EXPECT_TRUE(guard.owner_died());
  });
  Child([&] {
    const RegionGuard guard = region.lock(region->spin);
    region->plain = 1;
    region->ping.cv.notify_one();
    ::raise(SIGKILL);
  }).wait();
  EXPECT_TRUE(waiter.succeeds());
  EXPECT_TRUE(region->spin.try_lock());
}

TEST_F(Members, OneSetMixesDescriptorsOwnObjectsAndRegions) {
  const SharedRegion first = create();
  const auto second = SharedRegion::anonymous();
  Child member = idle_child();
  const detail::Descriptor event(::eventfd(0, EFD_CLOEXEC));
  Latch own;
  std::stop_source stop;
  const auto elsewhere = [](const std::function<void()>& action) {
    return [action] { EXPECT_TRUE(in_child(action)); };
  };
  for (const bool lent : {true, false}) {
    const std::uint64_t n = lent ? 1 : 2;
    WaitSet set;
    std::vector<std::pair<Source, std::function<void()>>> sources;
    const auto add = [&](Source source, std::function<void()> make_ready) {
      sources.emplace_back(source, std::move(make_ready));
    };
    add(set.add(event.get(), Io::readable, 0), elsewhere([&] { ::eventfd_write(event.get(), 1); }));
    add(set.add(own, 1), [&] { own.set(); });
    add(first->ping.add_to(set, Method::watermark, n, 2),
        elsewhere([&] { first->ping.send(Method::watermark); }));
    add(first->pong.add_to(set, Method::latch, n, 3), elsewhere([&] { first->pong.send(Method::latch); }));
    add(second->ping.add_to(set, Method::notify_one, n, 4),
        elsewhere([&] { second->ping.send(Method::notify_one); }));
    add(set.add(stop.get_token(), 5), [&] { stop.request_stop(); });
    if (!lent) add(set.add(peer_of(second, member.pid()).exited(), 6), [&] { member.kill(); });

    for (std::uint64_t tag = 0; tag < sources.size(); ++tag) {
      const auto& [source, make_ready] = sources[tag];
      if (lent) {
        ASSERT_TRUE(set.arm());
        make_ready();
        EXPECT_TRUE(is_readable(set));
        EXPECT_THAT(tags_of(set.poll()), ElementsAre(tag));
      } else {
        const Sleeper sleeper([&] { EXPECT_THAT(tags_of(set.wait()), ElementsAre(tag)); });
        make_ready();
      }
      set.remove(source);
    }
    eventfd_t ignored = 0;
    ::eventfd_read(event.get(), &ignored);
    own.reset();
    stop = {};
  }
}

TEST_F(Members, ASetOfAClosedRegionTakesNoOtherMembersWakes) {
  const SharedRegion region = create();
  for (const bool arms_again : {false, true}) {
    region->ping.latch.reset();
    std::optional closing = open();
    WaitSet stale;
    const Pipe idle;  // With a descriptor in it, a set polls even if it has not been armed.
    stale.add(idle.reader(), Io::readable, 0);
    stale.add(closing->creator().exited(), 0);
    ASSERT_TRUE(stale.arm());
    EXPECT_TRUE(stale.poll().empty());
    closing.reset();

    WaitSet set;
    set.add(region->ping.latch, 1);
    ASSERT_TRUE(set.arm());
    if (arms_again) {
      ASSERT_TRUE(stale.arm());
    }
    region->ping.latch.set();
    EXPECT_TRUE(stale.poll().empty());
    EXPECT_TRUE(is_readable(set));
  }
}

TEST_F(Members, PlainDataTravelsBetweenThreadsThroughARegion) {
  const SharedRegion region = create();
  Thread echo([&] {
    for (std::uint64_t n = 1; n <= kRounds; ++n) {
      region->ping.await(kMethods[n % 4], n);
      ++region->plain;
      region->pong.send(kMethods[n % 4]);
    }
  });
  for (std::uint64_t n = 1; n <= kRounds; ++n) {
    ++region->plain;
    region->ping.send(kMethods[n % 4]);
    region->pong.await(kMethods[n % 4], n);
  }
  EXPECT_EQ(region->plain, 2 * kRounds);
}

// ThreadSanitizer sees no order that passes through another process, and must not mistake that for a race.
TEST_F(Members, ASlotPassesBetweenThreadsByWayOfAnotherProcess) {
  const SharedRegion region = create({.waiters = 1});
  Child waiter = sleeping_child([&] {
    region->ping.await(Method::notify_all, 1);
    region->address.store(1, std::memory_order_relaxed);
    region->pong.await(Method::notify_all, 1);
  });
  {
    const Thread thread([&] { region->ping.send(Method::notify_all); });
    poll_until(
        [&] { return region->address.load(std::memory_order_relaxed) == 1 && is_asleep(waiter.pid()); });
    region->pong.send(Method::notify_all);
  }
  EXPECT_TRUE(waiter.succeeds());
}

TEST_F(Members, WaitsWithALockWorkBetweenProcesses) {
  const SharedRegion region = create();
  const auto take_turns = [&](int parity) {
    std::unique_lock lock(region->spin);
    for (std::uint64_t round = 0; round < kRounds; ++round) {
      region->ping.cv.wait(lock, [&] { return region->plain % 2 == parity; });
      ++region->plain;
      region->ping.cv.notify_one();
    }
  };
  Child child([&] { take_turns(1); });
  take_turns(0);
  EXPECT_TRUE(child.succeeds());
}

TEST_F(Members, TimedWaitsNeverEndEarly) {
  const SharedRegion region = create();
  const std::array<std::function<bool()>, 4> waits{
      [&] { return region->ping.latch.wait_for(20ms); }, [&] { return region->ping.mark.wait_for(20ms, 1); },
      [&] { return region->ping.cv.wait_for(20ms, [] { return false; }); },
      [&] { return wait_any_for(20ms, region.self().exited(), region.membership_changed()).has_value(); }};
  for (const auto& wait : waits) {
    const auto start = std::chrono::steady_clock::now();
    EXPECT_FALSE(wait());
    EXPECT_GE(std::chrono::steady_clock::now() - start, 20ms);
  }
}

TEST_F(Members, ASleeperLooksAgainLessAndLessOften) {
  const SharedRegion region = create();
  const auto start = std::chrono::steady_clock::now();
  int looks = 0;
  const Child child = sleeping_child([&] { std::ignore = region->ping.mark.wait(1); });
  looks -= static_cast<int>(times_blocked(child.pid()));
  std::this_thread::sleep_for(200ms);
  looks += static_cast<int>(times_blocked(child.pid()));
  EXPECT_LE(looks, 8 + (std::chrono::steady_clock::now() - start) / 1s);
}

TEST_F(Members, NobodyCallsMembarrierOrStartsAThreadAndAnIdleNotifyCallsNothing) {
  SKIP_WITHOUT_SECCOMP();
  if (sanitized()) GTEST_SKIP() << "the sanitizer makes calls of its own";
  EXPECT_TRUE(in_child([&] {
    for (const long call : {SYS_membarrier, SYS_clone, SYS_clone3, SYS_rt_sigaction}) forbid({call});
    const SharedRegion region = create();
    std::ignore =
        wait_any_for(1ms, region->ping.mark.at_least(1), region->ping.cv.when([] { return false; }));
    forbid_all_but({SYS_exit_group});
    for (std::uint64_t n = 0; n < 10'000; ++n) region->ping.send(kMethods[n % 4]);
    ::syscall(SYS_exit_group, 0);
  }));
}

TEST_F(Members, ASignalHandlerWakesAnotherProcessAndKeepsErrno) {
  const SharedRegion region = create();
  for (const Method method : kMethods) {
    WaitSet set;
    region->ping.add_to(set, method, region->ping.count.load(std::memory_order_relaxed) + 1);
    ASSERT_TRUE(set.arm());
    EXPECT_TRUE(in_child([&] {
      const SignalHandler handler(SIGUSR1, [&] {
        errno = EDOM;
        region->ping.send(method);
        region->plain = region.creator().alive() ? errno : 0;
      });
      ::raise(SIGUSR1);
      EXPECT_EQ(region->plain, EDOM);
    }));
    EXPECT_TRUE(is_readable(set));
  }
}

TEST_F(Members, SettingAStoppedOwnersLatchNeverBlocks) {
  const SharedRegion region = create();
  Child in_futex = sleeping_child([&] { region->ping.latch.wait(); });
  Child in_epoll = sleeping_child([&] { wait_any(region->pong.latch, region.creator().exited()); });
  in_futex.stop();
  in_epoll.stop();
  for (int i = 0; i < 100'000; ++i) {
    region->ping.latch.set();
    region->pong.latch.set();
  }
  in_futex.resume();
  in_epoll.resume();
  EXPECT_TRUE(in_futex.succeeds());
  EXPECT_TRUE(in_epoll.succeeds());
}

TEST_F(Members, TwoProcessesOnOneLatchIsMisuseUntilOneDies) {
  const SharedRegion region = create();
  Child first = sleeping_child([&] { region->ping.latch.wait(); });
  EXPECT_THROW(region->ping.latch.wait(), std::logic_error);
  first.kill();
  EXPECT_FALSE(region->ping.latch.wait_for(5ms));
}

TEST_F(Members, SharingOutsideARegionIsLoud) {
  void* memory = ::mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  for (const Method method : kMethods) {
    auto* mailbox = new (memory) Mailbox;
    const Child waiter = sleeping_child([&] { mailbox->await(method, 1); });
    EXPECT_DEATH(mailbox->send(method), "put it in a Region");
  }
  ::munmap(memory, sizeof(Mailbox));
}

TEST_F(Members, WaitersAndInspectListTheLivingTheStoppedAndTheDead) {
  const SharedRegion region = create();
  const auto waiter = [](const char* name, const std::function<void()>& wait) {
    return sleeping_child([&] {
      const WaitLabel label(name);
      wait();
    });
  };
  const Child running = waiter("running", [&] { std::ignore = region->pong.mark.wait(77); });
  const Child stopped = waiter("stopped", [&] { region->pong.latch.wait(); });
  const Child watching = waiter("watching", [&] { wait_any(region.creator().exited()); });
  Child dead = waiter("dead\n\xff", [&] { region->pong.await(Method::notify_all, 1); });
  const pid_t dead_pid = dead.pid();
  stopped.stop();
  dead.kill();

  using Row = std::tuple<std::string, pid_t, bool, WaitKind, std::uintptr_t, std::uint64_t>;
  const auto rows = [](const std::vector<WaiterInfo>& waiters) {
    std::set<Row> all;
    for (const WaiterInfo& w : waiters) {
      EXPECT_EQ(w.thread, w.process);
      EXPECT_GT(w.asleep, 0ns);
      all.emplace(w.label, w.process, w.alive, w.kind, w.object, w.target);
    }
    return all;
  };
  constexpr std::size_t kPong = offsetof(Shared, pong);
  const std::set<Row> expected{
      {"running", running.pid(), true, WaitKind::watermark, kPong + offsetof(Mailbox, mark), 77},
      {"stopped", stopped.pid(), true, WaitKind::latch, kPong + offsetof(Mailbox, latch), 0},
      {"watching", watching.pid(), true, WaitKind::peer, 0, static_cast<std::uint64_t>(region.self().id())},
      {"dead\n\xff", dead_pid, false, WaitKind::condition_variable, kPong + offsetof(Mailbox, cv), 0}};
  MembershipChanged changed = region.membership_changed();
  EXPECT_EQ(rows(inspect(path)), expected);
  EXPECT_EQ(rows(region.waiters()), expected);
  EXPECT_FALSE(changed.ready());
  EXPECT_THAT(latchkey::waiters(), IsEmpty());
}

}  // namespace
}  // namespace latchkey::test
