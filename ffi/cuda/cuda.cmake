# The optional extension jaxrnn._cuda. CUDACXX names an nvcc that is not on PATH.

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90) # and PTX, for later GPUs
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

string(REGEX MATCH "^[0-9]+" cuda_major ${CMAKE_CUDA_COMPILER_VERSION})
include(${CMAKE_CURRENT_LIST_DIR}/cublas.cmake)

# What the extension shares with the tests' host device.
add_library(jaxrnn_calls STATIC ${JAXRNN_ROOT}/passes/call.cc ${JAXRNN_ROOT}/xla/decode.cc)
target_include_directories(jaxrnn_calls PUBLIC ${JAXRNN_ROOT})
target_include_directories(jaxrnn_calls SYSTEM PUBLIC
                           ${jaxlib_dir}/include ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

add_library(jaxrnn_gpu STATIC ${CMAKE_CURRENT_LIST_DIR}/gpu.cu)
# These replace the C++ options. As there, fusing is left to the source.
set_target_properties(jaxrnn_gpu PROPERTIES COMPILE_OPTIONS
    "--fmad=false;--threads=0;--Werror=cross-execution-space-call;-Xcompiler=-Wall,-Wextra")
target_include_directories(jaxrnn_gpu SYSTEM PRIVATE ${JAXRNN_CUBLAS_HEADERS})
target_link_libraries(jaxrnn_gpu PUBLIC jaxrnn_calls ${JAXRNN_CUBLAS})

nanobind_add_module(_cuda NB_SUPPRESS_WARNINGS ${CMAKE_CURRENT_LIST_DIR}/module.cc)
target_link_libraries(_cuda PRIVATE jaxrnn_gpu)
# The cuBLAS that JAX's own wheels bring comes first, so that the process has only one.
set_target_properties(_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
    INSTALL_RPATH "$ORIGIN/../nvidia/cu${cuda_major}/lib")
install(TARGETS _cuda LIBRARY DESTINATION jaxrnn)
