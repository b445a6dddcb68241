// Built once for each play function, which LATCHKEY_PLAY names.
#include "script.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace latchkey::test;
  LATCHKEY_PLAY(Script({data, size}));
  return 0;
}
