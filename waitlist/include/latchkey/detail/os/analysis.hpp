// Attributes for Clang's -Wthread-safety.
#pragma once

#ifdef __clang__
#define LATCHKEY_ANALYSIS(...) __attribute__((__VA_ARGS__))
#else
#define LATCHKEY_ANALYSIS(...)
#endif
