// Creating, opening and removing a Region, whatever its type.
//
// A Region is built under another name and renamed when it is whole. So nobody ever opens half of one, and a
// creator that dies leaves only a file that the next one deletes.
#pragma once

#include <latchkey/detail/region/folder_lock.hpp>
#include <latchkey/detail/region/open_regions.hpp>

#include <functional>

namespace latchkey::detail {

struct RegionRequest {
  std::size_t waiters;
  std::size_t members;
  std::size_t extra_bytes;
  mode_t mode;
  DataType data;
  std::function<void(const RegionMapping&)> construct;
};

// Reserves every page now, so that a full disk is an error here and not a SIGBUS later.
inline void reserve_pages(int file, std::size_t size, const std::string& path) {
  // A signal may undo all of a call's work, so under a fast timer only a short call ever succeeds.
  for (std::size_t done = 0, pages = size / RegionOffsets::kPage; done < size;) {
    const std::size_t step = std::min(pages * RegionOffsets::kPage, size - done);
    const int error = ::posix_fallocate(file, static_cast<off_t>(done), static_cast<off_t>(step));
    if (error == 0) {
      done += step;
    } else if (error == EINTR) {
      pages -= pages / 2;
    } else {
      refuse_region(error, path, "cannot be given " + std::to_string(size) + " bytes");
    }
  }
}

// The kernel forgets locks at a reboot, and the file's pages may each be of a different age.
inline bool outlived_reboot(int file, const RegionHeader& header) {
  const BootId boot = current_boot();
  return header.boot != BootId{} && boot != BootId{} && header.boot != boot && !has_living_member(file);
}

// Whether a creator may put a new Region in this file's place.
inline bool holds_nothing(int file, const std::string& path) {
  if (status_of(file).st_size == 0) return true;
  RegionHeader header;
  return !attempt([&] { header = read_header(file, path); }) && outlived_reboot(file, header);
}

inline void require_type(const RegionHeader& header, DataType type, const std::string& path) {
  const auto require = [&path](std::string_view what, std::uint64_t found, std::uint64_t expected) {
    if (found == expected) return;
    refuse_region(EPROTO, path,
                  "holds a type whose " + std::string(what) + " is " + std::to_string(found) +
                      ", and this program's is " + std::to_string(expected));
  };
  require("size", header.data.size, type.size);
  require("alignment", header.data.alignment, type.alignment);
  require("kRegionVersion", header.data.version, type.version);
}

// Checks all that can be checked without changing anything.
inline RegionHeader require_usable(int file, const std::string& path, DataType type,
                                   std::size_t least_extra) {
  const RegionHeader header = read_header(file, path);
  require_type(header, type, path);
  if (header.extra_size < least_extra) {
    refuse_region(EPROTO, path, "has only " + std::to_string(header.extra_size) + " extra bytes");
  }
  if (outlived_reboot(file, header)) refuse_region(ESTALE, path, "is from before a reboot; create it again");
  return header;
}

// Returns null if the Region was removed meanwhile.
inline std::shared_ptr<Membership> join_existing(Descriptor file, const std::string& path, DataType type,
                                                 std::size_t least_extra = 0) {
  const RegionHeader header = require_usable(file.get(), path, type, least_extra);
  const struct stat status = status_of(file.get());
  if (status.st_blocks * 512 < status.st_size && !has_living_member(file.get())) {  // A sparse copy.
    reserve_pages(file.get(), RegionOffsets(header).end, path);
  }
  const auto folder = std::make_shared<RegionFolder>(path);
  auto membership =
      std::make_shared<Membership>(OpenRegions::of_this_module(), folder, std::move(file), header);
  if (!membership->mapping().plausible())
    refuse_region(EBADMSG, path, "is damaged: its tables are out of range");

  // A copy of the file has no folder yet. It is made under the lock, so that no remover misses it.
  std::optional<FolderLock> lock;
  const bool made = !folder->try_open() && lock.emplace(*folder).make_and_take(status.st_mode);
  const std::exception_ptr failure = attempt([&] {
    if (made && !has_lost_name(status, path)) folder->match(status);
    folder->require_owner(status.st_uid);
    membership->member_table().mark_dead_if_copy();
    membership->member_table().require_members_folder();
    membership->list().join(membership, [&] { return folder->open_file(); });
  });
  if (!failure) return membership;
  const bool removed = has_lost_name(status, path) || folder->is_removed();
  if (made) folder->discard_unfinished();
  if (!removed) std::rethrow_exception(failure);
  return nullptr;
}

inline std::shared_ptr<Membership> open_region(const std::string& path, DataType type) {
  for (;;) {
    Descriptor file = open_region_file(path, O_RDWR);
    if (!file) refuse_region(ENOENT, path, "does not exist");
    if (auto membership = join_existing(std::move(file), path, type)) return membership;
  }
}

inline RegionHeader header_for(const RegionRequest& request, const std::string& path) {
  RegionHeader header{.members = request.members,
                      .waiters = request.waiters,
                      .data = request.data,
                      .extra_size = request.extra_bytes,
                      .instance = random_bits(),
                      .boot = current_boot()};
  if (!header.within_limits()) {
    refuse_region(EINVAL, path,
                  "must have 1 to 4,096 members, 1 to 262,144 waiters, and under 256 GiB extra");
  }
  if ((request.mode & 0600) != 0600 || (request.mode & ~0666U) != 0) {
    refuse_region(EINVAL, path, "must have a mode from 0600 to 0666");
  }
  header.checksum = header.sum();
  return header;
}

// The caller holds the folder's lock.
inline std::shared_ptr<Membership> build_region(const std::shared_ptr<RegionFolder>& folder,
                                                const RegionHeader& header, const RegionRequest& request) {
  std::shared_ptr<Membership> membership;
  OnExit undo([&] {
    if (membership) membership->list().leave(*membership);
    folder->discard_unfinished();
  });
  folder->remove_file();
  folder->admit(request.mode);
  folder->clear();
  Descriptor file = folder->open_here(RegionFolder::kUnfinished, O_RDWR | O_CREAT | O_EXCL);
  if (!file || ::fchmod(file.get(), request.mode) != 0)
    refuse_region(errno, folder->path(), "cannot be created");
  reserve_pages(file.get(), RegionOffsets(header).end, folder->path());
  // On a disk, the header must be there after a crash, to show that the rest is stale.
  if (checked(::pwrite(file.get(), &header, sizeof header, 0), "cannot write a region's header") !=
      sizeof header) {
    refuse(EIO, "cannot write all of a region's header");
  }
  checked(::fdatasync(file.get()), "cannot write a region's header");

  membership = std::make_shared<Membership>(OpenRegions::of_this_module(), folder, std::move(file), header);
  membership->list().join(membership, [&] { return folder->open_here(RegionFolder::kUnfinished, O_RDWR); });
  membership->mapping().control().creator.store(membership->self(), std::memory_order_relaxed);
  request.construct(membership->mapping());
  folder->publish();
  undo.dismiss();
  return membership;
}

enum class IfExists : std::uint8_t { refuse, open };

inline std::shared_ptr<Membership> use_existing(Descriptor file, const std::string& path,
                                                const RegionRequest& request, IfExists if_exists) {
  if (if_exists == IfExists::refuse) refuse_region(EEXIST, path, "exists already");
  // In a shared directory, another user may have put the file there first.
  const struct stat status = status_of(file.get());
  if (status.st_uid != ::geteuid() && (status.st_mode & 0666 & ~request.mode) != 0) {
    refuse_region(EPERM, path, "belongs to another user, and admits more than the mode asked for");
  }
  if (status.st_uid != ::geteuid() && status.st_uid != 0 && (request.mode & 0066) == 0) {
    refuse_region(EPERM, path, "belongs to another user");
  }
  return join_existing(std::move(file), path, request.data, request.extra_bytes);
}

inline std::shared_ptr<Membership> create_region(const std::string& path, const RegionRequest& request,
                                                 IfExists if_exists) {
  const auto folder = std::make_shared<RegionFolder>(path);
  const RegionHeader header = header_for(request, path);
  const auto open_live_file = [&path] {
    Descriptor file = open_region_file(path, O_RDWR);
    return file && !holds_nothing(file.get(), path) ? std::move(file) : Descriptor();
  };
  for (;;) {
    if (Descriptor file = open_live_file()) {
      if (auto membership = use_existing(std::move(file), path, request, if_exists)) return membership;
      continue;
    }
    FolderLock lock(*folder);
    OnExit undo([&folder, made = lock.make_and_take(request.mode)] {
      if (made) folder->discard_unfinished();
    });
    if (open_live_file()) continue;  // Another creator came first.
    folder->require_owner(::geteuid());
    undo.dismiss();
    return build_region(folder, header, request);
  }
}

// A file with no folder beside it is deleted only if it begins like a Region.
inline void remove_lone_file(int file, const std::string& path) {
  std::array<char, kRegionMagic.size()> magic{};
  const auto size = checked(::pread(file, magic.data(), magic.size(), 0), "cannot read a region's header");
  if (size != 0 && magic != kRegionMagic) {
    refuse_region(EBADMSG, path, "is not a latchkey region, and has been left alone");
  }
  if (has_lost_name(status_of(file), path) || ::unlink(path.c_str()) == 0 || errno == ENOENT) return;
  refuse_region(errno, path, "cannot be removed");
}

inline bool remove_region(const std::string& path) {
  RegionFolder folder(path);
  const Descriptor file = open_region_file(path, O_RDONLY);
  FolderLock lock(folder);
  if (!lock.take()) {
    if (!file) return false;
    remove_lone_file(file.get(), path);
    if (!lock.take()) return true;  // Otherwise an opener has just made a folder.
  }
  folder.remove_file();
  folder.remove_folder();
  return true;
}

}  // namespace latchkey::detail
