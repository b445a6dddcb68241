// The files of a folder of WAL, and what their names say.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "os/fd.hpp"
#include "wal/format.hpp"

namespace demo::wal {

// A segment's name is three fields of 8 digits: timeline, upper half of the LSN, segment within that.
inline constexpr std::size_t kSegmentDigits = 24;

// How many hexadecimal digits a file's name opens with.
std::size_t leading_digits(std::string_view name);
Timeline named_timeline(const std::string& name);
Lsn named_lsn(const std::string& name, std::uint32_t segment_size);
std::string history_name(Timeline timeline);

// `dir / name`, in lower case if a copy has left the file so.
std::filesystem::path locate(const std::filesystem::path& dir, const std::string& name);

struct SegmentFile {
  // The segment whose digits `name` opens with: the complete file, or else the .partial one.
  static std::optional<SegmentFile> open(const std::filesystem::path& dir, const std::string& name);

  // Its first bytes, and zeros for those that it lacks.
  LongPageHeader header() const;

  std::filesystem::path path;
  Fd fd;
  std::uint64_t size = 0;
};

struct Listing {
  // Fails if `dir` holds no segments, and then says what it does hold.
  static absl::StatusOr<Listing> of(const std::filesystem::path& dir);

  std::filesystem::path dir;  // For a data directory, its pg_wal.
  std::set<std::string> segments;
  // Segments that cannot be read as they are. To ignore one would make the log seem to end before it.
  std::map<std::string, absl::Status> unusable;
  Timeline newest_timeline = 0;
};

template <class... Args>
absl::Status unreadable(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::FailedPreconditionError(absl::StrFormat(format, args...));
}

inline absl::Status compressed(const std::filesystem::path& path) {
  return unreadable("%s is compressed; decompress the segments first", path.string());
}

}  // namespace demo::wal
