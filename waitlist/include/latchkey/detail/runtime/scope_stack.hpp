// ScopeStack: for each thread, the values of its open scopes. Scopes may end in any order, as those in
// coroutines do.
#pragma once

#include <latchkey/detail/runtime/thread_key.hpp>

namespace latchkey::detail {

template <class Value>
class ScopeStack {
 public:
  class Scope {
   public:
    Scope(ScopeStack& stack, Value value) : key_(stack.key_), value_(value) {
      older_ = static_cast<Scope*>(key_.get());
      key_.set(this);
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
        key_.set(older_);
      }
    }

   private:
    friend ScopeStack;
    ThreadKey& key_;
    pthread_t thread_ = ::pthread_self();
    Scope* older_ = nullptr;
    Scope* newer_ = nullptr;
    Value value_;
  };

  // The value of this thread's newest scope, or an empty one.
  [[nodiscard]] Value newest() const noexcept {
    const void* scope = key_.get();
    return scope != nullptr ? static_cast<const Scope*>(scope)->value_ : Value{};
  }

 private:
  ThreadKey key_;
};

}  // namespace latchkey::detail
