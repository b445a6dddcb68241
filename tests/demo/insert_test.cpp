// `generate` and `run`, as a user calls them. PostgreSQL's pg_waldump judges the logs.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <random>
#include <set>
#include <sstream>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "support.hpp"
#include "wal/log.hpp"

namespace demo::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

const std::string kEndless = "--records=100000000";

// A stamp is the first 8 bytes of a payload of `size`.
std::uint64_t stamp_of(const wal::Record& record, std::size_t size) {
  return wal::load<std::uint64_t>(record.bytes.last(size).data());
}

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  for (const auto& task : fs::directory_iterator(absl::StrCat("/proc/", parent, "/task"))) {
    std::istringstream list(read_file(task.path() / "children"));
    for (pid_t child = 0; list >> child;) children.push_back(child);
  }
  return children;
}

bool has_ended(pid_t pid) {
  const std::string stat = read_file(absl::StrCat("/proc/", pid, "/stat"));
  return stat.empty() || absl::StrContains(stat, ") Z ");
}

class Insert : public testing::Test {
 protected:
  Arguments command(const std::string& name, const Arguments& flags) const {
    return Arguments{replay_demo(), name, log_} + flags;
  }
  nlohmann::json generate(const Arguments& flags) const {
    return run(command("generate", flags + Arguments{"--json"})).json();
  }

  void wait_for_segments(std::size_t count) const {
    poll_until([&] { return fs::exists(log_) && segments_in(log_).size() >= count; });
  }

  // Expects pg_waldump to read the log up to `end`, and returns its counts by resource manager.
  std::map<std::string, std::uint64_t> waldump(const std::string& end) const {
    const std::vector<std::string> segments = segments_in(log_);
    const Outcome dump =
        run({postgres_program("pg_waldump"), "--stats", "-p", log_, segments.front(), segments.back()});
    EXPECT_THAT(dump.err,
                testing::MatchesRegex("[^\n]*invalid record length at [0-9A-F/]+: wanted 24, got 0\n"));
    EXPECT_EQ(replay(log_).json()["end_lsn"], end);
    std::map<std::string, std::uint64_t> counts;
    std::istringstream lines(dump.out);
    for (std::string line, name; std::getline(lines, line);) {
      if (std::uint64_t count = 0; std::istringstream(line) >> name >> count && count > 0)
        counts[name] = count;
    }
    return counts;
  }

  void for_each_record(const std::function<void(const wal::Record&)>& use) const {
    const absl::StatusOr<wal::Log> log = wal::Log::open(log_);
    ASSERT_TRUE(log.ok()) << log.status();
    wal::Files files(*log);
    wal::Reader reader(log->identity, log->start);
    while (reader.fault() == wal::Fault::kNone && reader.position() < log->end) {
      files.feed(reader, log->end);
      while (const wal::Record* record = reader.next()) use(*record);
    }
  }

  // The log must be one that `replay` takes, and hold each commit that was printed. Returns how many were.
  std::size_t expect_commits_in_log(const std::string& printed, std::size_t size) const {
    EXPECT_EQ(replay(log_).status, 0);
    std::set<std::string> numbers = {"fault"};
    for_each_record([&](const wal::Record& record) { numbers.insert(absl::StrCat(stamp_of(record, size))); });
    std::size_t count = 0;
    std::istringstream lines(printed);
    for (std::string line; std::getline(lines, line) && !lines.eof(); count += line != "fault") {
      EXPECT_TRUE(numbers.contains(line)) << "commit " << line << " is lost";
    }
    return count;
  }

  TempDir temp_;
  fs::path log_ = temp_ / "a log's folder";
};

struct Shape {
  unsigned clients;
  std::uint64_t records;
  std::size_t size;
  Arguments flags = {};
};

class Shapes : public Insert, public testing::WithParamInterface<std::tuple<Shape, std::string>> {};

INSTANTIATE_TEST_SUITE_P(
    Generate, Shapes,
    testing::Combine(testing::Values(Shape{1, 20'000, 0}, Shape{196, 100'000, 8}, Shape{7, 9'000, 131},
                                     Shape{4, 2'000, 230, {"--commit"}}, Shape{196, 600, 8192, {"--commit"}},
                                     Shape{32, 90, 65'536, {"--segment_mb=1"}}, Shape{196, 9, 1 << 20},
                                     Shape{2, 2, 40'000'000}),
                     testing::Values("lockfree", "locked")),
    [](const auto& info) {
      const Shape& shape = std::get<0>(info.param);
      return absl::StrCat(shape.clients, "_clients_", shape.size, "_bytes_", std::get<1>(info.param));
    });

TEST_P(Shapes, PostgresReadsEveryRecordAndEachClientsAreInOrder) {
  const auto& [shape, page_init] = GetParam();
  const nlohmann::json report =
      generate(shape.flags + Arguments{absl::StrCat("--clients=", shape.clients),
                                       absl::StrCat("--records=", shape.records),
                                       absl::StrCat("--size=", shape.size), "--page_init=" + page_init});
  EXPECT_EQ(report["records"], shape.records);
  EXPECT_EQ(waldump(report["end_lsn"])["LogicalMessage"], shape.records);
  if (shape.size < 8) return;

  std::vector<std::uint64_t> seen(shape.clients);
  for_each_record([&, &shape = shape](const wal::Record& record) {
    const std::uint64_t number = stamp_of(record, shape.size);
    ASSERT_EQ(number / shape.clients, seen[number % shape.clients]++);
  });
}

TEST_F(Insert, ALogMayEndWithItsPageOrItsSegment) {
  constexpr std::size_t kHeaders = 40 + 55;
  for (const std::size_t size : {8192 - kHeaders, (1 << 20) - kHeaders - 127 * 24}) {
    fs::remove_all(log_);
    const std::string end =
        generate({"--records=1", "--segment_mb=1", absl::StrCat("--size=", size)})["end_lsn"];
    EXPECT_THAT(end, testing::AnyOf("0/00102000", "0/00200000"));
    EXPECT_EQ(waldump(end)["LogicalMessage"], 1);
  }
}

TEST_F(Insert, NoRecordsMakeAnEmptyLog) {
  EXPECT_EQ(generate({"--records=0"})["records"], 0);
  EXPECT_EQ(replay(log_).json()["records"], 0);
}

TEST_F(Insert, SwitchesRestorePointsAndRedoPointsMixWithOtherInserts) {
  const nlohmann::json report =
      generate({"--clients=16", "--records=60000", "--size=8", "--pages=50", "--segment_mb=1",
                "--switch_every=6000", "--checkpoint_every=5", "--restore_point_every=1000"});
  auto counts = waldump(report["end_lsn"]);
  EXPECT_EQ(counts["Generic"], 60'000);
  EXPECT_EQ(counts["XLOG"], 10 + 12'000 + 60);
  EXPECT_EQ(replay(log_, {"--readers=1"}).json()["pages"], 50);
  EXPECT_EQ(replay(log_, {"--until=after_31000"}).status, 0);

  wal::Lsn redo = 0;
  for_each_record([&](const wal::Record& record) {
    if (record.is_xlog(wal::kXlogNoop)) redo = record.start;
    if (record.header().rmgr != wal::Rmgr::kGeneric) return;
    ASSERT_EQ(wal::load<wal::Lsn>(record.bytes.last(16).data()), redo) << "at " << record.start;
  });
}

TEST_F(Insert, ASwitchMayEndWithAPageOrStraddleTwoSegments) {
  constexpr std::size_t kFillsSegment = (1 << 20) - 40 - 55 - 127 * 24;
  for (const std::size_t size : {std::size_t{8192 - 40 - 55 - 24}, kFillsSegment - 24, kFillsSegment - 8}) {
    fs::remove_all(log_);
    const auto report =
        generate({"--records=2", "--segment_mb=1", "--switch_every=1", absl::StrCat("--size=", size)});
    EXPECT_EQ(waldump(report["end_lsn"])["Total"], 4);
  }
}

TEST_F(Insert, OneFlushServesManyCommits) {
  // The shim makes each fdatasync slow, as it is on a disk, wherever the test's folder is.
  const Arguments flags = {"--clients=64", "--records=640", "--commit", "--json"};
  EXPECT_LT(run(with_fault("slow") + command("generate", flags)).json()["flushes"], 320);
}

TEST_F(Insert, NeverOverwritesALog) {
  generate({"--records=10"});
  const std::string before = read_file(log_ / segments_in(log_).front());
  for (const char* name : {"generate", "run"}) {
    const Outcome again = run(command(name, {"--segment_mb=1"}));
    EXPECT_EQ(again.status, 1);
    EXPECT_THAT(again.err, HasSubstr("already holds a log"));
  }
  EXPECT_TRUE(read_file(log_ / segments_in(log_).front()) == before);
}

TEST_F(Insert, SegmentsAreNamedWithOrWithoutHardLinks) {
  for (const char* file_system : {"nfs", "fat"}) {
    fs::remove_all(log_);
    run(with_fault(file_system) + command("generate", {"--records=3", "--size=1000000", "--segment_mb=1"}))
        .output();
    EXPECT_EQ(replay(log_).json()["records"], 3);
    EXPECT_EQ(std::distance(fs::directory_iterator(log_), {}), 3) << "a draft is left";
  }
}

TEST_F(Insert, FlagsTakeEitherFormAndTheLastCounts) {
  EXPECT_EQ(generate({"--records=5", "--records", "010", "--commit=false"})["records"], 10);
  EXPECT_EQ(run({"env", "-C", temp_.path(), replay_demo(), "generate", "--json", "--records", "2", "run"})
                .json()["records"],
            2);
  EXPECT_EQ(replay(temp_ / "run").json()["records"], 2);
}

TEST_F(Insert, BadFlagsAreNamedAndCreateNothing) {
  const std::vector<std::pair<Arguments, std::string>> cases = {
      {{"--size=1069547466", "--records=1"}, "1020 MiB"},
      {{"--size=4294967296", "--records=1"}, "1020 MiB"},
      {{"--size=1000000"}, "254 GiB"},
      {{"--clients=0"}, "--clients"},
      {{"--clients=501"}, "--clients"},
      {{"--records=-1"}, "--records"},
      {{"--segment_mb=3"}, "--segment_mb"},
      {{"--page_init=other"}, "--page_init"},
      {{"--print_commits"}, "needs --commit"},
      {{"--rate=nan"}, "--rate"}};
  for (const auto& [flags, cause] : cases) {
    const Outcome outcome = run(command("run", flags));
    EXPECT_EQ(outcome.status, 2) << flags[0];
    EXPECT_THAT(outcome.err, HasSubstr(cause));
    EXPECT_FALSE(fs::exists(log_));
  }
}

TEST_F(Insert, CtrlCEndsTheLogCleanly) {
  Process process(
      command("generate", {kEndless, "--clients=8", "--size=2000", "--commit", "--segment_mb=1"}));
  wait_for_segments(2);
  ::kill(-process.pid(), SIGINT);
  const Outcome outcome = process.wait();
  EXPECT_EQ(outcome.status, 130);
  const std::string end = replay(log_).json()["end_lsn"];
  EXPECT_THAT(outcome.err,
              HasSubstr(absl::StrCat(" ", waldump(end)["Total"], " records and ends at LSN ", end)));
}

TEST_F(Insert, AKillAtAnyMomentLosesNoAcknowledgedCommit) {
  std::mt19937 random(1);
  std::size_t acknowledged = 0;
  for (const std::size_t size : {8, 8, 3000, 3000, 70'000, 70'000, 1'500'000, 1'500'000}) {
    fs::remove_all(log_);
    Process process(command("generate", {"--records=100000", "--clients=12", absl::StrCat("--size=", size),
                                         "--commit", "--print_commits", "--segment_mb=1"}));
    wait_for_segments(size == 3000 ? 2 : 1);
    std::this_thread::sleep_for(1us * (random() % 30'000));
    ::kill(process.pid(), SIGKILL);
    acknowledged += expect_commits_in_log(process.wait().out, size);
  }
  EXPECT_GT(acknowledged, 0);
}

TEST_F(Insert, AFullDiskStopsEveryClient) {
  for (const char* name : {"generate", "run"}) {
    fs::remove_all(log_);
    const Outcome outcome =
        run(with_fault("full 1048576") + command(name, {"--records=1000", "--clients=40", "--size=3000000"}));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, testing::ContainsRegex("cannot write .*0001: No space left on device"));
    EXPECT_EQ(replay(log_).status, 0);
  }
}

TEST_F(Insert, AFailedSyncIsNotRetriedAndAcknowledgesNothingMore) {
  const Arguments flags = {kEndless, "--size=8", "--commit", "--print_commits"};
  const Outcome one = run(with_fault("sync 9") + command("generate", flags));
  EXPECT_THAT(one.out, testing::EndsWith("\nfault\n"));

  // With many, each may still print a commit that was durable before.
  fs::remove_all(log_);
  const Outcome many = run(with_fault("sync 9") + command("generate", flags + Arguments{"--clients=20"}));
  EXPECT_EQ(many.status, 1);
  EXPECT_THAT(many.err, testing::ContainsRegex("cannot fdatasync .*0001: Input/output error"));
  EXPECT_LE(expect_commits_in_log(many.out, 8), 8 * 20);
}

class Pipeline : public Insert, public testing::WithParamInterface<bool> {
 protected:
  Arguments live(const Arguments& flags) const {
    return command("run", flags + Arguments{"--json", GetParam() ? "--processes" : "--processes=false"});
  }
};

INSTANTIATE_TEST_SUITE_P(Run, Pipeline, testing::Bool(),
                         [](const auto& info) { return info.param ? "processes" : "threads"; });

TEST_P(Pipeline, EverySubscriberGetsEveryRecord) {
  for (const Arguments& flags : {Arguments{"--size=3000", "--commit", "--wakeup=cv"},
                                 Arguments{"--size=2500", "--page_init=locked", "--switch_every=700"}}) {
    fs::remove_all(log_);
    const auto report =
        run(live(flags + Arguments{"--records=2100", "--clients=9", "--pages=20", "--segment_mb=1",
                                   "--physical=1", "--logical=2", "--readers=2"}))
            .json();
    EXPECT_EQ(report["by_rmgr"]["Generic"], 2100);
    EXPECT_EQ(waldump(report["end_lsn"])["Total"], report["records"]);
    ASSERT_EQ(report["subscribers"].size(), 3);
    for (const auto& subscriber : report["subscribers"]) EXPECT_EQ(subscriber["records"], report["records"]);
    EXPECT_GE(report["reader_checks"], 2);
    EXPECT_GT(report["latency_us"]["median"], 0);
    EXPECT_GE(report["latency_us"]["p99"], report["latency_us"]["median"]);
  }
}

TEST_P(Pipeline, TheRateIsNotExceeded) {
  EXPECT_GE(run(live({"--records=21", "--clients=3", "--rate=100"})).json()["primary"]["seconds"], 0.2);
}

TEST_P(Pipeline, AStandbyThatStopsEarlyStopsTheClients) {
  const auto report = run(live({kEndless, "--restore_point_every=500", "--until=after_500"})).json();
  EXPECT_EQ(report["records"], 501);
}

// The second record is not due for days, so nothing but the first can push the first through.
TEST_P(Pipeline, ALoneRecordArrivesAndThenAllIsAsleep) {
  Process process(
      live({"--rate=0.000001", "--physical=1", "--logical=1", "--mirror=" + (temp_ / "mirror").string()}));
  poll_until([&] {
    const Outcome mirrored = replay(temp_ / "mirror");
    return mirrored.status == 0 && mirrored.json()["records"] == 1;
  });

  std::vector<pid_t> all = children_of(process.pid());
  all.push_back(process.pid());
  const auto cpu_time = [&] {
    std::chrono::nanoseconds total{};
    for (const pid_t pid : all) {
      clockid_t clock = 0;
      timespec used = {};
      EXPECT_TRUE(::clock_getcpuclockid(pid, &clock) == 0 && ::clock_gettime(clock, &used) == 0);
      total += 1s * used.tv_sec + 1ns * used.tv_nsec;
    }
    return total;
  };
  poll_until([&] {
    const auto before = cpu_time();
    std::this_thread::sleep_for(300ms);
    return cpu_time() - before < 1ms;
  });
  ::kill(-process.pid(), SIGINT);
  EXPECT_EQ(process.wait().status, 130);
  for (const pid_t pid : all) EXPECT_TRUE(has_ended(pid));
}

TEST_F(Insert, TheSupervisorsDeathEndsAWaitForAPageInMidRecord) {
  // The flusher hangs early in a record that is larger than the ring, so its client must wait for a page.
  Process process(with_fault("stall 1048576") +
                  command("run", {"--processes", "--clients=3", "--records=9", "--size=9000000"}));
  poll_until([&] { return std::ifstream(log_ / "000000010000000000000001").seekg(1'000'000).get() == 'a'; });
  const std::vector<pid_t> children = children_of(process.pid());
  ASSERT_EQ(children.size(), 5);  // With the replayer and a sender.
  ::kill(process.pid(), SIGKILL);
  poll_until([&] { return std::ranges::all_of(children, has_ended); });
  EXPECT_EQ(replay(log_, {"--processes"}).json()["records"], 0);
}

TEST_F(Insert, AClientsDeathEndsTheRunWithAnError) {
  // Records of ten times the ring's size keep a lone client in mid-record nearly all the time.
  Process process(
      command("run", {"--processes", "--clients=1", "--records=1000", "--size=40000000", "--segment_mb=1"}));
  wait_for_segments(2);
  const std::vector<pid_t> children = children_of(process.pid());
  const auto client = std::ranges::find(
      children, "client 0\n", [](pid_t pid) { return read_file(absl::StrCat("/proc/", pid, "/comm")); });
  ASSERT_NE(client, children.end());
  ::kill(*client, SIGKILL);
  const Outcome outcome = process.wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, testing::ContainsRegex("client 0 .* was killed by signal 9.*whole up to LSN"));
  EXPECT_TRUE(std::ranges::all_of(children, has_ended));
  EXPECT_EQ(replay(log_).status, 0);
}

}  // namespace
}  // namespace demo::test
