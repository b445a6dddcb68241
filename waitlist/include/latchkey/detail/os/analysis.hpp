// Attributes for Clang's -Wthread-safety.
#pragma once

#ifdef __clang__
#define LATCHKEY_ANALYSIS(...) __attribute__((__VA_ARGS__))
#else
#define LATCHKEY_ANALYSIS(...)
#endif

// For a lock's own calls, inside which there is nothing to check.
#define LATCHKEY_LOCK_CALL(...) LATCHKEY_ANALYSIS(__VA_ARGS__, no_thread_safety_analysis)
#define LATCHKEY_ACQUIRES() LATCHKEY_LOCK_CALL(acquire_capability())
#define LATCHKEY_TRIES() LATCHKEY_LOCK_CALL(try_acquire_capability(true))
#define LATCHKEY_RELEASES() LATCHKEY_LOCK_CALL(release_capability())
#define LATCHKEY_ACQUIRES_SHARED() LATCHKEY_LOCK_CALL(acquire_shared_capability())
#define LATCHKEY_TRIES_SHARED() LATCHKEY_LOCK_CALL(try_acquire_shared_capability(true))
#define LATCHKEY_RELEASES_SHARED() LATCHKEY_LOCK_CALL(release_shared_capability())
