#include "wal/segment_writer.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "status.hpp"
#include "wal/folder.hpp"

namespace demo::wal {
namespace {

absl::Status system_failure(const char* action, const std::filesystem::path& path, int error = errno) {
  return absl::UnavailableError(
      absl::StrCat("cannot ", action, " ", path.string(), ": ", std::generic_category().message(error)));
}

}  // namespace

SegmentWriter::~SegmentWriter() {
  if (file_ >= 0) ::close(file_);
}

absl::Status SegmentWriter::prepare_folder() {
  std::error_code error;
  std::filesystem::create_directories(dir_, error);
  if (error) return system_failure("create", dir_, error.value());
  for (const auto& entry : std::filesystem::directory_iterator(dir_, error)) {
    if (leading_digits(entry.path().filename().native()) ==
        kSegmentDigits) {  // Also a .partial or compressed one.
      return absl::AlreadyExistsError(absl::StrCat(dir_.string(), " already holds a log (",
                                                   entry.path().filename().string(), "); name a new folder"));
    }
  }
  return error ? system_failure("list", dir_, error.value()) : sync_folder(dir_ / "..");
}

absl::Status SegmentWriter::write(Timeline timeline, Lsn lsn, Bytes bytes) {
  while (!bytes.empty()) {
    const Bytes piece = bytes.first(std::min(bytes.size(), segment_size_ - lsn % segment_size_));
    std::string name = segment_name(timeline, lsn, segment_size_);
    if (name == name_) {
      RETURN_IF_ERROR(write_in_segment(lsn, piece));
    } else {
      RETURN_IF_ERROR(sync());
      name_ = std::move(name);
      RETURN_IF_ERROR(start_segment(lsn, piece));
    }
    lsn += piece.size();
    bytes = bytes.subspan(piece.size());
  }
  return absl::OkStatus();
}

absl::Status SegmentWriter::sync() {
  if (durable_ && std::exchange(unsynced_, false) && ::fdatasync(file_) != 0) return failure("fdatasync");
  return absl::OkStatus();
}

absl::Status SegmentWriter::start_segment(Lsn lsn, Bytes bytes) {
  if (file_ >= 0 && ::close(std::exchange(file_, -1)) != 0) return system_failure("close a segment in", dir_);
  std::string draft = dir_ / "draft.XXXXXX";
  file_ = ::mkostemp(draft.data(), O_CLOEXEC);
  if (file_ < 0) return failure("create");
  absl::Cleanup drop_draft = [&] { ::unlink(draft.c_str()); };

  if (::ftruncate(file_, segment_size_) != 0) return failure("extend");
  RETURN_IF_ERROR(write_in_segment(lsn, bytes));
  RETURN_IF_ERROR(sync());
  // Neither call replaces a file. NFS has only the first, and FAT only the second.
  const std::string path = dir_ / name_;
  if (::link(draft.c_str(), path.c_str()) != 0 &&
      ((errno != EPERM && errno != EOPNOTSUPP) ||
       ::renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, path.c_str(), RENAME_NOREPLACE) != 0)) {
    return failure("create");
  }
  std::move(drop_draft).Invoke();
  return sync_folder(dir_);
}

absl::Status SegmentWriter::write_in_segment(Lsn lsn, Bytes bytes) {
  unsynced_ = true;
  for (auto offset = static_cast<off_t>(lsn % segment_size_); !bytes.empty();) {
    const ssize_t count = TEMP_FAILURE_RETRY(::pwrite(file_, bytes.data(), bytes.size(), offset));
    if (count < 0) return failure("write");
    offset += count;
    bytes = bytes.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status SegmentWriter::sync_folder(const std::filesystem::path& dir) const {
  if (!durable_) return absl::OkStatus();
  const Fd folder(::open(dir.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return folder && ::fsync(folder.get()) == 0 ? absl::OkStatus() : system_failure("fsync", dir);
}

absl::Status SegmentWriter::failure(const char* action) const {
  const int error = errno;
  return system_failure(action, dir_ / name_, error);
}

}  // namespace demo::wal
