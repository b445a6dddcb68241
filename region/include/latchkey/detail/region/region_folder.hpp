// The folder beside a Region's file, PATH.latchkey. It holds the FIFOs, and the file itself until it is
// whole.
#pragma once

#include <latchkey/detail/region/region_layout.hpp>

#include <dirent.h>

#include <charconv>
#include <cstdio>
#include <filesystem>
#include <vector>

namespace latchkey::detail {

// A FIFO's name. Making one is safe in a signal handler.
class FifoName {
 public:
  enum class Kind : char { doorbell = 'b', death_fifo = 'm' };

  FifoName(std::uint64_t instance, Kind kind, std::uint64_t number) noexcept {
    char* end = std::to_chars(text_.data(), text_.data() + 16, instance, 16).ptr;
    *end++ = '-';
    *end++ = static_cast<char>(kind);
    std::to_chars(end, end + 20, number);
  }

  [[nodiscard]] const char* c_str() const noexcept { return text_.data(); }

 private:
  std::array<char, 40> text_{};
};

inline std::vector<std::string> list_folder(int folder) {
  Descriptor own = Descriptor::open(folder, ".", O_RDONLY | O_DIRECTORY);
  const auto close = [](DIR* entries) { ::closedir(entries); };
  const std::unique_ptr<DIR, decltype(close)> entries(own ? ::fdopendir(own.get()) : nullptr, close);
  if (!entries) refuse(errno, "cannot list a folder");
  own.release();
  std::vector<std::string> names;
  for (errno = 0; const dirent* entry = ::readdir(entries.get()); errno = 0)
    names.emplace_back(entry->d_name);
  if (errno != 0) refuse(errno, "cannot list a folder");
  return names;
}

inline void require_file_name(const std::filesystem::path& path) {
  if (path.native().find('\0') != std::string::npos) refuse(EINVAL, "a region's path has a zero byte in it");
  if (!path.has_filename() || path.filename() == "." || path.filename() == "..") {
    refuse_region(EINVAL, path, "does not name a file");
  }
}

class RegionFolder {
 public:
  static constexpr std::string_view kSuffix = ".latchkey";
  static constexpr const char* kUnfinished = "unfinished";
  // With these flags an open follows no link, does not block on a FIFO and acquires no terminal.
  static constexpr int kSafely = O_NOFOLLOW | O_NONBLOCK | O_NOCTTY;

  explicit RegionFolder(const std::filesystem::path& path) : path_(path.string()) {
    require_file_name(path);
    from_folder_ = "../" + path.filename().string();
    from_itself_ = from_folder_ + std::string(kSuffix);
  }

  [[nodiscard]] const std::string& path() const noexcept { return path_; }

  [[nodiscard]] int descriptor() const noexcept { return fd_.get(); }

  // Returns false if the folder exists already.
  [[nodiscard]] bool make(mode_t mode) const {
    if (::mkdir(folder_path().c_str(), mode_for(mode)) == 0) return true;
    if (errno != EEXIST) refuse_region(errno, path_, "cannot have its folder made");
    return false;
  }

  // Returns false if there is no folder.
  bool try_open() {
    fd_ = Descriptor::open(AT_FDCWD, folder_path().c_str(), O_RDONLY | O_DIRECTORY | kSafely);
    if (fd_) let_owner_in();
    if (fd_ || errno == ENOENT) return static_cast<bool>(fd_);
    refuse_region(
        errno, path_,
        errno == ENOTDIR ? "has a link or a file where its folder belongs" : "cannot have its folder opened");
  }

  void close() noexcept { fd_ = {}; }

  // Whether the open folder has been deleted. If so, the caller must look its name up again.
  [[nodiscard]] bool is_removed() const {
    if (status_of(fd_.get()).st_nlink != 0) return false;
    constexpr std::uint64_t kMountRoot = 0x2000;  // STATX_ATTR_MOUNT_ROOT, since Linux 5.8.
    struct statx status{};
    ::statx(fd_.get(), "", AT_EMPTY_PATH, 0, &status);
    if ((status.stx_attributes & kMountRoot) == 0) return true;
    refuse_region(ESTALE, path_, "has been removed, but its folder is still mounted here");
  }

  // In a shared directory, another user may have made the folder first.
  void require_owner(uid_t owner) const {
    const uid_t found = status_of(fd_.get()).st_uid;
    if (found == owner || found == ::geteuid() || found == 0) return;
    refuse_region(EPERM, path_, "has a folder beside it that belongs to another user");
  }

  // Lets in exactly those who may write to a file of this mode. The FIFOs inherit the folder's group.
  void admit(mode_t mode) const {
    if (::fchmod(fd_.get(), S_ISGID | mode_for(mode)) != 0)
      refuse_region(errno, path_, "cannot have its folder's mode set");
  }

  // Gives it the file's group and owner, as far as this process may.
  void match(const struct stat& file) const {
    admit(file.st_mode);
    if (::fchown(fd_.get(), static_cast<uid_t>(-1), file.st_gid) != 0) admit(file.st_mode & ~mode_t{S_IRWXG});
    [[maybe_unused]] const int only_for_root = ::fchown(fd_.get(), file.st_uid, static_cast<gid_t>(-1));
  }

  // These two do not depend on the working directory. On failure the result is empty, and errno says why.
  [[nodiscard]] Descriptor open_file() const noexcept { return open_here(from_folder_.c_str(), O_RDWR); }
  [[nodiscard]] Descriptor open_here(const char* name, int flags) const noexcept {
    return Descriptor::open(fd_.get(), name, flags | kSafely, 0600);
  }

  // Gives the finished file its name.
  void publish() const {
    if (::renameat2(fd_.get(), kUnfinished, fd_.get(), from_folder_.c_str(), RENAME_NOREPLACE) == 0) return;
    refuse_region(errno, path_, "cannot be given its name");
  }

  // Replaces a FIFO whose name the caller owns. It gets its name last, so a death leaves none with the wrong
  // mode. It is opened for writing too, so the open does not block and no write raises SIGPIPE.
  [[nodiscard]] Descriptor make_fifo(const FifoName& name) const {
    const std::string draft = std::string(name.c_str()) + ".new";
    ::unlinkat(fd_.get(), draft.c_str(), 0);
    Descriptor fifo;
    if (::mkfifoat(fd_.get(), draft.c_str(), 0600) == 0) fifo = open_here(draft.c_str(), O_RDWR);
    if (!fifo || !pass_access_on(fifo.get()) ||
        ::renameat(fd_.get(), draft.c_str(), fd_.get(), name.c_str()) != 0) {
      const int error = errno;
      ::unlinkat(fd_.get(), draft.c_str(), 0);
      refuse_region(error, path_, error == ENOENT ? "has been removed" : "cannot have a FIFO made");
    }
    // A user whose pipes could hold 64 MiB gets only small ones from then on, in every program.
    ::fcntl(fifo.get(), F_SETPIPE_SZ, 1);
    return fifo;
  }

  [[nodiscard]] bool lacks(const FifoName& name) const noexcept {
    struct stat status{};
    return ::fstatat(fd_.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0 && errno == ENOENT;
  }

  void remove_fifo(const FifoName& name) const noexcept {
    const KeepErrno keep;
    ::unlinkat(fd_.get(), name.c_str(), 0);
  }

  // Deletes only what the library puts here, and returns whether that was all.
  bool clear() const {
    bool all = true;
    for (const std::string& name : list_folder(fd_.get())) {
      if (name == "." || name == "..") continue;
      struct stat status{};
      const bool found = ::fstatat(fd_.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
      if (found && !S_ISFIFO(status.st_mode) && name != kUnfinished) {
        all = false;
      } else if (!found || ::unlinkat(fd_.get(), name.c_str(), 0) != 0) {
        all = all && errno == ENOENT;
      }
    }
    return all;
  }

  void remove_file() const {
    if (::unlinkat(fd_.get(), from_folder_.c_str(), 0) == 0 || errno == ENOENT) return;
    refuse_region(errno, path_, "cannot be removed");
  }

  // A member, or one who is joining, may add a FIFO meanwhile.
  void remove_folder() const {
    for (;;) {
      const bool cleared = clear();
      if (remove_if_empty()) return;
      const bool has_entries = errno == ENOTEMPTY || errno == EEXIST;
      if (!has_entries || !cleared) refuse_region(errno, path_, "cannot have its folder removed");
    }
  }

  // Undoes a creation that failed. It needs no descriptor, since their lack may be the cause.
  void discard_unfinished() const noexcept {
    ::unlinkat(fd_.get(), kUnfinished, 0);
    remove_if_empty();
  }

 private:
  static mode_t mode_for(mode_t file_mode) noexcept {
    const mode_t writers = file_mode & 0222;
    return 0700 | writers << 1 | writers | writers >> 1;
  }

  [[nodiscard]] std::string folder_path() const { return path_ + std::string(kSuffix); }

  // A umask such as 0177 keeps the owner out of a new folder.
  void let_owner_in() const {
    const struct stat status = status_of(fd_.get());
    if (status.st_uid != ::geteuid() || (status.st_mode & S_IRWXU) == S_IRWXU) return;
    ::fchmod(fd_.get(), (status.st_mode & 07777) | S_IRWXU);
  }

  // Admits to a FIFO those whom the folder admits, also if root has made it in another user's folder.
  [[nodiscard]] bool pass_access_on(int fifo) const noexcept {
    struct stat folder{};
    struct stat opened{};
    if (::fstat(fd_.get(), &folder) != 0 || ::fstat(fifo, &opened) != 0) return false;
    errno = EEXIST;  // The folder's owner may have put something else in its place.
    if (!S_ISFIFO(opened.st_mode) || opened.st_nlink > 1 || ::fchmod(fifo, folder.st_mode & 0666) != 0)
      return false;
    // Only root may give the FIFO away. Any other user got in by a mode that admits the owner too.
    return folder.st_uid == ::geteuid() || ::fchown(fifo, folder.st_uid, static_cast<gid_t>(-1)) == 0 ||
           errno == EPERM || errno == EINVAL;
  }

  bool remove_if_empty() const noexcept {
    return ::unlinkat(fd_.get(), from_itself_.c_str(), AT_REMOVEDIR) == 0 || errno == ENOENT;
  }

  std::string path_;
  std::string from_folder_;  // The file's path as seen from the folder.
  std::string from_itself_;  // The folder's own.
  Descriptor fd_;
};

// Empty if there is no such file.
inline Descriptor open_region_file(const std::string& path, int flags) {
  require_file_name(path);
  Descriptor file = Descriptor::open(AT_FDCWD, path.c_str(), flags | RegionFolder::kSafely);
  if (file ? !S_ISREG(status_of(file.get()).st_mode) : errno == EISDIR) {
    refuse_region(EINVAL, path, "is not a regular file");
  }
  if (!file && errno != ENOENT) {
    refuse_region(errno, path,
                  errno == ELOOP ? "is a symbolic link, which is not followed" : "cannot be opened");
  }
  return file;
}

// Whether a file that was opened at `path` has since been removed or replaced.
inline bool has_lost_name(const struct stat& file, const std::string& path) noexcept {
  struct stat named{};
  return ::lstat(path.c_str(), &named) == 0 ? !is_same_file(file, named) : errno == ENOENT;
}

}  // namespace latchkey::detail
