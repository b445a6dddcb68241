#include "wal/log.hpp"

#include <algorithm>

namespace demo::wal {

const Era& Log::era_at(Lsn lsn) const {
  return *std::ranges::upper_bound(history.begin(), history.end() - 1, lsn, {}, &Era::end);
}

std::vector<EraFile> Log::files_at(Lsn lsn) const {
  const Lsn segment = segment_of(lsn);
  std::vector<EraFile> files;
  for (const Era& era : history) {
    if (era.end <= segment || segment_of(era.begin) > segment) continue;
    if (auto file = SegmentFile::open(dir, segment_name(era.timeline, segment, identity.segment_size)))
      files.push_back({*std::move(file), era});
  }
  return files;
}

std::string Log::file_name_at(Lsn lsn) const {
  const std::vector<EraFile> files = files_at(lsn);
  if (!files.empty() && lsn < files.back().era.end) return files.back().path.filename();
  const Lsn last_byte = segment_of(lsn) + identity.segment_size - 1;
  return segment_name(era_at(last_byte).timeline, lsn, identity.segment_size);
}

// A server renames a segment before it writes over it, so one that still has its name was read unchanged.
absl::Status Log::check_not_recycled(Lsn lsn) const {
  for (const std::string& name : listed) {
    if (named_lsn(name, identity.segment_size) < segment_of(lsn) || SegmentFile::open(dir, name)) continue;
    return absl::UnavailableError(absl::StrFormat(
        "the server recycled or removed segment %s during the replay; run it again, or have the server keep "
        "its WAL with a replication slot or wal_keep_size",
        name));
  }
  return absl::OkStatus();
}

std::vector<std::string> Log::unread_segments(Lsn lsn) const {
  std::set<std::string> unread = listed;
  for (const auto& [segment, name] : segments) {
    if (segment < lsn) unread.erase(name);
  }
  return {unread.begin(), unread.end()};
}

Bytes Files::read(Lsn from, Lsn limit) {
  if (const Lsn segment = log_.segment_of(from); segment != segment_) {
    file_ = {{}, {.end = 0}};
    segment_ = segment;
    if (std::vector<EraFile> files = log_.files_at(segment); !files.empty()) file_ = std::move(files.back());
  }
  limit = std::min({limit, from - from % kPageSize + kWindow, segment_ + log_.identity.segment_size});

  Lsn at = from;
  for (const Lsn stored = std::min(limit, file_.era.end); at < stored;) {
    const auto offset = static_cast<off_t>(at - segment_);
    const ssize_t count = ::pread(file_.fd.get(), &buffer_[at - from], stored - at, offset);
    if (check(count, "read ", file_.path.native()) == 0) break;
    at += count;
  }
  std::fill_n(buffer_.get() + (at - from), limit - at, std::byte{0});
  return {buffer_.get(), limit - from};
}

const Record* Files::next(Reader& reader) {
  while (reader.fault() == Fault::kNone) {
    feed(reader, reader.position() - reader.position() % kPageSize + kPageSize);
    if (const Record* record = reader.next()) return record;
  }
  return nullptr;
}

}  // namespace demo::wal
