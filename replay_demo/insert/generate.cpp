// The `generate` command: writes a log with many clients.
#include <iostream>
#include <nlohmann/json.hpp>

#include "command.hpp"
#include "insert/generate.hpp"
#include "os/interrupt.hpp"
#include "status.hpp"

namespace demo {

absl::Status generate(const Command& command) {
  const Fd interrupt = catch_interrupts();
  insert::Primary primary(command.dir, command.workload);
  RETURN_IF_ERROR(primary.open());
  const absl::StatusOr<insert::Report> report = primary.run(interrupt.get());
  RETURN_IF_ERROR(report.status());

  if (command.json) {
    std::cout << report_json(*report) << '\n';
  } else {
    std::cout << absl::StrFormat("%-20s %12d\n%-20s %12s\n%-20s %12.3f\n", "records", report->records,
                                 "end LSN", wal::format_lsn(report->end), "seconds", report->seconds)
              << throughput_table(*report);
  }
  return absl::OkStatus();
}

nlohmann::ordered_json report_json(const insert::Report& report) {
  return {{"records", report.records},
          {"bytes", report.bytes},
          {"flushes", report.flushes},
          {"end_lsn", wal::format_lsn(report.end)},
          {"seconds", report.seconds},
          {"records_per_second", static_cast<double>(report.records) / report.seconds}};
}

std::string throughput_table(const insert::Report& report) {
  return absl::StrFormat("%-20s %12d\n%-20s %12.0f\n%-20s %12.1f\n", "flushes", report.flushes,
                         "records a second", static_cast<double>(report.records) / report.seconds,
                         "MB a second", static_cast<double>(report.bytes) / 1e6 / report.seconds);
}

}  // namespace demo
