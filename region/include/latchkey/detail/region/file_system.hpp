// The calls on files that a Region needs, with their errors as values.
#pragma once

#include <latchkey/detail/os/descriptor.hpp>
#include <latchkey/detail/region/result.hpp>

#include <dirent.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace latchkey::detail {

// With these flags an open follows no link, does not block on a FIFO and acquires no terminal.
inline constexpr int kOpenSafely = O_NOFOLLOW | O_NONBLOCK | O_NOCTTY;

// systemd-tmpfiles does not age a file that has the sticky bit, and so keeps its folder too.
inline constexpr mode_t kSpareFromCleaners = S_ISVTX;

struct OpenFile {
  Descriptor fd;
  struct stat status;  // As it was just after the open.
};

// Takes the result of an open, with its errno. `failure` is the Error's text.
inline Result<OpenFile> with_status(Descriptor fd, std::string_view failure) noexcept {
  struct stat status{};
  if (!fd || ::fstat(fd.get(), &status) != 0) return Error(errno, failure);
  return OpenFile{std::move(fd), status};
}

inline bool is_same_file(const struct stat& a, const struct stat& b) noexcept {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

// Whether the name that led to `file` now leads to another file or to none.
inline bool has_lost_name(const struct stat& file, int folder, const char* name) noexcept {
  struct stat named{};
  return ::fstatat(folder, name, &named, AT_SYMLINK_NOFOLLOW) == 0 ? !is_same_file(file, named)
                                                                   : errno == ENOENT;
}

// Whether its last name has been deleted.
inline bool is_unlinked(int fd) noexcept {
  struct stat status{};
  return ::fstat(fd, &status) == 0 && status.st_nlink == 0;
}

// Whether its file system keeps nothing over a reboot.
inline Result<bool> is_in_memory(int fd) noexcept {
  struct statfs system{};
  if (::fstatfs(fd, &system) != 0) return Error(errno, "is on a file system that cannot be examined");
  return system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC;
}

// A sandbox may kill a process for calling fchown at all, so it is called only for a change.
inline bool set_group(const OpenFile& file, gid_t group) noexcept {
  return file.status.st_gid == group || ::fchown(file.fd.get(), static_cast<uid_t>(-1), group) == 0;
}

inline bool set_owner(const OpenFile& file, uid_t owner) noexcept {
  return file.status.st_uid == owner || ::fchown(file.fd.get(), owner, static_cast<gid_t>(-1)) == 0;
}

// Reserves every page now, so that a full disk is an error here and not a SIGBUS later.
inline Error reserve_pages(int file, std::size_t size) noexcept {
  constexpr std::size_t kBlock = 4096;
  // A signal may undo all of a call's work, so under a fast timer only a short call ever succeeds.
  for (std::size_t done = 0, blocks = size / kBlock; done < size;) {
    const std::size_t step = std::min(blocks * kBlock, size - done);
    const int error = ::posix_fallocate(file, static_cast<off_t>(done), static_cast<off_t>(step));
    if (error == 0) {
      done += step;
    } else if (error == EINTR) {
      blocks -= blocks / 2;
    } else {
      return {error, "cannot be given ", size, " bytes"};
    }
  }
  return {};
}

// Calls visit(const char*) with each name in the folder at `path`, seen from `base`. It does not allocate.
template <class Visit>
Error for_each_name(int base, const char* path, Visit visit) {
  const Descriptor folder = Descriptor::open(base, path, O_RDONLY | O_DIRECTORY);
  if (!folder) return {errno, "cannot have its folder listed"};
  alignas(dirent64) std::array<char, 4096> entries{};
  for (;;) {
    const long size = ::syscall(SYS_getdents64, folder.get(), entries.data(), entries.size());
    if (size == 0) return {};
    if (size < 0) return {errno, "cannot have its folder listed"};
    for (const char* entry = entries.data(); entry < entries.data() + size;) {
      const char* name = entry + offsetof(dirent64, d_name);
      if (const std::string_view text = name; text != "." && text != "..") visit(name);
      unsigned short length = 0;
      std::memcpy(&length, entry + offsetof(dirent64, d_reclen), sizeof length);
      entry += length;
    }
  }
}

}  // namespace latchkey::detail
