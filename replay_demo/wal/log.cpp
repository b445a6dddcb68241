#include "wal/log.hpp"

#include <fcntl.h>

#include <algorithm>

#include "absl/strings/ascii.h"

namespace demo::wal {

std::string history_name(Timeline timeline) { return absl::StrFormat("%08X.history", timeline); }

std::size_t leading_digits(std::string_view name) {
  return std::ranges::find_if_not(name, absl::ascii_isxdigit) - name.begin();
}

std::filesystem::path locate(const std::filesystem::path& dir, const std::string& name) {
  const std::filesystem::path lower = dir / absl::AsciiStrToLower(name);
  return !exists(dir / name) && exists(lower) ? lower : dir / name;
}

const Era& Log::era_at(Lsn lsn) const {
  return *std::ranges::upper_bound(history.begin(), history.end() - 1, lsn, {}, &Era::end);
}

std::vector<SegmentFile> Log::files_at(Lsn lsn) const {
  const Lsn segment = segment_of(lsn);
  std::vector<SegmentFile> files;
  for (const Era& era : history) {
    if (era.end <= segment || segment_of(era.begin) > segment) continue;
    for (const char* suffix : {"", ".partial"}) {
      std::filesystem::path path =
          locate(dir, segment_name(era.timeline, segment, identity.segment_size) + suffix);
      if (!is_regular_file(path)) continue;
      files.push_back({std::move(path), era});
      break;
    }
  }
  return files;
}

std::string Log::file_name_at(Lsn lsn) const {
  const std::vector<SegmentFile> files = files_at(lsn);
  if (!files.empty() && lsn < files.back().era.end) return files.back().path.filename();
  const Lsn last_byte = segment_of(lsn) + identity.segment_size - 1;
  return segment_name(era_at(last_byte).timeline, lsn, identity.segment_size);
}

Bytes Files::read(Lsn from, Lsn limit) {
  if (const Lsn segment = log_.segment_of(from); segment != segment_) {
    const std::vector<SegmentFile> files = log_.files_at(segment);
    segment_ = segment;
    file_ = files.empty() ? SegmentFile{.path = {}, .era = {.end = 0}} : files.back();
    if (!files.empty())
      fd_ = Fd(check(::open(file_.path.c_str(), O_RDONLY | O_CLOEXEC), "open ", file_.path));
  }
  limit = std::min({limit, from - from % kPageSize + kWindow, segment_ + log_.identity.segment_size});

  Lsn at = from;
  for (const Lsn stored = std::min(limit, file_.era.end); at < stored;) {
    const auto offset = static_cast<off_t>(at - segment_);
    const ssize_t count = ::pread(fd_.get(), &buffer_[at - from], stored - at, offset);
    if (check(count, "read ", file_.path.native()) == 0) break;
    at += count;
  }
  std::fill_n(buffer_.get() + (at - from), limit - at, std::byte{0});
  return {buffer_.get(), limit - from};
}

}  // namespace demo::wal
