// The folder beside a Region's file, PATH.latchkey. It holds the FIFOs, and the file itself until it is
// whole. A lock on it keeps creators and removers apart.
#pragma once

#include <latchkey/detail/region_layout.hpp>

#include <dirent.h>
#include <sys/file.h>

#include <charconv>
#include <cstdio>
#include <filesystem>
#include <vector>

namespace latchkey::detail {

// A FIFO's name. Making one is safe in a signal handler.
class FifoName {
 public:
  enum class Kind : char { doorbell = 'b', lifeline = 'm' };

  FifoName(std::uint64_t instance, Kind kind, std::size_t number) noexcept {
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
  while (const dirent* entry = ::readdir(entries.get())) names.emplace_back(entry->d_name);
  return names;
}

class RegionFolder {
 public:
  static constexpr std::string_view kSuffix = ".latchkey";
  static constexpr const char* kUnfinished = "unfinished";
  // Neither a planted link nor a planted FIFO can lead an open astray.
  static constexpr int kSafely = O_NOFOLLOW | O_NONBLOCK;

  explicit RegionFolder(const std::filesystem::path& path) : path_(path.string()) {
    if (!path.has_filename() || path.filename() == "." || path.filename() == "..") {
      refuse_region(EINVAL, path_, "does not name a file");
    }
    from_folder_ = "../" + path.filename().string();
  }

  [[nodiscard]] const std::string& path() const noexcept { return path_; }

  // Opens the folder, which it makes if need be, for a file of this owner and mode.
  void open(uid_t owner, mode_t mode) {
    while (true) {
      const bool made = ::mkdir(folder_path().c_str(), 0700) == 0;
      if (!made && errno != EEXIST) refuse_region(errno, path_, "cannot have its folder made");
      if (!try_open()) continue;  // It has just been removed.
      if (made) admit(mode);
      const uid_t found = status_of(fd_.get()).st_uid;
      if (found == owner || found == ::geteuid() || found == 0) return;
      refuse_region(EPERM, path_, "has a folder beside it that belongs to another user");
    }
  }

  // Returns false if there is none.
  bool try_open() {
    fd_ = Descriptor::open(AT_FDCWD, folder_path().c_str(), O_RDONLY | O_DIRECTORY | kSafely);
    if (fd_ || errno == ENOENT) return static_cast<bool>(fd_);
    refuse_region(
        errno, path_,
        errno == ENOTDIR ? "has a link or a file where its folder belongs" : "cannot have its folder opened");
  }

  // Lets in exactly those who may write to a file of this mode. The FIFOs inherit the folder's group.
  void admit(mode_t mode) {
    const mode_t writers = mode & 0222;
    checked(::fchmod(fd_.get(), S_ISGID | 0700 | writers << 1 | writers | writers >> 1), "fchmod");
  }

  [[nodiscard]] bool try_lock() {
    if (::flock(fd_.get(), LOCK_EX | LOCK_NB) == 0) return true;
    if (errno != EWOULDBLOCK) refuse_region(errno, path_, "cannot have its folder locked");
    return false;
  }

  // Returns false if the folder was removed meanwhile.
  [[nodiscard]] bool lock() {
    const Deadline deadline = deadline_in<Platform>(10 * kSecond);
    for (Backoff backoff; !try_lock(); backoff.pause()) {
      if (expired<Platform>(deadline))
        refuse_region(EBUSY, path_, "is still being created after ten seconds");
    }
    return !is_removed();
  }

  [[nodiscard]] bool is_removed() const { return status_of(fd_.get()).st_nlink == 0; }
  void unlock() noexcept { ::flock(fd_.get(), LOCK_UN); }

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
    const std::string draft = draft_of(name);
    ::unlinkat(fd_.get(), draft.c_str(), 0);
    Descriptor fifo;
    if (::mkfifoat(fd_.get(), draft.c_str(), 0600) == 0) fifo = open_here(draft.c_str(), O_RDWR);
    if (!fifo || ::fchmod(fifo.get(), status_of(fd_.get()).st_mode & 0666) != 0 ||
        ::renameat(fd_.get(), draft.c_str(), fd_.get(), name.c_str()) != 0) {
      refuse_region(errno, path_, errno == ENOENT ? "has been removed" : "cannot have a FIFO made");
    }
    return fifo;
  }

  // Deletes only what the library puts here.
  void empty() const {
    for (const std::string& name : list_folder(fd_.get())) {
      struct stat status{};
      if (::fstatat(fd_.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
      if (S_ISFIFO(status.st_mode) || name == kUnfinished) ::unlinkat(fd_.get(), name.c_str(), 0);
    }
  }

  void remove_file() const {
    if (::unlinkat(fd_.get(), from_folder_.c_str(), 0) == 0 || errno == ENOENT) return;
    refuse_region(errno, path_, "cannot be removed");
  }

  void remove_folder() const {
    empty();
    const std::string name = from_folder_ + std::string(kSuffix);
    if (::unlinkat(fd_.get(), name.c_str(), AT_REMOVEDIR) == 0 || errno == ENOENT) return;
    refuse_region(errno, path_, "cannot have its folder removed");
  }

  // Undoes a creation that failed. It needs no descriptor, since their lack may be the cause.
  void discard_unfinished() const noexcept {
    ::unlinkat(fd_.get(), kUnfinished, 0);
    ::rmdir(folder_path().c_str());
  }

  void remove_fifo(const FifoName& name) const noexcept {
    ::unlinkat(fd_.get(), name.c_str(), 0);
    ::unlinkat(fd_.get(), draft_of(name).c_str(), 0);
  }

 private:
  static std::string draft_of(const FifoName& name) { return std::string(name.c_str()) + ".new"; }
  [[nodiscard]] std::string folder_path() const { return path_ + std::string(kSuffix); }

  std::string path_;
  std::string from_folder_;  // The file's path as seen from the folder.
  Descriptor fd_;
};

// Empty if there is no such file.
inline Descriptor open_region_file(const std::string& path, int flags) {
  Descriptor file = Descriptor::open(AT_FDCWD, path.c_str(), flags | RegionFolder::kSafely);
  if (file || errno == ENOENT) return file;
  refuse_region(errno, path,
                errno == ELOOP ? "is a symbolic link, which is not followed" : "cannot be opened");
}

}  // namespace latchkey::detail
