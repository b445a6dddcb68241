// Creating, opening and removing Regions: errors, other users, damage, races and deaths.
#include <sched.h>
#include <sys/file.h>
#include <sys/mount.h>

#include <fstream>
#include <random>
#include <set>

#include "region/fixture.hpp"
#include "support/seccomp.hpp"

namespace latchkey::test {
namespace {

using detail::RegionHeader;

class Files : public RegionTest {
 protected:
  using RegionTest::RegionTest;

  void expect_removes_all() const {
    SharedRegion::remove(path);
    EXPECT_THAT(names_in(home), IsEmpty());
  }

  // The bytes of a Region that nobody has open, with no folder beside it.
  std::string lone_file() const {
    static_cast<void>(create(kFilled));
    fs::remove_all(folder);
    return contents_of(path);
  }

  void rewrite_header(const std::function<void(RegionHeader&)>& change) const {
    std::fstream file(path);
    RegionHeader header;
    file.read(reinterpret_cast<char*>(&header), sizeof header);
    change(header);
    header.checksum = header.sum();
    file.seekp(0).write(reinterpret_cast<char*>(&header), sizeof header);
  }

  void expect_refused_unchanged(int code, std::string_view words) const {
    const std::string before = contents_of(path);
    EXPECT_TRUE(refuses(code, words, [&] { static_cast<void>(open()); }));
    EXPECT_TRUE(refuses(code, words, [&] { static_cast<void>(open_or_create()); }));
    EXPECT_TRUE(refuses(EEXIST, "exists", [&] { static_cast<void>(create()); }));
    EXPECT_TRUE(contents_of(path) == before);
    EXPECT_THAT(names_in(home), ElementsAre("region"));
  }
};

TEST_F(Files, CreateOpenAndRemove) {
  EXPECT_TRUE(refuses(ENOENT, "does not exist", [&] { static_cast<void>(open()); }));
  EXPECT_TRUE(refuses(ENOENT, "does not exist", [&] { static_cast<void>(inspect(path)); }));
  EXPECT_FALSE(SharedRegion::remove(path));

  const SharedRegion first = create(kFilled);
  EXPECT_EQ(first.path(), path);
  EXPECT_THAT(names_in(home), ElementsAre("region", "region.latchkey"));
  EXPECT_TRUE(refuses(EEXIST, path.string(), [&] { static_cast<void>(create()); }));
  const SharedRegion second = open();
  (*second).plain += 1;
  EXPECT_EQ(open_or_create(kFilled)->plain, 43);
  expect_works(second);

  EXPECT_TRUE(SharedRegion::remove(path));
  EXPECT_THAT(names_in(home), IsEmpty());
  EXPECT_EQ(first->plain, 43);
  EXPECT_EQ(open_or_create()->plain, 0);
}

TEST_F(Files, ExtraBytesAreZeroedAlignedAndShared) {
  const auto fill = [](Shared&, std::span<std::byte> extra) { extra.back() = std::byte{7}; };
  const SharedRegion region = create({.extra_bytes = 5000, .fill = fill});
  const SharedRegion other = open();
  ASSERT_EQ(other.extra().size(), 5000U);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(other.extra().data()) % ::sysconf(_SC_PAGESIZE), 0U);
  // A mapping begins on a page, so the place in the file decides where pages are larger.
  EXPECT_EQ(contents_of(path).rfind('\7') % 65536, 4999U);
  EXPECT_EQ(std::ranges::count(other.extra(), std::byte{0}), 4999);
  EXPECT_EQ(other.extra().back(), std::byte{7});
  EXPECT_TRUE(
      refuses(EPROTO, "only 5000", [&] { static_cast<void>(open_or_create({.extra_bytes = 5001})); }));
}

TEST_F(Files, MovingKeepsTheMembershipAndAssigningEndsOne) {
  SharedRegion first = create();
  const Peer creator = first.self();
  SharedRegion second = std::move(first);
  EXPECT_EQ(second.self(), creator);
  EXPECT_TRUE(creator.alive());
  second = open();
  EXPECT_FALSE(creator.alive());
  EXPECT_EQ(second.creator(), creator);
}

TEST_F(Files, BadOptionsAndPathsAreRefused) {
  const std::array<SharedRegion::Options, 9> bad{{{.waiters = 0},
                                                  {.waiters = 262'145},
                                                  {.members = 0},
                                                  {.members = 4097},
                                                  {.extra_bytes = SIZE_MAX},
                                                  {.mode = 0400},
                                                  {.mode = 04600},
                                                  {.group = 0},
                                                  {.mode = 0660, .group = static_cast<gid_t>(-1)}}};
  for (const auto& options : bad)
    EXPECT_TRUE(refuses(EINVAL, "must", [&] { static_cast<void>(create(options)); }));
  const auto create_at = [](const fs::path& at) {
    return [at] { static_cast<void>(SharedRegion::create(at)); };
  };
  for (const fs::path& at : {fs::path(), home / "", home / ".."}) {
    EXPECT_TRUE(refuses(EINVAL, "does not name a file", create_at(at)));
  }
  EXPECT_TRUE(refuses(EINVAL, "not a regular file", create_at(home)));
  EXPECT_TRUE(refuses(EINVAL, "zero byte", create_at(home / std::string("a\0b", 3))));
  EXPECT_TRUE(refuses(ENOENT, "folder", create_at(home / "missing" / "region")));
  EXPECT_TRUE(refuses(ENAMETOOLONG, "folder", create_at(home / std::string(250, 'n'))));
  EXPECT_THAT(names_in(home), IsEmpty());
}

TEST_F(Files, TheLargestTablesWork) { expect_works(create({.waiters = 262'144, .members = 4096})); }

TEST_F(Files, ARelativePathOutlastsAChangeOfDirectory) {
  EXPECT_TRUE(in_child([&] {
    fs::current_path(home);
    const auto region = SharedRegion::create("region", {.fill = [](Shared&) { fs::current_path("/"); }});
    EXPECT_TRUE(in_child([&] { expect_works(region); }));
  }));
  EXPECT_THAT(names_in(home), ElementsAre("region", "region.latchkey"));
}

TEST_F(Files, AFillThatThrowsLeavesNothing) {
  EXPECT_THROW(static_cast<void>(create({.fill = [](Shared&) { throw std::range_error("no"); }})),
               std::range_error);
  EXPECT_THAT(names_in(home), IsEmpty());
}

TEST_F(Files, RemoveDeletesOnlyWhatCreateMakes) {
  const auto remove = [&] { SharedRegion::remove(path); };
  write_file(path, "a letter");
  EXPECT_TRUE(refuses(EBADMSG, "left alone", remove));
  EXPECT_EQ(contents_of(path), "a letter");
  fs::remove(path);

  // A device that reads as empty, where this process may make one.
  if (::mknod(path.c_str(), S_IFCHR | 0600, 0x103) != 0) {
    ASSERT_EQ(::mkfifo(path.c_str(), 0600), 0);
  }
  EXPECT_THROW(remove(), std::system_error);
  EXPECT_TRUE(fs::remove(path));

  static_cast<void>(create());
  write_file(folder / "notes", "mine");
  EXPECT_TRUE(refuses(ENOTEMPTY, "folder", remove));
  EXPECT_THAT(names_in(folder), ElementsAre("notes"));
}

TEST_F(Files, PlantedLinksAreNotFollowed) {
  const fs::path target = home / "target";
  const std::array<std::function<void()>, 4> calls{
      [&] { static_cast<void>(create()); }, [&] { static_cast<void>(open_or_create()); },
      [&] { SharedRegion::remove(path); }, [&] { static_cast<void>(open()); }};

  fs::create_symlink(target, path);
  for (const auto& call : calls) EXPECT_TRUE(refuses(ELOOP, "symbolic link", call));
  EXPECT_TRUE(refuses(ELOOP, "symbolic link", [&] { static_cast<void>(inspect(path)); }));
  EXPECT_FALSE(fs::exists(target));
  fs::remove(path);

  ASSERT_EQ(::mkfifo(path.c_str(), 0600), 0);
  for (const auto& call : calls) EXPECT_TRUE(refuses(EINVAL, "not a regular file", call));
  fs::remove(path);

  fs::create_directory(target);
  fs::create_symlink(target, folder);
  for (const auto& call : std::span(calls).first(3)) EXPECT_TRUE(refuses(ENOTDIR, "a link", call));
  EXPECT_THAT(names_in(target), IsEmpty());
  fs::remove(folder);

  fs::create_directory(folder);
  fs::create_symlink(target / "file", folder / "unfinished");
  expect_works(create());
  EXPECT_THAT(names_in(target), IsEmpty());
}

TEST_F(Files, ModesAreExactWhateverTheUmask) {
  for (const auto& [file, directory, fifo] : {std::array<mode_t, 3>{0600, 0700, 0600},
                                              {0644, 0700, 0600},
                                              {0660, 0770, 0660},
                                              {0666, 0777, 0666}}) {
    for (const mode_t mask : {0U, 077U}) {
      const mode_t usual = ::umask(mask);
      const SharedRegion region = create({.mode = file});
      expect_works(region);
      ::umask(usual);
      EXPECT_EQ(mode_of(path), file);
      EXPECT_EQ(mode_of(folder), directory);
      for (const std::string& name : names_in(folder)) EXPECT_EQ(mode_of(folder / name), fifo);
      expect_removes_all();
    }
  }
}

TEST_F(Files, AUmaskThatKeepsTheOwnerOutOfFoldersDoesNoHarm) {
  EXPECT_TRUE(in_child([&] {
    std::ignore = become_user(kAlice, kStaff);  // Root gets in whatever the mode.
    ::umask(0177);
    expect_works(create());
    expect_removes_all();
    // As a creator leaves it that is killed before it has set the mode.
    ASSERT_EQ(::mkdir(folder.c_str(), 0700), 0);
    expect_removes_all();
  }));
}

TEST_F(Files, AVisitByRootLeavesTheFifosToTheOwner) {
  SKIP_WITHOUT_OTHER_USERS();
  EXPECT_TRUE(as_user(kAlice, kStaff, [&] { static_cast<void>(create()); }));
  const SharedRegion visit = open();
  expect_works(visit);
  EXPECT_TRUE(as_user(kAlice, kStaff, [&] {
    const SharedRegion region = open();
    expect_works(region);
    EXPECT_FALSE(wait_any_for(1ms, region.membership_changed()));
  }));
}

TEST_F(Files, OnlyThoseWhomTheModeAdmitsGetIn) {
  SKIP_WITHOUT_OTHER_USERS();
  const auto make = [&](mode_t mode) {
    expect_removes_all();
    EXPECT_TRUE(as_user(kAlice, kStaff, [&] { expect_works(create({.mode = mode})); }));
  };
  const auto is_kept_out = [&] {
    EXPECT_TRUE(refuses(EACCES, "cannot be opened", [&] { static_cast<void>(open()); }));
    EXPECT_THROW(SharedRegion::remove(path), std::system_error);
    EXPECT_THROW(names_in(folder), fs::filesystem_error);
  };
  make(0600);
  EXPECT_TRUE(as_user(kBob, kStaff, is_kept_out));
  make(0640);
  EXPECT_TRUE(as_user(kBob, kStaff, is_kept_out));
  EXPECT_TRUE(as_user(kBob, kStaff, [&] { EXPECT_THAT(inspect(path), IsEmpty()); }));
  make(0660);
  EXPECT_TRUE(as_user(kBob, kGuests, is_kept_out));
  EXPECT_TRUE(as_user(kBob, kStaff, [&] { expect_works(open_or_create({.mode = 0660})); }));
  make(0666);
  EXPECT_TRUE(as_user(kBob, kGuests, [&] { expect_works(open()); }));
}

TEST_F(Files, WhatAnotherUserPutThereFirstIsNotAdopted) {
  SKIP_WITHOUT_OTHER_USERS();
  EXPECT_TRUE(as_user(kBob, kGuests, [&] { static_cast<void>(create({.mode = 0666})); }));
  EXPECT_TRUE(refuses(EPERM, "another user", [&] { static_cast<void>(open_or_create()); }));
  fs::remove(path);
  EXPECT_TRUE(refuses(EPERM, "another user", [&] { static_cast<void>(open_or_create()); }));
}

TEST_F(Files, AFolderThatRootRestoresBelongsToTheFilesOwner) {
  SKIP_WITHOUT_OTHER_USERS();
  EXPECT_TRUE(as_user(kAlice, kStaff, [&] { lone_file(); }));
  static_cast<void>(open());
  EXPECT_TRUE(as_user(kAlice, kStaff, [&] { expect_works(open()); }));
}

TEST_F(Files, AnotherUserWaitsForACreatorWhoAdmitsThem) {
  SKIP_WITHOUT_OTHER_USERS();
  Child alice([&] {
    ASSERT_TRUE(become_user(kAlice, kStaff));
    static_cast<void>(create({.mode = 0660, .fill = [](Shared&) { ::raise(SIGSTOP); }}));
  });
  await_stopped(alice);
  Child bob([&] {
    ASSERT_TRUE(become_user(kBob, kStaff));
    static_cast<void>(open_or_create({.mode = 0660}));
  });
  poll_until([&] { return bob.has_ended() || times_blocked(bob.pid()) > 10; });
  alice.resume();
  EXPECT_TRUE(alice.succeeds());
  EXPECT_TRUE(bob.succeeds());
}

struct Versioned : Shared {
  static constexpr unsigned kRegionVersion = 2;
};

struct Order {
  long price;
  long quantity;
};
struct SameOrder {
  long price;
  long quantity;
};
struct ReorderedOrder {
  long quantity;
  long price;
};

TEST_F(Files, ATypeOfTheSameSizeOpensOnlyIfItsMembersAreTheSame) {
  Region<Order>::create(path)->price = 100;
  EXPECT_EQ(Region<SameOrder>::open(path)->price, 100);
  EXPECT_TRUE(
      refuses(EPROTO, "another type", [&] { static_cast<void>(Region<ReorderedOrder>::open(path)); }));
  EXPECT_TRUE(refuses(EPROTO, "another type",
                      [&] { static_cast<void>(Region<ReorderedOrder>::open_or_create(path)); }));
}

TEST_F(Files, AnotherTypeOrFormatIsRefusedAndUnchanged) {
  const std::string whole = lone_file();
  EXPECT_TRUE(refuses(EPROTO, "size", [&] { static_cast<void>(Region<char>::open(path)); }));
  EXPECT_TRUE(refuses(EPROTO, "alignment",
                      [&] { static_cast<void>(Region<std::array<char, sizeof(Shared)>>::open(path)); }));
  EXPECT_TRUE(refuses(EPROTO, "kRegionVersion", [&] { static_cast<void>(Region<Versioned>::open(path)); }));
  EXPECT_TRUE(contents_of(path) == whole);

  rewrite_header([](RegionHeader& header) { header.format = 99; });
  expect_refused_unchanged(EPROTO, "format version 99");
  write_file(path, whole);
  rewrite_header([](RegionHeader& header) { header.mutex_size += 8; });
  expect_refused_unchanged(EPROTO, "architecture");
}

// The last release of that format wrote this file, for a Region<int> with one member and one waiter.
TEST_F(Files, AFileOfFormat1IsRefusedAndUnchangedAndCanBeRemoved) {
  fs::copy_file(FORMAT_1_FILE, path);
  expect_refused_unchanged(EPROTO, "format version 1");
  EXPECT_TRUE(refuses(EPROTO, "format version 1", [&] { static_cast<void>(inspect(path)); }));
  expect_removes_all();

  fs::copy_file(FORMAT_1_FILE, path);
  fs::create_directory(folder);
  ASSERT_EQ(::mkfifo((folder / "1f-m4096").c_str(), 0600), 0);
  EXPECT_TRUE(refuses(EPROTO, "format version 1", [&] { static_cast<void>(open_or_create()); }));
  EXPECT_THAT(names_in(folder), ElementsAre("1f-m4096"));
  expect_removes_all();
}

TEST_F(Files, DamageIsRefusedAndUnchanged) {
  const std::string whole = lone_file();
  RegionHeader header;
  whole.copy(reinterpret_cast<char*>(&header), sizeof header);
  const auto with_bytes_flipped = [&](std::size_t from, std::size_t to) {
    std::string damaged = whole;
    for (char& byte : std::span(damaged).subspan(from, to - from)) byte = static_cast<char>(~byte);
    write_file(path, damaged);
  };
  for (std::size_t at = 0; at < sizeof header; ++at) {
    with_bytes_flipped(at, at + 1);
    const bool is_format = at - offsetof(RegionHeader, format) < sizeof header.format;
    expect_refused_unchanged(is_format ? EPROTO : EBADMSG, is_format ? "format" : "damaged");
  }
  const detail::RegionOffsets at(header);
  for (const auto& [from, to] :
       {std::pair(at.control, at.members), {at.members, at.borrowers}, {at.wait_slots, at.notes}}) {
    with_bytes_flipped(from, to);
    expect_refused_unchanged(EBADMSG, "out of range");
    EXPECT_TRUE(refuses(EBADMSG, "out of range", [&] { static_cast<void>(inspect(path)); }));
  }
  for (const std::size_t size :
       {std::size_t{1}, sizeof header - 1, sizeof header, whole.size() - 1, whole.size() + 1}) {
    write_file(path, (whole + "x").substr(0, size));
    expect_refused_unchanged(EBADMSG, "damaged");
    EXPECT_TRUE(refuses(EBADMSG, "damaged", [&] { static_cast<void>(inspect(path)); }));
  }
  expect_removes_all();
}

TEST_F(Files, ARegionInMemoryIsNeverFromBeforeAReboot) {
  static_cast<void>(create(kFilled));
  rewrite_header([](RegionHeader& header) { header.boot[0] = '?'; });  // As a container would see it.
  EXPECT_EQ(open()->plain, 42);
  EXPECT_EQ(open_or_create()->plain, 42);
  EXPECT_TRUE(refuses(EEXIST, "exists", [&] { static_cast<void>(create()); }));
}

class FilesOnDisk : public Files {
 protected:
  FilesOnDisk() : Files(fs::current_path()) {}
  void SetUp() override {
    const auto directory = detail::Descriptor::open(AT_FDCWD, home.c_str(), O_RDONLY);
    if (*detail::is_in_memory(directory.get())) GTEST_SKIP() << "the working directory is on no disk";
  }
};

TEST_F(FilesOnDisk, AnEmptyFileOrOneFromBeforeARebootGivesWayToACreator) {
  write_file(path, "");
  EXPECT_TRUE(refuses(ENODATA, "empty", [&] { static_cast<void>(open()); }));
  const auto reboot = [&] { rewrite_header([](RegionHeader& header) { header.boot[0] = '?'; }); };
  {
    const SharedRegion region = create(kFilled);
    reboot();  // A container may have a boot id of its own.
    EXPECT_EQ(open_or_create()->plain, 42);
  }
  EXPECT_TRUE(refuses(ESTALE, "reboot", [&] { static_cast<void>(open()); }));
  EXPECT_EQ(open_or_create()->plain, 0);
  reboot();
  expect_works(create());
}

TEST_F(Files, InACopyAllTheOriginalsMembersAreDead) {
  const SharedRegion original = create(kSmall);
  const Child waiter = sleeping_child([&] { original->pong.latch.wait(); });
  const RegionGuard held = original.lock(original->spin);
  fs::copy_file(path, home / "copy");

  const auto copy = SharedRegion::open(home / "copy");
  EXPECT_FALSE(copy.creator().alive());
  EXPECT_THAT(copy.peers(), ElementsAre(copy.self()));
  EXPECT_TRUE(copy.lock(copy->spin).owner_died());
  EXPECT_FALSE(copy->pong.latch.wait_for(1ms));
  expect_works(copy);
  EXPECT_EQ(original.peers().size(), 2U);
}

TEST_F(Files, ARegionInUseCannotBeJoinedByAnotherName) {
  {
    const SharedRegion region = create();
    fs::create_hard_link(path, home / "link");
    EXPECT_TRUE(
        refuses(ESTALE, "not beside it", [&] { static_cast<void>(SharedRegion::open(home / "link")); }));
    EXPECT_THAT(names_in(home), ElementsAre("link", "region", "region.latchkey"));
  }
  expect_works(SharedRegion::open(home / "link"));
}

TEST_F(Files, MountsOfARegionThatHasBeenRemovedAreRefused) {
  if (!can([] { return enter_namespaces(CLONE_NEWNS); }))
    GTEST_SKIP() << "this system allows no mount namespace";
  static_cast<void>(create(kSmall));
  const fs::path mounted = home / "mounted";
  write_file(mounted, "");
  fs::create_directory(home / "mounted.latchkey");
  EXPECT_TRUE(in_child([&] {
    ASSERT_TRUE(enter_namespaces(CLONE_NEWNS));
    ASSERT_EQ(::mount(path.c_str(), mounted.c_str(), nullptr, MS_BIND, nullptr), 0);
    ASSERT_EQ(::mount(folder.c_str(), (home / "mounted.latchkey").c_str(), nullptr, MS_BIND, nullptr), 0);
    SharedRegion::remove(path);
    EXPECT_TRUE(refuses(ESTALE, "mounted", [&] { static_cast<void>(SharedRegion::open(mounted)); }));
    EXPECT_TRUE(
        refuses(ESTALE, "mounted", [&] { static_cast<void>(SharedRegion::open_or_create(mounted)); }));
    EXPECT_TRUE(refuses(ESTALE, "mounted", [&] { SharedRegion::remove(mounted); }));
  }));
}

// As under a profiler's timer, where tmpfs gives up and undoes its work at each signal.
TEST_F(Files, PagesAreReservedEvenIfEveryLargeReservationIsInterrupted) {
  SKIP_WITHOUT_SECCOMP();
  EXPECT_TRUE(in_child([&] {
    for (std::uint32_t bit = 1 << 16; bit != 0; bit <<= 1) refuse({SYS_fallocate, 3, bit, bit}, EINTR);
    expect_works(create());
    struct stat status{};
    ASSERT_EQ(::stat(path.c_str(), &status), 0);
    EXPECT_GE(status.st_blocks * 512, status.st_size);
  }));
}

TEST_F(Files, AFullDiskIsAnErrorAtOnceAndNeverLater) {
  const auto mount_small_disk = [&] {
    return enter_namespaces(CLONE_NEWNS) && ::mount("none", home.c_str(), "tmpfs", 0, "size=256k") == 0;
  };
  if (!can(mount_small_disk)) GTEST_SKIP() << "this system allows no mount namespace";
  EXPECT_TRUE(in_child([&] {
    ASSERT_TRUE(mount_small_disk());
    const auto fill_disk = [&] { write_file(home / "ballast", std::string(256 * 1024, 'x')); };
    EXPECT_TRUE(refuses(ENOSPC, "bytes", [&] { static_cast<void>(create()); }));
    EXPECT_THAT(names_in(home), IsEmpty());
    {
      const SharedRegion region = create({.waiters = 8, .members = 8, .extra_bytes = 65536, .holds = 8});
      fill_disk();
      std::ranges::fill(region.extra(), std::byte{1});
      expect_works(open());
    }
    // A sparse copy.
    const auto size = fs::file_size(path);
    fs::resize_file(path, size - 65536);
    fs::resize_file(path, size);
    fill_disk();
    EXPECT_TRUE(refuses(ENOSPC, "bytes", [&] { static_cast<void>(open()); }));
    EXPECT_TRUE(SharedRegion::remove(path));
  }));
}

TEST_F(Files, ALackOfDescriptorsIsAnErrorThatLeavesNothing) {
  // UndefinedBehaviorSanitizer needs descriptors the first time it checks a type.
  EXPECT_TRUE(refuses(ENOENT, "", [&] { static_cast<void>(open()); }));
  const auto succeeds_with = [](std::size_t spare, const std::function<void()>& call) {
    std::exception_ptr failure;
    {
      const DescriptorShortage shortage(spare);
      failure = attempt(call);
    }
    EXPECT_TRUE(!failure || refuses(EMFILE, "", [&] { std::rethrow_exception(failure); }));
    return !failure;
  };
  const auto use = [&] {
    const SharedRegion region = open();
    std::ignore =
        wait_any_for(1ms, region.creator().exited(), region.membership_changed(), region->ping.latch);
  };
  {
    const SharedRegion rehearsal = create();
    use();
    expect_removes_all();
  }
  std::optional<SharedRegion> region;
  for (std::size_t spare = 0; !succeeds_with(spare, [&] { region = create(); }); ++spare) {
    EXPECT_THAT(names_in(home), IsEmpty()) << spare;
  }
  for (std::size_t spare = 0; !succeeds_with(spare, use); ++spare) EXPECT_EQ(region->peers().size(), 1U);
}

TEST_F(FilesOnDisk, ALackOfDescriptorsDoesNotHideAReboot) {
  static_cast<void>(create(kSmall));
  rewrite_header([](RegionHeader& header) { header.boot[0] = '?'; });
  const std::exception_ptr failure = attempt([&] {
    const DescriptorShortage shortage(1);  // Enough for the file, but not for the boot id.
    static_cast<void>(open());
  });
  ASSERT_TRUE(failure);
  EXPECT_TRUE(refuses(EMFILE, "boot", [&] { std::rethrow_exception(failure); }));
}

TEST_F(Files, ManyCyclesLeaveNothing) {
  for (int cycle = 0; cycle < 100; ++cycle) {
    const SharedRegion region = create({.waiters = 1, .members = 2});
    for (int visit = 0; visit < 5; ++visit) expect_works(open());
    EXPECT_EQ(names_in(folder).size(), 3U) << "the common FIFO, a death FIFO and a wake FIFO";
    expect_removes_all();
  }
}

// One process is held before each of its system calls, and there it is killed, refused or overtaken.
class EachSystemCall : public Files {
 protected:
  struct Job {
    const char* name;
    std::function<void()> prepare;
    std::function<void()> call;
  };

  void SetUp() override { SKIP_WITHOUT_TRACING(); }

  void for_each_job(const std::function<void(const Job&, Breakpoint&)>& scenario) {
    const auto nothing = [] {};
    const auto whole = [&] { expect_works(create(kFilled)); };
    const auto lone = [&] { lone_file(); };
    const auto emptied = [&] {
      whole();
      fs::resize_file(path, 0);
    };
    const auto join = [&] { EXPECT_EQ(open_or_create(kFilled)->plain, 42); };
    const auto open_if_there = [&] {
      const std::exception_ptr failure = attempt([&] { EXPECT_EQ(open()->plain, 42); });
      if (failure && !refuses(ENOENT, "does not exist", [&] { std::rethrow_exception(failure); }))
        std::rethrow_exception(failure);
    };
    const auto remove = [&] { SharedRegion::remove(path); };
    for (const Job& job :
         {Job{"create", nothing, join}, Job{"replace", emptied, join}, Job{"open", whole, open_if_there},
          Job{"open a copy", lone, join}, Job{"remove", whole, remove}, Job{"remove a copy", lone, remove}}) {
      SCOPED_TRACE(job.name);
      for_each_system_call([&](Breakpoint& breakpoint) {
        job.prepare();
        scenario(job, breakpoint);
        expect_removes_all();
      });
    }
  }

  // Whether a creator or a remover would have to wait.
  [[nodiscard]] bool is_folder_locked() const {
    const auto fd = detail::Descriptor::open(AT_FDCWD, folder.c_str(), O_RDONLY);
    return fd && ::flock(fd.get(), LOCK_EX | LOCK_NB) != 0;
  }

  void expect_restarts() const {
    const SharedRegion region = open_or_create(kFilled);
    EXPECT_EQ(region->plain, 42);
    EXPECT_EQ(region.peers().size(), 1U);
    expect_works(region);
  }

  // Runs meanwhile() at each breakpoint, and then(), once the held call has succeeded too.
  void overtake(const std::function<void()>& meanwhile, const std::function<void()>& then) {
    for_each_job([&](const Job& job, Breakpoint& breakpoint) {
      Child child([&] { Breakpoint::trace(job.call); });
      const bool held = breakpoint.reach(child);
      if (held && is_folder_locked()) breakpoint.release();
      meanwhile();
      breakpoint.release();
      EXPECT_TRUE(child.succeeds());
      then();
    });
  }
};

TEST_F(EachSystemCall, ADeathBlocksNoRestart) {
  for_each_job([&](const Job& job, Breakpoint& breakpoint) {
    Child child([&] { Breakpoint::trace(job.call); });
    breakpoint.reach(child);
    child.kill();
    expect_restarts();
  });
}

TEST_F(EachSystemCall, RemoveCleansUpAfterADeath) {
  for_each_job([&](const Job& job, Breakpoint& breakpoint) {
    const Child child([&] { Breakpoint::trace(job.call); });
    breakpoint.reach(child);
  });
}

TEST_F(EachSystemCall, AFailureIsAnErrorThatLeaksNothing) {
  for_each_job([&](const Job& job, Breakpoint& breakpoint) {
    Child child([&] {
      attempt([&] { Breakpoint::trace(job.call); });
      EXPECT_EQ(descriptors(), descriptors_at_start);
      EXPECT_EQ(mappings(), 0U);
      expect_restarts();
    });
    if (breakpoint.reach(child)) breakpoint.fail_with(EIO);
    EXPECT_TRUE(child.succeeds()) << "system call " << breakpoint.system_call();
  });
}

TEST_F(EachSystemCall, AFailureThatLastsIsNoEndlessLoop) {
  SKIP_WITHOUT_SECCOMP();
  if (sanitized()) GTEST_SKIP() << "a sanitizer makes these calls too";
  for_each_job([&](const Job& job, Breakpoint& breakpoint) {
    Child scout([&] { Breakpoint::trace(job.call); });
    if (!breakpoint.reach(scout)) return;
    scout.kill();
    EXPECT_TRUE(in_child([&] {
      refuse({breakpoint.system_call()}, EIO);
      attempt(job.call);
    })) << "system call "
        << breakpoint.system_call();
  });
}

TEST_F(EachSystemCall, AFailureInTheLifeOfAnAnonymousRegionLeaksNothing) {
  for_each_system_call([&](Breakpoint& breakpoint) {
    Child child([&] {
      attempt([] { Breakpoint::trace([] { static_cast<void>(SharedRegion::anonymous(kSmall)); }); });
      EXPECT_EQ(descriptors(), descriptors_at_start);
      expect_works(SharedRegion::anonymous(kSmall));
    });
    if (breakpoint.reach(child)) breakpoint.fail_with(EIO);
    EXPECT_TRUE(child.succeeds()) << "system call " << breakpoint.system_call();
  });
}

TEST_F(EachSystemCall, TheDeathOfAJoinerThatWasListedIsAChangeOfMembership) {
  for_each_system_call([&](Breakpoint& breakpoint) {
    Child joiner([&] {
      poll_until([&] { return fs::exists(home / "go"); });
      Breakpoint::trace([&] { static_cast<void>(open()); });
    });
    const SharedRegion region = create(kSmall);  // After the fork, which would be a join.
    MembershipChanged changed = region.membership_changed();
    write_file(home / "go", "");
    breakpoint.reach(joiner);
    const bool listed = region.peers().size() == 2;
    joiner.kill();
    EXPECT_TRUE(changed.ready() || !listed);
    EXPECT_FALSE(region.membership_changed().ready());
    fs::remove(home / "go");
    expect_removes_all();
  });
}

TEST_F(EachSystemCall, AFailureInAWaitOrAForkDeclaresNobodyDead) {
  const SharedRegion region = create({.waiters = 3, .members = 3});
  const auto use = [&] {
    std::ignore =
        wait_any_for(1ms, region.creator().exited(), region.membership_changed(), region->ping.latch);
    EXPECT_TRUE(Child([] {}).succeeds());
    static_cast<void>(inspect(path));
  };
  for_each_system_call([&](Breakpoint& breakpoint) {
    Child child([&] {
      attempt([&] { Breakpoint::trace(use); });
      use();
      EXPECT_EQ(region.peers().size(), 2U);
    });
    if (breakpoint.reach(child)) breakpoint.fail_with(EIO);
    EXPECT_TRUE(child.succeeds()) << "system call " << breakpoint.system_call();
    EXPECT_TRUE(region.self().alive());
  });
}

TEST_F(EachSystemCall, AnOpenerFindsAWholeRegionOrNone) {
  for_each_system_call([&](Breakpoint& breakpoint) {
    Child creator([&] { Breakpoint::trace([&] { static_cast<void>(create(kFilled)); }); });
    if (breakpoint.reach(creator)) {
      EXPECT_TRUE(fs::exists(path) ? testing::AssertionResult(open()->plain == 42)
                                   : refuses(ENOENT, "does not exist", [&] { static_cast<void>(open()); }));
      breakpoint.release();
    }
    EXPECT_TRUE(creator.succeeds());
    expect_removes_all();
  });
}

TEST_F(EachSystemCall, ARemoverOvertakes) {
  overtake([&] { SharedRegion::remove(path); },
           [&] { EXPECT_EQ(fs::exists(path), fs::exists(folder)) << "half a Region is left"; });
}

TEST_F(EachSystemCall, AnOpenerOvertakes) {
  overtake([&] { EXPECT_EQ(open_or_create(kFilled)->plain, 42); },
           [&] { EXPECT_EQ(fs::exists(path), fs::exists(folder)) << "half a Region is left"; });
}

TEST_F(EachSystemCall, ARemoverAndACreatorOvertake) {
  overtake(
      [&] {
        SharedRegion::remove(path);
        EXPECT_EQ(open_or_create(kFilled)->plain, 42);
      },
      [&] { expect_restarts(); });
}

TEST_F(EachSystemCall, AMemberMakesAFifoUnderARemover) {
  for_each_system_call([&](Breakpoint& breakpoint) {
    const SharedRegion region = create(kSmall);
    Child remover([&] { Breakpoint::trace([&] { SharedRegion::remove(path); }); });
    if (breakpoint.reach(remover)) {
      if (fs::exists(folder)) expect_works(region);
      breakpoint.release();
    }
    EXPECT_TRUE(remover.succeeds());
    EXPECT_THAT(names_in(home), IsEmpty());
  });
}

TEST_F(Files, RacingCreatorsAgreeOnOneRegion) {
  for (int round = 0; round < 20; ++round) {
    const auto start = SharedRegion::anonymous(kSmall);
    std::vector<Child> racers;
    racers.reserve(4);
    for (int i = 0; i < 4; ++i) {
      racers.emplace_back([&] {
        std::ignore = start->ping.mark.wait(1);
        const SharedRegion region =
            open_or_create({.fill = [&](Shared&) { start->pong.send(Method::latch); }});
        region->ping.send(Method::notify_all);
        region->ping.await(Method::notify_all, 4);
      });
    }
    start->ping.mark.advance(1);
    for (Child& racer : racers) EXPECT_TRUE(racer.succeeds());
    EXPECT_FALSE(start->pong.has(2)) << "it was filled twice";
    expect_removes_all();
  }
}

TEST_F(Files, CreatorsOpenersAndRemoversRaceFreely) {
  const auto race = [&] {
    for (int i = 0; i < 200; ++i) {
      EXPECT_EQ(open_or_create(kFilled)->plain, 42);
      if (i % 2 == 0) SharedRegion::remove(path);
    }
  };
  Child first(race);
  Child second(race);
  {
    const Thread third(race);
    race();
  }
  EXPECT_TRUE(first.succeeds());
  EXPECT_TRUE(second.succeeds());
  expect_removes_all();
}

TEST_F(Files, ADeadCreatorsChildDoesNotKeepItsLock) {
  const auto stage = SharedRegion::anonymous(kSmall);
  const auto fork_and_hang = [&](Shared&) {
    if (::fork() != 0) sleep_for_ever();
    stage->pong.latch.set();
    std::ignore = stage->ping.latch.wait_for(kWatchdogLimit);
    ::_exit(0);
  };
  Child creator([&] { static_cast<void>(create({.fill = fork_and_hang})); });
  stage->pong.latch.wait();
  creator.kill();
  EXPECT_NO_THROW(static_cast<void>(create()));
  stage->ping.latch.set();
}

TEST_F(Files, AStoppedCreatorIsWaitedForTenSeconds) {
  if (!long_run()) GTEST_SKIP() << "only in the long run";
  const Child creator =
      sleeping_child([&] { static_cast<void>(create({.fill = [](Shared&) { sleep_for_ever(); }})); });
  EXPECT_TRUE(refuses(EBUSY, "ten seconds", [&] { static_cast<void>(open_or_create()); }));
}

bool is_gone(const fs::path& region) {
  return !fs::exists(region) && !fs::exists(region.string() + ".latchkey");
}

TEST_F(Files, AnAnonymousRegionGoesWithItsLastMember) {
  std::optional region = SharedRegion::anonymous(kFilled);
  const fs::path name = (*region).path();
  EXPECT_EQ(mode_of(name), 0600U);
  Child last([&] {
    wait_any(region->creator().exited());
    expect_works(*region);
    EXPECT_EQ(region->peers().size(), 1U);
    region.reset();
  });
  region.reset();
  EXPECT_TRUE(last.succeeds());
  EXPECT_TRUE(is_gone(name));
}

TEST_F(Files, AnAnonymousRegionStaysForAChildForkedAsTheOthersLeave) {
  SKIP_WITHOUT_TRACING();
  for_each_system_call([&](Breakpoint& breakpoint) {
    const SharedRegion stage = create(kSmall);
    std::optional region = SharedRegion::anonymous({.waiters = 8, .members = 4});
    const fs::path name = region->path();
    Child leaver([&] { Breakpoint::trace([&] { region.reset(); }); });
    Child dead = idle_child();  // The leaver's search for members stops at its slot to ask the kernel.
    Child forker([&] {
      stage->ping.latch.wait();
      Child heir([&] {
        std::ignore = stage->ping.mark.wait(1);
        EXPECT_TRUE(fs::exists(name));
        region.reset();
      });
      region.reset();
      stage->pong.latch.set();
      EXPECT_TRUE(heir.succeeds());
    });
    region.reset();  // Frees the first slot for the heir.
    dead.kill();
    breakpoint.reach(leaver);
    stage->ping.latch.set();
    stage->pong.latch.wait();
    breakpoint.release();
    EXPECT_TRUE(leaver.succeeds());
    stage->ping.mark.advance(1);
    EXPECT_TRUE(forker.succeeds());
    EXPECT_TRUE(is_gone(name));
    expect_removes_all();
  });
}

TEST_F(Files, TheNextCreatorRemovesADesertedAnonymousRegion) {
  const SharedRegion notes = create({.extra_bytes = 256});
  auto* name = reinterpret_cast<char*>(notes.extra().data());
  std::optional<SharedRegion> region;
  Child owner =
      idle_child([&] { region.emplace(SharedRegion::anonymous()).path().string().copy(name, 255); });
  static_cast<void>(SharedRegion::anonymous());
  EXPECT_TRUE(fs::exists(name));
  owner.kill();
  // Another program's creator may be at it just now.
  poll_until([&] {
    static_cast<void>(SharedRegion::anonymous());
    return is_gone(name);
  });
}

}  // namespace
}  // namespace latchkey::test
