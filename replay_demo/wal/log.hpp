// A folder of WAL as one log: which files make it up, where it starts and where it ends.
#pragma once

#include <limits>
#include <memory>
#include <vector>

#include "wal/folder.hpp"
#include "wal/reader.hpp"

namespace demo::wal {

inline constexpr Lsn kEndless = std::numeric_limits<Lsn>::max();
// This bound keeps all arithmetic on positions from wrapping around.
inline constexpr Lsn kMaxLsn = kEndless / 2;

// The part of the log that one timeline holds. It holds none if a later one forked off before its `begin`.
struct Era {
  Timeline timeline = 1;
  Lsn begin = 0;
  Lsn end = kEndless;
};

struct EraFile : SegmentFile {
  Era era;
};

// What follows a log's last record.
enum class Ending { kEndOfLog, kIncompleteRecord, kZeroedSegment, kEmptyTimeline };

struct Log {
  // Takes a data directory, its pg_wal, an archive or pg_receivewal's folder, and follows the newest
  // timeline. With `from`, the log starts at the first record from there on, and older segments do not
  // matter.
  static absl::StatusOr<Log> open(const std::filesystem::path& dir, std::optional<Lsn> from = std::nullopt);

  Lsn segment_of(Lsn lsn) const { return lsn - lsn % identity.segment_size; }
  const Era& era_at(Lsn lsn) const;
  // The files of the segment that holds `lsn`, oldest first. Where a timeline begins, its file repeats what
  // came before, so the last is the one to read.
  std::vector<EraFile> files_at(Lsn lsn) const;
  std::string file_name_at(Lsn lsn) const;

  // Fails if a listed segment from `lsn` on has gone. Ask before blaming the log for what was read there.
  absl::Status check_not_recycled(Lsn lsn) const;
  // The listed segments that a reader leaves out if it goes from `start` up to `lsn`.
  std::vector<std::string> unread_segments(Lsn lsn) const;

  std::filesystem::path dir;
  Identity identity;
  std::vector<Era> history;

  // All of these are as open() found them.
  std::set<std::string> listed;
  std::map<Lsn, std::string> segments;  // The file to read for each.
  Lsn start = 0;
  Lsn first_record = 0;
  Lsn last_record = 0;  // A reader that stops before this has met damage, and not the log's end.
  Lsn end = 0;
  Lsn written_end = 0;  // Of the last segment that has a page of this log.
  Ending ending = Ending::kEndOfLog;
  // The error to give a reader that gets to `end`, if a missing or unsound file cuts the log off there.
  absl::Status gap;
};

// One reader's window on a log's files.
class Files {
 public:
  explicit Files(const Log& log) : log_(log) {}

  // Some of the bytes from `from` up to `limit`: all, or up to a page's end. They last until the next call.
  // What no file holds reads as zeros, like a part of the log that was never written.
  Bytes read(Lsn from, Lsn limit);

  void feed(Reader& reader, Lsn limit) { reader.feed(reader.position(), read(reader.position(), limit)); }
  // The reader's next record, or null at a fault.
  const Record* next(Reader& reader);

 private:
  // Few system calls, and the bytes are still in the processor's cache when they are checked.
  static constexpr std::size_t kWindow = 16 * kPageSize;

  const Log& log_;
  Lsn segment_ = kEndless;
  EraFile file_;
  std::unique_ptr<std::byte[]> buffer_ = std::make_unique_for_overwrite<std::byte[]>(kWindow);
};

}  // namespace demo::wal
