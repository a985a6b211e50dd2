# Programs that run the C++ without XLA or Python. .ci/native builds them in several ways.

cmake_minimum_required(VERSION 3.26)
project(jaxrnn_native_tests LANGUAGES CXX)

include(../../ffi/passes.cmake)

add_library(harness STATIC
    cache_checks.cc example.cc plan_checks.cc pools.cc reference.cc team_checks.cc tensor.cc)
target_link_libraries(harness PUBLIC jaxrnn_passes)

foreach(program check_passes check_large_arrays measure_activations)
  add_executable(${program} ${program}.cc)
  target_link_libraries(${program} PRIVATE harness)
endforeach()
target_link_options(check_passes PRIVATE LINKER:--wrap=posix_memalign)

add_executable(fuzz_programs
               fuzz_programs.cc mutations.cc pools.cc program_call.cc random_program.cc)
target_link_libraries(fuzz_programs PRIVATE jaxrnn_passes)
