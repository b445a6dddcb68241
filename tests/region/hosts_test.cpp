// What daemons and their hosts do to a Region: closed streams, sandboxes, cleaners and out-of-memory killers.
#include <sched.h>
#include <sys/mount.h>

#include "region/fixture.hpp"
#include "support/seccomp.hpp"

namespace latchkey::test {
namespace {

using Hosts = RegionTest;

// Closes the three standard streams for the length of a scope.
class ClosedStreams {
 public:
  ClosedStreams() {
    for (int fd = 0; fd < 3; ++fd) saved_.emplace_back(::fcntl(fd, F_DUPFD_CLOEXEC, 3));
    for (int fd = 0; fd < 3; ++fd) ::close(fd);
  }
  ClosedStreams(const ClosedStreams&) = delete;
  ClosedStreams& operator=(const ClosedStreams&) = delete;
  ~ClosedStreams() {
    for (int fd = 0; fd < 3; ++fd) ::dup2(saved_[fd].get(), fd);
  }

  [[nodiscard]] static bool are_closed() {
    return std::ranges::all_of(std::array{0, 1, 2}, [](int fd) { return ::fcntl(fd, F_GETFD) < 0; });
  }

 private:
  std::vector<detail::Descriptor> saved_;
};

TEST_F(Hosts, NoDescriptorTakesAClosedStreamsNumber) {
  EXPECT_TRUE(can([&] {
    const ClosedStreams closed;
    const SharedRegion first = create();
    const SharedRegion second = open();
    Latch own;
    WaitSet set;
    set.add(own, 0);
    set.add(first.creator().exited(), 1);
    set.add(first->ping.latch, 2);
    if (!set.arm()) return false;
    second->ping.latch.set();
    return ClosedStreams::are_closed() && can(ClosedStreams::are_closed);
  }));
}

TEST_F(Hosts, TheFileHasNoClosedStreamsNumberEvenForAMoment) {
  SKIP_WITHOUT_TRACING();
  for_each_system_call([&](Breakpoint& breakpoint) {
    Child child([&] {
      const ClosedStreams closed;
      Breakpoint::trace([&] {
        const SharedRegion first = create(kSmall);
        static_cast<void>(open());
      });
    });
    if (breakpoint.reach(child)) {
      for (const char* stream : {"0", "1", "2"}) {
        std::error_code closed;
        const fs::path link = "/proc/" + std::to_string(child.pid()) + "/fd/" + stream;
        EXPECT_FALSE(fs::equivalent(link, path, closed) ||
                     fs::equivalent(link, folder / "unfinished", closed));
      }
      breakpoint.release();
    }
    EXPECT_TRUE(child.succeeds());
    SharedRegion::remove(path);
  });
}

// The kernel follows 2,048 entries of a dead thread's robust list, the newest first. So it never reaches this
// child's alive flag, just as when an out-of-memory killer has freed the list.
Child child_whose_flag_stays_raised(const std::function<void()>& prepare = [] {}) {
  return idle_child([&] {
    pthread_mutexattr_t robust;
    ::pthread_mutexattr_init(&robust);
    ::pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    static std::array<pthread_mutex_t, 2100> mutexes;
    prepare();
    for (pthread_mutex_t& mutex : mutexes) {
      ::pthread_mutex_init(&mutex, &robust);
      ::pthread_mutex_lock(&mutex);
    }
  });
}

TEST_F(Hosts, ADeathThatLeavesTheFlagRaisedIsSeenInEveryWay) {
  if (sanitized()) GTEST_SKIP() << "ThreadSanitizer allows a thread only 64 locks";
  const SharedRegion region = create({.members = 2});
  const std::array<std::function<void(const Peer&)>, 5> ways{
      [&](const Peer&) { EXPECT_THAT(region.peers(), ElementsAre(region.self())); },
      [&](const Peer&) { EXPECT_NO_THROW(static_cast<void>(open())); },
      [&](const Peer& peer) { poll_until([&] { return !peer.alive(); }); },
      [&](const Peer& peer) { poll_until([&] { return !region.peer(peer.id()).alive(); }); },
      [&](const Peer& peer) { poll_until([&] { return !Peer(peer).alive(); }); }};
  for (const auto& see_death : ways) {
    Child child = child_whose_flag_stays_raised();
    const Peer peer = peer_of(region, child.pid());
    EXPECT_TRUE(peer.alive());
    child.kill();
    see_death(peer);
    EXPECT_FALSE(peer.alive());
  }
}

TEST_F(Hosts, ASlowLoopSeesSuchADeathWithinAThousandCalls) {
  if (sanitized()) GTEST_SKIP() << "ThreadSanitizer allows a thread only 64 locks";
  const SharedRegion region = create();
  Child child = child_whose_flag_stays_raised();
  const Peer peer = peer_of(region, child.pid());
  EXPECT_TRUE(peer.alive());
  child.kill();
  std::this_thread::sleep_for(600ms);  // Longer than a flag is trusted.
  int calls = 0;
  while (calls < 1000 && peer.alive()) ++calls;
  EXPECT_LT(calls, 1000);
}

TEST_F(Hosts, SystemdTmpfilesSparesARegionAndACopyOfOne) {
  const fs::path aged = home / "aged";
  fs::create_directory(aged);
  const auto region = SharedRegion::create(aged / "region", kFilled);
  expect_works(region);
  write_file(aged / "copy", contents_of(aged / "region"));
  const auto copy = SharedRegion::open(aged / "copy");
  write_file(aged / "litter", "");
  const std::vector<std::string> fifos = names_in(aged / "region.latchkey");

  for (const fs::path& spared : {aged / "region", aged / "copy", aged / "region.latchkey" / fifos.at(0)}) {
    EXPECT_NE(fs::status(spared).permissions() & fs::perms::sticky_bit, fs::perms::none) << spared;
  }

  // With an age of zero, all that can be cleaned is.
  write_file(home / "rule.conf", "e /aged - - - 0\n");
  const int status = Child([&] {
                       const std::string root = "--root=" + home.string();
                       ::execlp("systemd-tmpfiles", "systemd-tmpfiles", "--clean", root.c_str(),
                                (home / "rule.conf").c_str(), nullptr);
                       ::_exit(127);
                     }).wait();
  if (status == 127) GTEST_SKIP() << "systemd-tmpfiles is not installed";
  EXPECT_THAT(names_in(aged), ElementsAre("copy", "copy.latchkey", "region", "region.latchkey"));
  EXPECT_THAT(names_in(aged / "region.latchkey"), testing::IsSupersetOf(fifos));
}

// What RestrictSUIDSGID= and SystemCallFilter=~@chown do. DynamicUser= implies the first.
TEST_F(Hosts, ASandboxMayForbidSetGroupIdAndChown) {
  SKIP_WITHOUT_SECCOMP();
  EXPECT_TRUE(in_child([&] {
    refuse({SYS_fchmod, 1, S_ISGID, S_ISGID}, EPERM);
    forbid({SYS_fchown});
    for (const mode_t mode : {0600, 0660}) {
      expect_works(create({.mode = mode}));
      expect_works(open());
      SharedRegion::remove(path);
    }
  }));
}

TEST_F(Hosts, AFileSystemMayLackTheFlagsOfRename) {
  SKIP_WITHOUT_SECCOMP();
  EXPECT_TRUE(in_child([&] {
    refuse({SYS_renameat2, 4, RENAME_NOREPLACE, RENAME_NOREPLACE}, EINVAL);
    expect_works(create());
    EXPECT_EQ(fs::hard_link_count(path), 1U);
  }));
}

TEST_F(Hosts, ACreatorDoesNotReplaceAFileThatCameMeanwhile) {
  const auto intrude = [&](Shared&) { write_file(path, "a letter"); };
  EXPECT_TRUE(refuses(EEXIST, "name", [&] { static_cast<void>(create({.fill = intrude})); }));
  EXPECT_EQ(contents_of(path), "a letter");
}

// Each user has a first group of their own, and kStaff as another.
Child staff_member(uid_t user, const std::function<void()>& body) {
  return Child([&] {
    ASSERT_TRUE(become_user(user, user, {kStaff}));
    ::umask(077);
    body();
  });
}

const SharedRegion::Options kForStaff{.waiters = 8, .members = 8, .mode = 0660, .group = kStaff};

TEST_F(Hosts, TwoUsersShareThroughTheGroupOption) {
  SKIP_WITHOUT_OTHER_USERS();
  EXPECT_TRUE(staff_member(kAlice, [&] { static_cast<void>(create(kForStaff)); }).succeeds());
  EXPECT_TRUE(staff_member(kBob, [&] { expect_works(open_or_create(kForStaff)); }).succeeds());
  EXPECT_TRUE(staff_member(kAlice, [&] { expect_works(open()); }).succeeds());
  for (const fs::path& made : fs::recursive_directory_iterator(home)) {
    struct stat status{};
    ASSERT_EQ(::stat(made.c_str(), &status), 0);
    EXPECT_EQ(status.st_gid, kStaff) << made;
  }
  EXPECT_TRUE(as_user(kBob, kAlice, [&] {
    EXPECT_TRUE(refuses(EACCES, "cannot be opened", [&] { static_cast<void>(open()); }));
  }));
  EXPECT_TRUE(
      refuses(EPERM, "group", [&] { static_cast<void>(open_or_create({.mode = 0660, .group = kGuests})); }));
}

TEST_F(Hosts, AGroupThatTheCreatorIsNotInIsRefused) {
  SKIP_WITHOUT_OTHER_USERS();
  EXPECT_TRUE(as_user(kAlice, kGuests, [&] {
    EXPECT_TRUE(refuses(EPERM, "group 60010", [&] { static_cast<void>(create(kForStaff)); }));
  }));
  EXPECT_THAT(names_in(home), IsEmpty());
}

TEST_F(Hosts, AnotherUserOfTheGroupMayComeAtAnyMomentOfTheCreation) {
  SKIP_WITHOUT_OTHER_USERS();
  SKIP_WITHOUT_TRACING();
  for_each_system_call([&](Breakpoint& breakpoint) {
    Child alice = staff_member(
        kAlice, [&] { Breakpoint::trace([&] { static_cast<void>(open_or_create(kForStaff)); }); });
    breakpoint.reach(alice);
    Child bob = staff_member(kBob, [&] { static_cast<void>(open_or_create(kForStaff)); });
    poll_until([&] { return bob.has_ended() || times_blocked(bob.pid()) > 3; });
    breakpoint.release();
    EXPECT_TRUE(alice.succeeds());
    EXPECT_TRUE(bob.succeeds());
    SharedRegion::remove(path);
  });
}

// Arms the set, has wake() run, and expects the wake to have arrived by then, long before a second look.
void expect_prompt(WaitSet& set, const std::function<void()>& wake) {
  EXPECT_TRUE(set.poll().empty());
  ASSERT_TRUE(set.arm());
  wake();
  EXPECT_TRUE(is_readable(set));
  EXPECT_FALSE(set.poll().empty());
}

// What may befall a member after it has joined.
class Hardship : public RegionTest, public testing::WithParamInterface<std::string_view> {
 protected:
  void SetUp() override {
    if (GetParam() == "NoRights") {
      SKIP_WITHOUT_OTHER_USERS();
    }
    if (GetParam() == "NoDescriptors" && sanitized()) GTEST_SKIP() << "a sanitizer needs descriptors";
  }

  // In a child. It lasts as long as the child.
  void befall() {
    if (GetParam() == "NoRights") {
      ASSERT_TRUE(become_user(kBob, kGuests));
    } else if (GetParam() == "NoDescriptors") {
      shortage_.emplace(0);
    } else {
      fs::remove_all(folder);
      fs::remove(path);
    }
  }

 private:
  std::optional<DescriptorShortage> shortage_;
};

INSTANTIATE_TEST_SUITE_P(, Hardship, testing::Values("NoRights", "NoDescriptors", "NoNames"),
                         [](const auto& hardship) { return std::string(hardship.param); });

// Has a stopped child go on to its next stop.
void run_to_next_stop(const Child& child) {
  child.resume();
  await_stopped(child);
}

TEST_P(Hardship, AMemberStillWakesASleeperInEpollAtOnce) {
  const SharedRegion region = create();
  Child waker([&] {
    ::raise(SIGSTOP);
    befall();
    for (std::size_t round = 0; round < 1000; ++round) {  // More than the common FIFO holds.
      region->ping.send(kMethods[round % 4]);
      ::raise(SIGSTOP);
    }
  });
  await_stopped(waker);
  WaitSet set;
  for (std::size_t round = 0; round < 1000 && !HasFailure(); ++round) {
    const Source source = region->ping.add_to(set, kMethods[round % 4], round + 1);
    expect_prompt(set, [&] { run_to_next_stop(waker); });
    set.remove(source);
  }
  waker.resume();
  EXPECT_TRUE(waker.succeeds());
}

TEST_P(Hardship, AMemberInEpollIsStillWokenAtOnceAndSeesADeath) {
  const SharedRegion region = create();
  Child other = idle_child();
  const Peer peer = peer_of(region, other.pid());
  Child sleeper([&] {
    // The set has its own descriptors already, which it makes when it first waits in any Region.
    WaitSet set;
    const auto elsewhere = SharedRegion::anonymous(kSmall);
    set.add(elsewhere->ping.latch, 0);
    ASSERT_TRUE(set.arm());
    std::ignore = set.poll();
    befall();
    set.add(peer.exited(), 9);
    for (std::size_t round = 0; round < 4; ++round) {
      const Source source = region->ping.add_to(set, kMethods[round], round + 1);
      expect_prompt(set, [] { ::raise(SIGSTOP); });
      set.remove(source);
    }
    ::raise(SIGSTOP);
    EXPECT_THAT(tags_of(set.wait()), ElementsAre(9));
  });
  await_stopped(sleeper);
  for (const Method method : kMethods) {
    region->ping.send(method);
    run_to_next_stop(sleeper);
  }
  other.kill();
  sleeper.resume();
  EXPECT_TRUE(sleeper.succeeds());
}

TEST_F(Hosts, AFifoThatIsDeletedAndMadeAgainStillWakes) {
  const SharedRegion region = create();
  expect_works(region);  // Now this member keeps the first FIFO open, to wake by.
  for (const std::string& name : names_in(folder)) {
    if (name.ends_with("-b0")) fs::remove(folder / name);
  }
  WaitSet set;
  set.add(region->ping.latch, 0);
  expect_prompt(set, [&] { region->ping.latch.set(); });
}

TEST_F(Hosts, AMemberLearnsThatItsRegionHasBeenRemoved) {
  const std::array<std::function<void()>, 4> removals{
      [&] { SharedRegion::remove(path); }, [&] { fs::remove(path); }, [&] { fs::remove_all(folder); },
      [&] { fs::rename(path, home / "moved"); }};
  for (const auto& remove : removals) {
    const SharedRegion region = create(kSmall);
    WaitSet set;
    set.add(region.removed(), 1);
    EXPECT_TRUE(set.poll().empty());
    remove();
    EXPECT_THAT(tags_of(set.poll()), ElementsAre(1));
    SharedRegion::remove(path);
  }
  const SharedRegion region = create(kSmall);
  const Sleeper sleeper([&] { EXPECT_EQ(wait_any(region->ping.latch, region.removed()), 1U); });
  SharedRegion::remove(path);
  static_cast<void>(create(kSmall));
}

TEST_F(Hosts, ManyAnonymousRegionsDoNotMakeEachNewOneLookAtAll) {
  const auto mount_own_home = [] {
    return enter_namespaces(CLONE_NEWNS) && ::mount("none", "/dev/shm", "tmpfs", 0, nullptr) == 0;
  };
  if (!can(mount_own_home)) GTEST_SKIP() << "this system allows no mount namespace";
  EXPECT_TRUE(in_child([&] {
    ASSERT_TRUE(mount_own_home());
    std::vector<SharedRegion> kept;
    while (kept.size() < 32) kept.push_back(SharedRegion::anonymous(kSmall));
    // Each sweep shows itself by removing this deserted folder.
    const fs::path bait = "/dev/shm/latchkey-anonymous-0.latchkey";
    int sweeps = 0;
    for (int call = 0; call < 64; ++call) {
      fs::create_directory(bait);
      static_cast<void>(SharedRegion::anonymous(kSmall));
      sweeps += fs::exists(bait) ? 0 : 1;
    }
    EXPECT_THAT(sweeps, testing::AllOf(testing::Gt(0), testing::Le(16)));
  }));
}

}  // namespace
}  // namespace latchkey::test
