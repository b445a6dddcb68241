// Finds where a log's records start and end, and tells an end from a loss.
#pragma once

#include "wal/log.hpp"

namespace demo::wal {

// Fills in a log whose identity, history and segments are known.
absl::Status find_bounds(Log& log, std::optional<Lsn> from);

inline absl::Status start_past_end() { return unreadable("the log ends before the LSN given with --start"); }

}  // namespace demo::wal
