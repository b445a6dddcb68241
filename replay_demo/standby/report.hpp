// A replay's report, for programs and for people.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "standby/standby.hpp"

namespace demo {

nlohmann::ordered_json report_json(const wal::Log& log, const standby::Report& report);
std::string report_table(const wal::Log& log, const standby::Report& report);

}  // namespace demo
