#pragma once

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

namespace latchkey::test {

// Two connected descriptors that never block.
class Pipe {
 public:
  enum class Kind : bool { pipe, sockets };

  explicit Pipe(Kind kind = Kind::pipe) {
    const int result = kind == Kind::pipe ? ::pipe2(ends_.data(), O_NONBLOCK | O_CLOEXEC)
                                          : ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC,
                                                         0, ends_.data());
    if (result != 0) throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    close_reader();
    close_writer();
  }

  [[nodiscard]] int reader() const { return ends_[0]; }
  [[nodiscard]] int writer() const { return ends_[1]; }
  void close_reader() { close(ends_[0]); }
  void close_writer() { close(ends_[1]); }

  // Each moves one byte, and returns whether it could.
  bool put() { return ::write(writer(), "x", 1) == 1; }
  bool take() {
    char byte = 0;
    return ::read(reader(), &byte, 1) == 1;
  }

  void fill() {
    const std::array<char, 4096> page{};
    while (::write(writer(), page.data(), page.size()) > 0) {
    }
  }

 private:
  static void close(int& fd) {
    if (fd >= 0) ::close(std::exchange(fd, -1));
  }

  std::array<int, 2> ends_{};
};

}  // namespace latchkey::test
