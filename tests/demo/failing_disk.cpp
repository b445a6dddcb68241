// Preloaded into replay_demo, this makes a call go wrong and lets all others through. $DISK_FAULT is
// "full N" or "stall N" for a pwrite at offset N, or "sync N" for the Nth fdatasync. It says so on standard
// output, in line with the commits that are printed there. With "slow", every fdatasync takes 2 ms longer.
// With "nfs" a rename takes no flags, and with "fat" there are no hard links. With "listed" the program stops
// itself once it has listed a folder.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string_view>
#include <utility>

namespace {

std::string_view fault() {
  const char* text = std::getenv("DISK_FAULT");
  return text != nullptr ? text : "";
}

bool strikes(std::string_view kind, long number) {
  if (!fault().starts_with(kind) || std::strtol(&fault()[kind.size()], nullptr, 10) != number) return false;
  return ::write(STDOUT_FILENO, "fault\n", 6) > 0;
}

}  // namespace

extern "C" ssize_t pwrite64(int file, const void* bytes, size_t size, off64_t offset) {
  if (strikes("full", offset)) {
    errno = ENOSPC;
    return -1;
  }
  if (strikes("stall", offset)) {
    for (;;) ::pause();
  }
  return ::syscall(SYS_pwrite64, file, bytes, size, offset);
}

extern "C" int fdatasync(int file) {
  static long calls = 0;
  if (strikes("sync", ++calls)) {
    errno = EIO;
    return -1;
  }
  if (fault() == "slow") ::usleep(2000);
  return static_cast<int>(::syscall(SYS_fdatasync, file));
}

extern "C" int renameat2(int from_dir, const char* from, int to_dir, const char* to, unsigned flags) {
  if (fault() == "nfs" && flags != 0) {
    errno = EINVAL;
    return -1;
  }
  return static_cast<int>(::syscall(SYS_renameat2, from_dir, from, to_dir, to, flags));
}

extern "C" int link(const char* from, const char* to) {
  if (fault() == "fat") {
    errno = EPERM;
    return -1;
  }
  return ::linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}

extern "C" int closedir(DIR* dir) {
  static bool first = true;
  if (fault() == "listed" && std::exchange(first, false)) ::raise(SIGSTOP);
  return reinterpret_cast<int (*)(DIR*)>(::dlsym(RTLD_NEXT, "closedir"))(dir);
}
