// The command line: `replay_demo COMMAND DIR [FLAG...]`.
#pragma once

#include <filesystem>
#include <optional>

#include "absl/status/status.h"
#include "insert/client.hpp"
#include "standby/standby.hpp"

namespace demo {

struct Command {
  std::filesystem::path dir;
  bool json = false;
  std::optional<wal::Lsn> start;
  standby::Options standby;
  insert::Workload workload;
};

absl::Status replay(const Command& command);
absl::Status generate(const Command& command);
absl::Status run(const Command& command);

// Runs the one of those that the command line names. A wrong command line is an InvalidArgumentError.
absl::Status dispatch(int argc, char** argv);

}  // namespace demo
