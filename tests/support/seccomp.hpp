// Makes system calls fail, as a sandbox does. A filter holds for the calling thread and those that it starts
// later, and cannot be lifted: use it in a Child, or in a thread of its own.
#pragma once

#include <sys/syscall.h>

#include <cstdint>
#include <initializer_list>

namespace latchkey::test {

// A system call, or only those of its uses where (argument & mask) == value.
struct Call {
  long number;
  unsigned argument = 0;
  std::uint32_t mask = 0;
  std::uint32_t value = 0;
};

#ifdef SYS_epoll_wait
inline constexpr Call kEpollWait{SYS_epoll_wait};
#else
inline constexpr Call kEpollWait{SYS_epoll_pwait};
#endif

// False under an emulator.
bool can_filter_calls();

// The call returns this error.
void refuse(Call call, int error);

// The call kills the process with SIGSYS.
void forbid(Call call);
void forbid_all_but(std::initializer_list<long> numbers);

}  // namespace latchkey::test

#define SKIP_WITHOUT_SECCOMP() \
  if (!::latchkey::test::can_filter_calls()) GTEST_SKIP() << "this system has no seccomp filters"
