// Picks a command, sets its flags from the command line, and turns its result into an exit status.
#include <algorithm>
#include <clocale>
#include <cwchar>
#include <cwctype>
#include <iostream>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "command.hpp"
#include "os/worker.hpp"
#include "status.hpp"

ABSL_FLAG(bool, json, false, "Print the result as one JSON object");

namespace demo {
namespace {

using Arguments = std::span<const std::string_view>;

std::vector<Command> all_commands() { return {replay_command(), generate_command(), run_command()}; }

std::string_view flag_name(std::string_view text) { return text.substr(0, text.find('=')); }

void print_help(std::span<const Command> commands) {
  std::cout << "replay_demo writes and replays PostgreSQL write-ahead logs on latchkey's primitives.\n"
               "It checks and streams records; it does not rebuild a database.\n";
  for (const Command& command : commands) {
    std::cout << absl::StrFormat("\nreplay_demo %s DIR [FLAG...]\n  %s\n\n", command.name, command.summary);
    for (std::string_view usage : command.flags) {
      const absl::CommandLineFlag& flag = *absl::FindCommandLineFlag(std::string(flag_name(usage)));
      std::string help = flag.Help();
      if (const std::string value = flag.DefaultValue(); !value.empty() && value != "0" && value != "false") {
        absl::StrAppend(&help, " (default: ", value, ")");
      }
      std::string left = absl::StrCat("--", std::string(usage));
      for (absl::string_view line : absl::StrSplit(help, '\n')) {
        std::cout << absl::StrFormat("  %-24s %s\n", std::exchange(left, ""), line);
      }
    }
  }
}

template <class... Args>
absl::Status usage_error(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

// Takes "--name=value", "--name value" or a switch's "--name" off the front of `arguments`.
absl::Status take_flag(const Command& command, Arguments& arguments) {
  const std::string_view text = arguments.front();
  const std::string name(flag_name(text));
  arguments = arguments.subspan(1);
  if (!name.starts_with("--") || std::ranges::count(command.flags, name.substr(2), flag_name) == 0) {
    return usage_error("%s has no flag %s", command.name, name);
  }
  absl::CommandLineFlag& flag = *absl::FindCommandLineFlag(name.substr(2));
  std::string value;
  if (name.size() < text.size()) {
    value = text.substr(name.size() + 1);
  } else if (flag.IsOfType<bool>()) {
    value = "true";
  } else if (!arguments.empty() && !arguments.front().starts_with("--")) {
    value = arguments.front();
    arguments = arguments.subspan(1);
  }
  if (value.empty()) return usage_error("%s needs a value", name);
  if (std::string why; !flag.ParseFrom(value, &why)) {
    return usage_error("'%s' is not a valid value for %s%s%s", value, name, why.empty() ? "" : ": ", why);
  }
  return absl::OkStatus();
}

absl::Status dispatch(Arguments arguments) {
  const std::vector<Command> commands = all_commands();
  if (arguments.empty()) return usage_error("name a command");
  const std::string_view name = arguments.front();
  const auto command = std::ranges::find(commands, name, &Command::name);
  if (name == "help" || std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0) {
    print_help(command == commands.end() ? std::span(commands) : std::span(command, 1));
    return absl::OkStatus();
  }
  if (command == commands.end()) return usage_error("there is no command '%s'", name);

  std::optional<std::filesystem::path> dir;
  for (arguments = arguments.subspan(1); !arguments.empty();) {
    if (arguments.front().starts_with('-')) {
      RETURN_IF_ERROR(take_flag(*command, arguments));
    } else if (dir) {
      return usage_error("%s takes one folder, and '%s' is a second", name, arguments.front());
    } else {
      dir = arguments.front();
      arguments = arguments.subspan(1);
    }
  }
  if (!dir) return usage_error("%s needs a folder", name);
  return command->run(*dir);
}

// Messages quote file names, which need not be UTF-8 and must not be able to drive the terminal.
std::string printable(std::string_view rest) {
  std::setlocale(LC_CTYPE, "C.UTF-8");
  std::string result;
  while (!rest.empty()) {
    std::mbstate_t state = {};
    wchar_t character = 0;
    const std::size_t size = std::mbrtowc(&character, rest.data(), rest.size(), &state);
    const bool plain = size <= rest.size() && std::iswprint(character) != 0;
    result += plain ? std::string(rest.substr(0, size)) : absl::StrFormat("\\x%02x", rest.front());
    rest.remove_prefix(plain ? size : 1);
  }
  return result;
}

}  // namespace
}  // namespace demo

int main(int argc, char** argv) {
  absl::Status status =
      demo::run_guarded([&] { return demo::dispatch(std::vector<std::string_view>(argv + 1, argv + argc)); });
  if (status.ok() && !std::cout.flush()) status = absl::DataLossError("cannot write to standard output");
  if (status.ok()) return 0;

  std::cerr << "replay_demo: " << demo::printable(std::string(status.message())) << '\n';
  if (absl::IsInvalidArgument(status)) {
    std::cerr << "Try 'replay_demo --help'.\n";
    return 2;
  }
  return absl::IsCancelled(status) ? 130 : 1;
}
