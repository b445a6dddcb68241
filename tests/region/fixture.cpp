#include "region/fixture.hpp"

#include <grp.h>
#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/user.h>

#include <fstream>
#include <sstream>

namespace latchkey::test {
namespace {

// Its name has what a careless program would trip over.
fs::path make_home(const fs::path& parent) {
  std::string name = parent / "latchkey test 'é\xff' XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) throw std::system_error(errno, std::generic_category(), "mkdtemp");
  fs::permissions(name, fs::perms::all | fs::perms::sticky_bit);
  return name;
}

constexpr long kEndOfTrace = SYS_getpgid;

#ifdef __x86_64__
user_regs_struct registers_of(pid_t child) {
  user_regs_struct registers{};
  ::ptrace(PTRACE_GETREGS, child, nullptr, &registers);
  return registers;
}

// Negative for the calls of an allocator or a sanitizer, and for those that cannot fail.
long system_call_of(pid_t child) {
  constexpr std::array<long, 26> kOfFiles{
      SYS_openat,    SYS_read,       SYS_pread64,   SYS_pwrite64,  SYS_fstat,         SYS_newfstatat,
      SYS_lstat,     SYS_mkdir,      SYS_mknodat,   SYS_unlink,    SYS_unlinkat,      SYS_renameat,
      SYS_linkat,    SYS_fchmod,     SYS_fchown,    SYS_fcntl,     SYS_flock,         SYS_fallocate,
      SYS_fdatasync, SYS_getdents64, SYS_getrandom, SYS_epoll_ctl, SYS_epoll_create1, SYS_get_robust_list,
      SYS_fstatfs,   kEndOfTrace};
  const user_regs_struct registers = registers_of(child);
  const auto call = static_cast<long>(registers.orig_rax);
  const bool maps_file = call == SYS_mmap && (registers.r10 & MAP_SHARED) != 0;
  return maps_file || std::ranges::count(kOfFiles, call) != 0 ? call : -1;
}

void replace_call(pid_t child, int error, void (*run_to_its_end)(pid_t)) {
  user_regs_struct registers = registers_of(child);
  registers.orig_rax = UINT64_MAX;
  ::ptrace(PTRACE_SETREGS, child, nullptr, &registers);
  run_to_its_end(child);
  registers = registers_of(child);
  registers.rax = static_cast<std::uint64_t>(-error);
  ::ptrace(PTRACE_SETREGS, child, nullptr, &registers);
}
constexpr bool kKnowsRegisters = true;
#else
long system_call_of(pid_t /*child*/) { return kEndOfTrace; }
void replace_call(pid_t /*child*/, int /*error*/, void (* /*run_to_its_end*/)(pid_t)) {}
constexpr bool kKnowsRegisters = false;
#endif

// Returns the signal.
int await_stop(pid_t child) {
  int status = 0;
  if (::waitpid(child, &status, 0) != child || !WIFSTOPPED(status))
    throw std::runtime_error("the traced child has ended");
  return WSTOPSIG(status);
}

// To the start or the end of a system call.
void run_on(pid_t child) {
  for (long signal = 0; signal != (SIGTRAP | 0x80); signal = await_stop(child)) {
    ::ptrace(PTRACE_SYSCALL, child, nullptr, signal);
  }
}

}  // namespace

std::size_t descriptors() {
  const auto counts = [](const fs::directory_entry& fd) {
    return fs::read_symlink(fd) != "anon_inode:[eventfd]";
  };
  return static_cast<std::size_t>(std::ranges::count_if(fs::directory_iterator("/proc/self/fd"), counts));
}

RegionTest::RegionTest(const fs::path& parent) : home(make_home(parent)) {}

RegionTest::~RegionTest() {
  EXPECT_EQ(descriptors(), descriptors_at_start);
  EXPECT_EQ(mappings(), 0U);
  std::error_code ignored;
  fs::remove_all(home, ignored);
}

SharedRegion RegionTest::create(const SharedRegion::Options& options) const {
  return SharedRegion::create(path, options);
}

SharedRegion RegionTest::open() const { return SharedRegion::open(path); }

SharedRegion RegionTest::open_or_create(const SharedRegion::Options& options) const {
  return SharedRegion::open_or_create(path, options);
}

std::size_t RegionTest::mappings() const {
  std::ifstream maps("/proc/self/maps");
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find(home) != std::string::npos ? 1 : 0;
  return count;
}

void expect_works(const SharedRegion& region) {
  const std::uint64_t next = region->pong.mark.value() + 1;
  EXPECT_FALSE(region->pong.mark.wait_for(1us, next));
  WaitSet set;
  set.add(region->pong.mark.at_least(next), 1);
  ASSERT_TRUE(set.arm());
  region->pong.mark.advance(next);
  EXPECT_TRUE(is_readable(set));
  EXPECT_THAT(tags_of(set.poll()), ElementsAre(1));
}

std::exception_ptr attempt(const std::function<void()>& call) {
  try {
    call();
  } catch (const std::exception&) {
    return std::current_exception();
  }
  return nullptr;
}

testing::AssertionResult refuses(int code, std::string_view words, const std::function<void()>& call) {
  try {
    call();
  } catch (const std::system_error& error) {
    const bool has_words = std::string_view(error.what()).find(words) != std::string_view::npos;
    return testing::AssertionResult(error.code().value() == code && has_words)
           << "it threw: " << error.what();
  }
  return testing::AssertionFailure() << "it did not throw";
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

mode_t mode_of(const fs::path& path) { return static_cast<mode_t>(fs::status(path).permissions()) & 0777; }

std::string contents_of(const fs::path& file) {
  std::ostringstream contents;
  contents << std::ifstream(file).rdbuf();
  return contents.str();
}

void write_file(const fs::path& file, std::string_view contents) { std::ofstream(file) << contents; }

void sleep_for_ever() {
  while (true) ::ppoll(nullptr, 0, nullptr, nullptr);
}

Child idle_child(const std::function<void()>& prepare) {
  std::array<int, 2> ends{};
  detail::checked(::pipe2(ends.data(), O_CLOEXEC), "pipe");
  const detail::Descriptor reading(ends[0]);
  detail::Descriptor writing(ends[1]);
  Child child([&] {
    prepare();
    if (!testing::Test::HasFailure() && ::write(writing.get(), "", 1) == 1) sleep_for_ever();
  });
  writing = {};
  char byte = 0;
  EXPECT_EQ(::read(reading.get(), &byte, 1), 1) << "the child failed";
  return child;
}

Child sleeping_child(const std::function<void()>& wait) {
  Child child(wait);
  await_asleep(child.pid());
  return child;
}

void await_stopped(const Child& child) {
  siginfo_t info{};
  ::waitid(P_PID, static_cast<id_t>(child.pid()), &info, WSTOPPED | WEXITED | WNOWAIT);
}

Peer peer_of(const SharedRegion& region, pid_t pid) {
  Peer found;
  poll_until([&] {
    for (const Peer& peer : region.peers()) {
      if (peer.pid() == pid) found = peer;
    }
    return found != Peer();
  });
  return found;
}

bool is_readable(WaitSet& set) {
  pollfd handle{set.native_handle(), POLLIN, 0};
  return ::poll(&handle, 1, 0) == 1;
}

std::vector<std::uint64_t> tags_of(const Events& events) {
  std::vector<std::uint64_t> tags;
  for (const Event& event : events) tags.push_back(event.tag);
  std::ranges::sort(tags);
  return tags;
}

bool enter_namespaces(int kinds) {
  if (::unshare(kinds) != 0) {
    const std::string user = std::to_string(::geteuid());
    const std::string group = std::to_string(::getegid());
    if (::unshare(CLONE_NEWUSER | kinds) != 0) return false;
    write_file("/proc/self/setgroups", "deny");
    write_file("/proc/self/uid_map", user + " " + user + " 1");
    write_file("/proc/self/gid_map", group + " " + group + " 1");
  }
  return (kinds & CLONE_NEWNS) == 0 || ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

bool become_user(uid_t user, gid_t group, const std::vector<gid_t>& other_groups) {
  if (::setgroups(other_groups.size(), other_groups.data()) != 0 || ::setgid(group) != 0 ||
      ::setuid(user) != 0)
    return false;
  // The change has cleared both.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::prctl(PR_SET_DUMPABLE, 1);
  return true;
}

testing::AssertionResult as_user(uid_t user, gid_t group, const std::function<void()>& body) {
  return in_child([&] {
    ASSERT_TRUE(become_user(user, group));
    body();
  });
}

bool can(const std::function<bool()>& action) {
  return Child([&] { ::_exit(action() ? 0 : 1); }).wait() == 0;
}

DescriptorShortage::DescriptorShortage(std::size_t spare) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit_ = std::exchange(limit.rlim_cur, 128);
  ::setrlimit(RLIMIT_NOFILE, &limit);
  while (auto fd = detail::Descriptor::open(AT_FDCWD, "/", O_PATH)) taken_.push_back(std::move(fd));
  taken_.resize(taken_.size() - spare);
}

DescriptorShortage::~DescriptorShortage() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit_;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

void Breakpoint::trace(const std::function<void()>& call) {
  ::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr);
  ::raise(SIGSTOP);
  const detail::OnExit end([] { ::syscall(kEndOfTrace, 0); });
  call();
}

bool Breakpoint::reach(const Child& child) {
  child_ = child.pid();
  await_stop(child_);
  ::ptrace(PTRACE_SETOPTIONS, child_, nullptr, long{PTRACE_O_TRACESYSGOOD});
  for (std::size_t seen = 0;; run_on(child_)) {
    run_on(child_);
    const long call = system_call_of(child_);
    if (call == kEndOfTrace) break;
    if (call < 0 || seen++ < calls_before_) continue;
    system_call_ = call;
    return true;
  }
  release();
  return false;
}

void Breakpoint::release() const { ::ptrace(PTRACE_DETACH, child_, nullptr, nullptr); }

void Breakpoint::fail_with(int error) const {
  replace_call(child_, error, run_on);
  release();
}

void for_each_system_call(const std::function<void(Breakpoint&)>& scenario) {
  for (std::size_t calls = 0; !testing::Test::HasFailure(); ++calls) {
    SCOPED_TRACE("after " + std::to_string(calls) + " system calls");
    feed_watchdog();
    Breakpoint breakpoint(calls);
    scenario(breakpoint);
    if (breakpoint.system_call_ >= 0) continue;
    EXPECT_GT(calls, 0U);
    return;
  }
}

bool can_trace() {
  return kKnowsRegisters && can([] { return ::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0; });
}

}  // namespace latchkey::test
