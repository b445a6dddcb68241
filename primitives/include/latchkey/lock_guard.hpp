// Like std::scoped_lock and std::shared_lock, but visible to Clang's thread-safety analysis with any standard
// library.
#pragma once

#include <latchkey/detail/os/analysis.hpp>
#include <latchkey/detail/os/supported.hpp>

namespace latchkey {

template <class Lock>
class LATCHKEY_ANALYSIS(scoped_lockable) LockGuard {
 public:
  [[nodiscard]] explicit LockGuard(Lock& lock) LATCHKEY_ANALYSIS(acquire_capability(lock)) : lock_(lock) {
    lock.lock();
  }
  LockGuard(const LockGuard&) = delete;
  LockGuard& operator=(const LockGuard&) = delete;
  ~LockGuard() LATCHKEY_ANALYSIS(release_capability()) { lock_.unlock(); }

 private:
  Lock& lock_;
};

template <class Lock>
class LATCHKEY_ANALYSIS(scoped_lockable) SharedLockGuard {
 public:
  [[nodiscard]] explicit SharedLockGuard(Lock& lock) LATCHKEY_ANALYSIS(acquire_shared_capability(lock))
      : lock_(lock) {
    lock.lock_shared();
  }
  SharedLockGuard(const SharedLockGuard&) = delete;
  SharedLockGuard& operator=(const SharedLockGuard&) = delete;
  ~SharedLockGuard() LATCHKEY_ANALYSIS(release_capability()) { lock_.unlock_shared(); }

 private:
  Lock& lock_;
};

}  // namespace latchkey
