// The roles together, as threads and as processes, with every way of waking.
#include "standby/standby.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <latchkey/latchkey.hpp>
#include <map>
#include <nlohmann/json.hpp>
#include <random>
#include <set>
#include <thread>

#include "log_builder.hpp"
#include "os/worker.hpp"
#include "standby/mirror.hpp"
#include "standby/page_table.hpp"
#include "standby/roles.hpp"
#include "support.hpp"
#include "support/watchdog.hpp"

namespace demo::test {
namespace {

using standby::Wakeup;
using testing::HasSubstr;

constexpr std::uint32_t kPages = 5000;

class StandbyTest : public testing::Test {
 protected:
  StandbyTest() {
    for (std::uint32_t i = 0; i < 20'000; ++i) {
      log.add_page_change(i * 7 % kPages);
      if (i == 999) log.add_restore_point("it's \"here\"");
      if (i == 5000) log.add_switch();
      if (i == 9000) log.add_filler(1'500'000);
    }
    log.write(dir.path());
  }

  TempDir dir;
  LogBuilder log;
};

class EveryWay : public StandbyTest, public testing::WithParamInterface<std::tuple<const char*, bool>> {
 protected:
  nlohmann::json replay_with(Arguments flags) {
    flags.push_back(std::string("--wakeup=") + std::get<0>(GetParam()));
    if (std::get<1>(GetParam())) flags.emplace_back("--processes");
    return replay(dir.path(), flags).json();
  }
};

TEST_P(EveryWay, EveryoneGetsEveryRecord) {
  const nlohmann::json report =
      replay_with({"--physical=2", "--logical=3", "--readers=2", "--max_senders=8"});
  EXPECT_EQ(report["records"], log.records.size());
  EXPECT_EQ(report["by_rmgr"], (nlohmann::json{{"XLOG", 3}, {"Generic", 20'000}}));
  EXPECT_EQ(report["pages"], kPages);
  EXPECT_EQ(report["end_lsn"], wal::format_lsn(log.end()));
  EXPECT_GE(report["reader_checks"], 2);
  std::set<int> pids;
  std::vector<std::string> kinds;
  for (const nlohmann::json& subscriber : report["subscribers"]) {
    EXPECT_EQ(subscriber["records"], log.records.size());
    EXPECT_EQ(subscriber["checksum"], report["checksum"]);
    pids.insert(subscriber["sender_pid"].get<int>());
    kinds.push_back(subscriber["kind"]);
  }
  EXPECT_THAT(kinds, testing::ElementsAre("physical", "physical", "logical", "logical", "logical"));
  EXPECT_EQ(pids.size(), std::get<1>(GetParam()) ? 5U : 1U);
}

TEST_P(EveryWay, EveryoneStopsAtTheRestorePoint) {
  const nlohmann::json report =
      replay_with({"--physical=1", "--logical=1", "--readers=1", "--until=it's \"here\""});
  EXPECT_EQ(report["records"], 1001);
  EXPECT_EQ(report["subscribers"][0]["records"], 1001);
  EXPECT_EQ(report["subscribers"][1]["records"], 1001);
}

INSTANTIATE_TEST_SUITE_P(Standby, EveryWay,
                         testing::Combine(testing::Values("watermark", "cv", "locked_cv", "scan", "none"),
                                          testing::Bool()),
                         [](const auto& info) {
                           return std::get<0>(info.param) +
                                  std::string(std::get<1>(info.param) ? "_processes" : "_threads");
                         });

class EveryWaking : public StandbyTest, public testing::WithParamInterface<std::tuple<Wakeup, bool>> {};

// The next record is flushed only once the last has arrived everywhere, so one lost wakeup hangs the test.
TEST_P(EveryWaking, LoneRecordWakesItsFollowers) {
  constexpr unsigned kLogical = 3;
  latchkey::Watermark primary;
  std::array<latchkey::Watermark, kLogical> arrived;
  std::jthread writer;
  standby::Options options;
  options.logical = options.max_senders = kLogical;
  options.readers = 1;
  std::tie(options.wakeup, options.processes) = GetParam();
  options.primary = &primary;
  options.on_arrival = [&](unsigned index, wal::Bytes) {
    arrived[index].advance(arrived[index].value() + 1);
  };
  options.on_started = [&] {
    writer = std::jthread([&] {
      for (std::size_t count = 1; count <= 1500; ++count) {
        primary.advance(log.records[count] - 13);  // A flush may end at any byte.
        primary.advance(log.records[count]);
        for (latchkey::Watermark& subscriber : arrived) EXPECT_TRUE(subscriber.wait(count));
      }
      primary.close();
    });
  };
  const absl::StatusOr<standby::Report> report = run_standby(*wal::Log::open(dir.path()), options);
  ASSERT_TRUE(report.ok()) << report.status();
  EXPECT_EQ(report->replay.tally.records, 1500U);
}

TEST_P(EveryWaking, TenThousandReadersEachCheckARecord) {
  latchkey::Watermark primary;
  standby::Options options;
  std::tie(options.wakeup, options.processes) = GetParam();
  options.readers = options.wakeup == Wakeup::kWatermark ? 10'000 : 100;
  options.primary = &primary;
  std::jthread writer;
  options.on_started = [&] {
    writer = std::jthread([&] {
      for (std::size_t count = 1; count <= 10; ++count) primary.advance(log.records[count]);
      primary.close();
    });
  };
  const absl::StatusOr<standby::Report> report = run_standby(*wal::Log::open(dir.path()), options);
  ASSERT_TRUE(report.ok()) << report.status();
  EXPECT_GE(report->replay.reader_checks, options.readers);
}

INSTANTIATE_TEST_SUITE_P(Standby, EveryWaking,
                         testing::Combine(testing::Values(Wakeup::kWatermark, Wakeup::kCv, Wakeup::kLockedCv,
                                                          Wakeup::kScan),
                                          testing::Bool()));

// Two logical subscribers. The first stops at its first record until the other has them all, and then calls
// meanwhile().
standby::Options with_slow_subscriber(std::size_t records, const std::function<void()>& meanwhile) {
  standby::Options options;
  options.logical = options.max_senders = 2;
  options.on_arrival = [=, other_has = std::make_shared<latchkey::Watermark>(), stopped = false](
                           unsigned index, wal::Bytes) mutable {
    if (index == 1) other_has->advance(other_has->value() + 1);
    if (index == 1 || std::exchange(stopped, true)) return;
    EXPECT_TRUE(other_has->wait(records));
    meanwhile();
  };
  return options;
}

TEST_F(StandbyTest, SlowSubscriberHoldsUpOnlyItsOwnSender) {
  const standby::Options options = with_slow_subscriber(log.records.size(), [] {});
  const absl::StatusOr<standby::Report> report = run_standby(*wal::Log::open(dir.path()), options);
  ASSERT_TRUE(report.ok()) << report.status();
  EXPECT_EQ(report->subscribers[0].tally.records, log.records.size());
}

TEST_F(StandbyTest, SubscriberThatGetsOtherRecordsFailsTheRun) {
  LogBuilder other;  // Sound, and alike in all but the pages.
  log = {};
  for (std::uint32_t i = 0; i < 100'000; ++i) {
    log.add_page_change(1);
    other.add_page_change(i < 99'999 ? 1 : 2);
  }
  const TempDir changing;
  log.write(changing.path());
  const standby::Options options = with_slow_subscriber(log.records.size(), [&] {
    other.write(changing.path(), log.end() - log.end() % LogBuilder::kSegment);
  });
  EXPECT_THAT(run_standby(*wal::Log::open(changing.path()), options).status().ToString(),
              HasSubstr("subscriber 0 got 100000 records with checksum"));
}

TEST(PageTable, AgreesWithAMap) {
  std::mt19937 random(1);
  const auto pick = [&] {  // Crowded at both ends of the range, and scattered enough to make the table grow.
    const auto below = [&](std::uint32_t bound) { return static_cast<std::uint32_t>(random() % bound); };
    return std::array{below(2), below(2), below(1U << below(24)) - 20};
  };
  const auto block = [](const std::array<std::uint32_t, 3>& key) {
    return wal::Block{{1, 2, key[0]}, key[1], key[2]};
  };
  standby::PageTable pages;
  std::map<std::array<std::uint32_t, 3>, Lsn> expected;
  for (Lsn lsn = 1; lsn < 40'000; ++lsn) {
    const auto noted = pick();
    pages.note(block(noted), expected[noted] = lsn);
    const auto asked = pick();
    ASSERT_EQ(pages.latest(block(asked)), expected.contains(asked) ? expected[asked] : 0);
  }
  EXPECT_EQ(pages.size(), expected.size());
}

TEST(PageTable, LackOfMemoryToGrowIsAnErrorAndNoCrash) {
  if (latchkey::test::sanitized()) GTEST_SKIP() << "a sanitizer needs terabytes of address space";
  Worker filler(Worker::Kind::kProcess, "filler", [] {
    standby::PageTable pages;
    for (std::uint32_t relation = 0; relation < 10'000'000; ++relation) {
      if (relation == 1 << 17) {  // The table is about to double.
        const std::string status = read_file("/proc/self/status");
        const rlim_t bytes = (std::stoul(status.substr(status.find("VmData:") + 7)) + 500) << 10;
        const rlimit limit = {bytes, bytes};
        ::setrlimit(RLIMIT_DATA, &limit);
      }
      pages.note({{1, 2, relation}}, 1);
    }
    return absl::OkStatus();
  });
  EXPECT_THAT(filler.join().ToString(), HasSubstr("out of memory"));
}

TEST_F(StandbyTest, LackOfDescriptorsNamesTheLimit) {
  if (latchkey::test::sanitized()) GTEST_SKIP() << "a sanitizer needs descriptors of its own";
  for (const char* mode : {"--processes=false", "--processes"}) {
    const Outcome outcome =
        run({"prlimit", "--nofile=64", replay_demo(), "replay", dir.path(), "--logical=300", mode});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr("`ulimit -n` allows 64"));
  }
}

TEST_F(StandbyTest, LackOfMemoryNamesTheLimit) {
  if (latchkey::test::sanitized()) GTEST_SKIP() << "a sanitizer needs terabytes of address space";
  const Outcome for_stacks = run(
      {"prlimit", "--as=204800000", "--stack=8388608", replay_demo(), "replay", dir.path(), "--logical=100"});
  EXPECT_EQ(for_stacks.status, 1);
  EXPECT_THAT(for_stacks.err, HasSubstr("`ulimit -v` allows 200000 KiB"));
  const Outcome for_a_record = run({"prlimit", "--data=204800000", replay_demo(), "generate", dir / "big",
                                    "--records=1", "--size=300000000"});
  EXPECT_EQ(for_a_record.status, 1);
  EXPECT_THAT(for_a_record.err, HasSubstr("`ulimit -d` allows 200000 KiB"));
}

TEST_F(StandbyTest, LackOfThreadsNamesTheLimit) {
  if (latchkey::test::sanitized()) GTEST_SKIP() << "a sanitizer needs threads of its own";
  // The limit does not bind root, and another user may not be able to reach the build folder.
  const Arguments as_user = ::getuid() == 0 ? Arguments{"setpriv", "--reuid=65534"} : Arguments{};
  fs::copy(replay_demo(), dir / "demo");
  run({"chmod", "-R", "a+rX", dir.path()}).output();
  const Outcome outcome =
      run(as_user + Arguments{"prlimit", "--nproc=20", dir / "demo", "replay", dir.path(), "--logical=100"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("`ulimit -u` allows this user 20"));
}

TEST_F(StandbyTest, SegmentRecycledBeforeTheReplayerGetsThereIsNotDamage) {
  for (const std::string& name : segments_in(dir.path())) {
    const wal::Log opened = *wal::Log::open(dir.path());
    fs::rename(dir / name, dir / "recycled");
    EXPECT_THAT(run_standby(opened, standby::Options{}).status().ToString(),
                HasSubstr("the server recycled or removed segment " + name));
    fs::rename(dir / "recycled", dir / name);
  }
}

TEST_F(StandbyTest, SegmentRecycledBeforeASenderGetsThereIsNotDamage) {
  const standby::Options options =
      with_slow_subscriber(log.records.size(), [&] { fs::remove(dir / log.name_at(log.end())); });
  EXPECT_THAT(run_standby(*wal::Log::open(dir.path()), options).status().ToString(),
              HasSubstr("the server recycled"));
}

TEST_F(StandbyTest, MirrorLeavesNoHoleForASegmentRecycledAfterItWasSent) {
  const wal::Log opened = *wal::Log::open(dir.path());
  standby::Mirror mirror(opened, dir / "mirror");
  ASSERT_TRUE(mirror.prepare().ok());
  fs::remove(dir / log.name_at(opened.start));
  EXPECT_THAT(mirror.write(opened.start, std::span(log.bytes).first(1000)).ToString(),
              HasSubstr("the server recycled"));
}

TEST_F(StandbyTest, ReaderNoticesAPageThatIsBehind) {
  const wal::Log opened = *wal::Log::open(dir.path());
  standby::Options options;
  options.readers = 3;
  const auto shared = std::make_unique<standby::Shared>();
  shared->flushed.advance(opened.end);
  shared->replayed.advance(opened.end);
  standby::PageTable pages;
  pages.note({LogBuilder::kRelation, 0, 0}, log.records[0]);
  std::uint64_t checks = 0;
  EXPECT_THAT(run_readers({opened, options, *shared, nullptr, {}}, pages, checks).ToString(),
              HasSubstr("did not see the record at " + wal::format_lsn(log.records[0])));
}

TEST_F(StandbyTest, MirrorCopiesTheLogAndOverwritesNone) {
  const TempDir parent;
  const Arguments flags = {"--physical=2", "--mirror", parent / "a copy"};
  replay(dir.path(), flags).output();
  EXPECT_THAT(replay(dir.path(), flags).err, HasSubstr("already holds a log"));
  ASSERT_EQ(segments_in(parent / "a copy"), segments_in(dir.path()));
  for (const std::string& name : segments_in(dir.path())) {
    EXPECT_TRUE(read_file(parent / "a copy" / name) == read_file(dir / name)) << name;
  }
}

TEST_F(StandbyTest, UnknownRestorePointIsAnError) {
  const Outcome outcome = replay(dir.path(), {"--until=it", "--logical=1"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("no restore point named 'it'"));
}

TEST_F(StandbyTest, TableAndHelpAreForPeople) {
  const Outcome table = run({replay_demo(), "replay", dir.path()});
  EXPECT_THAT(table.output(), testing::ContainsRegex("Generic +20000\n"));
  EXPECT_EQ(table.err, "");
  for (const Arguments& asking : {Arguments{"replay", "--help"}, {"-h"}, {"help"}})
    EXPECT_THAT(run(Arguments{replay_demo()} + asking).output(), HasSubstr("--until RESTORE_POINT"));
  EXPECT_EQ(run({replay_demo(), "--version"}).output(), "replay_demo " LATCHKEY_VERSION "\n");
}

TEST_F(StandbyTest, BadFlagsAreRefused) {
  const std::vector<std::pair<Arguments, std::string>> cases = {
      {{"--records=1"}, "not expected: --records"},
      {{"--logical=-1"}, "--logical must be a whole number"},
      {{"--logical"}, "--logical"},
      {{"--physical=1", "--mirror=", "--processes"}, "--mirror needs a value"},
      {{"--start=3000028"}, "--start must be an LSN"},
      {{"--start=FFFFFFFF/0"}, "--start must be an LSN"},
      {{"--logical=1000", "--physical=1"}, "at most 1000"},
      {{"--logical=4294967295", "--physical=2"}, "at most 1000"},
      {{"--readers=100001"}, "at most 100000"},
      {{"--logical=3", "--max_senders=2"}, "too few for 3"},
      {{"--wakeup=loud"}, "one of watermark, cv"},
      {{"--mirror=copy"}, "needs --physical"},
      {{"--liveness=pipe"}, "needs --processes"},
      {{"another"}, "not expected: another"}};
  for (const auto& [flags, message] : cases) {
    const Outcome outcome = replay(dir.path(), flags);
    EXPECT_EQ(outcome.status, 2) << message;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
}

}  // namespace
}  // namespace demo::test
