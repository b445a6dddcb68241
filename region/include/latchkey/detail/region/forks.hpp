// Fork handlers for the objects that hold a Region's descriptors. A child shares its parent's file locks and
// FIFO ends, so unless it closes them it keeps a dead parent looking alive.
#pragma once

#include <latchkey/detail/os/errors.hpp>

#include <pthread.h>

#include <mutex>
#include <utility>

namespace latchkey::detail {

class ForkWatcher {
 public:
  virtual void before_fork() noexcept {}
  virtual void after_fork_in_parent() noexcept {}
  // Returns whether to stay on the list. A watcher on another thread's stack must not, since the child does
  // not have that thread.
  virtual bool after_fork_in_child() noexcept = 0;

 protected:
  ~ForkWatcher() = default;

 private:
  friend class Forks;
  ForkWatcher* next_ = nullptr;
};

class Forks {
 public:
  // Each module has its own, since its fork handlers go when it is unloaded.
  [[gnu::visibility("hidden")]] static Forks& of_this_module() noexcept {
    static constinit Forks forks;
    return forks;
  }

  // No fork happens while the result is held. add() and remove() need it.
  [[nodiscard]] std::unique_lock<std::mutex> block_forks() { return std::unique_lock(mutex_); }
  [[nodiscard]] std::unique_lock<std::mutex> try_block_forks() { return {mutex_, std::try_to_lock}; }

  void add(ForkWatcher& watcher) noexcept { watcher.next_ = std::exchange(first_, &watcher); }
  void remove(const ForkWatcher& watcher) noexcept {
    keep_if([&watcher](const ForkWatcher& other) { return &other != &watcher; });
  }

  void before_fork() noexcept {
    const KeepErrno keep;
    mutex_.lock();
    for (ForkWatcher* watcher = first_; watcher != nullptr; watcher = watcher->next_) watcher->before_fork();
  }

  void in_parent() noexcept {
    for (ForkWatcher* watcher = first_; watcher != nullptr; watcher = watcher->next_) {
      watcher->after_fork_in_parent();
    }
    mutex_.unlock();
  }

  void in_child() noexcept {
    const KeepErrno keep;
    keep_if([](ForkWatcher& watcher) { return watcher.after_fork_in_child(); });
    mutex_.unlock();
  }

 private:
  template <class Keep>
  void keep_if(Keep keep) noexcept {
    for (ForkWatcher** link = &first_; *link != nullptr;) {
      if (keep(**link)) {
        link = &(*link)->next_;
      } else {
        *link = (*link)->next_;
      }
    }
  }

  std::mutex mutex_;
  ForkWatcher* first_ = nullptr;
};

// Runs as the module is loaded: a handler that came later would be skipped by a fork already under way. It
// follows start_module(), so the child's own table is ready first.
[[gnu::constructor(102), gnu::visibility("hidden")]] inline void watch_forks() noexcept {
  static constinit bool started = false;  // Each translation unit may call it.
  if (std::exchange(started, true)) return;
  if (::pthread_atfork([] { Forks::of_this_module().before_fork(); },
                       [] { Forks::of_this_module().in_parent(); },
                       [] { Forks::of_this_module().in_child(); }) != 0) {
    die("no memory for a fork handler");
  }
}

}  // namespace latchkey::detail
