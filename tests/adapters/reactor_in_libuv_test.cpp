// A Reactor inside a real libuv loop, through the driver in examples/.
#include <latchkey/latchkey.hpp>

#include <gtest/gtest.h>

#include "libuv_driver.hpp"
#include "support/pipe.hpp"
#include "support/task.hpp"
#include "support/threads.hpp"

namespace latchkey::test::in_libuv {

using namespace std::chrono_literals;

// Runs a loop until no coroutine waits. A timer of the loop's own runs `later` once.
void run(Reactor& reactor, std::function<void()> later) {
  uv_loop_t loop;
  ASSERT_EQ(uv_loop_init(&loop), 0);
  LibuvDriver driver(loop, reactor);
  uv_timer_t timer;
  uv_timer_init(&loop, &timer);
  timer.data = &later;
  const auto fire = [](uv_timer_t* fired) {
    (*static_cast<std::function<void()>*>(fired->data))();
    uv_close(reinterpret_cast<uv_handle_t*>(fired), nullptr);
  };
  uv_timer_start(&timer, fire, 2, 0);
  uv_run(&loop, UV_RUN_DEFAULT);
  EXPECT_EQ(uv_loop_close(&loop), 0);
}

TEST(ReactorInLibuv, HearsThreadsRegionsDescriptorsAndDeadlines) {
  const auto region = Region<Watermark>::anonymous();
  Channel<int, 1> jobs;
  Pipe pipe;
  Latch has_begun;
  Reactor reactor;
  int sum = 0;
  const auto receive = [&]() -> Task {
    while (const std::optional<int> job = co_await reactor.receive(jobs)) sum += *job;
    co_await reactor.wait(pipe.reader(), Io::readable);
  };
  const auto begun_by_the_loop = [&]() -> Task {
    const bool reached = co_await reactor.wait_for(2ms, region->at_least(1));
    EXPECT_FALSE(reached);
    has_begun.set();
    co_await reactor.wait(region->at_least(1));
    pipe.put();
  };
  const Task first = receive();
  Task second;
  const Thread other([&, loop = ::gettid()] {
    has_begun.wait();
    for (int job = 1; job <= 100; ++job) jobs.send(job);
    jobs.close();
    await_asleep(loop);
    region->advance(1);
  });
  run(reactor, [&] { second = begun_by_the_loop(); });
  EXPECT_TRUE(first.done() && second.done());
  EXPECT_EQ(sum, 5050);
}

TEST(ReactorInLibuv, BusyCoroutinesLeaveTheLoopItsTurn) {
  Reactor reactor;
  bool timer_fired = false;
  const auto spin = [&]() -> Task {
    co_await reactor.sleep_for(1ms);
    while (!timer_fired) co_await reactor.sleep_for(0s);
  };
  const Task task = spin();
  run(reactor, [&] { timer_fired = true; });
  EXPECT_TRUE(task.done());
}

}  // namespace latchkey::test::in_libuv
