// A small cascading standby. It checks, notes and streams records; it does not rebuild a database.
//
//   receiver --flushed--> replayer --replayed--> logical senders --socket--> subscribers
//       |                     '------replayed--> readers: coroutines that check the page table
//       '-----flushed--> physical senders --socket--> subscribers
//
// Only positions pass along the arrows: each role reads the log's files for itself, so none holds up another.
#pragma once

#include <sys/types.h>

#include <array>
#include <bit>
#include <filesystem>
#include <functional>
#include <latchkey/watermark.hpp>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "wal/log.hpp"

namespace demo::standby {

using wal::Lsn;

inline constexpr unsigned kMaxSenders = 1000;
inline constexpr unsigned kMaxReaders = 100'000;

// How the replayer tells its followers of each record. The last three are baselines.
enum class Wakeup { kWatermark, kCv, kLockedCv, kScan, kNone };

// How a replayer process looks for its supervisor between records. All but the first are baselines.
enum class Liveness { kPeer, kPipe, kPipe32, kNone };

struct Options {
  unsigned physical = 0;
  unsigned logical = 0;
  unsigned max_senders = 0;  // At least physical + logical.
  unsigned readers = 0;
  Wakeup wakeup = Wakeup::kWatermark;
  bool processes = false;
  Liveness liveness = Liveness::kPeer;
  std::filesystem::path mirror;  // Empty for none.
  std::string until;             // A restore point's name; empty for the log's end.

  // For a log that is still being written: how far its files are final. The log ends when this is closed.
  latchkey::Watermark* primary = nullptr;
  // A descriptor that cancels the run by becoming readable.
  int interrupt = -1;

  // These are called in the caller's process.
  std::function<void()> on_started;               // Once all roles run, and so after the first forks.
  std::function<void(Lsn replayed)> on_progress;  // A few times a second.
  // By a logical subscriber's thread, with its index among all subscribers.
  std::function<void(unsigned subscriber, wal::Bytes record)> on_arrival;
};

// Sums up a run of records. Each CRC has been checked against its record, so it stands for the contents.
struct Tally {
  std::uint64_t records = 0;
  std::uint64_t checksum = 0;
  Lsn end = 0;

  void add(const wal::Record& record) {
    ++records;
    checksum = (std::rotl(checksum, 23) ^ record.header().crc) + record.end;
    end = record.end;
  }
  bool operator==(const Tally&) const = default;
};

struct ReplayReport {
  Tally tally;
  std::array<std::uint64_t, 256> by_rmgr = {};
  std::uint64_t pages = 0;
  std::uint64_t reader_checks = 0;
  bool reached_restore_point = false;
  double seconds = 0;
  double cpu_seconds = 0;
};

struct SubscriberReport {
  bool physical = false;
  pid_t sender_pid = 0;  // Of the last, if the sender was started again.
  unsigned restarts = 0;
  wal::Timeline timeline = 0;  // The last that a physical sender announced.
  Tally tally;
};

struct Report {
  ReplayReport replay;
  std::vector<SubscriberReport> subscribers;  // The physical ones first.
  double seconds = 0;
};

// Fails unless the log is sound, every subscriber got what was replayed, and every reader's check held.
absl::StatusOr<Report> run_standby(const wal::Log& log, const Options& options);

}  // namespace demo::standby
