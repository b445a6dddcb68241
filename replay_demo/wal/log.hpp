// A folder of WAL as one log: which files make it up, where it starts and where it ends.
#pragma once

#include <filesystem>
#include <limits>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "os/fd.hpp"
#include "wal/format.hpp"
#include "wal/reader.hpp"

namespace demo::wal {

inline constexpr Lsn kEndless = std::numeric_limits<Lsn>::max();

// The part of the log that one timeline holds.
struct Era {
  Timeline timeline = 1;
  Lsn begin = 0;
  Lsn end = kEndless;
};

struct SegmentFile {
  std::filesystem::path path;
  Era era;
};

struct Log {
  // Takes a data directory, its pg_wal, an archive or pg_receivewal's folder, and follows the newest
  // timeline.
  static absl::StatusOr<Log> open(const std::filesystem::path& dir);

  Lsn segment_of(Lsn lsn) const { return lsn - lsn % identity.segment_size; }
  const Era& era_at(Lsn lsn) const;
  // The files of the segment that holds `lsn`, oldest first. Where a timeline begins, its file repeats what
  // came before, so the last is the one to read.
  std::vector<SegmentFile> files_at(Lsn lsn) const;
  std::string file_name_at(Lsn lsn) const;

  std::filesystem::path dir;
  Identity identity;
  std::vector<Era> history;
  Lsn start = 0;

  // As open() found them. A reader that stops before last_record has met damage, and not the log's end.
  Lsn end = 0;
  Lsn last_record = 0;
  // The error to give a reader that gets to `end`, if a missing or short file cuts the log off there.
  absl::Status gap;
};

std::string history_name(Timeline timeline);
// How many hexadecimal digits a file's name opens with: 24 for a segment, 8 for a history.
std::size_t leading_digits(std::string_view name);
// `dir / name`, in lower case if a copy has left the file so.
std::filesystem::path locate(const std::filesystem::path& dir, const std::string& name);

// One reader's window on a log's files.
class Files {
 public:
  explicit Files(const Log& log) : log_(log) {}

  // Some of the bytes from `from` up to `limit`: all, or up to a page's end. They last until the next call.
  // What no file holds reads as zeros, like a part of the log that was never written.
  Bytes read(Lsn from, Lsn limit);

  void feed(Reader& reader, Lsn limit) { reader.feed(reader.position(), read(reader.position(), limit)); }

 private:
  // Few system calls, and the bytes are still in the processor's cache when they are checked.
  static constexpr std::size_t kWindow = 16 * kPageSize;

  const Log& log_;
  Lsn segment_ = kEndless;
  SegmentFile file_;
  Fd fd_;
  std::unique_ptr<std::byte[]> buffer_ = std::make_unique_for_overwrite<std::byte[]>(kWindow);
};

}  // namespace demo::wal
