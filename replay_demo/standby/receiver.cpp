// The receiver takes in WAL, and tells the other roles how far they may read.
#include <algorithm>
#include <tuple>

#include "absl/cleanup/cleanup.h"
#include "standby/roles.hpp"

namespace demo::standby {
namespace {

// Waits for WAL beyond `arrived` and returns where it ends, which is `arrived` if there will be no more.
Lsn await_wal(const Context& context, Lsn arrived) {
  latchkey::Watermark* primary = context.options.primary;
  if (primary == nullptr) return context.log.end;
  std::ignore = latchkey::wait_any(primary->at_least(arrived + 1), context.shared.stop_receiver);
  return std::max(arrived, primary->value());
}

// A wal::Reader cannot be fed part of a word or of a page header.
Lsn last_clean_cut(const wal::Log& log, Lsn lsn) {
  const Lsn page = lsn - lsn % wal::kPageSize;
  return lsn < page + wal::page_header_size(page, log.identity.segment_size) ? page : lsn - lsn % 8;
}

}  // namespace

absl::Status run_receiver(const Context& context) {
  const wal::Log& log = context.log;
  Shared& shared = context.shared;
  const absl::Cleanup close = [&] { shared.flushed.close(); };

  Lsn flushed = log.start;
  for (Lsn arrived = log.start; !shared.stop_receiver.is_set();) {
    const wal::Era& era = log.era_at(flushed);
    shared.timeline.advance_exclusive(era.timeline);
    const Lsn next = std::min(
        {last_clean_cut(log, arrived), era.end, log.segment_of(flushed) + log.identity.segment_size});
    if (next > flushed) {
      flushed = next;
      shared.flushed.advance_exclusive(flushed);
    } else if (const Lsn more = await_wal(context, arrived); more > arrived) {
      arrived = more;
    } else {
      break;
    }
  }
  return absl::OkStatus();
}

}  // namespace demo::standby
