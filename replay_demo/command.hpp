// What main() needs to know of a command, and what the commands share.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/flags/declare.h"
#include "absl/flags/flag.h"
#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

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
Command run_command();

// `names` are in the order of the enumerators.
template <class Enum>
absl::Status choose(const absl::Flag<std::string>& flag, const std::vector<std::string>& names,
                    Enum& choice) {
  const auto found = std::ranges::find(names, absl::GetFlag(flag));
  if (found == names.end()) {
    return absl::InvalidArgumentError(absl::StrFormat("--%s must be one of %s, not '%s'",
                                                      absl::GetFlagReflectionHandle(flag).Name(),
                                                      absl::StrJoin(names, ", "), absl::GetFlag(flag)));
  }
  choice = static_cast<Enum>(found - names.begin());
  return absl::OkStatus();
}

inline absl::Status require(bool holds, const std::string& rule) {
  return holds ? absl::OkStatus() : absl::InvalidArgumentError(rule);
}

}  // namespace demo
