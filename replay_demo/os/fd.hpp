// Descriptors, and the system's refusals as exceptions, as latchkey itself reports them.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <concepts>
#include <string>
#include <system_error>
#include <utility>

namespace demo {

// Passes on a system call's result, unless that is a failure.
template <std::signed_integral Result>
Result check(Result result, const char* action, const std::string& object = "") {
  if (result >= 0) return result;
  const int error = errno;
  throw std::system_error(error, std::generic_category(), std::string("cannot ") + action + object);
}

class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() {
    if (fd_ >= 0) ::close(fd_);
  }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

inline std::pair<Fd, Fd> socket_pair() {
  int ends[2];
  check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "make a socket");
  return {Fd(ends[0]), Fd(ends[1])};
}

}  // namespace demo
