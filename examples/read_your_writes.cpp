// A server that answers each request once its LSN has been replayed. A request is a line with a number, on a
// Unix socket. Each client is a coroutine, and one thread serves them all. SIGTERM or Ctrl-C shuts it down.
//
//   $ echo 3000 | nc -U SOCKET_PATH
//   3000 has been replayed
#include <latchkey/reactor.hpp>
#include <latchkey/watermark.hpp>

#include <err.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstdio>
#include <string>
#include <thread>

using latchkey::Io;
using namespace std::chrono_literals;

// A coroutine that nobody owns. Any task type would do.
struct Detached {
  struct promise_type {  // NOLINT(readability-identifier-naming)
    static Detached get_return_object() { return {}; }
    static std::suspend_never initial_suspend() { return {}; }
    static std::suspend_never final_suspend() noexcept { return {}; }
    static void return_void() {}
    static void unhandled_exception() { std::terminate(); }
  };
};

constinit latchkey::Latch shutdown_requested;
constinit latchkey::Watermark replayed;

Detached serve(latchkey::Reactor& reactor, std::stop_token stop, int client) {
  std::string input;
  std::string output;
  for (bool open = true; open && !stop.stop_requested();) {
    if (!output.empty()) {
      co_await reactor.wait(stop, client, Io::writable);
      const ssize_t sent = send(client, output.data(), output.size(), MSG_NOSIGNAL);
      open = sent >= 0 || errno == EAGAIN;
      if (sent > 0) output.erase(0, static_cast<std::size_t>(sent));
    } else if (const std::size_t end = input.find('\n'); end != std::string::npos) {
      std::uint64_t lsn = 0;
      const auto [rest, error] = std::from_chars(input.data(), &input[end], lsn);
      output = "that is not an LSN\n";
      if (error == std::errc() && rest == &input[end]) {
        const bool reached = co_await reactor.wait_for(stop, 5s, replayed.at_least(lsn));
        output =
            std::to_string(lsn) + (reached ? " has been replayed\n" : " has not been replayed in time\n");
      }
      input.erase(0, end + 1);
    } else {
      co_await reactor.wait(stop, client, Io::readable);
      std::array<char, 256> bytes;
      const ssize_t size = recv(client, bytes.data(), bytes.size(), 0);
      open = (size > 0 || (size < 0 && errno == EAGAIN)) && input.size() < bytes.size();
      if (size > 0) input.append(bytes.data(), static_cast<std::size_t>(size));
    }
  }
  close(client);
}

Detached accept_clients(latchkey::Reactor& reactor, std::stop_token stop, int listener) {
  while (!stop.stop_requested()) {
    co_await reactor.wait(stop, listener, Io::readable);
    const int client = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (client >= 0) {
      serve(reactor, stop, client);
    } else if (errno == EMFILE) {
      co_await reactor.sleep_for(stop, 100ms);
    }
  }
}

// A signal handler may set a Latch, but not request a stop.
Detached stop_on_signal(latchkey::Reactor& reactor, std::stop_source stop) {
  co_await reactor.wait(shutdown_requested);
  stop.request_stop();
}

int listen_at(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.size() >= sizeof address.sun_path) errx(1, "the socket's path is too long");
  path.copy(address.sun_path, path.size());
  const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0 || bind(fd, reinterpret_cast<sockaddr*>(&address), sizeof address) < 0 ||
      listen(fd, SOMAXCONN) < 0) {
    err(1, "cannot listen at %s", path.c_str());
  }
  return fd;
}

int main(int argc, char** argv) {
  if (argc != 2) errx(2, "usage: read_your_writes SOCKET_PATH");
  for (const int number : {SIGTERM, SIGINT}) {
    std::signal(number, [](int) { shutdown_requested.set(); });
  }
  const int listener = listen_at(argv[1]);
  std::puts("listening");
  std::fflush(stdout);

  // It stands for a standby's replay, at one record a millisecond.
  const std::jthread replayer([](const std::stop_token& stop) {
    for (std::uint64_t lsn = 1; !stop.stop_requested(); ++lsn) {
      std::this_thread::sleep_for(1ms);
      replayed.advance_exclusive(lsn);
    }
  });

  latchkey::Reactor reactor;
  const std::stop_source stop;
  stop_on_signal(reactor, stop);
  accept_clients(reactor, stop.get_token(), listener);
  reactor.run();
  unlink(argv[1]);
  std::puts("shut down");
}
