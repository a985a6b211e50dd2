cmake_minimum_required(VERSION 3.26)
project(jaxrnn LANGUAGES CXX)

include(passes.cmake)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(JAXRNN_JAXLIB "" CACHE PATH "The jaxlib whose FFI headers are used; by default Python's own")
set(jaxlib_dir ${JAXRNN_JAXLIB})
if(NOT jaxlib_dir)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import jaxlib; print(jaxlib.__path__[0])"
                  OUTPUT_VARIABLE jaxlib_dir OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
endif()

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS module.cc xla/decode.cc xla/handlers.cc
                    xla/pair.cc)
target_include_directories(_native SYSTEM PRIVATE ${jaxlib_dir}/include)
target_link_libraries(_native PRIVATE jaxrnn_passes)
install(TARGETS _native LIBRARY DESTINATION jaxrnn)

option(JAXRNN_CUDA "Build the CUDA kernels too" OFF)
if(JAXRNN_CUDA)
  include(cuda/cuda.cmake)
endif()
