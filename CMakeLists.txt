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

# The library's code. Only what include/frit marks as visible can be seen from outside.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS
     support/*.cpp frontend/*.cpp fusion/*.cpp codegen/*.cpp runtime/*.cpp)
add_library(frit_objects OBJECT ${sources})
set_target_properties(frit_objects PROPERTIES POSITION_INDEPENDENT_CODE ON
                      CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(frit_objects PRIVATE frit_headers frit_dependencies)
set_source_files_properties(runtime/cuda/library.cpp runtime/cuda/nvrtc.cpp PROPERTIES
  COMPILE_DEFINITIONS FRIT_NVRTC_LIBRARY="${FRIT_NVRTC_LIBRARY}")
include(cmake/page.cmake)

# What frit's own sources compile with. A program then links `frit` or `frit_internals`, never both.
add_library(frit_headers INTERFACE)
target_include_directories(frit_headers INTERFACE include .)
target_link_libraries(frit_headers INTERFACE fmt::fmt)

add_library(frit SHARED)
add_library(frit::frit ALIAS frit)
target_compile_features(frit PUBLIC cxx_std_20)
target_include_directories(frit INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(frit PRIVATE frit_objects frit_headers frit_dependencies)
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_options(frit PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions)
set_target_properties(frit PROPERTIES LINK_DEPENDS ${exports})

# For the tests that reach past the public headers. Each such link copies LLVM, and takes seconds.
add_library(frit_internals INTERFACE)
target_link_libraries(frit_internals INTERFACE $<TARGET_OBJECTS:frit_objects> frit_objects
                                               frit_headers frit_dependencies)

if(FRIT_SANITIZE)
  # For all that links the library. The stand-in for CUDA does not, and stays fast.
  foreach(target frit frit_headers)
    target_compile_options(${target} INTERFACE -fsanitize=${FRIT_SANITIZE} -fno-sanitize-recover=all
                                               -O1 -g1 -D_GLIBCXX_ASSERTIONS)
    target_link_options(${target} INTERFACE -fsanitize=${FRIT_SANITIZE})
  endforeach()
endif()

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
