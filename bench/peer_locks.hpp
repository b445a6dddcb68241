// The peers' locks, with the standard's names for their calls.
#pragma once

#include <absl/synchronization/mutex.h>
#include <nsync.h>
#include <pthread.h>

namespace bench {

struct AbslMutex : absl::Mutex {
  void lock() ABSL_NO_THREAD_SAFETY_ANALYSIS { Lock(); }
  void unlock() ABSL_NO_THREAD_SAFETY_ANALYSIS { Unlock(); }
  void lock_shared() ABSL_NO_THREAD_SAFETY_ANALYSIS { ReaderLock(); }
  void unlock_shared() ABSL_NO_THREAD_SAFETY_ANALYSIS { ReaderUnlock(); }
};

struct NsyncMutex {
  nsync::nsync_mu mutex{};

  void lock() { nsync::nsync_mu_lock(&mutex); }
  void unlock() { nsync::nsync_mu_unlock(&mutex); }
  void lock_shared() { nsync::nsync_mu_rlock(&mutex); }
  void unlock_shared() { nsync::nsync_mu_runlock(&mutex); }
};

// The rest work between processes.

template <int kRobustness>
struct PthreadMutex {
  pthread_mutex_t mutex{};

  PthreadMutex() {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, kRobustness);
    pthread_mutex_init(&mutex, &attributes);
  }
  void lock() { pthread_mutex_lock(&mutex); }
  void unlock() { pthread_mutex_unlock(&mutex); }
};

struct PthreadRwlock {
  pthread_rwlock_t rwlock{};

  PthreadRwlock() {
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_rwlock_init(&rwlock, &attributes);
  }
  void lock() { pthread_rwlock_wrlock(&rwlock); }
  void unlock() { pthread_rwlock_unlock(&rwlock); }
  void lock_shared() { pthread_rwlock_rdlock(&rwlock); }
  void unlock_shared() { pthread_rwlock_unlock(&rwlock); }
};

}  // namespace bench
