// The library's file descriptors. None has the number of a standard stream: a program that has closed stderr
// may still write to it.
#pragma once

#include <latchkey/detail/os/errors.hpp>
#include <latchkey/detail/os/sanitizer.hpp>

#include <fcntl.h>

#include <array>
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

  // The next two give an empty result on failure, and errno says why.

  // Takes the result of a call that makes a descriptor.
  static Descriptor adopt(long result) noexcept {
    Descriptor made(static_cast<int>(result));
    if (!made || made.fd_ > STDERR_FILENO) return made;
    return Descriptor(static_cast<int>(::syscall(SYS_fcntl, made.fd_, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)));
  }

  static Descriptor open(int folder, const char* name, int flags, mode_t mode = 0) noexcept {
    return adopt(::syscall(SYS_openat, folder, name, flags | O_CLOEXEC, mode));
  }

  static Descriptor adopt_or_throw(long result, std::string_view call) {
    Descriptor made = adopt(result);
    if (!made) refuse(errno, call);
    return made;
  }

  explicit operator bool() const noexcept { return fd_ >= 0; }
  [[nodiscard]] int get() const noexcept { return fd_; }
  int release() noexcept { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

// Empties a pipe that does not block. Some kernels report a write to a pipe only if the pipe was empty.
inline void drain(int fd) noexcept {
  std::array<char, 512> bytes;
  while (::syscall(SYS_read, fd, bytes.data(), bytes.size()) == std::ssize(bytes)) {
  }
}

// A new descriptor may have a standard stream's number for a moment, before it is moved. Where another
// thread's write in that moment would do harm, this guard fills the free numbers with descriptors that cannot
// be used.
class StandardStreamGuard {
 public:
  StandardStreamGuard() noexcept {
    for (Descriptor& filler : fillers_) {
      Descriptor lowest(static_cast<int>(::syscall(SYS_openat, AT_FDCWD, "/", O_PATH | O_CLOEXEC)));
      if (!lowest || lowest.get() > STDERR_FILENO) return;
      filler = std::move(lowest);
    }
  }

 private:
  std::array<Descriptor, 3> fillers_;
};

}  // namespace latchkey::detail
