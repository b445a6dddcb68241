// The `replay` command: a standby on a folder of WAL.
#include <iostream>
#include <nlohmann/json.hpp>

#include "command.hpp"
#include "os/interrupt.hpp"
#include "standby/report.hpp"
#include "status.hpp"

namespace demo {

absl::Status replay(const Command& command) {
  const absl::StatusOr<wal::Log> log = wal::Log::open(command.dir, command.start);
  RETURN_IF_ERROR(log.status());

  standby::Options options = command.standby;
  const Fd interrupt = catch_interrupts();
  options.interrupt = interrupt.get();
  if (!command.json && ::isatty(STDERR_FILENO) != 0) {
    options.on_progress = [&](wal::Lsn replayed) {
      std::cerr << absl::StrFormat("\rreplayed %d of %d MiB",
                                   (std::max(replayed, log->start) - log->start) >> 20,
                                   (std::max(log->end, log->start) - log->start) >> 20);
    };
  }
  const absl::StatusOr<standby::Report> report = run_standby(*log, options);
  if (options.on_progress) std::cerr << "\r\x1b[K";
  RETURN_IF_ERROR(report.status());
  std::cout << (command.json ? report_json(*log, *report).dump() + '\n' : report_table(*log, *report));
  return absl::OkStatus();
}

}  // namespace demo
