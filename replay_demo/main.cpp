// Runs the command, and turns its result into an exit status.
#include <clocale>
#include <cwchar>
#include <cwctype>
#include <iostream>
#include <string>

#include "absl/strings/str_format.h"
#include "command.hpp"
#include "os/limits.hpp"

namespace demo {
namespace {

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
  absl::Status status = demo::run_guarded([&] { return demo::dispatch(argc, argv); });
  if (status.ok() && !std::cout.flush()) status = absl::DataLossError("cannot write to standard output");
  if (status.ok()) return 0;

  std::cerr << "replay_demo: " << demo::printable(std::string(status.message())) << '\n';
  if (absl::IsInvalidArgument(status)) {
    std::cerr << "Try 'replay_demo --help'.\n";
    return 2;
  }
  return absl::IsCancelled(status) ? 130 : 1;
}
