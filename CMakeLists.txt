cmake_minimum_required(VERSION 3.25)
project(frit VERSION 0.1.0 LANGUAGES C CXX)

option(FRIT_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FRIT_BENCHMARKS "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(FRIT_PYTHON "Build the Python package" OFF)
set(FRIT_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize")

include(cmake/toolchain.cmake)
if(FRIT_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
endif()
include(cmake/dependencies.cmake)

# The library with all its names, for frit's own programs. Users get cmake/package.cmake's.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS
     support/*.cpp frontend/*.cpp fusion/*.cpp codegen/*.cpp runtime/*.cpp)
add_library(frit SHARED ${sources})
set_target_properties(frit PROPERTIES OUTPUT_NAME frit_internal)
target_compile_features(frit PUBLIC cxx_std_20)
target_include_directories(frit PUBLIC include PRIVATE .)
target_link_libraries(frit PRIVATE frit_dependencies)
set_source_files_properties(runtime/cuda/library.cpp runtime/cuda/nvrtc.cpp PROPERTIES
  COMPILE_DEFINITIONS FRIT_NVRTC_LIBRARY="${FRIT_NVRTC_LIBRARY}")
set_source_files_properties(runtime/cpu/small_product.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
if(FRIT_SANITIZE)
  # For all that links the library. The stand-in for CUDA does not, and stays fast.
  target_compile_options(frit PUBLIC -fsanitize=${FRIT_SANITIZE} -fno-sanitize-recover=all -O1 -g1
                                     -D_GLIBCXX_ASSERTIONS)
  target_link_options(frit PUBLIC -fsanitize=${FRIT_SANITIZE})
endif()

# For programs that reach past the public headers.
add_library(frit_internals INTERFACE)
target_include_directories(frit_internals INTERFACE .)
target_include_directories(frit_internals SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(frit_internals INTERFACE frit fmt::fmt)

add_subdirectory(cli)
include(cmake/package.cmake)
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(examples)
endif()
if(FRIT_PYTHON)
  add_subdirectory(python)
endif()
if(FRIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(FRIT_BENCHMARKS)
  add_subdirectory(bench)
endif()
