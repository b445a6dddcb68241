// Creating, opening and removing a Region, whatever its type.
//
// A Region is built under another name and renamed when it is whole. So nobody ever opens half of one, and a
// creator that dies leaves only a file that the next one deletes.
#pragma once

#include <latchkey/detail/open_regions.hpp>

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
  int error = EINTR;
  while (error == EINTR) error = ::posix_fallocate(file, 0, static_cast<off_t>(size));
  if (error != 0) refuse_region(error, path, "cannot be given " + std::to_string(size) + " bytes");
}

// The kernel forgets locks at a reboot, and the file's pages may each be of a different age.
inline bool outlived_reboot(int file, const RegionHeader& header) {
  const BootId boot = current_boot();
  return header.boot != BootId{} && boot != BootId{} && header.boot != boot && !is_any_seat_locked(file);
}

// Whether a creator may put a new Region in this file's place.
inline bool holds_nothing(int file, const std::string& path) {
  if (const struct stat status = status_of(file); S_ISREG(status.st_mode) && status.st_size == 0) return true;
  try {
    return outlived_reboot(file, read_header(file, path));
  } catch (const std::system_error&) {
    return false;
  }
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

inline std::shared_ptr<Membership> join_existing(const Descriptor& file, const std::string& path,
                                                 DataType type, std::size_t least_extra = 0) {
  const RegionHeader header = read_header(file.get(), path);
  require_type(header, type, path);
  if (header.extra_size < least_extra) {
    refuse_region(EPROTO, path, "has only " + std::to_string(header.extra_size) + " extra bytes");
  }
  if (outlived_reboot(file.get(), header))
    refuse_region(ESTALE, path, "is from before a reboot; create it again");
  const struct stat status = status_of(file.get());
  if (status.st_blocks * 512 < status.st_size && !is_any_seat_locked(file.get())) {  // A sparse copy.
    reserve_pages(file.get(), RegionOffsets(header).end, path);
  }
  auto folder = std::make_shared<RegionFolder>(path);
  auto membership = std::make_shared<Membership>(folder, file.get(), header);
  if (!membership->mapping().plausible())
    refuse_region(EBADMSG, path, "is damaged: its tables are out of range");
  folder->open(status.st_uid, status.st_mode);
  OpenRegions::join(membership, [&] { return folder->open_file(); });
  return membership;
}

inline std::shared_ptr<Membership> open_region(const std::string& path, DataType type) {
  const Descriptor file = open_region_file(path, O_RDWR);
  if (!file) refuse_region(ENOENT, path, "does not exist");
  return join_existing(file, path, type);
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
  bool published = false;
  const OnExit undo([&] {
    if (published) return;
    if (membership) {
      OpenRegions::leave(*membership);
      folder->remove_fifo(membership->fifo_name(FifoName::Kind::lifeline, 0));
    }
    folder->discard_unfinished();
  });
  folder->admit(request.mode);
  folder->empty();
  const Descriptor file = folder->open_here(RegionFolder::kUnfinished, O_RDWR | O_CREAT | O_EXCL);
  if (!file || ::fchmod(file.get(), request.mode) != 0)
    refuse_region(errno, folder->path(), "cannot be created");
  reserve_pages(file.get(), RegionOffsets(header).end, folder->path());
  // On a disk, the header must be there after a crash, to show that the rest is stale.
  checked(::pwrite(file.get(), &header, sizeof header, 0), "cannot write a region's header");
  checked(::fdatasync(file.get()), "cannot write a region's header");

  membership = std::make_shared<Membership>(folder, file.get(), header);
  OpenRegions::join(membership, [&] { return folder->open_here(RegionFolder::kUnfinished, O_RDWR); });
  membership->mapping().control().creator.store(membership->self(), std::memory_order_relaxed);
  request.construct(membership->mapping());
  folder->publish();
  published = true;
  return membership;
}

enum class IfExists : std::uint8_t { refuse, open };

inline std::shared_ptr<Membership> use_existing(const Descriptor& file, const std::string& path,
                                                const RegionRequest& request, IfExists if_exists) {
  if (if_exists == IfExists::refuse) refuse_region(EEXIST, path, "exists already");
  // In a shared folder, anyone could have put it there first.
  const struct stat status = status_of(file.get());
  if (status.st_uid != ::geteuid() && (status.st_mode & 0666 & ~request.mode) != 0) {
    refuse_region(EPERM, path, "belongs to another user, and admits more than the mode asked for");
  }
  if (status.st_uid != ::geteuid() && status.st_uid != 0 && (request.mode & 0066) == 0) {
    refuse_region(EPERM, path, "belongs to another user");
  }
  return join_existing(file, path, request.data, request.extra_bytes);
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
    if (const Descriptor file = open_live_file()) return use_existing(file, path, request, if_exists);
    folder->open(::geteuid(), request.mode);
    if (!folder->lock()) continue;
    const OnExit unlock([&] { folder->unlock(); });
    if (open_live_file()) continue;  // Another creator came first.
    folder->remove_file();
    return build_region(folder, header, request);
  }
}

inline bool remove_region(const std::string& path) {
  RegionFolder folder(path);
  const Descriptor file = open_region_file(path, O_RDONLY);
  if (folder.try_open() && folder.lock()) {
    const OnExit unlock([&] { folder.unlock(); });
    folder.remove_file();
    folder.remove_folder();
    return true;
  }
  if (!file) return false;
  // With no folder beside it, only its own first bytes can show that it is ours to delete.
  std::array<char, kRegionMagic.size()> magic{};
  if (::pread(file.get(), magic.data(), magic.size(), 0) != 0 && magic != kRegionMagic) {
    refuse_region(EBADMSG, path, "is not a latchkey region, and has been left alone");
  }
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) refuse_region(errno, path, "cannot be removed");
  return true;
}

}  // namespace latchkey::detail
