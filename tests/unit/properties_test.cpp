// Random inputs against plain models. A failure prints the seed.
#include <latchkey/detail/queue/orders.hpp>
#include <latchkey/platform.hpp>

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <set>

#include "script.hpp"
#include "support/watchdog.hpp"

namespace latchkey::test {
namespace {

using Bytes = std::vector<std::uint8_t>;

template <class Property>
void check(int runs, Property property) {
  rc::detail::TestParams params;
  params.seed = seed();
  params.maxSuccess = long_run() ? 20 * runs : runs;
  params.maxSize = 400;
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata(), params);
  if (result.template is<rc::detail::SuccessResult>()) return;
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  ADD_FAILURE() << message.str();
}

void check_scripts(int runs, void (*play)(Script)) {
  check(runs, [play](const Bytes& bytes) { play(Script(bytes)); });
}

TEST(Property, ProcListIsADeque) { check_scripts(300, play_proc_list); }
TEST(Property, SharedMutexServesEveryoneInOrder) { check_scripts(200, play_shared_mutex); }
TEST(Property, WaitSetReportsWhatIsReady) { check_scripts(200, play_wait_set); }
TEST(Property, ConditionVariableWakesInOrder) { check_scripts(50, play_condition_variable); }
TEST(Property, WatermarkWakesExactlyThoseItHasReached) { check_scripts(100, play_watermark); }
TEST(Property, ChannelIsABoundedDeque) { check_scripts(200, play_channel); }

void play_by_key(Script script) {
  using detail::ByKey;
  struct {
    [[nodiscard]] detail::Slot<Platform>& slot(detail::SlotIndex index) const { return rows.at(index); }
    mutable std::array<detail::Slot<Platform>, 64> rows;
  } table;
  detail::IndexList<Platform> tree;
  std::set<std::pair<std::uint64_t, detail::SlotIndex>> model;
  while (!script.ended()) {
    const detail::SlotIndex index = script.below(table.rows.size());
    if (model.erase({table.slot(index).token, index}) != 0) {
      ByKey::remove(tree, table, index);
    } else {
      table.slot(index).token = std::uint64_t{script.below(16)} << 60;
      ByKey::insert(tree, table, index);
      model.emplace(table.slot(index).token, index);
    }
    std::optional<detail::SlotIndex> found = ByKey::first(tree, table);
    for (const auto& expected : model) {
      require(found == expected.second, "it lists its slots in order");
      found = ByKey::next(tree, table, *found);
    }
    require(!found, "it lists no more");
  }
}

TEST(Property, ByKeyIsAnOrderedSet) { check_scripts(100, play_by_key); }

void play_by_object(Script script) {
  using detail::ByObject;
  struct {
    [[nodiscard]] detail::Slot<Platform>& slot(detail::SlotIndex index) const { return rows.at(index); }
    mutable std::array<detail::Slot<Platform>, 16> rows;
  } table;
  detail::IndexList<Platform> tree;
  std::array<std::vector<detail::SlotIndex>, 3> lines;
  while (!script.ended()) {
    const detail::SlotIndex index = script.below(table.rows.size());
    auto& line = lines[index % lines.size()];
    if (std::erase(line, index) != 0) {
      ByObject::remove(tree, table, index);
    } else {
      if (!line.empty() && script.below(8) == 0) table.slot(line.back()).arrival = UINT32_MAX;
      table.slot(index).token = index % lines.size() * ByObject::kModes + 1 + script.below(2);
      ByObject::insert(tree, table, index);
      line.push_back(index);
    }
    std::optional<detail::SlotIndex> found = ByObject::first(tree, table);
    for (std::size_t object = 0; object < lines.size(); ++object) {
      require(found == ByObject::first_from(tree, table, object * ByObject::kModes), "it finds each line");
      for (const detail::SlotIndex expected : lines[object]) {
        require(found == expected, "each line is in the order of arrival");
        found = ByObject::next(tree, table, *found);
      }
    }
  }
}

TEST(Property, ByObjectKeepsEachLineInOrderWhenItsNumbersRunOut) { check_scripts(100, play_by_object); }

struct StoppedClock {
  static inline detail::Nanos time = 0;
  static detail::Nanos now(clockid_t /*clock*/) { return time; }
};

// Compares with exact arithmetic. A deadline may be a nanosecond late, and never early.
template <class Period>
void check_deadline(std::int64_t count) {
  __extension__ using Wide = __int128;
  using Scale = std::ratio_divide<Period, std::nano>;
  const Wide timeout = (Wide{count} * Scale::num + Scale::den - 1) / Scale::den;
  const Wide exact = count <= 0 ? 0 : std::min(timeout + StoppedClock::time, Wide{detail::kForever});
  const auto deadline =
      detail::deadline_after<StoppedClock>(std::chrono::duration<std::int64_t, Period>(count));
  require(deadline.at >= exact && deadline.at <= exact + 1, "the deadline is the timeout from now");
}

TEST(Property, DeadlinesRoundUpAndSaturate) {
  check(3'000, [](std::int64_t count, std::uint8_t shift, std::uint32_t now) {
    StoppedClock::time = detail::Nanos{now} << 20;
    count >>= shift % 64;
    check_deadline<std::pico>(count);
    check_deadline<std::nano>(count);
    check_deadline<std::milli>(count);
    check_deadline<std::ratio<3600>>(count);
  });
}

}  // namespace
}  // namespace latchkey::test
