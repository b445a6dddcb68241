// Replays what a real server wrote, and compares with pg_waldump. $PGBIN picks the version.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "support.hpp"

namespace demo::test {
namespace {

using Counts = std::map<std::string, std::uint64_t>;

Arguments words_of(absl::string_view line) {
  return absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
}

// pg_waldump complains at the end of every log, so its exit status says nothing.
std::string waldump(const fs::path& dir, const Arguments& arguments) {
  return run(Arguments{postgres_program("pg_waldump"), "-p", dir} + arguments).out;
}

Arguments whole(const fs::path& dir) { return {segments_in(dir).front(), segments_in(dir).back()}; }

Counts waldump_counts(const fs::path& dir, const Arguments& range) {
  Counts counts;
  for (absl::string_view line : absl::StrSplit(waldump(dir, Arguments{"--stats"} + range), '\n')) {
    const Arguments words = words_of(line);
    if (words.size() > 2 && words[2].starts_with('(') && words[1] != "0" &&
        absl::ascii_isdigit(words[1][0])) {
      counts[words[0]] = std::stoull(words[1]);
    }
  }
  EXPECT_FALSE(counts.empty());
  return counts;
}

// Each reference reads "blkref #0: rel 1663/5/16384 fork main blk 7", and perhaps more.
std::size_t waldump_pages(const fs::path& dir) {
  std::set<std::string> pages;
  for (absl::string_view line : absl::StrSplit(waldump(dir, Arguments{"--bkp-details"} + whole(dir)), '\n')) {
    if (const Arguments words = words_of(line); words.size() >= 8 && words[0] == "blkref") {
      pages.insert(words[3] + ' ' + words[5] + ' ' + words[7]);
    }
  }
  return pages.size();
}

// A throwaway server that listens only on a Unix socket in its own folder.
class PostgresTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!fs::exists(postgres_program("initdb"))) GTEST_SKIP() << "no PostgreSQL; set PGBIN";
    if (::geteuid() == 0) run({"chown", "nobody", dir.path()}).output();
  }
  void TearDown() override {
    if (fs::exists(data / "postmaster.pid")) stop("immediate");
  }

  // The server refuses to run as root.
  Arguments as_owner(const Arguments& command) const {
    return (::geteuid() == 0 ? Arguments{"runuser", "-u", "nobody", "--"} : Arguments{}) +
           Arguments{"env", "-C", dir.path()} + command;
  }
  std::string pg(const std::string& program, const Arguments& arguments) const {
    return run(as_owner(Arguments{postgres_program(program)} + arguments)).output();
  }

  void create(int segment_mb, const std::string& settings) {
    pg("initdb", {"-D", data, "-U", "postgres", "-A", "trust", "--no-sync", "--locale=C",
                  "--wal-segsize=" + std::to_string(segment_mb)});
    std::ofstream(data / "postgresql.conf", std::ios::app)
        << "listen_addresses = ''\nunix_socket_directories = '" << dir.path().string() << "'\n"
        << "fsync = off\nautovacuum = off\nwal_level = logical\nmax_prepared_transactions = 1\n"
        << settings;
    start();
  }
  void start() { pg("pg_ctl", {"-D", data, "-w", "-l", dir / "server.log", "start"}); }
  void stop(const std::string& mode = "fast") { pg("pg_ctl", {"-D", data, "-w", "-m", mode, "stop"}); }

  // Returns what the statements print.
  std::string sql(const Arguments& statements) {
    Arguments arguments = connection + Arguments{"-XqAt", "-v", "ON_ERROR_STOP=1"};
    for (const std::string& statement : statements) arguments = arguments + Arguments{"-c", statement};
    return std::string(absl::StripAsciiWhitespace(pg("psql", arguments)));
  }

  void run_mixed_work() {
    sql({"CREATE TABLE t (id serial PRIMARY KEY, n int, a int[], p point)",
         "CREATE INDEX ON t USING hash (n)",
         "CREATE INDEX ON t USING gin (a)",
         "CREATE INDEX ON t USING gist (p)",
         "CREATE INDEX ON t USING spgist (p)",
         "CREATE INDEX ON t USING brin (n)",
         "INSERT INTO t (n, a, p) SELECT n, ARRAY[n], point(n, n) FROM generate_series(1, 3000) n",
         "CHECKPOINT",
         "BEGIN",
         "SAVEPOINT s",
         "DELETE FROM t",
         "ROLLBACK",
         "BEGIN",
         "INSERT INTO t (n) VALUES (7)",
         "PREPARE TRANSACTION 'p'",
         "COMMIT PREPARED 'p'",
         "SELECT pg_create_restore_point('middle')",
         "SELECT pg_switch_wal()",
         "SELECT pg_logical_emit_message(true, 'b', repeat('0', n)) FROM unnest(ARRAY[0,8192,2560000]) n",
         "SELECT pg_replication_origin_create('o')",
         "SELECT pg_replication_origin_session_setup('o')",
         "SET wal_compression = pglz",
         "CHECKPOINT",
         "UPDATE t SET n = n + 1 WHERE n % 3 = 0",
         "VACUUM t"});
  }

  static Counts replay_counts(const fs::path& wal, const Arguments& flags = {}) {
    return replay(wal, Arguments{"--physical=1", "--logical=1", "--readers=1"} + flags).json()["by_rmgr"];
  }

  TempDir dir;
  const fs::path data = dir / "data";
  const fs::path wal = data / "pg_wal";
  const Arguments connection = {"-h", dir.path(), "-U", "postgres"};
};

TEST_F(PostgresTest, MixedWorkFromEveryKindOfFolder) {
  const fs::path archive = dir / "archive";
  const fs::path streamed = dir / "streamed";
  run(as_owner({"mkdir", archive, streamed})).output();
  create(1, "archive_mode = on\narchive_command = 'cp %p ../archive/%f'\n");
  sql({"SELECT pg_create_physical_replication_slot('s', true)"});
  run_mixed_work();
  const std::string end = sql({"SELECT pg_current_wal_flush_lsn()"});
  sql({"CREATE TABLE later ()"});
  pg("pg_receivewal",
     connection + Arguments{"-D", streamed, "--slot=s", "--no-loop", "--no-sync", "-E", end});
  sql({"SELECT pg_drop_replication_slot('s')", "CHECKPOINT", "CREATE TABLE last ()"});
  stop();

  const Counts all = waldump_counts(archive, whole(archive));
  EXPECT_GE(all.size(), 15U);
  EXPECT_EQ(replay_counts(archive, {"--mirror", dir / "mirror"}), all);
  EXPECT_EQ(replay(archive).json()["pages"], waldump_pages(archive));
  EXPECT_TRUE(waldump(dir / "mirror", whole(archive)) == waldump(archive, whole(archive)));

  const Counts first_part = replay_counts(archive, {"--until=middle", "--mirror", dir / "part"});
  EXPECT_EQ(waldump_counts(dir / "part", whole(dir / "part")), first_part);
  EXPECT_THAT(waldump(dir / "part", whole(dir / "part")), testing::EndsWith("RESTORE_POINT middle\n"));

  // By now pg_wal is mostly recycled segments.
  EXPECT_GT(segments_in(wal).size(), 3U);
  EXPECT_EQ(replay_counts(wal), waldump_counts(wal, whole(wal)));

  // pg_waldump does not know .partial files.
  const Counts from_partial = replay_counts(streamed);
  const std::size_t complete = segments_in(streamed).size();
  for (const fs::directory_entry& entry : fs::directory_iterator(streamed)) {
    fs::rename(entry, fs::path(entry).replace_extension());
  }
  EXPECT_EQ(segments_in(streamed).size(), complete + 1);
  EXPECT_EQ(from_partial, waldump_counts(streamed, whole(streamed)));

  // An archive that has been trimmed starts wherever it happens to, mostly in mid-record.
  while (segments_in(archive).size() > 2) {
    fs::remove(archive / segments_in(archive).front());
    EXPECT_EQ(replay(archive).json()["by_rmgr"].get<Counts>(), waldump_counts(archive, whole(archive)));
  }
}

TEST_F(PostgresTest, RecordCutOffByACrashAndOverwritten) {
  create(1, "wal_keep_size = 1GB\n");
  sql({"SELECT pg_switch_wal()", "SELECT pg_logical_emit_message(true, 'lost', repeat('0', 1500000))"});
  const std::string second_half = sql({"SELECT pg_walfile_name(pg_current_wal_insert_lsn())"});
  stop("immediate");
  fs::remove(wal / second_half);
  EXPECT_FALSE(replay_counts(wal).contains("LogicalMessage"));

  start();
  sql({"SELECT pg_logical_emit_message(true, 'kept', 'x')"});
  stop();
  ASSERT_TRUE(absl::StrContains(waldump(wal, whole(wal)), "OVERWRITE_CONTRECORD"));
  const Counts counts = replay_counts(wal);
  EXPECT_EQ(counts, waldump_counts(wal, whole(wal)));
  EXPECT_EQ(counts.at("LogicalMessage"), 1U);
}

TEST_F(PostgresTest, PromotionIsFollowedPastTheOldPrimary) {
  create(16, "wal_keep_size = 1GB\n");
  stop();
  run(as_owner({"cp", "-a", data, dir / "standby"})).output();
  start();
  sql({"SELECT pg_logical_emit_message(true, 'abandoned', 'x')", "SELECT pg_switch_wal()",
       "CREATE TABLE a ()"});
  stop();
  const fs::path both = dir / "both";
  fs::rename(wal, both);
  fs::remove_all(data);

  fs::rename(dir / "standby", data);
  std::ofstream(data / "standby.signal").close();
  start();
  sql({"SELECT pg_promote()", "CREATE TABLE b ()", "SELECT pg_switch_wal()", "CREATE TABLE c ()"});
  stop();
  fs::copy(wal, both, fs::copy_options::recursive | fs::copy_options::skip_existing);

  const std::string fork = words_of(read_file(both / "00000002.history")).at(1);
  const Arguments before = {"-e", fork, segments_in(both).front()};
  const Arguments after = {"-t", "2", "-s", fork};
  Counts expected = waldump_counts(both, before);
  for (const auto& [rmgr, count] : waldump_counts(both, after)) expected[rmgr] += count;
  EXPECT_FALSE(expected.contains("LogicalMessage"));
  EXPECT_EQ(replay_counts(both, {"--mirror", dir / "mirror"}), expected);
  for (const Arguments& range : {before, after}) {
    EXPECT_EQ(waldump_counts(dir / "mirror", range), waldump_counts(both, range));
  }
}

TEST_F(PostgresTest, RunningServerIsReadWholeOrSaidToHaveRecycled) {
  create(1, "");
  const auto write_more = [&] { sql({"SELECT pg_logical_emit_message(true, 'm', repeat('0', 3000000))"}); };
  write_more();
  const std::string flushed = sql({"SELECT pg_current_wal_flush_lsn()"});
  EXPECT_EQ(sql({"SELECT '" + flushed + "'::pg_lsn <= '" + replay(data).json()["end_lsn"].get<std::string>() +
                 "'"}),
            "t");

  Process paused(with_fault("listed") + Arguments{replay_demo(), "replay", wal});
  paused.when_stopped([&] {
    write_more();
    sql({"CHECKPOINT"});
  });
  const Outcome outcome = paused.wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, testing::HasSubstr("the server recycled"));
}

TEST_F(PostgresTest, RecoveryToAnEarlierPointThanTheLastIsFollowed) {
  const fs::path archive = dir / "archive";
  run(as_owner({"mkdir", archive})).output();
  create(
      1,
      "archive_mode = on\narchive_command = 'cp %p ../archive/%f'\nrestore_command = 'cp ../archive/%f %p'\n"
      "hot_standby = off\nrecovery_target_action = promote\n");
  stop();
  run(as_owner({"cp", "-a", data, dir / "base"})).output();
  const auto emit = [](const std::string& prefix) {
    return "SELECT pg_logical_emit_message(true, '" + prefix + "', repeat('0', 1500000))";
  };
  start();
  sql({emit("kept"), "SELECT pg_create_restore_point('early')", emit("dropped"),
       "SELECT pg_create_restore_point('late')", emit("dropped")});
  stop();

  for (const std::string target : {"late", "early"}) {
    fs::remove_all(data);
    run(as_owner({"cp", "-a", dir / "base", data})).output();
    std::ofstream(data / "postgresql.conf", std::ios::app) << "recovery_target_name = " << target << '\n';
    std::ofstream(data / "recovery.signal").close();
    start();
    poll_until([&] { return run(Arguments{postgres_program("pg_isready")} + connection).status == 0; });
    sql({emit(target)});
    stop();
  }

  const Arguments history =
      words_of(absl::StrReplaceAll(read_file(archive / "00000003.history"), {{"\n", " "}}));
  const std::string fork = *(std::ranges::find(history, "2") + 1);
  const Arguments segments = segments_in(archive);
  const std::string forked = *std::ranges::lower_bound(segments, "00000003");
  Counts expected = waldump_counts(archive, {"-e", fork, segments.front(), "00000001" + forked.substr(8)});
  for (const auto& [rmgr, count] : waldump_counts(archive, {"-s", fork, forked, segments.back()}))
    expected[rmgr] += count;
  EXPECT_EQ(expected.at("LogicalMessage"), 2U);
  EXPECT_EQ(replay_counts(archive), expected);
}

}  // namespace
}  // namespace demo::test
