// What main() needs to know of a command, and what the commands share.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/flags/declare.h"
#include "absl/status/status.h"

ABSL_DECLARE_FLAG(bool, json);

namespace demo {

// `replay_demo NAME DIR [FLAG...]`
struct Command {
  std::string_view name;
  std::string_view summary;
  // Its Abseil flags as --help shows them, such as "records=N" or "json". It refuses all others.
  std::vector<std::string_view> flags;
  // The exit status is 2 for an InvalidArgumentError, 130 for a CancelledError and 1 for any other.
  absl::Status (*run)(const std::filesystem::path& dir);
};

Command replay_command();
Command generate_command();

}  // namespace demo
