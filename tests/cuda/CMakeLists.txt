# The extension as users build it, and beside it the host device under AddressSanitizer.

cmake_minimum_required(VERSION 3.26)
project(jaxrnn_cuda_tests LANGUAGES CXX)

set(JAXRNN_CUDA ON CACHE BOOL "")
add_subdirectory(../../ffi ffi)

add_library(host_device MODULE host_device.cc)
set(sanitize -fsanitize=address)
target_compile_features(host_device PRIVATE cxx_std_20)
# Optimising the instrumented code takes far longer than running it.
target_compile_options(host_device PRIVATE -Wall -Wextra -ffp-contract=off -O0 -g1 ${sanitize})
target_link_options(host_device PRIVATE ${sanitize})
target_link_libraries(host_device PRIVATE jaxrnn_calls)
