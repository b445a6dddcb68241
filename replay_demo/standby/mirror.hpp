// A physical subscriber's copy of the log.
#pragma once

#include <filesystem>
#include <map>
#include <utility>

#include "absl/status/status.h"
#include "status.hpp"
#include "wal/log.hpp"
#include "wal/segment_writer.hpp"

namespace demo::standby {

class Mirror {
 public:
  Mirror(const wal::Log& log, std::filesystem::path dir) : log_(log), dir_(std::move(dir)) {}

  // Makes the folder if need be, and refuses one that holds a log.
  absl::Status prepare() {
    RETURN_IF_ERROR(wal::SegmentWriter(dir_, log_.identity.segment_size, kDurable).prepare_folder());
    // A stream may start in mid-segment, but a segment cannot be read without its beginning.
    wal::Files files(log_);
    for (wal::Lsn at = log_.segment_of(log_.start); at < log_.start;) {
      const wal::Bytes bytes = files.read(at, log_.start);
      RETURN_IF_ERROR(write(at, bytes));
      at += bytes.size();
    }
    return absl::OkStatus();
  }

  // Takes bytes of one segment. Where a timeline begins, that segment has a file on either side.
  absl::Status write(wal::Lsn at, wal::Bytes bytes) {
    const std::vector<wal::EraFile> files = log_.files_at(at);
    if (files.empty() || files.back().era.end < at + bytes.size())
      RETURN_IF_ERROR(log_.check_not_recycled(at));
    for (const wal::EraFile& file : files) {
      const wal::Era& era = file.era;
      if (at >= era.end) continue;
      const auto [writer, is_new] =
          writers_.try_emplace(era.timeline, dir_, log_.identity.segment_size, kDurable);
      if (is_new) {
        const std::string history = wal::history_name(era.timeline);
        if (const auto source = wal::locate(log_.dir, history); exists(source))
          copy_file(source, dir_ / history);
      }
      RETURN_IF_ERROR(writer->second.write(era.timeline, at,
                                           bytes.first(std::min<wal::Lsn>(bytes.size(), era.end - at))));
    }
    return absl::OkStatus();
  }

  absl::Status sync() {
    for (auto& [timeline, writer] : writers_) RETURN_IF_ERROR(writer.sync());
    return absl::OkStatus();
  }

 private:
  static constexpr bool kDurable = true;

  const wal::Log& log_;
  std::filesystem::path dir_;
  std::map<wal::Timeline, wal::SegmentWriter> writers_;
};

}  // namespace demo::standby
