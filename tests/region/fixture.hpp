// A folder for each test, and a check that the test leaves no descriptor and no mapping.
#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "region/shared.hpp"
#include "support/child.hpp"
#include "support/threads.hpp"

namespace latchkey::test {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

inline const SharedRegion::Options kSmall{.waiters = 8, .members = 8};
inline const SharedRegion::Options kFilled{
    .waiters = 8, .members = 8, .fill = [](Shared& s) { s.plain = 42; }};

inline constexpr uid_t kAlice = 60001;
inline constexpr uid_t kBob = 60002;
inline constexpr gid_t kStaff = 60010;
inline constexpr gid_t kGuests = 60011;

// All but the eventfds, which the library keeps for its next sleeper.
std::size_t descriptors();

class RegionTest : public testing::Test {
 protected:
  explicit RegionTest(const fs::path& parent = "/dev/shm");
  ~RegionTest() override;

  [[nodiscard]] SharedRegion create(const SharedRegion::Options& options = {}) const;
  [[nodiscard]] SharedRegion open() const;
  [[nodiscard]] SharedRegion open_or_create(const SharedRegion::Options& options = {}) const;

  // Of files in `home`.
  [[nodiscard]] std::size_t mappings() const;

  const std::size_t descriptors_at_start = descriptors();
  const fs::path home;
  const fs::path path = home / "region";
  const fs::path folder = home / "region.latchkey";
};

// Waits and wakes in both ways of sleeping, on a futex and in epoll.
void expect_works(const SharedRegion& region);

// Runs the call, and returns what it threw, if anything.
std::exception_ptr attempt(const std::function<void()>& call);

// Whether the call throws a std::system_error of this code, whose message has these words.
testing::AssertionResult refuses(int code, std::string_view words, const std::function<void()>& call);

std::vector<std::string> names_in(const fs::path& folder);
mode_t mode_of(const fs::path& path);
std::string contents_of(const fs::path& file);
void write_file(const fs::path& file, std::string_view contents);

[[noreturn]] void sleep_for_ever();

// A child that has run `prepare`, and then sleeps.
Child idle_child(const std::function<void()>& prepare = [] {});
// A child that is asleep in `wait`, and ends if that returns.
Child sleeping_child(const std::function<void()>& wait);

void await_stopped(const Child& child);

// The member with this PID, once it has run.
Peer peer_of(const SharedRegion& region, pid_t pid);

// Whether the set's handle is readable now. A Region's sleepers look again unasked, which would hide a lost
// wake from a test that waited.
bool is_readable(WaitSet& set);
std::vector<std::uint64_t> tags_of(const Events& events);

// Each moves the calling process, and returns false if the system refuses.
bool enter_namespaces(int kinds);
bool become_user(uid_t user, gid_t group, const std::vector<gid_t>& other_groups = {});
// Runs the body in a child.
testing::AssertionResult as_user(uid_t user, gid_t group, const std::function<void()>& body);
// Asks in a child.
bool can(const std::function<bool()>& action);

// Uses up all of the process's descriptors but `spare`, for the length of a scope.
class DescriptorShortage {
 public:
  explicit DescriptorShortage(std::size_t spare);
  DescriptorShortage(const DescriptorShortage&) = delete;
  DescriptorShortage& operator=(const DescriptorShortage&) = delete;
  ~DescriptorShortage();

 private:
  std::uint64_t limit_;
  std::vector<detail::Descriptor> taken_;
};

// Holds a child just before one of the system calls by which a call reaches files.
class Breakpoint {
 public:
  explicit Breakpoint(std::size_t calls_before) : calls_before_(calls_before) {}

  // In the child: marks the call.
  static void trace(const std::function<void()>& call);

  // In the parent. Returns false, and lets the child go on, if the call ended sooner.
  bool reach(const Child& child);
  [[nodiscard]] long system_call() const { return system_call_; }
  void release() const;
  void fail_with(int error) const;

 private:
  friend void for_each_system_call(const std::function<void(Breakpoint&)>& scenario);

  std::size_t calls_before_;
  pid_t child_ = 0;
  long system_call_ = -1;
};

// Runs the scenario for each breakpoint, and once more with none.
void for_each_system_call(const std::function<void(Breakpoint&)>& scenario);
bool can_trace();

}  // namespace latchkey::test

#define SKIP_WITHOUT_TRACING() \
  if (!::latchkey::test::can_trace()) GTEST_SKIP() << "this system cannot trace system calls"
#define SKIP_WITHOUT_OTHER_USERS() \
  if (!can([] { return become_user(60001, 60001); })) GTEST_SKIP() << "only root can act as other users"
