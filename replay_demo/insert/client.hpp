// What the clients insert, and what they share with each other and the flusher.
#pragma once

#include <array>
#include <chrono>
#include <cstring>
#include <latchkey/watermark.hpp>

#include "absl/status/status.h"
#include "insert/ring.hpp"

namespace demo::insert {

using Clock = std::chrono::steady_clock;

inline constexpr unsigned kMaxClients = 500;

struct Workload {
  std::uint64_t records = 1'000'000;  // Of all clients together.
  unsigned clients = 1;
  std::uint32_t size = 1;
  std::uint32_t pages = 0;  // 0 for logical messages.
  std::uint32_t segment_size = wal::kDefaultSegmentSize;
  PageInit page_init = PageInit::kLockFree;
  bool commit = false;
  bool print_commits = false;
  bool show_progress = false;

  // After every so many records, or never if 0.
  std::uint64_t switch_every = 0;
  std::uint64_t checkpoint_every = 0;
  std::uint64_t restore_point_every = 0;

  // A live workload asks for a flush after each record, and stamps it with the time in place of its number.
  bool live = false;
  double rate = 0;  // Records a second, or 0 for no limit.
  bool processes = false;
};

class RingMemory {
 public:
  static constexpr std::size_t kSize = 4 << 20;
  static constexpr std::size_t kBatch = 256 << 10;

  void write(Lsn lsn, Bytes bytes) {
    std::memcpy(&bytes_[lsn % kSize], bytes.data(), bytes.size());
    // The flusher had these lines last, and a compare-and-swap waits for every store before it.
    __builtin_prefetch(&bytes_[(lsn + 1024) % kSize], /*for writing*/ 1);
  }
  Bytes read(Lsn from, Lsn to) const { return {&bytes_[from % kSize], to - from}; }

 private:
  alignas(64) std::array<std::byte, kSize> bytes_;
};

using Ring = BasicRing<latchkey::Platform, RingMemory, kMaxClients>;

struct Shared {
  Ring ring;
  latchkey::Watermark gate;  // Reaches 1 when clients are to start, and is closed when they are to stop.
  Clock::time_point began;   // Set before the gate opens.
  std::array<std::uint64_t, kMaxClients> inserted = {};  // Each client writes its own as it ends.
};

// Inserts records number `index`, `index + clients` and so on. Ends early if the gate closes or the ring is
// aborted; whoever did that knows why.
absl::Status run_client(Shared& shared, const Workload& workload, Bytes payload, unsigned index);

}  // namespace demo::insert
