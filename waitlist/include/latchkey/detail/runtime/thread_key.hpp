// ThreadKey: a pointer for each thread. Each module might have its own copy of a thread_local, but they all
// share this. It is made at its first use and never deleted, and runs no code as a thread exits.
#pragma once

#include <latchkey/detail/util/set_once.hpp>

namespace latchkey::detail {

class ThreadKey {
 public:
  [[nodiscard]] void* get() const noexcept {
    const pthread_key_t key_plus_one = key_plus_one_.get();
    return key_plus_one != 0 ? ::pthread_getspecific(key_plus_one - 1) : nullptr;
  }

  // Only a thread's first call can fail.
  void set(void* value) {
    if (key_plus_one_.get() == 0) {
      pthread_key_t made{};
      if (const int error = ::pthread_key_create(&made, nullptr)) refuse(error, "pthread_key_create");
      if (key_plus_one_.offer(made + 1) != made + 1) ::pthread_key_delete(made);
    }
    if (const int error = ::pthread_setspecific(key_plus_one_.get() - 1, value))
      refuse(error, "pthread_setspecific");
  }

 private:
  SetOnce<Platform, pthread_key_t> key_plus_one_;
};

}  // namespace latchkey::detail
