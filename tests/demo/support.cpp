#include "support.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

#include "os/fd.hpp"

namespace demo::test {
namespace {

std::string from_environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) throw std::runtime_error(std::string("set ") + name + ", as `meson test` does");
  return value;
}

}  // namespace

TempDir::TempDir() {
  std::string name = fs::temp_directory_path() / "latchkey-test.XXXXXX";
  check(::mkdtemp(name.data()) == nullptr ? -1 : 0, "create ", name);
  path_ = name;
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

const std::string& Outcome::output() const {
  if (status != 0) throw std::runtime_error("exit status " + std::to_string(status) + ": " + err);
  return out;
}

nlohmann::json Outcome::json() const { return nlohmann::json::parse(output()); }

Process::Process(const Arguments& arguments) {
  std::vector<char*> argv;
  for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 0, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, 1, (output_ / "out").c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&files, 2, (output_ / "err").c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error = ::posix_spawnp(&pid_, argv[0], &files, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot run " + arguments[0]);
}

Process::~Process() {
  if (pid_ == 0) return;
  ::kill(-pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

void Process::when_stopped(const std::function<void()>& meanwhile) const {
  siginfo_t event = {};
  check(TEMP_FAILURE_RETRY(::waitid(P_PID, pid_, &event, WSTOPPED | WEXITED | WNOWAIT)), "wait for a child");
  if (event.si_code != CLD_STOPPED) throw std::runtime_error("it ended: " + read_file(output_ / "err"));
  meanwhile();
  ::kill(pid_, SIGCONT);
}

Outcome Process::wait() {
  int ending = 0;
  check(TEMP_FAILURE_RETRY(::waitpid(pid_, &ending, 0)), "wait for a child");
  pid_ = 0;
  return {WIFSIGNALED(ending) ? 128 + WTERMSIG(ending) : WEXITSTATUS(ending), read_file(output_ / "out"),
          read_file(output_ / "err")};
}

std::string replay_demo() { return from_environment("REPLAY_DEMO"); }

Outcome replay(const fs::path& dir, const Arguments& flags) {
  return run(Arguments{replay_demo(), "replay", dir, "--json"} + flags);
}

Arguments with_fault(const std::string& fault) {
  return {"env", "DISK_FAULT=" + fault, "LD_PRELOAD=" + from_environment("FAILING_DISK"),
          "ASAN_OPTIONS=verify_asan_link_order=0"};
}

std::string postgres_program(const std::string& name) {
  const char* bin = std::getenv("PGBIN");
  return fs::path(bin != nullptr ? bin : "/usr/lib/postgresql/15/bin") / name;
}

std::string read_file(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

std::vector<std::string> segments_in(const fs::path& dir) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(dir)) {
    if (std::string name = entry.path().filename(); name.size() == 24) names.push_back(std::move(name));
  }
  std::ranges::sort(names);
  return names;
}

void poll_until(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("waited a minute in vain");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace demo::test
