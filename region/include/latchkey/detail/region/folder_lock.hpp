// The lock on a Region's folder, which keeps its creators and removers apart. The kernel frees it when
// its holder dies.
#pragma once

#include <latchkey/detail/region/forks.hpp>
#include <latchkey/detail/region/region_folder.hpp>
#include <latchkey/platform.hpp>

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

  // Opens the folder and locks it. Fails with ENOENT if there is none.
  Error take(Deadline deadline = deadline_in<Platform>(10 * kSecond)) {
    for (Backoff backoff;; backoff.pause()) {
      const Error error = try_take();
      if (error.code() != EWOULDBLOCK) return error;
      if (expired<Platform>(deadline)) return {EBUSY, "is still being created or removed after ten seconds"};
    }
  }

  // Returns whether it had to make the folder.
  Result<bool> make_and_take() {
    for (bool made = false;;) {
      Error error = take();
      if (!error) return made;
      if (error.code() == ENOENT) error = folder_.make();
      if (error && error.code() != EEXIST) return error;
      made = !error;
    }
  }

 private:
  // Fails with EWOULDBLOCK if another process is at work on the folder.
  Error try_take() {
    for (;;) {
      // Another user's new folder may be about to admit this one.
      const bool is_new = folder_.is_new();
      if (Error error = open_folder()) {
        return is_new && error.code() == EACCES ? Error(EWOULDBLOCK, "is being created") : error;
      }
      locked_ = ::flock(folder_.descriptor(), LOCK_EX | LOCK_NB) == 0;
      if (!locked_) return {errno, "cannot have its folder locked"};
      if (Error error = folder_.check_present(); error.code() != ENOENT) return error;
    }
  }

  Error open_folder() {
    const auto no_fork = forks_.block_forks();
    locked_ = false;
    return folder_.open();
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
