# Finds cuBLAS for CUDA ${cuda_major}: in the wheel that JAX has brought, or else beside nvcc.
# FindCUDAToolkit would look for libcublas.so, which the wheel does not have.

# pip's isolated build hides the environment's packages from `import`, but not their folders.
set(script "import site; print(*site.getsitepackages(), site.getusersitepackages(), sep=';')")
execute_process(COMMAND ${Python_EXECUTABLE} -c "${script}"
                OUTPUT_VARIABLE wheels OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(APPEND wheels ${jaxlib_dir}/..)
list(TRANSFORM wheels APPEND /nvidia/cu${cuda_major})

find_library(JAXRNN_CUBLAS libcublas.so.${cuda_major}
             HINTS ${wheels} ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} PATH_SUFFIXES lib)
# The wheels' folder also has the CUDA runtime's headers, which may be newer than nvcc.
find_path(JAXRNN_CUBLAS_HEADERS cublas_v2.h
          HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${wheels} PATH_SUFFIXES include)
if(NOT JAXRNN_CUBLAS OR NOT JAXRNN_CUBLAS_HEADERS)
  message(FATAL_ERROR "cuBLAS ${cuda_major} is neither beside nvcc nor in ${wheels}. "
                      "First run: pip install \"jax[cuda${cuda_major}]\"")
endif()
