// The parts of the `generate` command that `run` shares.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "command.hpp"
#include "insert/primary.hpp"

namespace demo {

// From generate_command()'s flags.
absl::StatusOr<insert::Workload> workload_from_flags();

nlohmann::ordered_json report_json(const insert::Report& report);
std::string throughput_table(const insert::Report& report);

}  // namespace demo
