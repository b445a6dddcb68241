// The `replay` command, and the parts of it that other commands share.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "command.hpp"
#include "standby/standby.hpp"

namespace demo {

// From replay_command()'s flags.
absl::StatusOr<standby::Options> standby_options();

nlohmann::ordered_json report_json(const standby::Report& report);
std::string report_table(const standby::Report& report);

}  // namespace demo
