#pragma once

#include <latchkey/detail/os/errors.hpp>
#include <latchkey/detail/os/sanitizer.hpp>

#include <fcntl.h>

#include <utility>

namespace latchkey::detail {

// Owns a file descriptor. It makes its system calls directly: libc's wrappers are cancellation points,
// which a noexcept waker must not reach.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) noexcept : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ < 0) return;
    const KeepErrno keep;
#ifdef LATCHKEY_THREAD_SANITIZER
    ::close(fd_);  // Unless it sees the close, it takes the number's next use for a race.
#else
    ::syscall(SYS_close, fd_);
#endif
  }

  // On failure the result is empty, and errno says why.
  static Descriptor open(int folder, const char* name, int flags, mode_t mode = 0) noexcept {
    return Descriptor(static_cast<int>(::syscall(SYS_openat, folder, name, flags | O_CLOEXEC, mode)));
  }

  explicit operator bool() const noexcept { return fd_ >= 0; }
  [[nodiscard]] int get() const noexcept { return fd_; }
  int release() noexcept { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

}  // namespace latchkey::detail
