// Killing each kind of process of `replay --processes`, and Ctrl-C.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <latchkey/latchkey.hpp>
#include <map>
#include <nlohmann/json.hpp>
#include <random>
#include <sstream>
#include <thread>

#include "log_builder.hpp"
#include "os/worker.hpp"
#include "standby/standby.hpp"
#include "support.hpp"

namespace demo::test {
namespace {

using standby::Wakeup;
using testing::HasSubstr;

// Waits until `parent` has a live child of this name, other than `not_this`.
pid_t find_child(pid_t parent, const std::string& name, pid_t not_this = 0) {
  pid_t child = 0;
  poll_until([&] {
    std::istringstream children(read_file(absl::StrFormat("/proc/%d/task/%d/children", parent, parent)));
    while (children >> child) {
      if (child != not_this && read_file(absl::StrFormat("/proc/%d/comm", child)) == name + '\n') return true;
    }
    return false;
  });
  return child;
}

char state_of(pid_t pid) {
  const std::string stat = read_file(absl::StrFormat("/proc/%d/stat", pid));
  return stat.at(stat.rfind(')') + 2);
}

// The one file that `pid` maps shared and writable. The kernel knows it by the name that it was built under,
// in its folder.
fs::path region_of(pid_t pid) {
  const std::string maps = read_file(absl::StrFormat("/proc/%d/maps", pid));
  const std::size_t name = maps.find('/', maps.find(" rw-s "));
  fs::path file = maps.substr(name, std::min(maps.find('\n', name), maps.find(".latchkey/", name)) - name);
  EXPECT_TRUE(fs::exists(file)) << file;
  return file;
}

class KillTest : public testing::Test {
 protected:
  // Orphans become this process's children, so it sees how they end and whether any is left.
  KillTest() {
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    while (log.records.size() < 30'000) {
      log.records.size() % 1000 == 999 ? log.add_filler(150'000)
                                       : log.add_page_change(log.records.size() % 100);
    }
    log.write(dir.path());
  }
  void TearDown() override {
    EXPECT_EQ(::waitpid(-1, nullptr, WNOHANG), -1) << "a process is left";
    ::prctl(PR_SET_CHILD_SUBREAPER, 0);
  }

  // Busy for many seconds: each of a million records takes a thousand locks, and sets the followers' latches.
  static Arguments long_replay(const Arguments& flags) {
    static const TempDir log_dir;
    if (fs::is_empty(log_dir.path()))
      run({replay_demo(), "generate", log_dir.path(), "--records=1000000", "--pages=10"}).output();
    Arguments arguments = {replay_demo(),        "replay",       log_dir.path(), "--wakeup=scan",
                           "--max_senders=1000", "--physical=1", "--logical=2",  "--readers=1"};
    arguments.insert(arguments.end(), flags.begin(), flags.end());
    return arguments;
  }

  static std::vector<pid_t> workers_of(pid_t supervisor) {
    return {find_child(supervisor, "replayer"), find_child(supervisor, "sender 1"),
            find_child(supervisor, "sender 2")};
  }

  // A replayer that got to the log's end would exit with 0.
  static void expect_orphans_to_exit(pid_t replayer) {
    int ending = 0;
    ASSERT_EQ(::waitpid(replayer, &ending, 0), replayer);
    EXPECT_TRUE(WIFEXITED(ending) && WEXITSTATUS(ending) == 1) << ending;
    while (::wait(&ending) > 0) EXPECT_TRUE(WIFEXITED(ending)) << ending;
  }

  TempDir dir;
  LogBuilder log;
};

class KillSenders : public KillTest, public testing::WithParamInterface<Wakeup> {};

TEST_P(KillSenders, SubscribersStillGetEveryRecordOnce) {
  constexpr unsigned kRounds = 10;
  latchkey::Watermark primary;
  std::jthread killer;
  const TempDir mirror;
  standby::Options options;
  options.physical = options.logical = options.readers = 1;
  options.max_senders = 2;
  options.processes = true;
  options.wakeup = GetParam();
  options.mirror = mirror.path();
  options.primary = &primary;
  options.on_started = [&] {
    killer = std::jthread([&] {
      std::mt19937 random(1);
      std::map<std::string, pid_t> senders = {{"sender 0", 0}, {"sender 1", 0}};
      for (unsigned round = 1; round <= kRounds; ++round) {
        for (auto& [name, pid] : senders) pid = find_child(::getpid(), name, pid);
        primary.advance(LogBuilder::kStart + log.bytes.size() * round / kRounds);
        std::this_thread::sleep_for(std::chrono::microseconds(random() % 500));  // To die at varied places.
        for (const auto& [name, pid] : senders) ::kill(pid, round % 2 == 0 ? SIGKILL : SIGTERM);
      }
      for (const auto& [name, pid] : senders) find_child(::getpid(), name, pid);
      primary.close();
    });
  };
  const absl::StatusOr<standby::Report> report = run_standby(*wal::Log::open(dir.path()), options);
  killer.join();
  ASSERT_TRUE(report.ok()) << report.status();
  for (const standby::SubscriberReport& subscriber : report->subscribers) {
    EXPECT_EQ(subscriber.restarts, kRounds);
    EXPECT_EQ(subscriber.tally.records, log.records.size());
  }
  EXPECT_EQ(replay(mirror.path()).json()["records"], log.records.size());
}

INSTANTIATE_TEST_SUITE_P(Standby, KillSenders,
                         testing::Values(Wakeup::kWatermark, Wakeup::kCv, Wakeup::kLockedCv, Wakeup::kScan));

TEST_F(KillTest, ReplayersDeathEndsTheRun) {
  Process supervisor(long_replay({"--processes"}));
  const pid_t replayer = workers_of(supervisor.pid())[0];
  const fs::path region = region_of(replayer);
  ::kill(replayer, SIGKILL);
  const Outcome outcome = supervisor.wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err,
              HasSubstr(absl::StrFormat("the replayer (process %d) was killed by signal 9", replayer)));
  EXPECT_FALSE(fs::exists(region));
}

TEST_F(KillTest, BusyWorkersLearnOfTheSupervisorsDeath) {
  Arguments arguments = long_replay({"--processes", ""});
  for (const std::string way : {"peer", "pipe", "pipe32"}) {
    arguments.back() = "--liveness=" + way;
    Process supervisor(arguments);
    const pid_t replayer = workers_of(supervisor.pid())[0];
    const fs::path region = region_of(replayer);
    poll_until([&] { return state_of(replayer) == 'R'; });
    ::kill(supervisor.pid(), SIGKILL);
    supervisor.wait();
    expect_orphans_to_exit(replayer);
    EXPECT_FALSE(fs::exists(region));
  }
  EXPECT_EQ(replay(dir.path(), {"--processes", "--logical=1"}).json()["records"], log.records.size());
}

TEST_F(KillTest, WorkersLearnOfADeathThatCameBeforeTheirWait) {
  Process supervisor(long_replay({"--processes"}));
  const std::vector<pid_t> workers = workers_of(supervisor.pid());
  for (const pid_t worker : workers) ::kill(worker, SIGSTOP);
  for (const pid_t worker : workers) poll_until([&] { return state_of(worker) == 'T'; });
  ::kill(supervisor.pid(), SIGKILL);
  supervisor.wait();
  for (const pid_t worker : workers) ::kill(worker, SIGCONT);
  expect_orphans_to_exit(workers[0]);
}

// One sender sleeps until there is WAL, and one until there is room on its socket.
TEST_F(KillTest, SleepingWorkersLearnOfTheSupervisorsDeath) {
  latchkey::Watermark primary;
  primary.advance(log.end());
  standby::Options options;
  options.logical = options.max_senders = 3;
  options.readers = 1;
  options.processes = true;
  options.primary = &primary;
  options.on_arrival = [](unsigned index, wal::Bytes) {
    if (index == 2) latchkey::Latch().wait();
  };
  Worker supervisor(Worker::Kind::kProcess, "supervisor",
                    [&] { return run_standby(*wal::Log::open(dir.path()), options).status(); });
  const std::vector<pid_t> workers = workers_of(supervisor.pid());
  int quiet_looks = 0;
  poll_until([&] {
    quiet_looks = std::ranges::count(workers, 'S', state_of) == std::ssize(workers) ? quiet_looks + 1 : 0;
    return quiet_looks == 20;
  });
  ::kill(supervisor.pid(), SIGKILL);
  EXPECT_TRUE(absl::IsAborted(supervisor.join()));
  expect_orphans_to_exit(workers[0]);
}

TEST_F(KillTest, CtrlCLeavesNothingOfProcesses) {
  Process supervisor(long_replay({"--processes"}));
  const fs::path region = region_of(workers_of(supervisor.pid())[0]);
  ::kill(-supervisor.pid(), SIGINT);
  const Outcome outcome = supervisor.wait();
  EXPECT_EQ(outcome.status, 130);
  EXPECT_THAT(outcome.err, HasSubstr("interrupted"));
  EXPECT_FALSE(fs::exists(region));
}

TEST_F(KillTest, CtrlCStopsThreadsAndLeavesAReadableMirror) {
  Process supervisor(long_replay({"--mirror", dir / "mirror"}));
  poll_until([&] { return fs::exists(dir / "mirror") && !segments_in(dir / "mirror").empty(); });
  ::kill(-supervisor.pid(), SIGINT);
  const Outcome outcome = supervisor.wait();
  EXPECT_EQ(outcome.status, 130);
  EXPECT_THAT(outcome.err, HasSubstr("interrupted"));
  EXPECT_GT(replay(dir / "mirror").json()["records"], 0);
}

TEST_F(KillTest, ThreeHundredSendersGetWhatThreadsGet) {
  LogBuilder small;
  while (small.records.size() < 2000) small.add_page_change(1);
  small.write(dir / "small");
  const nlohmann::json threads = replay(dir / "small", {"--physical=100", "--logical=200"}).json();
  const nlohmann::json processes =
      replay(dir / "small", {"--physical=100", "--logical=200", "--processes"}).json();
  EXPECT_EQ(processes["checksum"], threads["checksum"]);
  EXPECT_EQ(processes["subscribers"].size(), 300U);
}

}  // namespace
}  // namespace demo::test
