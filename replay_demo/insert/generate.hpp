// The parts of the `generate` command that `run` shares.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "insert/primary.hpp"

namespace demo {

nlohmann::ordered_json report_json(const insert::Report& report);
std::string throughput_table(const insert::Report& report);

}  // namespace demo
