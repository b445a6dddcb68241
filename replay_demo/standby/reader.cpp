// A reader does read-your-writes: it picks a flushed record, waits until that is replayed, and checks that
// the page table shows it.
#include <random>

#include "standby/follower.hpp"
#include "standby/roles.hpp"

namespace demo::standby {
namespace {

constexpr Lsn kLookAhead = 1 << 20;  // Picking within this far of replay, a reader mostly has to wait.

}  // namespace

absl::Status run_reader(const Context& context, unsigned slot, const PageTable& pages,
                        std::uint64_t& checks) {
  latchkey::Latch& shutdown = context.shared.slots[slot].shutdown;
  Follower flushed(context, shutdown, Follower::Flushed{});
  Follower replayed(context, shutdown, Follower::Replayed{slot});
  wal::Files files(context.log);
  std::minstd_rand random(slot + 1);

  // The first pick is the log's first record that touches a page, so there is one however fast replay is.
  wal::Reader reader(context.log.identity, context.log.start);
  while (true) {
    const wal::Record* record = reader.next();
    if (record == nullptr) {
      if (reader.fault() != wal::Fault::kNone) {  // The log's end, or a pick in the zeros after a switch.
        if (!replayed.wait(reader.position() + 1)) break;
        reader = wal::Reader(context.log.identity, replayed.position());
      }
      if (replayed.ends_by(reader.position()) || !flushed.wait(reader.position() + 1)) break;
      files.feed(reader, flushed.position());
      continue;
    }
    if (record->blocks().empty()) continue;

    if (!replayed.wait(record->end)) break;
    for (const wal::Block& block : record->blocks()) {
      if (pages.latest(block) >= record->end) continue;
      return absl::InternalError(
          absl::StrFormat("a reader did not see the record at %s on block %d of relation %d",
                          wal::format_lsn(record->start), block.number, block.relation.number));
    }
    ++checks;

    const Lsn pick = std::min(flushed.position(), replayed.position() + random() % kLookAhead);
    if (const Lsn page = pick - pick % wal::kPageSize; page > reader.position()) {
      reader = wal::Reader(context.log.identity, page);
    }
  }
  return absl::OkStatus();
}

}  // namespace demo::standby
