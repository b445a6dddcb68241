// What a sender says to its subscriber: a header, its payload, the next header, and so on.
#pragma once

#include <cstdint>

#include "wal/format.hpp"

namespace demo::standby {

struct Message {
  enum class Kind : std::uint32_t {
    kWal,       // Raw WAL, page headers and all.
    kRecord,    // One whole record.
    kTimeline,  // The wal::Timeline that the WAL is on from here.
  };

  Kind kind = Kind::kWal;
  std::uint32_t size = 0;  // Of the payload.
  wal::Lsn end = 0;        // Where the stream would start again, were this the last message to arrive.
};

inline constexpr std::size_t kStreamBufferSize = 64 << 10;

}  // namespace demo::standby
