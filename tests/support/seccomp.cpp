#include "support/seccomp.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <span>
#include <system_error>
#include <vector>

namespace latchkey::test {
namespace {

sock_filter step(unsigned code, std::size_t operand, std::uint8_t skip_if_false = 0) {
  return {static_cast<std::uint16_t>(code), 0, skip_if_false, static_cast<std::uint32_t>(operand)};
}

// It allocates nothing that it would have to free under the filter.
void install(std::span<const Call> calls, std::uint32_t on_match, std::uint32_t otherwise) {
  static thread_local std::vector<sock_filter> program;
  program.clear();
  for (const Call& call : calls) {
    program.push_back(step(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)));
    program.push_back(step(BPF_JMP | BPF_JEQ | BPF_K, call.number, 4));
    program.push_back(step(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args) + 8 * call.argument));
    program.push_back(step(BPF_ALU | BPF_AND | BPF_K, call.mask));
    program.push_back(step(BPF_JMP | BPF_JEQ | BPF_K, call.value, 1));
    program.push_back(step(BPF_RET | BPF_K, on_match));
  }
  program.push_back(step(BPF_RET | BPF_K, otherwise));
  const sock_fprog filter{static_cast<unsigned short>(program.size()), program.data()};
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter) != 0) {
    throw std::system_error(errno, std::generic_category(), "seccomp");
  }
}

}  // namespace

bool can_filter_calls() {
  const std::uint32_t action = SECCOMP_RET_KILL_PROCESS;
  return ::syscall(SYS_seccomp, SECCOMP_GET_ACTION_AVAIL, 0, &action) == 0;
}

void refuse(Call call, int error) {
  install({&call, 1}, SECCOMP_RET_ERRNO | static_cast<std::uint32_t>(error), SECCOMP_RET_ALLOW);
}

void forbid(Call call) { install({&call, 1}, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW); }

void forbid_all_but(std::initializer_list<long> numbers) {
  static thread_local std::vector<Call> calls;
  calls.clear();
  for (const long number : numbers) calls.push_back({number});
  install(calls, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
}

}  // namespace latchkey::test
