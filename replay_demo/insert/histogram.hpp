// Percentiles of any number of values in fixed memory.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace demo::insert {

// A bucket holds the values that agree in their first 6 bits, so results are within 2%.
class Histogram {
 public:
  void add(std::uint64_t value) {
    const unsigned dropped = std::max<unsigned>(std::bit_width(value), kBits) - kBits;
    ++buckets_[dropped * kHalf + (value >> dropped)];
    ++count_;
  }

  void add(const Histogram& other) {
    for (std::size_t i = 0; i < buckets_.size(); ++i) buckets_[i] += other.buckets_[i];
    count_ += other.count_;
  }

  std::uint64_t count() const { return count_; }

  // The least value that `percent` of all do not exceed. Needs a value.
  std::uint64_t percentile(unsigned percent) const {
    std::size_t bucket = 0;
    for (std::uint64_t seen = buckets_[0]; seen * 100 < count_ * percent;) seen += buckets_[++bucket];
    const std::size_t dropped = std::max<std::size_t>(bucket / kHalf, 1) - 1;
    return ((bucket - dropped * kHalf) << dropped) + (std::uint64_t{1} << dropped) / 2;
  }

 private:
  static constexpr unsigned kBits = 6;
  static constexpr unsigned kHalf = 1 << (kBits - 1);

  std::array<std::uint64_t, (64 - kBits + 2) * kHalf> buckets_ = {};
  std::uint64_t count_ = 0;
};

}  // namespace demo::insert
