// Reading folders of WAL that are odd, cut off or damaged, through `replay_demo replay`.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>

#include "absl/strings/ascii.h"
#include "log_builder.hpp"
#include "support.hpp"
#include "wal/log.hpp"

namespace demo::test {
namespace {

using testing::HasSubstr;
using wal::kPageSize;

constexpr Lsn kStart = LogBuilder::kStart;
constexpr Lsn kSegment = LogBuilder::kSegment;

class LogTest : public testing::Test {
 protected:
  // Subscribers of both kinds must agree with the replayer on every log here.
  Outcome replay_all(const Arguments& flags = {}) {
    return replay(dir.path(), Arguments{"--physical=1", "--logical=1", "--readers=1"} + flags);
  }
  static std::string start_at(Lsn lsn) { return "--start=" + wal::format_lsn(lsn); }

  // The table must show what the JSON does.
  void expect_ending(const std::string& reason, const Arguments& unread, const Arguments& flags = {}) {
    const nlohmann::json report = replay_all(flags).json();
    EXPECT_EQ(report["end_reason"], reason);
    EXPECT_EQ(report["unread_segments"], unread);
    const std::string table = run(Arguments{replay_demo(), "replay", dir.path()} + flags).output();
    for (const std::string& word : unread + Arguments{reason, report["start_lsn"]})
      EXPECT_THAT(table, HasSubstr(word));
    EXPECT_THAT(table, testing::ContainsRegex("timeline +" + report["timeline"].dump()));
  }

  void expect_records(std::size_t count) { EXPECT_EQ(replay_all().json()["records"], count); }

  void expect_error(const Arguments& words, const Arguments& flags = {}) {
    expect_error(replay_all(flags), words);
  }
  static void expect_error(const Outcome& outcome, const Arguments& words) {
    EXPECT_EQ(outcome.status, 1);
    for (const std::string& word : words) EXPECT_THAT(outcome.err, HasSubstr(word));
  }

  void write_three_segments() {
    log.fill_to(kStart + 2 * kSegment + 5000);
    log.write(dir.path());
  }

  fs::path file(Lsn lsn) const { return dir / log.name_at(lsn); }
  std::size_t records_before(Lsn lsn) const {
    return std::ranges::lower_bound(log.records, lsn) - log.records.begin();
  }

  // Makes `log` a child of itself, which writes `more` bytes first.
  Lsn fork_timeline(Lsn more) {
    const Lsn fork = log.end();
    LogBuilder parent = log;
    parent.fill_to(fork + more);
    parent.write(dir.path(), fork - fork % kSegment);
    history += absl::StrFormat("%d\t%X/%X\tno reason\n\n", log.identity.newest_timeline++, fork >> 32,
                               fork & 0xFFFFFFFF);
    std::ofstream(dir / wal::history_name(log.identity.newest_timeline)) << history;
    return fork;
  }

  TempDir dir;
  LogBuilder log;
  std::string history = "\xEF\xBB\xBF# a comment, as Notepad saves it\r\n";
};

TEST(Crc, MatchesTheDefinitionAtEveryShortLength) {
  std::mt19937 random(1);
  Buffer bytes;
  for (std::uint32_t state = ~0U; bytes.size() < 600;) {
    ASSERT_EQ(wal::Crc().add(bytes).value(), ~state) << bytes.size();
    state ^= std::to_integer<std::uint32_t>(bytes.emplace_back(static_cast<std::byte>(random())));
    for (int bit = 0; bit < 8; ++bit) state = (state >> 1) ^ ((state & 1) * 0x82F63B78);
  }
}

TEST(Reader, FindsTheSameRecordsHoweverTheStreamIsCut) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    LogBuilder log;
    while (log.records.size() < 500) {
      random() % 200 == 0 ? log.add_switch() : log.add_filler(29 + random() % (1 << random() % 16));
    }
    wal::Reader reader(log.identity, kStart);
    std::vector<Lsn> found;
    for (Lsn at = kStart, end = 0; at < log.end(); at = end) {
      end = at + 8 + 8 * (random() % (1 << random() % 12));
      end = std::min(log.end(), end % kPageSize < sizeof(wal::LongPageHeader) ? end + 40 : end);
      const Buffer piece(&log.at(at), &log.at(end - 1) + 1);
      reader.feed(at, piece);
      while (const wal::Record* record = reader.next()) found.push_back(record->start);
    }
    ASSERT_EQ(found, log.records) << "seed " << seed;
  }
}

TEST_F(LogTest, SwitchThatEndsAtAPageEndLeadsToTheNextSegment) {
  // Its header ends with the page, straddles two, and ends with the segment.
  for (const Lsn start :
       {kStart + kPageSize - 24, kStart + kSegment + kPageSize - 8, kStart + 3 * kSegment - 24}) {
    log.fill_to(start);
    ASSERT_EQ(log.add_switch(), start);
  }
  log.add_page_change(1);
  log.write(dir.path());
  expect_records(log.records.size());
}

TEST_F(LogTest, SwitchMayBeTheLastRecord) {
  log.add_switch();
  log.write(dir.path());
  EXPECT_EQ(replay_all().json()["end_lsn"], wal::format_lsn(kStart + kSegment));
}

TEST_F(LogTest, FragmentLeftByACrashIsNeverApplied) {
  for (const Lsn written : {8, 4000}) {  // With and without its whole header.
    const Lsn next_segment = log.end() - log.end() % kSegment + kSegment;
    log.fill_to(next_segment - written);
    Buffer body = pack(wal::BlockHeader{}, LogBuilder::kRelation, 7, wal::kLongDataId, 9000);
    body.resize(body.size() + 9000);
    log.add(wal::Rmgr::kGeneric, 0, body);
    log.crash_at(next_segment);
    log.add_page_change(1);
  }
  log.write(dir.path());
  const nlohmann::json report = replay_all().json();
  EXPECT_EQ(report["records"], log.records.size());
  EXPECT_EQ(report["pages"], 1);
}

TEST_F(LogTest, FalseLengthDoesNotPassTheFirstRecordsOffAsAFragment) {
  log.patch(log.add_page_change(1), 30'000);
  log.add_filler(kPageSize);
  log.crash_at(kStart + kPageSize);
  log.add_page_change(2);
  log.add_page_change(3);
  log.write(dir.path());
  expect_error({"does not link"});
}

TEST_F(LogTest, FirstSegmentsMayHoldOnlyTheRestOfARecord) {
  log.add_filler(2 * kSegment + 100);
  log.add_page_change(1);
  log.write(dir.path(), kStart + kSegment);
  expect_records(1);
}

TEST_F(LogTest, OtherFilesAreIgnored) {
  write_three_segments();
  fs::copy(file(kStart), file(kStart + 3 * kSegment));  // Recycled.
  std::ofstream(file(kStart + 5 * kSegment)).put(0);    // The log cannot reach it.
  fs::create_directory(file(kStart + 6 * kSegment));
  fs::create_directory(dir / "archive_status");
  for (const std::string& name :
       {log.name_at(kStart) + ".00000028.backup", log.name_at(kStart - kSegment) + ".00000028.backup.gz",
        log.name_at(kStart) + ".gz", "._" + log.name_at(kStart), log.name_at(kStart) + ".partial",
        std::string("README"), std::string("\xff\n")}) {
    std::ofstream(dir / name) << "text";
  }
  expect_records(log.records.size());
}

TEST_F(LogTest, LastFileMayBePartialAndShort) {
  write_three_segments();
  const Lsn cut = log.records[log.records.size() - 3];
  fs::resize_file(file(cut), cut % kSegment + 13);
  fs::rename(file(cut), file(cut) += ".partial");
  expect_records(log.records.size() - 3);
}

TEST_F(LogTest, LastSegmentThatIsShortEmptyOrGarbledIsNamed) {
  for (const bool after_switch : {false, true}) {
    log = {};
    log.fill_to(kStart + 5000);
    if (after_switch) log.add_switch();
    log.fill_to(kStart + kSegment + 5 * kPageSize + 5000);
    const fs::path last = file(log.end());
    for (const Lsn size : {kSegment - 1, Lsn{2} * kPageSize, Lsn{13}, Lsn{0}}) {
      log.write(dir.path());
      fs::resize_file(last, size);
      expect_error({last.filename(), size == 0 ? "is empty" : "is cut short"});
    }
    for (const Lsn sound : {0U, 2 * kPageSize}) {
      LogBuilder garbled = log;
      std::generate(&garbled.at(kStart + kSegment + sound), garbled.bytes.data() + garbled.bytes.size(),
                    [random = std::mt19937(1)]() mutable { return static_cast<std::byte>(random()); });
      garbled.write(dir.path());
      expect_error({last.filename(), "other than WAL"});
    }
  }
}

TEST_F(LogTest, SegmentsWithEachOthersNamesAreNamed) {
  log.fill_to(kStart + 2 * kSegment + 3 * kPageSize + 5000);
  for (const Lsn earlier : {kStart, kStart + kSegment}) {
    log.write(dir.path());
    fs::rename(file(earlier), dir / "aside");
    fs::rename(file(earlier + kSegment), file(earlier));
    fs::rename(dir / "aside", file(earlier + kSegment));
    expect_error({log.name_at(earlier) + " has the wrong name", log.name_at(earlier + kSegment)});
  }
}

TEST_F(LogTest, ReportSaysWhereAndWhyReplayEnded) {
  log.add_restore_point("early");
  write_three_segments();
  const std::string second = log.name_at(kStart + kSegment);
  const std::string third = log.name_at(kStart + 2 * kSegment);
  EXPECT_EQ(replay_all().json()["start_lsn"], wal::format_lsn(log.records[0]));
  expect_ending("end_of_log", {});
  expect_ending("restore_point", {second, third}, {"--until=early"});

  log.at(log.records.back() + 30) ^= std::byte{1};
  log.write(dir.path());
  expect_ending("incomplete_record", {});

  for (const std::string& name : {second, third}) {
    fs::resize_file(dir / name, 0);
    fs::resize_file(dir / name, kSegment);
  }
  expect_ending("zeroed_segment", {second, third});
}

TEST_F(LogTest, StrayHistoryFileShowsInTheReport) {
  write_three_segments();
  std::ofstream(dir / "00000002.history") << "1\t" << wal::format_lsn(log.records[10]) << "\ta trial\n";
  expect_records(10);
  EXPECT_EQ(replay_all().json()["timeline"], 2);
  expect_ending("empty_timeline", {log.name_at(kStart + kSegment), log.name_at(kStart + 2 * kSegment)});
}

TEST_F(LogTest, StartIsAtTheFirstRecordFromThereOn) {
  log.fill_to(kStart + 5000);
  const Lsn long_one = log.add_filler(kSegment + 3 * kPageSize);
  log.add_page_change(1);
  const Lsn in_padding = log.add_switch() + 3 * kPageSize;
  log.fill_to(kStart + 2 * kSegment + 5000);
  log.write(dir.path());
  for (const Lsn start : {kStart, kStart + 3, log.records[3], log.records[3] + 1, long_one + 8,
                          kStart + kSegment, in_padding, log.records.back()}) {
    const TempDir mirror;
    const nlohmann::json report = replay_all({start_at(start), "--mirror", mirror.path()}).json();
    EXPECT_EQ(report["records"], log.records.size() - records_before(start));
    EXPECT_EQ(report["start_lsn"], wal::format_lsn(log.records[records_before(start)]));
    EXPECT_EQ(replay(mirror.path(), {"--start", report["start_lsn"]}).json()["checksum"], report["checksum"]);
  }
  EXPECT_EQ(replay_all({start_at(log.end())}).json()["records"], 0);
  fs::copy(file(kStart), file(kStart + 3 * kSegment));  // Recycled.
  for (const Lsn start :
       {log.end() + 8, kStart + 2 * kSegment + kPageSize, kStart + 3 * kSegment, 2 * kStart})
    expect_error({"ends before", "--start"}, {start_at(start)});
}

TEST_F(LogTest, StartSkipsWhateverIsWrongBeforeIt) {
  write_three_segments();
  const Lsn third = kStart + 2 * kSegment;
  fs::remove(file(kStart + kSegment));
  expect_error({"missing", start_at(third)});
  expect_error({"missing", start_at(third)}, {start_at(kStart + kSegment + 8)});
  std::ofstream(file(kStart + kSegment) += ".gz") << "\x1f\x8b";
  EXPECT_EQ(replay_all({start_at(third)}).json()["records"], log.records.size() - records_before(third));
  expect_ending("end_of_log", {log.name_at(kStart)}, {start_at(third)});

  log.patch(log.records.end()[-3], 0);  // On the same page.
  log.write(dir.path());
  EXPECT_EQ(replay_all({start_at(log.records.end()[-2])}).json()["records"], 2);
}

TEST_F(LogTest, SegmentsRecycledJustAfterTheListingAreNotAShorterLog) {
  log.fill_to(kStart + 2 * kSegment + 3 * kPageSize + 5000);
  for (const Lsn count : {1, 3}) {
    const TempDir live;
    log.write(live.path());
    fs::copy(live / log.name_at(kStart), live / log.name_at(kStart + 3 * kSegment));
    Process process(with_fault("listed") + Arguments{replay_demo(), "replay", live.path()});
    process.when_stopped([&] {
      for (Lsn at = kStart; at < kStart + count * kSegment; at += kSegment)
        fs::rename(live / log.name_at(at), live / log.name_at(at + 4 * kSegment));
    });
    expect_error(process.wait(), {"the server recycled", log.name_at(kStart)});
  }
}

TEST_F(LogTest, GapInARunningServersFolderMayBeItsCheckpoint) {
  log.fill_to(kStart + 2 * kSegment + 5000);
  log.write(dir / "pg_wal");
  fs::remove(dir / "pg_wal" / log.name_at(kStart + kSegment));
  std::ofstream(dir / "postmaster.pid") << 1;
  expect_error({log.name_at(kStart + kSegment), "server recycled"});
}

TEST_F(LogTest, PartialSegmentMayBeCompletedJustAfterTheListing) {
  write_three_segments();
  const fs::path last = file(log.end());
  // The second stands for a listing that missed the file as it was renamed.
  for (const fs::path& before : {fs::path(last) += ".partial", dir / "unseen"}) {
    fs::rename(last, before);
    Process process(with_fault("listed") + Arguments{replay_demo(), "replay", dir.path(), "--json"});
    process.when_stopped([&] { fs::rename(before, last); });
    EXPECT_EQ(process.wait().json()["records"], log.records.size());
  }
}

TEST_F(LogTest, PageImagesMayBeOfAnyTablePageSize) {
  const auto add_image = [&](wal::ImageHeader image) {
    Buffer body = pack(wal::BlockHeader{.fork_and_flags = wal::BlockHeader::kHasImage}, image,
                       LogBuilder::kRelation, 1);
    body.resize(body.size() + image.size);
    log.add(wal::Rmgr::kGeneric, 0, body);
  };
  for (const std::uint16_t size : {1024, 4096, 16384, 32768}) add_image({.size = size});
  add_image({.size = 8192, .hole_offset = 100, .flags = wal::ImageHeader::kHasHole});
  add_image({.size = 8192, .flags = 0x04});  // By pglz.
  log.write(dir.path());
  expect_records(6);
  add_image({.size = 12288});
  log.add_page_change(1);
  log.write(dir.path());
  expect_error({"malformed"});
}

TEST_F(LogTest, UnwrittenSegmentIsAnEmptyLog) {
  log.bytes.resize(1);
  log.write(dir.path());
  expect_records(0);
}

TEST_F(LogTest, InvalidOrUnfinishedLastRecordIsTheEnd) {
  log.add_page_change(1);
  const Lsn last = log.add_filler(kSegment + 100);
  log.at(last + 100) ^= std::byte{1};
  log.write(dir.path());
  expect_records(1);
  fs::remove(file(kStart + kSegment));
  expect_records(1);
}

TEST_F(LogTest, OldRecordsBehindAHalfWrittenPageAreNotDamage) {
  LogBuilder old;
  old.fill_to(kStart + 4000);
  log.add_switch();
  log.add_page_change(1);
  log.bytes.insert(log.bytes.end(), &old.at(log.end() - kSegment), old.bytes.data() + old.bytes.size());
  log.write(dir.path());
  expect_records(2);
}

TEST_F(LogTest, DamageBeforeAValidRecordIsNamed) {
  log.fill_to(kStart + kSegment + 2 * kPageSize + 5000);
  const LogBuilder sound = log;
  // In an earlier segment, on an earlier page, and on the very page of the last record.
  for (const Lsn record : {log.records[0], log.records.end()[-50], log.records.end()[-2]}) {
    for (const auto& [offset, value] :
         {std::pair{0, 0}, {0, 1000}, {0, 1'000'000'000}, {0, -1}, {8, 8}, {100, 0}}) {
      log = sound;
      log.patch(record + offset, value);
      log.write(dir.path());
      expect_error({log.name_at(record), wal::format_lsn(record)});
    }
  }
}

TEST_F(LogTest, ZeroedPagesAreDamageEvenAtTheStartOfTheLastSegment) {
  log.fill_to(kStart + kSegment + 3 * kPageSize + 5000);
  std::fill_n(&log.at(kStart + kSegment), 2 * kPageSize, std::byte{0});
  log.write(dir.path());
  expect_error({log.name_at(kStart + kSegment), wal::format_lsn(kStart + kSegment)});
  fs::remove(file(kStart));
  expect_error({log.name_at(kStart + kSegment), wal::format_lsn(kStart + kSegment)});
}

TEST_F(LogTest, MalformedBodyIsDamageDespiteItsCrc) {
  const wal::BlockHeader block;
  const wal::BlockHeader image = {.fork_and_flags = wal::BlockHeader::kHasImage};
  const wal::Relation relation;
  for (const Buffer& body :
       {pack(wal::kShortDataId, std::uint8_t{9}), pack(wal::kLongDataId, ~0U), pack(block),
        pack(block, relation, 1, block, relation, 2), pack(wal::BlockHeader{.id = 33}, relation, 1),
        pack(wal::BlockHeader{.fork_and_flags = wal::BlockHeader::kSameRelation}, 1),
        pack(image, wal::ImageHeader{}, relation, 1)}) {
    log = {};
    log.add(wal::Rmgr::kGeneric, 0, body);
    log.add_page_change(1);
    log.write(dir.path());
    expect_error({"malformed"});
  }
}

TEST_F(LogTest, MissingOrShortSegmentIsNamed) {
  write_three_segments();
  const Lsn second = kStart + kSegment;
  fs::resize_file(file(second), 3 * kPageSize + 12);
  expect_error({log.name_at(second), "short", wal::format_lsn(second + 3 * kPageSize + 12)});
  fs::remove(file(second));
  expect_error({log.name_at(second), "missing", wal::format_lsn(second)});
}

TEST_F(LogTest, SegmentMissingWithinTheLastRecordIsNamed) {
  log.add_filler(2 * kSegment);
  log.write(dir.path());
  fs::remove(file(kStart + kSegment));
  expect_error({log.name_at(kStart + kSegment), "missing"});
}

TEST_F(LogTest, RestorePointBeforeTheDamageIsReached) {
  log.add_restore_point("safe");
  write_three_segments();
  fs::remove(file(kStart + kSegment));
  EXPECT_EQ(replay(dir.path(), {"--until=safe"}).json()["records"], 1);
}

TEST_F(LogTest, ForeignFilesAreNamed) {
  write_three_segments();
  const Lsn last = kStart + 2 * kSegment;
  const auto expect_refused = [&](std::size_t offset, auto value, const std::string& why) {
    LogBuilder foreign = log;
    foreign.patch(last + offset, value);
    foreign.write(dir.path(), last);
    expect_error({log.name_at(last), why});
  };
  expect_refused(0, std::uint16_t{0xD10D}, "unsupported PostgreSQL version");
  expect_refused(0, wal::kMagic17, "another PostgreSQL version");
  expect_refused(offsetof(wal::LongPageHeader, system_id), 43, "another cluster");
  expect_refused(offsetof(wal::LongPageHeader, page_size), 4096, "pages of 4096 bytes");
}

TEST_F(LogTest, FolderWithoutALogIsExplained) {
  expect_error({"no WAL segments"});
  fs::create_directory(dir / "pg_wal");
  expect_error({"pg_wal holds no WAL segments"});
  EXPECT_THAT(replay(dir / "é\x1b[2J\xff\u009b").err, HasSubstr(R"(é\x1b[2J\xff\xc2\x9b: No such file)"));
}

TEST_F(LogTest, WhatIsNearlyAFolderOfSegmentsGetsAdvice) {
  const std::string segment = "000000010000000000000003";
  const std::string from_pgbackrest = segment + '-' + std::string(40, 'a');
  const std::vector<std::tuple<fs::path, fs::path, Arguments>> cases = {
      // The file, what is passed, and what the message says.
      {"archive/main/15-1/0000000100000000/" + from_pgbackrest + ".gz",
       "",
       {"15-1/0000000100000000", "archive-get"}},
      {from_pgbackrest, "", {from_pgbackrest, "archive-get"}},
      {"wals/0000000100000000/" + segment, "", {"wals/0000000100000000", "Barman", "pass that folder"}},
      {"copy/pg_wal/" + segment, "", {"copy/pg_wal does; pass that folder"}},
      {"pg_wal.tar.gz", "", {"pg_wal.tar.gz", "tar -xf"}},
      {"pg_wal.tar", "pg_wal.tar", {"tar -xf"}},
      {"wal/" + segment, "wal/" + segment, {"is one segment; pass its folder", "/wal,"}},
      {"notes", "notes", {"is a file; pass a folder"}},
      {"0000000100000000000000aB", "", {"mixed case"}}};
  for (const auto& [name, passed, words] : cases) {
    const TempDir top;
    fs::create_directories((top / name).parent_path());
    std::ofstream(top / name) << "text";
    expect_error(replay(top / passed), words);
  }
}

TEST_F(LogTest, DataDirectoryStandsForItsPgWal) {
  log.add_page_change(1);
  log.write(dir / "pg_wal");
  expect_records(1);
}

TEST_F(LogTest, NamesMayBeInLowerCase) {
  log.identity.newest_timeline = 9;
  write_three_segments();
  fork_timeline(1000);
  log.add_page_change(1);
  log.write(dir.path(), kStart + 2 * kSegment);
  for (const std::string& name :
       {log.name_at(log.end()), wal::history_name(10), wal::segment_name(9, kStart, kSegment)}) {
    fs::rename(dir / name, dir / absl::AsciiStrToLower(name));
  }
  const TempDir mirror;
  EXPECT_EQ(replay(dir.path(), {"--physical=1", "--mirror", mirror.path()}).json()["records"],
            log.records.size());
  EXPECT_EQ(replay(mirror.path()).json()["records"], log.records.size());
}

TEST_F(LogTest, LastSegmentThatCannotBeReadIsNotTakenForTheEnd) {
  write_three_segments();
  const fs::path last = file(log.end());
  fs::rename(last, dir / "elsewhere");
  fs::create_symlink("elsewhere", last);
  expect_records(log.records.size());
  fs::remove(dir / "elsewhere");
  expect_error({last, "link to a missing file"});
  fs::remove(last);
  for (const char* suffix : {"", ".gz", ".GZ", ".lz4.partial", ".partial.zst", "-0123abcd.bz2"}) {
    const std::string packed = last.string() + suffix;
    std::ofstream(packed) << "\x1f\x8b";
    expect_error({packed + " is compressed"});
    fs::remove(packed);
  }
}

TEST_F(LogTest, NewestTimelineIsFollowedAndMirrored) {
  log.fill_to(kStart + kSegment + 5000);
  log.write(dir.path());
  const Lsn first_fork = fork_timeline(2 * kSegment);
  log.add_page_change(1);
  fork_timeline(1000);  // Within the same page.
  log.add_page_change(2);
  log.add_filler(kSegment);
  log.write(dir.path(), kStart + kSegment);

  const TempDir mirror;
  const nlohmann::json report = replay(dir.path(), {"--physical=1", "--mirror", mirror.path()}).json();
  EXPECT_EQ(report["records"], log.records.size());
  EXPECT_EQ(report["subscribers"][0]["timeline"], 3);
  EXPECT_EQ(replay(mirror.path()).json()["checksum"], report["checksum"]);

  // With nothing of the newest timeline there yet, its parent counts only up to the fork.
  fs::remove(file(kStart + kSegment));
  fs::remove(file(kStart + 2 * kSegment));
  expect_records(records_before(first_fork) + 1);
}

TEST_F(LogTest, OldTimelinesSegmentsThatAPromotionRecycledAreIgnored) {
  log.fill_to(kStart + 5000);
  fork_timeline(3 * kSegment);
  log.add_page_change(1);
  log.write(dir.path());
  // One keeps its position, and one gets an earlier one.
  fs::rename(dir / wal::segment_name(1, kStart + kSegment, kSegment), file(kStart + kSegment));
  fs::rename(dir / wal::segment_name(1, kStart + 3 * kSegment, kSegment), file(kStart + 2 * kSegment));
  expect_records(log.records.size());
}

TEST_F(LogTest, SwitchPointsMayFall) {
  log.fill_to(kStart + 5000);
  const LogBuilder early = log;
  log.fill_to(kStart + 2 * kSegment + 5000);
  log.write(dir.path());
  fork_timeline(1000);
  log.add_page_change(1);
  log.write(dir.path(), kStart + 2 * kSegment);

  log = early;
  log.identity.newest_timeline = 3;
  std::ofstream(dir / "00000003.history") << history << "2\t" << wal::format_lsn(log.end()) << "\tearlier\n";
  log.add_page_change(2);
  log.add_filler(kSegment / 2);
  log.write(dir.path());
  const TempDir mirror;
  EXPECT_EQ(replay_all({"--mirror", mirror.path()}).json()["records"], log.records.size());
  EXPECT_EQ(replay(mirror.path()).json()["records"], log.records.size());
}

TEST_F(LogTest, MissingOrGarbledHistoryIsNamed) {
  log.add_page_change(1);
  const Lsn fork = fork_timeline(1000);
  log.add_page_change(2);
  log.write(dir.path());
  std::ofstream(dir / "00000002.history") << "1\tsoon\n";
  expect_error({"line 1", "00000002.history"});
  fs::resize_file(dir / "00000002.history", 0);
  expect_error({"00000002.history", "empty"});
  fs::remove(dir / "00000002.history");
  expect_error({"00000002.history"});
  fs::remove(dir / wal::segment_name(1, fork, kSegment));
  expect_records(2);  // One timeline needs no history.
}

}  // namespace
}  // namespace demo::test
