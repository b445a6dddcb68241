// HeldLock and HeldSharedLock: what an awaited lock gives. Each releases its lock as it is destroyed.
//
// Unlike std::unique_lock they belong to no thread, so a coroutine may move to another while it has one. One
// from a wait that gave up is empty, and converts to false.
#pragma once

#include <latchkey/detail/lock/lock_access.hpp>

#include <utility>

namespace latchkey {
namespace detail {

template <class Lock, bool kShared>
class [[nodiscard]] Held {
 public:
  Held() = default;
  // It takes over a hold that LockAccess has made.
  Held(LockAccess /*maker*/, Lock& lock, std::uint32_t ticket = 0) noexcept : lock_(&lock), ticket_(ticket) {}

  Held(Held&& other) noexcept : lock_(std::exchange(other.lock_, nullptr)), ticket_(other.ticket_) {}
  Held& operator=(Held other) noexcept {
    std::swap(lock_, other.lock_);
    std::swap(ticket_, other.ticket_);
    return *this;
  }
  ~Held() { unlock(); }

  [[nodiscard]] bool owns_lock() const noexcept { return lock_ != nullptr; }
  explicit operator bool() const noexcept { return owns_lock(); }
  // Null for an empty one.
  [[nodiscard]] Lock* mutex() const noexcept { return lock_; }

  // Lets go before the end of the scope. It does nothing to an empty one.
  void unlock() noexcept {
    Lock* lock = std::exchange(lock_, nullptr);
    if (lock == nullptr) return;
    if constexpr (kShared) {
      LockAccess::unlock_shared(*lock, ticket_);
    } else {
      LockAccess::unlock(*lock);
    }
  }

 private:
  Lock* lock_ = nullptr;
  std::uint32_t ticket_ = 0;
};

}  // namespace detail

template <class Lock>
using HeldLock = detail::Held<Lock, false>;
template <class Lock>
using HeldSharedLock = detail::Held<Lock, true>;

}  // namespace latchkey
