// Runs the programs of examples/, from the folder in $EXAMPLES.
#include <latchkey/latchkey.hpp>

#include <gmock/gmock.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <filesystem>

#include "support/child.hpp"
#include "support/threads.hpp"

namespace latchkey::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

// Reads until it has `size` bytes or the other end closes.
std::string receive(int fd, std::size_t size = SIZE_MAX) {
  std::string text;
  for (char c = 0; text.size() < size && ::read(fd, &c, 1) == 1;) text += c;
  return text;
}

class Example {
 public:
  explicit Example(const std::string& name, const char* argument = nullptr) {
    const std::string program = std::string(std::getenv("EXAMPLES")) + "/" + name;
    std::array<int, 2> ends{};
    detail::checked(::pipe2(ends.data(), O_CLOEXEC), "pipe2");
    output_ = detail::Descriptor(ends[0]);
    const detail::Descriptor input(ends[1]);
    child_.emplace([&] {
      ::dup2(ends[1], STDOUT_FILENO);
      ::dup2(ends[1], STDERR_FILENO);
      ::setenv("LC_ALL", "C.UTF-8", 1);
      detail::checked(::execl(program.c_str(), program.c_str(), argument, nullptr), program);
    });
  }

  [[nodiscard]] pid_t pid() const { return child_->pid(); }
  [[nodiscard]] int output() const { return output_.get(); }

  // The rest of what it prints.
  std::string finish(int status = 0) {
    std::string text = receive(output());
    EXPECT_EQ(child_->wait(), status) << text;
    return text;
  }

 private:
  detail::Descriptor output_;
  std::optional<Child> child_;
};

detail::Descriptor connect_to(const std::string& path) {
  detail::Descriptor client(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  path.copy(address.sun_path, path.size());
  detail::checked(::connect(client.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), "connect");
  return client;
}

TEST(Examples, BufferPool) {
  EXPECT_EQ(Example("buffer_pool").finish(), "400 of 400 audits found the total unchanged\n");
}

TEST(Examples, JobQueue) {
  EXPECT_EQ(Example("job_queue").finish(),
            "job 42 is delivered again\nthe squares of 1 to 100 add up to 338350\n");
}

TEST(Examples, WorkQueue) {
  EXPECT_EQ(Example("work_queue").finish(), "the sum of 1 to 10000 is 50005000\n");
}

TEST(Examples, GroupCommit) {
  EXPECT_THAT(Example("group_commit").finish(), testing::MatchesRegex("320 commits took [0-9]+ flushes\n"));
}

TEST(Examples, WaitForLsn) {
  EXPECT_THAT(Example("wait_for_lsn").finish(),
              AllOf(HasSubstr("row 1000 holds 2000\n"), HasSubstr("row 900000 holds 1800000\n"),
                    HasSubstr("the log ended before 2000000\n")));
}

TEST(Examples, Timer) {
  EXPECT_THAT(Example("timer").finish(), testing::MatchesRegex("(tick [123]: [0-9]+ steps\n){3}finished\n"));
}

TEST(Examples, WorkerPool) {
  EXPECT_EQ(Example("worker_pool").finish(), "a worker died\nthe sum of 100 squares is 328350\n");
}

TEST(Examples, ServerEchoesAndShutsDownOnSigterm) {
  const std::string path = "/tmp/latchkey-example-" + std::to_string(::getpid());
  Example server("server", path.c_str());
  ASSERT_EQ(receive(server.output(), 10), "listening\n");

  const detail::Descriptor never_reads = connect_to(path);
  const std::string flood(1 << 16, 'x');
  while (::send(never_reads.get(), flood.data(), flood.size(), MSG_DONTWAIT) > 0) {
  }
  connect_to(path);  // And leaves at once.
  const detail::Descriptor client = connect_to(path);
  EXPECT_EQ(::write(client.get(), "hello", 5), 5);
  EXPECT_EQ(receive(client.get(), 5), "hello");

  await_asleep(server.pid());
  ::kill(server.pid(), SIGTERM);
  EXPECT_EQ(server.finish(), "shut down\n");
  EXPECT_FALSE(std::filesystem::remove(path));
}

TEST(Examples, ReadYourWritesAnswersEachRequestOnceItsLsnIsReplayed) {
  const std::string path = "/tmp/latchkey-example-" + std::to_string(::getpid());
  Example server("read_your_writes", path.c_str());
  ASSERT_EQ(receive(server.output(), 10), "listening\n");
  const auto ask = [&](std::string_view requests) {
    detail::Descriptor client = connect_to(path);
    EXPECT_EQ(::write(client.get(), requests.data(), requests.size()), std::ssize(requests));
    return client;
  };
  const detail::Descriptor far = ask("1000000\n");
  const detail::Descriptor near = ask("50\nnonsense\n");
  const std::string answers = "50 has been replayed\nthat is not an LSN\n";
  EXPECT_EQ(receive(near.get(), answers.size()), answers);

  ::kill(server.pid(), SIGTERM);
  EXPECT_EQ(server.finish(), "shut down\n");
  EXPECT_THAT(receive(far.get()), Not(HasSubstr("has been replayed")));
}

TEST(Examples, InspectShowsTheStuckAndTheDeadWithSafeLabels) {
  struct Shared {
    Latch latch;
    Watermark mark;
  };
  const auto region = Region<Shared>::anonymous();
  const auto start = [&](std::string_view text, std::uint64_t target) {
    Child child([&] {
      const WaitLabel label(text);
      std::ignore = region->mark.wait(target);
    });
    poll_until([&] { return std::ranges::count(region.waiters(), target, &WaiterInfo::target) == 1; });
    return child;
  };
  const Child stuck = start("café \x1b[2J\n\xc2\x9b\xff\\", 77);
  stuck.stop();
  start("killed", 88).kill();

  const std::string table = Example("inspect", region.path().c_str()).finish();
  EXPECT_THAT(table, ContainsRegex(std::to_string(stuck.pid()) + " +alive +watermark +8 +77 "));
  EXPECT_THAT(table, HasSubstr(R"(  café \x1b[2J\x0a\xc2\x9b\xff\x5c)"
                               "\n"));
  EXPECT_THAT(table, ContainsRegex("dead +watermark +8 +88 +[0-9.]+  killed\n"));
}

TEST(Examples, InspectShowsTheMembersAndALocksHolder) {
  const auto region = Region<SpinLock>::anonymous();
  const RegionGuard held = region.lock(*region);
  const Child stuck([&] { region->lock(); });
  poll_until([&] { return !region.waiters().empty(); });

  const std::string table = Example("inspect", region.path().c_str()).finish();
  const std::string holder = std::to_string(::getpid());
  EXPECT_THAT(table, HasSubstr(holder + " alive\n"));
  EXPECT_THAT(table, ContainsRegex(std::to_string(stuck.pid()) + " +alive +lock +0 +" + holder + " alive "));
}

TEST(Examples, InspectNamesAMissingRegion) {
  EXPECT_THAT(Example("inspect", "/no/such\x1b").finish(1),
              AllOf(HasSubstr("/no/such"), Not(HasSubstr("\x1b"))));
}

}  // namespace
}  // namespace latchkey::test
