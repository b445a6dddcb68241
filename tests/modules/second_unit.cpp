#include <latchkey/latch.hpp>

extern "C" void set_latch(latchkey::Latch* latch) { latch->set(); }
