// ScopeStack: for each thread, the values of its open scopes. Scopes may end in any order, as those in
// coroutines do. It uses a pthread key, since each module might have its own copy of a thread_local.
#pragma once

#include <latchkey/detail/util/set_once.hpp>

namespace latchkey::detail {

template <class Value>
class ScopeStack {
 public:
  class Scope {
   public:
    Scope(ScopeStack& stack, Value value) : key_(stack.key()), value_(value) {
      older_ = static_cast<Scope*>(::pthread_getspecific(key_));
      if (const int error = ::pthread_setspecific(key_, this)) refuse(error, "pthread_setspecific");
      if (older_ != nullptr) older_->newer_ = this;
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

    ~Scope() {
      if (::pthread_equal(thread_, ::pthread_self()) == 0) {
        die("a WaitLabel or an OfflineWhileAsleep must end on the thread that made it");
      }
      if (older_ != nullptr) older_->newer_ = newer_;
      if (newer_ != nullptr) {
        newer_->older_ = older_;
      } else {
        ::pthread_setspecific(key_, older_);
      }
    }

   private:
    friend ScopeStack;
    pthread_key_t key_;
    pthread_t thread_ = ::pthread_self();
    Scope* older_ = nullptr;
    Scope* newer_ = nullptr;
    Value value_;
  };

  // The value of this thread's newest scope, or an empty one.
  [[nodiscard]] Value newest() const noexcept {
    const pthread_key_t key_plus_one = key_plus_one_.get();
    const void* scope = key_plus_one != 0 ? ::pthread_getspecific(key_plus_one - 1) : nullptr;
    return scope != nullptr ? static_cast<const Scope*>(scope)->value_ : Value{};
  }

 private:
  pthread_key_t key() {
    if (key_plus_one_.get() == 0) {
      pthread_key_t made{};
      if (const int error = ::pthread_key_create(&made, nullptr)) refuse(error, "pthread_key_create");
      if (key_plus_one_.offer(made + 1) != made + 1) ::pthread_key_delete(made);
    }
    return key_plus_one_.get() - 1;
  }

  SetOnce<Platform, pthread_key_t> key_plus_one_;
};

}  // namespace latchkey::detail
