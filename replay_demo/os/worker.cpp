#include "os/worker.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <cstring>

#include "absl/strings/str_format.h"
#include "os/limits.hpp"

namespace demo {
namespace {

constexpr std::size_t kMaxResultSize = 4096;  // A status code, then the message.

bool perform(const std::string& name, const Worker::Role& role, const Fd& channel) {
  ::prctl(PR_SET_NAME, name.c_str());
  const absl::Status status = run_guarded(role);
  const std::string result = static_cast<char>(status.code()) + std::string(status.message());
  ::send(channel.get(), result.data(), std::min(result.size(), kMaxResultSize), MSG_NOSIGNAL);
  return status.ok();
}

bool is_crash(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGABRT || signal == SIGILL || signal == SIGFPE;
}

}  // namespace

Worker::Worker(Kind kind, std::string name, Role role) : name_(std::move(name)) {
  Fd far_end;
  std::tie(channel_, far_end) = socket_pair();
  if (kind == Kind::kThread) {
    thread_ = std::jthread(
        [this, role = std::move(role), far_end = std::move(far_end)] { perform(name_, role, far_end); });
    return;
  }
  std::signal(SIGCHLD, SIG_DFL);  // If it was inherited as ignored, there would be no exit status.
  std::fflush(nullptr);           // Or a sanitizer would print what is buffered again as the child exits.
  pid_ = check(::fork(), "start the ", name_);
  has_child_ = pid_ != 0;
  if (has_child_) return;

  // Ctrl-C reaches the whole process group, and is the parent's to handle. A plain `kill` still works.
  sigset_t terminate;
  sigemptyset(&terminate);
  sigaddset(&terminate, SIGTERM);
  ::pthread_sigmask(SIG_UNBLOCK, &terminate, nullptr);
  ::_exit(perform(name_, role, far_end) ? 0 : 1);
}

Worker::~Worker() {
  if (!has_child_) return;
  ::kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(::waitpid(pid_, nullptr, 0));
}

absl::Status Worker::join() {
  char result[kMaxResultSize];
  const ssize_t size = TEMP_FAILURE_RETRY(::recv(channel_.get(), result, sizeof result, 0));
  int ending = 0;
  if (std::exchange(has_child_, false)) TEMP_FAILURE_RETRY(::waitpid(pid_, &ending, 0));
  if (thread_.joinable()) thread_.join();

  if (WIFSIGNALED(ending) && size <= 0) {
    const int signal = WTERMSIG(ending);
    return {is_crash(signal) ? absl::StatusCode::kInternal : absl::StatusCode::kAborted,
            absl::StrFormat("the %s (process %d) was killed by signal %d (%s)", name_, pid_, signal,
                            ::strsignal(signal))};
  }
  // A sanitizer may object only as the process exits.
  if (size <= 0 || (result[0] == 0 && WEXITSTATUS(ending) != 0)) {
    return absl::InternalError(absl::StrFormat("the %s exited with status %d", name_, WEXITSTATUS(ending)));
  }
  return {static_cast<absl::StatusCode>(result[0]), std::string(result + 1, result + size)};
}

}  // namespace demo
