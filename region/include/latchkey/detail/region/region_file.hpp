// Creating, opening and removing a Region, whatever its type.
//
// A Region is built under another name, and gets its own when it is whole. So nobody ever opens half of one,
// and a creator that dies leaves only a file that the next one deletes.
#pragma once

#include <latchkey/detail/region/folder_lock.hpp>
#include <latchkey/detail/region/open_regions.hpp>
#include <latchkey/detail/util/on_exit.hpp>

#include <functional>

namespace latchkey::detail {

struct RegionRequest {
  std::size_t waiters;
  std::size_t members;
  std::size_t holds;
  std::size_t extra_bytes;
  mode_t mode;
  std::optional<gid_t> group;
  DataType data;
  std::function<void(const RegionMapping&)> construct;
};

using Joined = Result<std::shared_ptr<Membership>>;

// The kernel forgets locks at a reboot, and the file's pages may each be of a different age. Another boot id
// is no proof by itself, since a container may have its own.
inline Result<bool> outlived_reboot(int file, const RegionHeader& header) noexcept {
  Result<BootId> boot = current_boot();
  if (boot.error()) return boot.error();
  if (header.boot == BootId{} || *boot == BootId{} || header.boot == *boot) return false;
  Result<bool> in_memory = is_in_memory(file);
  if (in_memory.error()) return in_memory;
  return !*in_memory && !has_living_member(file);
}

inline Error check_type(const DataType& found, const DataType& expected) noexcept {
  const auto mismatch = [](std::string_view what, std::uint64_t theirs, std::uint64_t ours) {
    return Error(EPROTO, "holds a type whose ", what, " is ", theirs, ", and this program's is ", ours);
  };
  if (found.size != expected.size) return mismatch("size", found.size, expected.size);
  if (found.alignment != expected.alignment)
    return mismatch("alignment", found.alignment, expected.alignment);
  if (found.version != expected.version) return mismatch("kRegionVersion", found.version, expected.version);
  if (found.fingerprint == expected.fingerprint) return {};
  return {EPROTO, "holds another type of the same size: its members' names, order or kinds differ"};
}

// Checks all that can be checked without mapping the file.
inline Result<RegionHeader> usable_header(const OpenFile& file, const DataType& type,
                                          std::size_t least_extra) noexcept {
  Result<RegionHeader> header = read_header(file);
  if (header.error()) return header;
  if (Error error = check_type(header->data, type)) return error;
  if (header->extra_size < least_extra) return Error(EPROTO, "has only ", header->extra_size, " extra bytes");
  Result<bool> stale = outlived_reboot(file.fd.get(), *header);
  if (stale.error()) return stale.error();
  if (*stale) return Error(ESTALE, "is from before a reboot; create it again");
  return header;
}

// Maps the file. The result is no member yet.
inline Joined map_region(const std::shared_ptr<RegionFolder>& folder, OpenFile file,
                         const RegionHeader& header) {
  Result<RegionMapping> mapping = RegionMapping::map(file.fd.get(), header, PROT_READ | PROT_WRITE);
  if (mapping.error()) return mapping.error();
  return std::make_shared<Membership>(OpenRegions::of_this_module(), folder, std::move(*mapping),
                                      std::move(file));
}

// Takes a member slot in a Region whose folder is open.
inline Error enter(const std::shared_ptr<Membership>& membership, const struct stat& file,
                   bool holds_folder_lock) {
  const RegionFolder& folder = membership->folder();
  if (folder.is_new() && !has_lost_name(file, AT_FDCWD, folder.path().c_str())) {
    if (Error error = folder.match(file)) return error;
  }
  if (Error error = folder.check_owner(file.st_uid)) return error;
  membership->member_table().mark_dead_if_copy();
  const FifoName common_fifo = WakeFifos::common_name(membership->mapping().header());
  if (Error error = membership->member_table().check_members_folder(common_fifo)) return error;
  if (Error error = membership->attach(holds_folder_lock)) return error;
  return membership->list().join(membership, &RegionFolder::open_file);
}

// The value is null if the Region was removed meanwhile.
inline Joined join_existing(OpenFile file, const std::string& path, const DataType& type,
                            std::size_t least_extra = 0) {
  Result<RegionHeader> header = usable_header(file, type, least_extra);
  if (header.error()) return header.error();
  const int fd = file.fd.get();
  const struct stat status = file.status;
  if (status.st_blocks * 512 < status.st_size && !has_living_member(fd)) {  // A sparse copy.
    if (Error error = reserve_pages(fd, RegionOffsets(*header).end)) return error;
  }
  const auto folder = std::make_shared<RegionFolder>(path);
  Joined membership = map_region(folder, std::move(file), *header);
  if (membership.error()) return membership;

  // A copy of the file has no folder or common FIFO yet. They are made under the lock, so that there is only
  // one of each, and no remover misses them.
  std::optional<FolderLock> lock;
  const bool is_incomplete = folder->open() || folder->lacks(WakeFifos::common_name(*header));
  Result<bool> made = is_incomplete ? lock.emplace(*folder).make_and_take() : false;
  if (made.error()) return made.error();
  const Error failure = enter(*membership, status, is_incomplete);
  if (!failure) {
    // A copy may also lack this bit. Only its owner can set it.
    if ((status.st_mode & kSpareFromCleaners) == 0)
      ::fchmod(fd, (status.st_mode & 0777) | kSpareFromCleaners);
    return membership;
  }
  const bool lost_name = has_lost_name(status, AT_FDCWD, path.c_str());
  const Error removal = folder->check_present();
  if (*made && lost_name) folder->remove_fifo(WakeFifos::common_name(*header));
  if (*made) folder->discard_unfinished();
  if (lost_name || removal.code() == ENOENT) return {nullptr};
  return removal ? removal : failure;
}

inline Joined open_region(const std::string& path, const DataType& type) {
  for (;;) {
    Result<OpenFile> file = open_region_file(path, O_RDWR);
    if (file.error()) return file.error();
    Joined membership = join_existing(std::move(*file), path, type);
    if (membership.error() || *membership) return membership;
  }
}

inline Result<RegionHeader> header_for(const RegionRequest& request) noexcept {
  const auto narrow = [](std::size_t count) {
    return static_cast<std::uint32_t>(std::min(count, kMostWaiters + 1));
  };
  RegionHeader header{.members = request.members,
                      .waiters = narrow(request.waiters),
                      .holds = narrow(request.holds),
                      .data = request.data,
                      .extra_size = request.extra_bytes};
  if (!header.within_limits()) {
    return Error(EINVAL,
                 "must have 1 to 4,096 members, 1 to 262,144 waiters and holds, and under 256 GiB extra");
  }
  if ((request.mode & 0600) != 0600 || (request.mode & ~0666U) != 0) {
    return Error(EINVAL, "must have a mode from 0600 to 0666");
  }
  if (request.group && ((request.mode & S_IRWXG) == 0 || *request.group == static_cast<gid_t>(-1))) {
    return Error(EINVAL, "must have a valid group, and a mode that admits it, such as 0660");
  }
  Result<std::uint64_t> instance = random_bits();
  if (instance.error()) return instance.error();
  Result<BootId> boot = current_boot();
  if (boot.error()) return boot.error();
  header.instance = *instance;
  header.boot = *boot;
  header.checksum = header.sum();
  return header;
}

// Empties the folder, and makes in it a file that has a header and is otherwise zero.
inline Result<OpenFile> start_file(const RegionFolder& folder, const RegionHeader& header,
                                   const RegionRequest& request) {
  if (Error error = folder.remove_file()) return error;
  if (Error error = folder.admit(request.mode, request.group)) return error;
  if (Error error = folder.clear().error()) return error;
  Result<OpenFile> file = folder.make_file(request.mode, request.group);
  if (file.error()) return file;
  if (Error error = reserve_pages(file->fd.get(), RegionOffsets(header).end)) return error;
  // On a disk, the header must be there after a crash, to show that the rest is stale.
  errno = EIO;  // For a short write.
  if (::pwrite(file->fd.get(), &header, sizeof header, 0) != sizeof header ||
      ::fdatasync(file->fd.get()) != 0) {
    return Error(errno, "cannot have its header written");
  }
  return file;
}

// The caller holds the folder's lock. The user's constructor and fill may throw.
inline Joined build_region(const std::shared_ptr<RegionFolder>& folder, const RegionHeader& header,
                           const RegionRequest& request) {
  std::shared_ptr<Membership> membership;
  OnExit undo([&] {
    if (membership) membership->list().leave(*membership);
    folder->remove_fifo(WakeFifos::common_name(header));
    folder->discard_unfinished();
  });
  Result<OpenFile> file = start_file(*folder, header, request);
  if (file.error()) return file.error();
  Joined mapped = map_region(folder, std::move(*file), header);
  if (mapped.error()) return mapped;
  membership = *mapped;
  if (Error error = membership->attach(/*holds_folder_lock=*/true)) return error;
  if (Error error = membership->list().join(membership, &RegionFolder::open_unfinished_file)) return error;
  membership->mapping().control().creator.store(membership->self(), std::memory_order_relaxed);
  request.construct(membership->mapping());
  if (Error error = folder->publish()) return error;
  undo.dismiss();
  return mapped;
}

// In a shared directory, another user may have put the file there first.
inline Error check_trusted(const struct stat& file, const RegionRequest& request) noexcept {
  if (file.st_uid == ::geteuid()) return {};
  if ((file.st_mode & 0666 & ~request.mode) != 0) {
    return {EPERM, "belongs to another user, and admits more than the mode asked for"};
  }
  if (request.group && file.st_gid != *request.group) return {EPERM, "belongs to another user and group"};
  if (file.st_uid != 0 && (request.mode & 0066) == 0) return {EPERM, "belongs to another user"};
  return {};
}

// Fails with ENOENT if a creator may put a new Region at `path`: what is there is empty or stale, or nothing.
inline Result<OpenFile> open_live_file(const std::string& path) {
  Result<OpenFile> file = open_region_file(path, O_RDWR);
  if (file.error()) return file;
  if (file->status.st_size == 0) return Error(ENOENT, "is an empty file");
  Result<RegionHeader> header = read_header(*file);
  Result<bool> stale = header.error() ? false : outlived_reboot(file->fd.get(), *header);
  if (stale.error()) return stale.error();
  if (*stale) return Error(ENOENT, "is from before a reboot");
  return file;
}

enum class IfExists : std::uint8_t { refuse, open };

inline Joined create_region(const std::string& path, const RegionRequest& request, IfExists if_exists) {
  Result<RegionHeader> header = header_for(request);
  if (header.error()) return header.error();
  const auto folder = std::make_shared<RegionFolder>(path);
  for (;;) {
    if (Result<OpenFile> file = open_live_file(path); file.error().code() != ENOENT) {
      if (file.error()) return file.error();
      if (if_exists == IfExists::refuse) return Error(EEXIST, "exists already");
      if (Error error = check_trusted(file->status, request)) return error;
      Joined membership = join_existing(std::move(*file), path, request.data, request.extra_bytes);
      if (membership.error() || *membership) return membership;
      continue;
    }
    FolderLock lock(*folder);
    Result<bool> made = lock.make_and_take();
    if (made.error()) return made.error();
    Error obstacle = open_live_file(path).error();
    if (obstacle.code() == ENOENT) {
      obstacle = folder->check_owner(::geteuid());
      if (!obstacle) return build_region(folder, *header, request);
    }
    if (*made) folder->discard_unfinished();
    if (obstacle) return obstacle;  // Otherwise another creator came first.
  }
}

// A file with no folder beside it is deleted only if it begins like a Region, of any format.
inline Error remove_lone_file(const OpenFile& file, const std::string& path) noexcept {
  std::array<char, kRegionMagic.size()> magic{};
  const ssize_t size = ::pread(file.fd.get(), magic.data(), magic.size(), 0);
  if (size < 0) return {errno, "cannot be read"};
  if (size != 0 && magic != kRegionMagic)
    return {EBADMSG, "is not a latchkey region, and has been left alone"};
  if (has_lost_name(file.status, AT_FDCWD, path.c_str()) || ::unlink(path.c_str()) == 0 || errno == ENOENT)
    return {};
  return {errno, "cannot be removed"};
}

// Returns whether there was anything.
inline Result<bool> remove_region(const std::string& path) {
  Result<OpenFile> file = open_region_file(path, O_RDONLY);
  if (file.error() && file.error().code() != ENOENT) return file.error();
  RegionFolder folder(path);
  FolderLock lock(folder);
  Error error = lock.take();
  if (error.code() == ENOENT) {
    if (file.error()) return false;
    if (Error refusal = remove_lone_file(*file, path)) return refusal;
    error = lock.take();  // An opener may just have made a folder.
    if (error.code() == ENOENT) return true;
  }
  if (!error) error = folder.remove_all();
  if (error) return error;
  return true;
}

}  // namespace latchkey::detail
