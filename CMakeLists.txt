cmake_minimum_required(VERSION 3.18)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_BINARY_DIR)
  message(FATAL_ERROR "Building here would overwrite the Makefile; run: cmake -S . -B build")
endif()
file(STRINGS include/stepwell/status.h version REGEX "^#define SW_VERSION_")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
project(stepwell VERSION ${version} LANGUAGES C
  DESCRIPTION "Embedding tables and tensors bigger than memory")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/stepwell/status.h)

option(STEPWELL_TESTS "Build the tests" OFF)
option(STEPWELL_BENCH "Build the benchmarks" OFF)
option(STEPWELL_WERROR "Treat warnings as errors" OFF)
set(STEPWELL_TEST_PYTHON python3 CACHE STRING "A Python with requirements/test.txt installed")
set(STEPWELL_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
# Contraction into fused multiply-adds would make results depend on the instruction set.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off -fno-math-errno
  $<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes> $<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes>)
if(STEPWELL_WERROR)
  add_compile_options(-Werror)
endif()
if(STEPWELL_SANITIZE)
  # Line tables are all that a report needs, and are quicker to make than the rest of -g.
  add_compile_options(-fsanitize=${STEPWELL_SANITIZE} -fno-sanitize-recover=all
    $<$<CONFIG:Release>:-g1>)
  add_link_options(-fsanitize=${STEPWELL_SANITIZE})
endif()
if(STEPWELL_SANITIZE MATCHES address AND CMAKE_C_COMPILER_ID STREQUAL Clang)
  # Clang's check also stops at NULL + 0, which is the end of an empty list.
  add_compile_options(-fno-sanitize=pointer-overflow)
  # What libFuzzer steers by, for the code that reads files. Other programs call empty hooks.
  set(fuzzer_coverage -fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
# What the library links: those that pkg-config knows, and the rest by name.
set(required_modules liburing libxxhash inih jansson zlib libffi)
set(required_libraries protobuf-nanopb aio pthread dl m)
pkg_check_modules(DEPENDENCIES REQUIRED IMPORTED_TARGET ${required_modules})
find_path(AIO_INCLUDE_DIR libaio.h REQUIRED)
find_path(NANOPB_INCLUDE_DIR pb_decode.h PATH_SUFFIXES nanopb REQUIRED)

add_subdirectory(src)
add_subdirectory(cli)
include(cmake/install.cmake)
if(SKBUILD)
  include(cmake/wheel.cmake)
endif()
if(STEPWELL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(STEPWELL_BENCH)
  add_subdirectory(bench)
endif()
