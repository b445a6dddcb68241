#include "os/limits.hpp"

#include <pthread.h>
#include <sys/resource.h>

#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "os/fd.hpp"

namespace demo {
namespace {

rlim_t limit_on(int resource) {
  rlimit limit = {};
  ::getrlimit(resource, &limit);
  return limit.rlim_cur;
}

std::size_t stack_size() {
  pthread_attr_t defaults;
  std::size_t size = 0;
  ::pthread_attr_init(&defaults);
  ::pthread_attr_getstacksize(&defaults, &size);
  ::pthread_attr_destroy(&defaults);
  return size;
}

// The most address space that the process has had. By the time a failure is explained, much is free again.
std::size_t peak_memory() {
  std::ifstream status("/proc/self/status");
  std::size_t kib = 0;
  for (std::string word; status >> word;) {
    if (word == "VmPeak:") status >> kib;
  }
  return kib << 10;
}

absl::Status out_of_memory() {
  const rlim_t space = limit_on(RLIMIT_AS);
  const rlim_t limit = std::min(space, limit_on(RLIMIT_DATA));
  if (limit == RLIM_INFINITY)
    return absl::ResourceExhaustedError("out of memory: the system has no more to give");
  return absl::ResourceExhaustedError(
      absl::StrFormat("out of memory: `ulimit -%c` allows %d KiB, and each role takes a stack of %d KiB and "
                      "room for the largest "
                      "record",
                      limit == space ? 'v' : 'd', limit >> 10, stack_size() >> 10));
}

absl::Status out_of_threads() {
  const rlim_t limit = limit_on(RLIMIT_NPROC);
  const bool applies = limit != RLIM_INFINITY && ::getuid() != 0;
  return absl::ResourceExhaustedError(
      absl::StrCat("cannot start another thread or process: ",
                   applies ? absl::StrCat("`ulimit -u` allows this user ", limit, ", unless ") : "",
                   "the cgroup's pids.max or kernel.threads-max was reached; each sender takes two, a client "
                   "one"));
}

absl::Status explain(const std::system_error& error) {
  if (error.code() == std::errc::too_many_files_open) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%s; `ulimit -n` allows %d, and each sender takes up to 10", error.what(), limit_on(RLIMIT_NOFILE)));
  }
  if (error.code() == std::errc::not_enough_memory) return out_of_memory();
  if (error.code() != std::errc::resource_unavailable_try_again) return absl::InternalError(error.what());
  // A thread that has no room for its stack fails with the same error as one thread too many.
  const bool no_room =
      peak_memory() + 2 * stack_size() > std::min(limit_on(RLIMIT_AS), limit_on(RLIMIT_DATA));
  return no_room ? out_of_memory() : out_of_threads();
}

}  // namespace

absl::Status run_guarded(const std::function<absl::Status()>& role) {
  try {
    return role();
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::system_error& error) {
    return explain(error);
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

void raise_descriptor_limit() {
  rlimit limit = {};
  check(::getrlimit(RLIMIT_NOFILE, &limit), "read the limit on descriptors");
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);  // If refused, running out is still a clear error.
}

}  // namespace demo
