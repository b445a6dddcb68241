// Properties of the writer's arithmetic: positions in the log, the packed tail, and percentiles.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <vector>

#include "insert/geometry.hpp"
#include "insert/histogram.hpp"
#include "insert/reservation.hpp"

namespace demo::insert {
namespace {

std::uint64_t below(std::uint64_t limit) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::uint64_t>(0, limit));
}

// Counts only the bytes that records can use, and converts with plain division.
struct PlainFormula {
  static constexpr std::uint64_t kPerPage = kPageSize - 24;
  static constexpr std::uint64_t kOnFirstPage = kPageSize - 40;

  std::uint64_t per_segment() const { return kOnFirstPage + (segment_size / kPageSize - 1) * kPerPage; }

  Lsn lsn(std::uint64_t position) const {
    const Lsn segment = position / per_segment() * segment_size;
    std::uint64_t rest = position % per_segment();
    if (rest < kOnFirstPage) return segment + 40 + rest;
    rest -= kOnFirstPage;
    return segment + (1 + rest / kPerPage) * kPageSize + 24 + rest % kPerPage;
  }

  // Half of them are within a few words of a page's start, and many of those near a segment's.
  std::uint64_t any_position(std::uint64_t first_segment, std::uint64_t segments) const {
    const std::uint64_t segment = (first_segment + below(segments)) * per_segment();
    if (below(2) == 0) return segment + below(per_segment() / 8) * 8;
    const std::uint64_t page = below(2) == 0 ? 0 : kOnFirstPage + below(segment_size / kPageSize) * kPerPage;
    return segment + page + below(9) * 8 - 32;
  }

  std::uint64_t segment_size;
};

class Positions : public testing::TestWithParam<std::uint32_t> {
 protected:
  std::uint64_t any_start() const { return plain_.any_position(2, Tail::kLimit / GetParam() - 3); }

  const Geometry geometry_ = {GetParam()};
  const PlainFormula plain_ = {GetParam()};
};

INSTANTIATE_TEST_SUITE_P(EverySegmentSize, Positions, testing::ValuesIn([] {
                           std::vector<std::uint32_t> sizes;
                           for (int shift = 20; shift <= 30; ++shift) sizes.push_back(1U << shift);
                           return sizes;
                         }()));

TEST_P(Positions, SteppingMatchesThePlainFormula) {
  EXPECT_TRUE(rc::check([&] {
    const std::uint64_t start = any_start();
    const std::uint64_t reach = below(2) == 0 ? 2 : (1 << 30) / GetParam() + 1;
    const std::uint64_t end =
        below(3) == 0 ? start + below(2100) * 8 : plain_.any_position(start / plain_.per_segment(), reach);
    const auto [low, high] = std::minmax(start, end);
    RC_ASSERT(geometry_.after(plain_.lsn(low), high - low) == plain_.lsn(high));
  }));
}

TEST_P(Positions, SteppingIsExactOnBothSidesOfEveryPageBoundary) {
  const std::uint64_t start = plain_.per_segment();
  for (std::uint64_t size = PlainFormula::kOnFirstPage; size <= plain_.per_segment();
       size += PlainFormula::kPerPage) {
    ASSERT_EQ(geometry_.after(geometry_.first_record(), size - 1), plain_.lsn(start + size - 1));
    ASSERT_EQ(geometry_.after(geometry_.first_record(), size), plain_.lsn(start + size));
  }
}

TEST_P(Positions, ASwitchTakesTheRestOfTheSegmentInWhichItEnds) {
  EXPECT_TRUE(rc::check([&] {
    const std::uint64_t start = any_start();
    const std::uint64_t segments =
        (start + sizeof(wal::RecordHeader) + plain_.per_segment() - 1) / plain_.per_segment();
    RC_ASSERT(geometry_.after_switch(plain_.lsn(start)) == plain_.lsn(segments * plain_.per_segment()));
  }));
}

TEST_P(Positions, TheTailHoldsEveryReservation) {
  EXPECT_TRUE(rc::check([&] {
    const Lsn start = plain_.lsn(any_start());
    for (const Lsn end : {geometry_.after(start, 24), geometry_.after(start, wal::kMaxRecordSize),
                          geometry_.after_switch(start)}) {
      const Tail plain(start, end, false);
      RC_ASSERT(plain.last() == start && plain.next() == end && !plain.redo_point());
      const Tail marked(start, end, true);
      RC_ASSERT(marked.redo_point() && marked.next() > Tail::kLimit + (1 << 30));
      RC_ASSERT(marked.without_redo_point().word() == plain.word());
    }
  }));
}

TEST(Histogram, PercentilesAreWithinTwoPercent) {
  EXPECT_TRUE(rc::check([] {
    auto values = *rc::gen::nonEmpty<std::vector<std::uint64_t>>();
    Histogram halves[2];
    for (const std::uint64_t value : values) halves[value % 2].add(value);
    halves[0].add(halves[1]);
    std::ranges::sort(values);
    for (const unsigned percent : {50, 99, 100}) {
      const std::uint64_t exact = values[(values.size() * percent + 99) / 100 - 1];
      const std::uint64_t got = halves[0].percentile(percent);
      RC_ASSERT(std::max(exact, got) - std::min(exact, got) <= exact / 50);
    }
  }));
}

}  // namespace
}  // namespace demo::insert
