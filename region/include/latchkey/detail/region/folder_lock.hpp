// The lock on a Region's folder, which keeps its creators and removers apart. The kernel frees it when
// its holder dies.
#pragma once

#include <latchkey/detail/region/forks.hpp>
#include <latchkey/detail/region/region_folder.hpp>

#include <sys/file.h>

namespace latchkey::detail {

class FolderLock final : private ForkWatcher {
 public:
  explicit FolderLock(RegionFolder& folder) : folder_(folder) {
    const auto no_fork = forks_.block_forks();
    forks_.add(*this);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  ~FolderLock() {
    const auto no_fork = forks_.block_forks();
    if (locked_) ::flock(folder_.descriptor(), LOCK_UN);
    forks_.remove(*this);
  }

  // The next three open the folder and lock it.

  // Returns false if there is no folder, or if another process has the lock.
  [[nodiscard]] bool try_take() { return open() && try_lock() && !folder_.is_removed(); }

  // Returns false if there is no folder.
  [[nodiscard]] bool take() {
    const Deadline deadline = deadline_in<Platform>(10 * kSecond);
    while (open()) {
      for (Backoff backoff; !try_lock(); backoff.pause()) {
        if (expired<Platform>(deadline))
          refuse_region(EBUSY, folder_.path(), "is still being created or removed after ten seconds");
      }
      if (!folder_.is_removed()) return true;
    }
    return false;
  }

  // Returns whether it had to make the folder.
  bool make_and_take(mode_t mode) {
    bool made = false;
    while (!take()) made = folder_.make(mode);
    return made;
  }

 private:
  bool open() {
    const auto no_fork = forks_.block_forks();
    locked_ = false;
    return folder_.try_open();
  }

  bool try_lock() {
    locked_ = ::flock(folder_.descriptor(), LOCK_EX | LOCK_NB) == 0;
    if (!locked_ && errno != EWOULDBLOCK)
      refuse_region(errno, folder_.path(), "cannot have its folder locked");
    return locked_;
  }

  // If the child kept the descriptor, it would keep the lock after its parent's death.
  bool after_fork_in_child() noexcept override {
    folder_.close();
    return false;
  }

  Forks& forks_ = Forks::of_this_module();
  RegionFolder& folder_;
  bool locked_ = false;
};

}  // namespace latchkey::detail
