// All that the roles share. It holds no pointers, so it serves threads as it is and processes in a Region.
#pragma once

#include <array>
#include <atomic>
#include <latchkey/latchkey.hpp>
#include <optional>

#include "standby/standby.hpp"

namespace demo::standby {

inline constexpr std::size_t kCacheLine = 64;
inline constexpr unsigned kMaxSlots = kMaxSenders + 1;

// One for each of Options::max_senders, and then one for all the readers.
struct alignas(kCacheLine) Slot {
  latchkey::Latch shutdown;
  latchkey::Latch wake;     // For Wakeup::kLockedCv and kScan.
  latchkey::SpinLock lock;  // For kScan. Guards the next.
  bool follows_replay = false;
};

struct Shared {
  alignas(kCacheLine) latchkey::Watermark flushed;
  latchkey::Watermark timeline;
  latchkey::Latch stop_receiver;
  latchkey::Latch stop_replayer;

  // Wakeup::kWatermark needs only this. The other ways keep the position below, and use this just to end.
  alignas(kCacheLine) latchkey::Watermark replayed;

  alignas(kCacheLine) std::atomic<Lsn> replayed_value = 0;
  latchkey::ConditionVariable replayed_cv;  // For kCv.
  latchkey::SpinLock queue_lock;            // For kLockedCv. Guards the next two.
  latchkey::ProcList queue;
  std::array<latchkey::ProcLink, kMaxSlots> queue_links;

  std::array<Slot, kMaxSlots> slots;

  // The replayer's last words, read once it has been joined.
  ReplayReport report;
  wal::Fault fault = wal::Fault::kNone;
  Lsn fault_found = 0;
  Lsn unread = 0;
};

// What a role is given.
struct Context {
  const wal::Log& log;
  const Options& options;
  Shared& shared;
  // Only with Options::processes.
  latchkey::Region<Shared>* region = nullptr;
  std::optional<latchkey::Peer> supervisor;

  bool orphaned() const { return supervisor && !supervisor->alive(); }
};

}  // namespace demo::standby
