// The folder beside a Region's file, PATH.latchkey. It holds the FIFOs, and the file itself until it is
// whole.
#pragma once

#include <latchkey/detail/region/file_system.hpp>
#include <latchkey/detail/region/forks.hpp>

#include <cstdio>
#include <filesystem>

namespace latchkey::detail {

// A FIFO's name. Making one is safe in a signal handler.
class FifoName {
 public:
  enum class Kind : char { wake_fifo = 'b', death_fifo = 'm', common = 'c' };

  FifoName(std::uint64_t instance, Kind kind, std::uint64_t number) noexcept {
    char* end = std::to_chars(text_.data(), text_.data() + 16, instance, 16).ptr;
    *end++ = '-';
    *end++ = static_cast<char>(kind);
    std::to_chars(end, end + 20, number);
  }

  // Its name until it has its mode.
  [[nodiscard]] FifoName draft() const noexcept {
    FifoName longer = *this;
    std::ranges::copy(std::string_view(".new"), std::ranges::find(longer.text_, '\0'));
    return longer;
  }

  [[nodiscard]] const char* c_str() const noexcept { return text_.data(); }

 private:
  std::array<char, 44> text_{};
};

inline Error check_file_name(const std::filesystem::path& path) {
  if (path.native().find('\0') != std::string::npos) return {EINVAL, "has a zero byte in its path"};
  if (!path.has_filename() || path.filename() == "." || path.filename() == "..") {
    return {EINVAL, "does not name a file"};
  }
  return {};
}

// Opens a Region's file. The caller blocks forks, which also keeps two threads' guards apart.
inline Descriptor open_guarded(int folder, const char* name, int flags) noexcept {
  const StandardStreamGuard guard;
  return Descriptor::open(folder, name, flags | kOpenSafely, 0600);
}

// Fails with ENOENT if there is no such file.
inline Result<OpenFile> open_region_file(const std::string& path, int flags) {
  if (Error error = check_file_name(path)) return error;
  const auto no_fork = Forks::of_this_module().block_forks();
  Result<OpenFile> file = with_status(open_guarded(AT_FDCWD, path.c_str(), flags), "cannot be opened");
  const int code = file.error().code();
  if (code == ENOENT) return Error(code, "does not exist");
  if (code == ELOOP) return Error(code, "is a symbolic link, which is not followed");
  if (code == 0 ? !S_ISREG(file->status.st_mode) : code == EISDIR)
    return Error(EINVAL, "is not a regular file");
  return file;
}

class RegionFolder {
 public:
  static constexpr std::string_view kSuffix = ".latchkey";

  explicit RegionFolder(const std::filesystem::path& path)
      : path_(path.string()),
        folder_path_(path_ + std::string(kSuffix)),
        from_folder_("../" + path.filename().string()),
        from_itself_(from_folder_ + std::string(kSuffix)) {}

  [[nodiscard]] const std::string& path() const noexcept { return path_; }
  [[nodiscard]] int descriptor() const noexcept { return folder_.fd.get(); }

  // Fails with EEXIST if another process came first. The folder is new until admit().
  Error make() const noexcept {
    if (::mkdir(folder_path_.c_str(), S_IRWXU | kNewMark) == 0) return {};
    return {errno, "cannot have its folder made"};
  }

  // Whether the folder at this name has yet to be given its mode and group.
  [[nodiscard]] bool is_new() const noexcept {
    struct stat status{};
    return ::lstat(folder_path_.c_str(), &status) == 0 &&
           (status.st_mode & (kNewMark | S_IRWXG | S_IRWXO)) == kNewMark;
  }

  // Fails with ENOENT if there is no folder.
  Error open() noexcept {
    close();
    Result<OpenFile> opened =
        with_status(Descriptor::open(AT_FDCWD, folder_path_.c_str(), O_RDONLY | O_DIRECTORY | kOpenSafely),
                    "cannot have its folder opened");
    if (opened.error().code() == ENOTDIR) return {ENOTDIR, "has a link or a file where its folder belongs"};
    if (opened.error()) return opened.error();
    folder_ = std::move(*opened);
    let_owner_in();
    return {};
  }

  void close() noexcept { folder_.fd = {}; }

  // Fails with ENOENT if the open folder has been deleted, and its name is worth looking up again.
  Error check_present() const noexcept {
    if (!is_unlinked(descriptor())) return {};
    constexpr std::uint64_t kMountRoot = 0x2000;  // STATX_ATTR_MOUNT_ROOT, since Linux 5.8.
    struct statx status{};
    ::statx(descriptor(), "", AT_EMPTY_PATH, 0, &status);
    if ((status.stx_attributes & kMountRoot) == 0) return {ENOENT, "has been removed"};
    return {ESTALE, "has been removed, but its folder is still mounted here"};
  }

  // In a shared directory, another user may have made the folder first.
  Error check_owner(uid_t owner) const noexcept {
    const uid_t found = folder_.status.st_uid;
    if (found == owner || found == ::geteuid() || found == 0) return {};
    return {EPERM, "has a folder beside it that belongs to another user"};
  }

  // Lets in exactly those who may write to a file of this mode and group.
  Error admit(mode_t mode, std::optional<gid_t> group = {}) const noexcept {
    if (group && !set_group(folder_, *group)) return {errno, "cannot be given to group ", *group};
    const mode_t writers = mode & 0222;
    if (::fchmod(descriptor(), S_IRWXU | writers << 1 | writers | writers >> 1) == 0) return {};
    return {errno, "cannot have its folder's mode set"};
  }

  // Gives the folder the file's mode, group and owner, as far as this process may.
  Error match(const struct stat& file) const noexcept {
    const bool has_group = set_group(folder_, file.st_gid);
    const Error error = admit(has_group ? file.st_mode : file.st_mode & ~mode_t{S_IRWXG});
    set_owner(folder_, file.st_uid);  // Only root may.
    return error;
  }

  // Makes the Region's file, under a name of its own until publish().
  Result<OpenFile> make_file(mode_t mode, std::optional<gid_t> group) const {
    const auto no_fork = Forks::of_this_module().block_forks();
    Result<OpenFile> file =
        with_status(open_guarded(descriptor(), kUnfinished, O_RDWR | O_CREAT | O_EXCL), "cannot be created");
    if (file.error()) return file;
    // Without the option, the group is the one that the folder got from its directory, where that is allowed.
    if (!set_group(*file, group.value_or(folder_.status.st_gid)) && group) {
      return Error(errno, "cannot be given to group ", *group);
    }
    if (::fchmod(file->fd.get(), mode | kSpareFromCleaners) != 0) return Error(errno, "cannot be created");
    return file;
  }

  // Gives the finished file its name. Unlike rename, link never replaces a file, on any file system.
  Error publish() const noexcept {
    if (::linkat(descriptor(), kUnfinished, descriptor(), from_folder_.c_str(), 0) != 0) {
      return {errno, "cannot be given its name"};
    }
    ::unlinkat(descriptor(), kUnfinished, 0);
    return {};
  }

  // The next three do not depend on the working directory. On failure the result is empty, and errno says
  // why. The caller of the first two blocks forks.
  [[nodiscard]] Descriptor open_file() const noexcept {
    return open_guarded(descriptor(), from_folder_.c_str(), O_RDWR);
  }
  [[nodiscard]] Descriptor open_unfinished_file() const noexcept {
    return open_guarded(descriptor(), kUnfinished, O_RDWR);
  }
  [[nodiscard]] Descriptor open_fifo(const FifoName& name, int flags) const noexcept {
    return Descriptor::open(descriptor(), name.c_str(), flags | kOpenSafely);
  }

  // Replaces a FIFO whose name the caller owns. It gets its name last, so a death leaves none with the wrong
  // mode. It is opened for writing too, so the open does not block and no write raises SIGPIPE.
  Result<Descriptor> make_fifo(const FifoName& name) const noexcept {
    const FifoName draft = name.draft();
    remove_fifo(draft);
    const bool made = ::mkfifoat(descriptor(), draft.c_str(), 0600) == 0;
    OpenFile fifo{made ? open_fifo(draft, O_RDWR) : Descriptor(), {}};
    if (!fifo.fd || !copy_access_to(fifo) ||
        ::renameat(descriptor(), draft.c_str(), descriptor(), name.c_str()) != 0) {
      remove_fifo(draft);
      return Error(errno, errno == ENOENT ? "has been removed" : "cannot have a FIFO made");
    }
    // A user whose pipes could hold 64 MiB gets only small ones from then on, in every program.
    ::fcntl(fifo.fd.get(), F_SETPIPE_SZ, 1);
    return std::move(fifo.fd);
  }

  [[nodiscard]] bool has_lost_file(const struct stat& file) const noexcept {
    return has_lost_name(file, descriptor(), from_folder_.c_str());
  }

  [[nodiscard]] bool lacks(const FifoName& name) const noexcept {
    struct stat status{};
    return ::fstatat(descriptor(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0 && errno == ENOENT;
  }

  void remove_fifo(const FifoName& name) const noexcept {
    const KeepErrno keep;
    ::unlinkat(descriptor(), name.c_str(), 0);
  }

  // Deletes only what the library puts here, and returns whether that was all.
  Result<bool> clear() const noexcept {
    bool all = true;
    const Error error = for_each_name(descriptor(), ".", [&](const char* name) {
      struct stat status{};
      const bool found = ::fstatat(descriptor(), name, &status, AT_SYMLINK_NOFOLLOW) == 0;
      if (found && !S_ISFIFO(status.st_mode) && std::string_view(name) != kUnfinished) {
        all = false;
      } else if (!found || ::unlinkat(descriptor(), name, 0) != 0) {
        all = all && errno == ENOENT;
      }
    });
    if (error && error.code() != ENOENT) return error;  // A folder that has been deleted is empty.
    return all;
  }

  Error remove_file() const noexcept {
    if (::unlinkat(descriptor(), from_folder_.c_str(), 0) == 0 || errno == ENOENT) return {};
    return {errno, "cannot be removed"};
  }

  // Deletes the file and the folder. A member, or one that is joining, may add a FIFO meanwhile.
  Error remove_all() const noexcept {
    if (Error error = remove_file()) return error;
    for (;;) {
      Result<bool> cleared = clear();
      if (cleared.error() || remove_if_empty()) return cleared.error();
      const bool has_entries = errno == ENOTEMPTY || errno == EEXIST;
      if (!has_entries || !*cleared) return {errno, "cannot have its folder removed"};
    }
  }

  // Undoes a creation that failed. It needs no descriptor, since their lack may be the cause.
  void discard_unfinished() const noexcept {
    ::unlinkat(descriptor(), kUnfinished, 0);
    remove_if_empty();
  }

 private:
  static constexpr const char* kUnfinished = "unfinished";
  static constexpr mode_t kNewMark = S_ISVTX;  // No umask removes it.

  // A umask such as 0177 keeps the owner out of a new folder.
  void let_owner_in() const noexcept {
    const struct stat& status = folder_.status;
    if (status.st_uid != ::geteuid() || (status.st_mode & S_IRWXU) == S_IRWXU) return;
    ::fchmod(descriptor(), (status.st_mode & 01777) | S_IRWXU);
  }

  // Admits to a FIFO those whom the folder admits, also if root has made it in another user's folder. A
  // set-group-ID folder would pass its group on unasked, but some sandboxes forbid that bit.
  [[nodiscard]] bool copy_access_to(OpenFile& fifo) const noexcept {
    struct stat folder{};
    if (::fstat(descriptor(), &folder) != 0 || ::fstat(fifo.fd.get(), &fifo.status) != 0) return false;
    errno = EEXIST;  // The folder's owner may have put something else in its place.
    if (!S_ISFIFO(fifo.status.st_mode) || fifo.status.st_nlink > 1) return false;
    if (::fchmod(fifo.fd.get(), (folder.st_mode & 0666) | kSpareFromCleaners) != 0) return false;
    // A process that may not make one of these changes got in by a mode under which it does not matter.
    const auto is_not_allowed = [] { return errno == EPERM || errno == EINVAL; };
    return ((folder.st_mode & S_IRWXG) == 0 || set_group(fifo, folder.st_gid) || is_not_allowed()) &&
           (::geteuid() != 0 || set_owner(fifo, folder.st_uid) || is_not_allowed());
  }

  bool remove_if_empty() const noexcept {
    return ::unlinkat(descriptor(), from_itself_.c_str(), AT_REMOVEDIR) == 0 || errno == ENOENT;
  }

  std::string path_;
  std::string folder_path_;
  std::string from_folder_;  // The file's path as seen from the folder.
  std::string from_itself_;  // The folder's own.
  OpenFile folder_{};
};

}  // namespace latchkey::detail
