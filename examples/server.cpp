// An echo server on a Unix socket that shuts down cleanly: SIGTERM or Ctrl-C sets a Latch, which is in the
// same WaitSet as the sockets.
#include <latchkey/wait_set.hpp>

#include <err.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <map>
#include <string>

using latchkey::Io;

constinit latchkey::Latch shutdown_requested;

// A client's tag is its descriptor.
constexpr std::uint64_t kShutdown = UINT64_MAX;
constexpr std::uint64_t kListener = UINT64_MAX - 1;

int listen_at(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.size() >= sizeof address.sun_path) errx(1, "the socket's path is too long");
  path.copy(address.sun_path, path.size());
  const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0 || bind(fd, reinterpret_cast<sockaddr*>(&address), sizeof address) < 0 || listen(fd, 64) < 0) {
    err(1, "cannot listen at %s", path.c_str());
  }
  return fd;
}

// Reads if nothing is left to send, then sends what fits. Returns false once the client has gone.
bool echo(int client, std::string& unsent) {
  if (unsent.empty()) {
    std::array<char, 4096> bytes;
    const ssize_t size = recv(client, bytes.data(), bytes.size(), 0);
    if (size <= 0) return size < 0 && errno == EAGAIN;
    unsent.assign(bytes.data(), static_cast<std::size_t>(size));
  }
  const ssize_t sent = send(client, unsent.data(), unsent.size(), MSG_NOSIGNAL);
  if (sent < 0) return errno == EAGAIN;
  unsent.erase(0, static_cast<std::size_t>(sent));
  return true;
}

void serve(int listener) {
  latchkey::WaitSet set;
  set.add(shutdown_requested, kShutdown);
  set.add(listener, Io::readable, kListener);

  for (std::map<int, std::string> unsent;;) {
    for (const latchkey::Event& event : set.wait()) {
      if (event.tag == kShutdown) return;
      if (event.tag == kListener) {
        const int client = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (client >= 0) set.add(client, Io::readable, static_cast<std::uint64_t>(client));
        continue;
      }
      const auto client = static_cast<int>(event.tag);
      if (echo(client, unsent[client])) {
        set.modify(event.source, unsent[client].empty() ? Io::readable : Io::writable);
      } else {
        set.remove(event.source);  // Before it is closed.
        unsent.erase(client);
        close(client);
      }
    }
  }
}

int main(int argc, char** argv) {
  if (argc != 2) errx(2, "usage: server SOCKET_PATH");
  for (const int number : {SIGTERM, SIGINT}) {
    std::signal(number, [](int) { shutdown_requested.set(); });
  }
  const int listener = listen_at(argv[1]);
  std::puts("listening");
  std::fflush(stdout);

  serve(listener);
  unlink(argv[1]);
  std::puts("shut down");
}
