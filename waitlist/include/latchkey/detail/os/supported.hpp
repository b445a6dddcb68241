// Stops the build, before anything else can, where latchkey cannot work.
#pragma once

#if !defined(__linux__) || !defined(__LP64__) || !(defined(__x86_64__) || defined(__aarch64__))
#error "latchkey needs 64-bit Linux on x86-64 or AArch64"
#include <latchkey does not support this platform>  // Fatal, so that no other error follows.
#elif __cplusplus < 202002L
#error "latchkey needs C++20: compile with -std=c++20 or later"
#include <latchkey needs C++20>
#endif
