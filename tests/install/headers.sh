#!/usr/bin/env bash
# What a compiler says of the public headers.
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"
need "${cxx[0]}"

headers=("$root"/*/include/latchkey/*.hpp)
headers=("${headers[@]##*/}")

include() { echo "#include <latchkey/$1>"; }

# alone STANDARD
alone() {
  for header in "${headers[@]}"; do
    case $header in
      absl.hpp) pkg-config --exists absl_time || continue ;;
      urcu.hpp) pkg-config --exists liburcu-qsbr || continue ;;
    esac
    include "$header" | "${cxx[@]}" -std="$1" "${strict[@]}" "${includes[@]}" -fsyntax-only -xc++ - ||
      fail "$header does not compile alone"
  done
}

# in_use STANDARD FLAG...  Templates warn only once they are used, and some warnings need the optimiser.
in_use() {
  "${cxx[@]}" -std="$1" "${@:2}" "${strict[@]}" "${includes[@]}" -pthread "$here/tour.cpp" -o tour
  ./tour
}

unsupported() {
  for header in "${headers[@]}"; do
    include "$header" | refused "latchkey needs C++20" -std=c++17
    only_our_errors
    include "$header" | refused "latchkey needs 64-bit Linux" -std=c++20 -U__linux__
    only_our_errors
  done
}

# One #error, and the missing file that stops the compiler there.
only_our_errors() {
  [[ $(grep -c 'error:' errors) == 2 && $(grep -c 'supported.hpp:.*error:' errors) == 2 ]] ||
    fail "$header gives other errors: $(<errors)"
}

# The compiler's message for each common mistake quotes a hint.
mistakes() {
  local -A hints=(
    ['set.add(0, 1);']='A descriptor takes three arguments'
    ['set.add(cv, 1);']='Add a Latch, a stop_token'
    ['latchkey::wait_any(latch, mark);']='Pass a Latch, a stop_token'
    ['latchkey::Latch counted(3);']='not std::latch'
    ['latch.wait_for(100);']='A timeout needs a unit'
    ['mark.wait_for(5, std::chrono::seconds(1));']='The timeout comes first'
    ['cv.wait(latch.is_set());']='Pass a function'
  )
  {
    include latchkey.hpp
    echo 'using namespace latchkey; void f(WaitSet& set, Latch& latch, ConditionVariable& cv, Watermark& mark) {'
    printf '%s\n' "${!hints[@]}" '}'
  } | refused deleted -std=c++20
  [[ $(grep -c 'error:.*deleted' errors) == "${#hints[@]}" ]] || fail "not one error for each: $(<errors)"
  for hint in "${hints[@]}"; do
    grep -qF "$hint" errors || fail "no message says '$hint': $(<errors)"
  done
}

thread_safety() {
  local check=(-std=c++20 -Wthread-safety -Werror)
  account() {
    include spin_lock.hpp
    echo "latchkey::SpinLock lock; int balance __attribute__((guarded_by(lock))); void f() { $1 }"
  }
  account "{ latchkey::SpinLockGuard guard(lock); ++balance; }
           lock.lock(); ++balance; lock.unlock();
           if (lock.try_lock()) { ++balance; lock.unlock(); }
           if (lock.try_lock_for(std::chrono::seconds(1))) { ++balance; lock.unlock(); }
           if (lock.try_lock_until(std::chrono::steady_clock::now())) { ++balance; lock.unlock(); }" |
    "${cxx[@]}" "${check[@]}" "${includes[@]}" -fsyntax-only -xc++ -
  account "++balance;" | refused "requires holding mutex 'lock'" "${check[@]}"
  account "if (!lock.try_lock()) ++balance; else lock.unlock();" | refused "requires holding mutex" "${check[@]}"
  account "lock.lock();" | refused "is still held" "${check[@]}"
  account "latchkey::SpinLockGuard guard(lock); lock.lock();" | refused "already held" "${check[@]}"
}

"$@"
