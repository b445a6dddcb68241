// waiters(): who in this process is waiting, for what, and since when.
//
//   for (const latchkey::WaiterInfo& waiter : latchkey::waiters()) print(waiter.thread, waiter.label);
//
// It takes none of the objects' locks and costs notifiers nothing. Each row is true of one moment, but the
// rows are not all of the same one. A thread that is still spinning is not listed yet.
#pragma once

#include <latchkey/detail/runtime/runtime.hpp>

#include <array>
#include <string>
#include <vector>

namespace latchkey {

// A thread that waits for several sources has a row for each, but none for descriptors beside them.
struct WaiterInfo {
  pid_t process = 0;  // Both as the waiter's own PID namespace has them.
  pid_t thread = 0;
  bool alive = true;  // In a Region, a killed waiter is listed until its slot is needed.
  std::string label;  // The thread's WaitLabel: any bytes, so escape it for a terminal.
  WaitKind kind{};
  // The object's address. From Region::waiters() and inspect(), its offset from the start of the Region's
  // data.
  std::uintptr_t object = 0;
  std::uint64_t target = 0;  // A Watermark's position, a PeerId, a number of permits or a Barrier's phase.
  std::chrono::nanoseconds asleep{};
  // For a lock, from Region::waiters() and inspect(): the PID of a member that holds it or zero, and whether
  // that one lives.
  pid_t holder = 0;
  bool holder_alive = false;
};

constexpr std::string_view to_string(WaitKind kind) noexcept {
  constexpr std::array<std::string_view, 15> kNames{
      "latch",      "condition variable", "watermark", "stop",    "peer",
      "membership", "descriptors",        "lock",      "removal", "shared lock",
      "semaphore",  "countdown",          "barrier",   "send",    "receive"};
  const auto index = static_cast<std::size_t>(kind);
  return index < kNames.size() ? kNames[index] : "unknown";
}

namespace detail {

// Calls visit(owner, info, whether it waits for a SpinLock) for each waiter, with `object` counted from
// `origin`. It only reads.
template <class Visit>
void for_each_waiter(const Table<Platform>& table, std::uintptr_t origin, Visit visit) {
  const auto report = [&](MemberId owner, const WaitFacts& facts, bool spins) {
    const std::string_view label(facts.label.data(), facts.label.size());
    visit(owner,
          WaiterInfo{.thread = facts.thread,
                     .label = std::string(label.substr(0, facts.label_size)),
                     .kind = facts.subject.kind,
                     .object = facts.subject.offset != 0 ? table.base + facts.subject.offset - origin : 0,
                     .target = facts.subject.target,
                     .asleep = std::chrono::nanoseconds(facts.since > 0 ? read_clock() - facts.since : 0)},
          spins);
  };
  for (SlotIndex i = 0, extent = table.extent(); i < extent; ++i) {
    if (const auto noted = table.noted_at(i)) report(noted->owner, noted->facts, /*spins=*/false);
  }
  for (const LockNote<Platform>& row : table.lock_notes) {
    const MemberId owner = row.owner.load(std::memory_order_relaxed);
    if (const auto facts = row.note.read(); facts && owner != 0) report(owner, *facts, /*spins=*/true);
  }
}

}  // namespace detail

// This process's threads, those that wait on objects in Regions too.
[[nodiscard]] inline std::vector<WaiterInfo> waiters() {
  std::vector<WaiterInfo> found;
  const auto collect = [&found, process = ::getpid()](const detail::Table<Platform>& table) {
    detail::for_each_waiter(table, 0, [&](detail::MemberId owner, WaiterInfo waiter, bool /*spins*/) {
      waiter.process = process;
      if (owner == table.self) found.push_back(std::move(waiter));
    });
  };
  collect(detail::this_process().table);
  detail::this_process().regions.for_each(collect);
  return found;
}

}  // namespace latchkey
