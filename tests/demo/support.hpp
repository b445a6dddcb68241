// Temporary folders and child processes for the demo's tests.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace demo::test {

namespace fs = std::filesystem;
using Arguments = std::vector<std::string>;

inline Arguments operator+(Arguments left, const Arguments& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const fs::path& path() const { return path_; }
  fs::path operator/(const fs::path& name) const { return path_ / name; }

 private:
  fs::path path_;
};

struct Outcome {
  int status = 0;  // As a shell gives it: 128 plus the signal, if there was one.
  std::string out;
  std::string err;

  // Throws, quoting standard error, unless the program succeeded.
  const std::string& output() const;
  nlohmann::json json() const;
};

// Leads a process group of its own, which is killed if it was not waited for.
class Process {
 public:
  explicit Process(const Arguments& arguments);
  ~Process();

  pid_t pid() const { return pid_; }
  // Waits until it has stopped itself, calls `meanwhile`, and lets it go on.
  void when_stopped(const std::function<void()>& meanwhile) const;
  Outcome wait();

 private:
  TempDir output_;
  pid_t pid_ = 0;
};

inline Outcome run(const Arguments& arguments) { return Process(arguments).wait(); }

// The program under test, from $REPLAY_DEMO.
std::string replay_demo();
// `replay_demo replay DIR --json FLAGS...`
Outcome replay(const fs::path& dir, const Arguments& flags = {});
// What to put before a command for it to meet one of the faults of failing_disk.cpp.
Arguments with_fault(const std::string& fault);
// One of PostgreSQL's programs, from $PGBIN.
std::string postgres_program(const std::string& name);

std::string read_file(const fs::path& path);
// The names of a folder's segments, sorted.
std::vector<std::string> segments_in(const fs::path& dir);
// For what offers nothing to wait on. Throws after a minute.
void poll_until(const std::function<bool()>& condition);

}  // namespace demo::test
