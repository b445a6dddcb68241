cmake_minimum_required(VERSION 3.14)
project(consumer CXX)

if(URL)
  include(FetchContent)
  FetchContent_Declare(latchkey GIT_REPOSITORY ${URL} GIT_TAG main)
  FetchContent_MakeAvailable(latchkey)
else()
  find_package(latchkey ${WANTED} REQUIRED)
endif()

# It names no C++ standard: the target must ask for one.
add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE latchkey::latchkey)

# A library that passes the dependency on can be exported.
add_library(middle INTERFACE)
target_link_libraries(middle INTERFACE latchkey::latchkey)
install(TARGETS middle EXPORT middle)
install(EXPORT middle DESTINATION share/cmake/middle)
