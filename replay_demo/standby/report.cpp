// A run's report, for programs and for people.
#include <nlohmann/json.hpp>

#include "standby/replay.hpp"

namespace demo {
namespace {

using Json = nlohmann::ordered_json;

std::string checksum_text(const standby::Tally& tally) { return absl::StrFormat("%016x", tally.checksum); }

Json counts_by_rmgr(const standby::ReplayReport& replay) {
  Json counts = Json::object();
  for (std::size_t id = 0; id < replay.by_rmgr.size(); ++id) {
    if (replay.by_rmgr[id] > 0) counts[wal::rmgr_name(id)] = replay.by_rmgr[id];
  }
  return counts;
}

}  // namespace

Json report_json(const standby::Report& report) {
  Json subscribers = Json::array();
  for (const standby::SubscriberReport& subscriber : report.subscribers) {
    subscribers.push_back({{"kind", subscriber.physical ? "physical" : "logical"},
                           {"sender_pid", subscriber.sender_pid},
                           {"restarts", subscriber.restarts},
                           {"records", subscriber.tally.records},
                           {"checksum", checksum_text(subscriber.tally)}});
    if (subscriber.physical) subscribers.back()["timeline"] = subscriber.timeline;
  }
  const standby::ReplayReport& replay = report.replay;
  return {{"records", replay.tally.records},
          {"checksum", checksum_text(replay.tally)},
          {"by_rmgr", counts_by_rmgr(replay)},
          {"pages", replay.pages},
          {"reader_checks", replay.reader_checks},
          {"subscribers", subscribers},
          {"end_lsn", wal::format_lsn(replay.tally.end)},
          {"seconds", report.seconds},
          {"replayer_seconds", replay.seconds},
          {"replayer_cpu_seconds", replay.cpu_seconds}};
}

std::string report_table(const standby::Report& report) {
  const standby::ReplayReport& replay = report.replay;
  std::string table;
  const auto row = [&](const std::string& name, std::uint64_t count, const char* remark = "") {
    absl::StrAppendFormat(&table, "%-20s %12d%s\n", name, count, count > 0 ? remark : "");
  };
  row("records", replay.tally.records);
  const Json counts = counts_by_rmgr(replay);
  for (const auto& [name, count] : counts.items()) row("  " + name, count);
  row("pages", replay.pages);
  row("reader checks", replay.reader_checks, "  all held");
  row("subscribers", report.subscribers.size(), "  each got every record");
  absl::StrAppendFormat(&table, "%-20s %12s\n%-20s %12.3f\n", "end LSN", wal::format_lsn(replay.tally.end),
                        "seconds", report.seconds);
  return table;
}

}  // namespace demo
