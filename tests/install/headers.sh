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
      asio.hpp) [[ -e /usr/include/boost/asio.hpp || -e /usr/include/asio.hpp ]] || continue ;;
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

# libc++ 19 has no std::stop_token without a flag.
with_libcxx() {
  echo '#include <version>' | "${cxx[@]}" -stdlib=libc++ -fsyntax-only -xc++ - || skip "libc++ is not installed"
  in_use c++20 -stdlib=libc++
}

# Qt makes macros of plain words such as `slots`, and the other two clash with glibc's <elf.h>.
beside_others() {
  pkg-config --exists Qt5Core || skip "Qt is not installed"
  [[ -e /usr/include/ev.h ]] || skip "libev is not installed"
  local qt others=(-include ev.h -include linux/elf.h -include QtCore/QObject)
  read -r -a qt < <(pkg-config --cflags Qt5Core)
  local check=("${cxx[@]}" -std=c++20 -fPIC "${strict[@]}" "${includes[@]}" "${qt[@]/#-I/-isystem}" -fsyntax-only)
  "${check[@]}" "${others[@]}" "$here/tour.cpp" || fail "our headers do not compile after theirs"
  "${check[@]}" -include latchkey/latchkey.hpp "${others[@]}" -xc++ /dev/null || fail "theirs do not compile after ours"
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

errors_say() {
  for hint in "$@"; do
    grep -qF "$hint" errors || fail "no message says '$hint': $(<errors)"
  done
}

open_function() {
  include latchkey.hpp
  echo 'using namespace latchkey; void f(WaitSet& set, Latch& latch, ConditionVariable& cv, Watermark& mark, SpinLock& lock,
          std::stop_token stop, std::chrono::seconds span, std::chrono::steady_clock::time_point time, bool (*ready)()) {'
}

# Each result that can mean failure must be used.
dropped_results() {
  local calls=(
    'mark.wait('{,stop\,}' 1);' {mark,latch,cv}.'wait_'{'for(stop, span','until(stop, time'}@ {mark,latch,cv}.'wait_'{'for(span','until(time'}@
    'latch.wait(stop);' 'cv.wait(stop, ready);' 'set.wait_for(span);' 'set.wait_until(time);'
    'wait_any_for(span, latch);' 'wait_any_until(time, latch);'
  )
  {
    open_function
    printf '%s\n' "${calls[@]}" | sed '/^mark/s/@/, 1);/; /^cv/s/@/, ready);/; s/@/);/'
    echo 'cv.wait_for(lock, span); cv.wait(lock, stop, ready); }' # As in the standard library.
  } | refused "ignoring return value" -std=c++20 -Werror=unused-result
  [[ $(grep -c 'error:' errors) == "${#calls[@]}" ]] || fail "not one error for each: $(<errors)"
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
    ['cv.wait(lock, latch.is_set());']='Pass a function'
    ['cv.wait(lock, [&] { latch.set(); });']='Pass a function'
    ['cv.wait_for(lock, span, true);']='a function that returns the condition'
    ['cv.wait_until(time, [&] { latch.set(); });']='a function that returns the condition'
    ['set.add(cv.when(true), 1);']='Pass a function'
    ['cv.wait_for(lock, time);']='Pass a duration'
    ['latch.wait_for(time);']='A time point goes with wait_until'
    ['mark.wait_for(time, 1);']='A time point goes with wait_until'
    ['mark.wait_until(span, 1);']='A duration goes with wait_for'
    ['set.wait_for(time);']='A time point goes with wait_until'
    ['latchkey::wait_any_for(time, latch);']='A time point goes with wait_any_until'
    ['latchkey::Channel<int, 1>().receive_for(time);']='A time point goes with receive_until'
    ['latchkey::Channel<int, 1>().send_until(span, 1);']='A duration goes with send_for'
  )
  {
    open_function
    printf '%s\n' "${!hints[@]}" '}'
  } | refused deleted -std=c++20
  [[ $(grep -c 'error:.*deleted' errors) == "${#hints[@]}" ]] || fail "not one error for each: $(<errors)"
  errors_say "${hints[@]}"
  dropped_results
  { include latchkey.hpp && echo 'struct Mine : latchkey::Waitable { Mine() {} };'; } | refused private -std=c++20
}

# Each is a member of a Region's type, and what the message about it says.
process_local_members() {
  local -A hints=(
    ['int* next;']='store an index'
    ['void (*call)();']='store an index'
    ['std::atomic<long*> head;']='store an index'
    ['latchkey::Channel<short*, 2> items;']='store an index'
    ['latchkey::Channel<std::pair<int, int>, 2> items;']='not trivially copyable'
    ['struct { std::array<const char*, 2> names[2]; } nested;']='store an index'
    ['const int& limit = kLimit;']='store an index'
    ['std::string name;']='use std::array'
    ['std::string_view name;']='use std::array'
    ['std::vector<int> items;']='use std::array'
    ['std::optional<std::map<int, int>> index;']='use std::array'
    ['std::unique_ptr<int> owned;']='use std::array'
    ['std::function<void()> call;']='use std::array'
    ['std::mutex mutex;']='use latchkey::Mutex'
    ['std::condition_variable changed;']='use latchkey::Mutex'
    ['std::atomic<std::array<long, 8>> wide;']='guard the value'
    ['struct V { virtual void f() {} } object;']='polymorphic'
    ['private: static constexpr unsigned kRegionVersion = 2;']='kRegionVersion must be public'
  )
  local member number=0
  {
    include channel.hpp
    include region.hpp
    printf '#include <%s>\n' condition_variable map
    echo 'constexpr int kLimit = 1;'
    for member in "${!hints[@]}"; do
      echo "struct S$((++number)) { long first; $member }; auto r$number = latchkey::Region<S$number>::anonymous();"
    done
  } >members.cpp
  refused 'static assert' -std=c++20 <members.cpp
  errors_say "${hints[@]}"
  for member in $(seq "$number"); do
    grep -qw "S$member" errors || fail "this compiles: $(grep -w "S$member" members.cpp)"
  done
}

# fingerprints COMPILER...  Each compiler's are the same as those of $CXX.
fingerprints() {
  local compiler command
  for compiler in "${cxx[*]}" "$@"; do
    read -r -a command <<<"$compiler"
    echo '#include <version>' | "${command[@]}" -fsyntax-only -xc++ - || skip "$compiler does not work"
    "${command[@]}" -std=c++20 "${strict[@]}" "${includes[@]}" "$here/fingerprints.cpp" -o fingerprints
    ./fingerprints >latest
    [[ -e first ]] || cp latest first
    diff first latest || fail "$compiler gives other fingerprints"
  done
}

thread_safety() {
  local check=(-std=c++20 -Wthread-safety -Werror)
  account() {
    include spin_lock.hpp
    [[ $1 != *cv.* ]] || include condition_variable.hpp
    echo "latchkey::SpinLock lock; int balance __attribute__((guarded_by(lock))); void f() { $1 }"
  }
  account "{ latchkey::SpinLockGuard guard(lock); ++balance; }
           lock.lock(); ++balance; lock.unlock();
           if (lock.try_lock()) { ++balance; lock.unlock(); }
           if (lock.try_lock_for(std::chrono::seconds(1))) { ++balance; lock.unlock(); }
           if (lock.try_lock_until(std::chrono::steady_clock::now())) { ++balance; lock.unlock(); }" |
    "${cxx[@]}" "${check[@]}" "${includes[@]}" -fsyntax-only -xc++ -
  account "latchkey::ConditionVariable cv; latchkey::SpinLockGuard guard(lock);
           cv.wait(lock); cv.wait(lock, [] { return true; });
           cv.wait_for(lock, std::chrono::seconds(1), []() __attribute__((requires_capability(lock))) { return balance > 0; });
           ++balance;" | "${cxx[@]}" "${check[@]}" "${includes[@]}" -fsyntax-only -xc++ -
  account "++balance;" | refused "requires holding mutex 'lock'" "${check[@]}"
  account "if (!lock.try_lock()) ++balance; else lock.unlock();" | refused "requires holding mutex" "${check[@]}"
  account "lock.lock();" | refused "is still held" "${check[@]}"
  account "latchkey::SpinLockGuard guard(lock); lock.lock();" | refused "already held" "${check[@]}"

  pages() {
    include mutex.hpp && include shared_mutex.hpp
    echo "latchkey::Mutex mutex; int balance __attribute__((guarded_by(mutex)));
          latchkey::SharedMutex lock; int page __attribute__((guarded_by(lock)));
          void f(int& copy, std::stop_token stop) { $1 }"
  }
  pages "{ latchkey::LockGuard guard(mutex); ++balance; }
         if (mutex.lock(stop)) { ++balance; mutex.unlock(); }
         { latchkey::SharedLockGuard guard(lock); copy = page; }
         if (lock.try_lock_shared()) { copy = page; lock.unlock_shared(); }
         lock.lock(); ++page; lock.downgrade(); copy = page; lock.unlock_shared();" |
    "${cxx[@]}" "${check[@]}" "${includes[@]}" -fsyntax-only -xc++ -
  pages "++balance;" | refused "requires holding mutex 'mutex'" "${check[@]}"
  pages "latchkey::SharedLockGuard guard(lock); ++page;" | refused "'lock' exclusively" "${check[@]}"
}

"$@"
