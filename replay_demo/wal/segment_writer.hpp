// Writes a stream of WAL into a new folder of segment files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/status.h"
#include "wal/format.hpp"

namespace demo::wal {

// A segment gets its name only once it has its full size and its first bytes, so a writer that is killed at
// any moment leaves a readable log. After an error, use the writer no more.
class SegmentWriter {
 public:
  // Only a durable writer's sync() does anything.
  SegmentWriter(std::filesystem::path dir, std::uint32_t segment_size, bool durable)
      : dir_(std::move(dir)), segment_size_(segment_size), durable_(durable) {}
  SegmentWriter(const SegmentWriter&) = delete;
  SegmentWriter& operator=(const SegmentWriter&) = delete;
  ~SegmentWriter();

  // Makes the folder if need be, and refuses one that holds a log.
  absl::Status prepare_folder();
  absl::Status write(Timeline timeline, Lsn lsn, Bytes bytes);
  absl::Status sync();

 private:
  absl::Status start_segment(Lsn lsn, Bytes bytes);
  absl::Status write_in_segment(Lsn lsn, Bytes bytes);
  absl::Status sync_folder(const std::filesystem::path& dir) const;
  absl::Status failure(const char* action) const;

  std::filesystem::path dir_;
  std::uint32_t segment_size_;
  bool durable_;
  int file_ = -1;
  std::string name_;
  bool unsynced_ = false;
};

}  // namespace demo::wal
