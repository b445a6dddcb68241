// The `run` command: a primary and a standby, live.
//
//   clients --ring--> flusher --flushed--> receiver --> replayer --> senders --> subscribers
#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/cleanup/cleanup.h"
#include "command.hpp"
#include "insert/generate.hpp"
#include "insert/histogram.hpp"
#include "os/interrupt.hpp"
#include "standby/report.hpp"
#include "status.hpp"

namespace demo {
namespace {

using insert::Clock;
using insert::Histogram;

struct Outcome {
  insert::Report primary;
  standby::Report standby;
  Histogram latency;  // Nanoseconds from the start of a commit to its arrival at a logical subscriber.
};

// A live record's payload opens with the time at which its client began to insert it.
void note_latency(Histogram& latency, wal::Bytes record, std::size_t payload_size) {
  if (wal::load<wal::RecordHeader>(record.data()).rmgr == wal::Rmgr::kXlog) return;
  const auto stamp = wal::load<Clock::rep>(record.last(payload_size).data());
  latency.add(Clock::now().time_since_epoch().count() - stamp);
}

absl::StatusOr<Outcome> run_pipeline(const std::filesystem::path& dir, const insert::Workload& workload,
                                     standby::Options options) {
  const Fd interrupt = catch_interrupts();
  insert::Primary primary(dir, workload);
  RETURN_IF_ERROR(primary.open());
  const absl::StatusOr<wal::Log> log = wal::Log::open(dir);
  RETURN_IF_ERROR(log.status());

  std::vector<Histogram> latencies(options.physical + options.logical);
  absl::StatusOr<insert::Report> written;
  std::optional<Worker> writer;
  options.primary = &primary.flushed();
  options.interrupt = interrupt.get();
  options.on_arrival = [&](unsigned subscriber, wal::Bytes record) {
    note_latency(latencies[subscriber], record, workload.size);
  };
  options.on_started = [&] {
    writer.emplace(Worker::Kind::kThread, "primary",
                   [&] { return (written = primary.run(interrupt.get())).status(); });
  };

  const absl::Cleanup stop_on_exception = [&] { primary.stop(); };
  const absl::StatusOr<standby::Report> replayed = run_standby(*log, options);
  primary.stop();  // The standby may have ended first, by an error or at --until.
  if (writer) RETURN_IF_ERROR(writer->join());
  RETURN_IF_ERROR(replayed.status());
  if (const wal::Lsn end = replayed->replay.tally.end;
      options.until.empty() && written->records > 0 && end != written->end) {
    return absl::DataLossError(absl::StrFormat("the log ends at LSN %s, but replay ended at %s",
                                               wal::format_lsn(written->end), wal::format_lsn(end)));
  }

  Outcome outcome = {*written, *replayed, {}};
  for (const Histogram& latency : latencies) outcome.latency.add(latency);
  return outcome;
}

void print(const wal::Log& log, const Outcome& outcome, bool as_json) {
  const bool timed = outcome.latency.count() > 0;
  const auto microseconds = [&](unsigned percent) {
    return static_cast<double>(outcome.latency.percentile(percent)) / 1e3;
  };
  if (as_json) {
    nlohmann::ordered_json json = report_json(log, outcome.standby);
    json["primary"] = report_json(outcome.primary);
    json["records_per_second"] =
        static_cast<double>(outcome.standby.replay.tally.records) / outcome.standby.seconds;
    json["latency_us"] = nullptr;
    if (timed) json["latency_us"] = {{"median", microseconds(50)}, {"p99", microseconds(99)}};
    std::cout << json << '\n';
    return;
  }
  std::cout << report_table(log, outcome.standby) << throughput_table(outcome.primary);
  if (!timed) return;
  std::cout << absl::StrFormat("commit to subscriber\n%-20s %12.1f µs\n%-20s %12.1f µs\n", "  median",
                               microseconds(50), "  99th percentile", microseconds(99));
}

}  // namespace

absl::Status run(const Command& command) {
  standby::Options options = command.standby;
  if (options.physical + options.logical == 0) {  // Then there would be nothing to time.
    options.logical = 1;
    options.max_senders = std::max(options.max_senders, 1U);
  }
  insert::Workload workload = command.workload;
  workload.live = true;
  workload.size = std::max<std::uint32_t>(workload.size, sizeof(Clock::rep));
  workload.processes = options.processes;

  const absl::StatusOr<Outcome> outcome = run_pipeline(command.dir, workload, options);
  RETURN_IF_ERROR(outcome.status());
  const absl::StatusOr<wal::Log> written = wal::Log::open(command.dir);
  RETURN_IF_ERROR(written.status());
  print(*written, *outcome, command.json);
  return absl::OkStatus();
}

}  // namespace demo
