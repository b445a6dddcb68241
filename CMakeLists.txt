# For FetchContent and add_subdirectory: it gives the target latchkey::latchkey and builds nothing.
# Meson installs the library, and builds the demo, the tests and the benchmarks.
cmake_minimum_required(VERSION 3.14)
file(STRINGS VERSION version)
project(latchkey VERSION ${version} LANGUAGES CXX)

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  message(WARNING "This file builds and installs nothing. See docs/install.md.")
endif()

# Imported, like the installed target, so that a library which links to it can export its own.
if(NOT TARGET latchkey::latchkey)
  add_library(latchkey::latchkey INTERFACE IMPORTED GLOBAL)
  foreach(layer waitlist primitives cv latch region)
    target_include_directories(latchkey::latchkey INTERFACE "${PROJECT_SOURCE_DIR}/${layer}/include")
  endforeach()
  include(packaging/latchkeyUsage.cmake)
endif()
