# libFuzzer programs for the two parsers. `./dev fuzz` builds this project, with clang.
#
# Only the parsers are compiled again, with instruments. The rest is the ordinary build's objects.

cmake_minimum_required(VERSION 3.25)
project(parser_fuzz LANGUAGES C CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
# Those objects call GCC's OpenMP.
set(OpenMP_CXX_FLAGS -fopenmp=libgomp)
set(OpenMP_CXX_LIB_NAMES gomp)
find_library(OpenMP_gomp_LIBRARY libgomp.so.1 REQUIRED)
include(${root}/cmake/dependencies.cmake)

set(CMAKE_CXX_STANDARD 20)
set(instruments -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
add_compile_options(-O1 -gline-tables-only ${instruments})
add_link_options(${instruments})
include_directories(${root} ${root}/include)

file(STRINGS ${FRIT_BUILD}/tests/objects.txt objects)
list(FILTER objects EXCLUDE REGEX "/frontend/text/|/runtime/files/npy")
file(GLOB parsers CONFIGURE_DEPENDS ${root}/frontend/text/*.cpp ${root}/runtime/files/npy.cpp)
add_library(instrumented OBJECT ${parsers})
target_link_libraries(instrumented PUBLIC frit_dependencies)
foreach(format text npy)
  add_executable(${format}_fuzzer ${format}.cpp ${objects})
  target_link_libraries(${format}_fuzzer PRIVATE instrumented)
endforeach()
