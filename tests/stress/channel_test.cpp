// A Channel in rounds. A round ends only if every wake in it arrives, and the items own plain memory, for
// ThreadSanitizer to check.
#include <latchkey/channel.hpp>
#include <latchkey/region.hpp>
#include <latchkey/wait_any.hpp>
#include <latchkey/watermark.hpp>

#include <gtest/gtest.h>

#include <thread>

#include "support/membarrier.hpp"
#include "turmoil.hpp"

namespace latchkey::test::channels {
namespace {

// It points, by index, at plain data that its sender has written.
struct Note {
  unsigned sender;
  std::uint64_t round;
};

struct Channels {
  latchkey::Channel<Note, 3> out;
  latchkey::Channel<Note, 1> back;
};

// Each takes one of the ways to do it, at random.

void send_somehow(auto& channel, Note note) {
  const unsigned way = random_below(4);
  if (way == 0 && channel.send_for(random_timeout(), note)) return;
  if (way == 1 && (wait_any(channel.writable()), channel.try_send(note) == SendStatus::sent)) return;
  EXPECT_TRUE(channel.send(note));
}

std::optional<Note> receive_somehow(auto& channel) {
  const unsigned way = random_below(4);
  std::optional<Note> note;
  if (way == 0) note = channel.receive_for(random_timeout());
  if (way == 1) wait_any(channel.readable()), note = channel.try_receive();
  return note ? note : channel.receive();
}

class ChannelStress : public testing::TestWithParam<Setting> {
 protected:
  static void run(const std::function<void(Channels&)>& scenario) {
    run_in_turmoil(GetParam(), [&] {
      if (!GetParam().in_region) return scenario(*std::make_unique<Channels>());
      // A second look would make good a lost wake. With all members in one process, none is needed.
      const auto region = Region<Channels>::anonymous();
      auto& table = detail::Runtime<Platform>::table_of(&*region);
      table.look_interval = sleepers_stay_asleep() ? detail::kForever : detail::kSecond;
      table.can_fence.store(sleepers_stay_asleep(), std::memory_order_relaxed);
      scenario(*region);
    });
  }
};

INSTANTIATE_TEST_SUITE_P(, ChannelStress,
                         testing::Values(Setting{"one_core", 1, 3}, Setting{"few_threads", 2, 3},
                                         Setting{"many_threads", 2, 16}, Setting{"in_region", 2, 3, true}),
                         testing::PrintToStringParamName());

// Half of the threads send one item in each round, and the other half take exactly one each. So no thread
// can make up for another's lost wake.
TEST_P(ChannelStress, EachItemReachesASleeper) {
  run([](Channels& channels) {
    const unsigned pairs = GetParam().threads;
    std::vector<std::uint64_t> written(pairs);
    Watermark begun;
    const auto follow = [&](unsigned thread) {
      for (std::uint64_t round = 1; begun.wait(round); ++round) {
        dawdle();
        if (thread < pairs) {
          written[thread] = round;
          send_somehow(channels.out, {thread, round});
        } else {
          const Note note = receive_somehow(channels.out).value();
          EXPECT_EQ(std::exchange(written[note.sender], 0), round);
          send_somehow(channels.back, note);
        }
      }
      EXPECT_FALSE(receive_somehow(channels.out));
    };
    with_threads(2 * pairs, follow, [&] {
      for (std::uint64_t round = 1; round == 1 || another_round(); ++round) {
        begun.advance(round);
        for (unsigned i = 0; i < pairs; ++i) EXPECT_EQ(receive_somehow(channels.back).value().round, round);
      }
      begun.close();
      dawdle();
      channels.out.close();
    });
  });
}

TEST_P(ChannelStress, CloseLosesNoItemThatWasSent) {
  run([](Channels& channels) {
    const unsigned pairs = GetParam().threads;
    do {
      std::destroy_at(&channels);
      std::construct_at(&channels);
      std::atomic<std::int64_t> inside{0};
      const auto work = [&](unsigned thread) {
        std::int64_t count = 0;
        std::vector<std::uint64_t> last(pairs);
        if (thread < pairs) {
          while (channels.out.send({thread, static_cast<std::uint64_t>(count + 1)})) ++count;
        } else {
          for (const Note& note : channels.out) {
            EXPECT_LT(std::exchange(last[note.sender], note.round), note.round);
            --count;
          }
        }
        inside.fetch_add(count, std::memory_order_relaxed);
      };
      with_threads(2 * pairs, work,
                   [&] { std::this_thread::sleep_for(random_timeout()), channels.out.close(); });
      EXPECT_EQ(inside.load(std::memory_order_relaxed), 0);
    } while (another_round());
  });
}

}  // namespace
}  // namespace latchkey::test::channels
