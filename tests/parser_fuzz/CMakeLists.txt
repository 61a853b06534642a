# libFuzzer programs for the two parsers. `./dev fuzz` builds this project, with clang.
#
# Only the parsers are compiled again, with instruments. The rest is the ordinary build's: its
# library for the .npy reader, and its objects for the text parser, which uses inner names.

cmake_minimum_required(VERSION 3.25)
project(parser_fuzz LANGUAGES C CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
# Those objects call GCC's OpenMP.
set(OpenMP_CXX_FLAGS -fopenmp=libgomp)
set(OpenMP_CXX_LIB_NAMES gomp)
find_library(OpenMP_gomp_LIBRARY libgomp.so.1 REQUIRED)
include(${root}/cmake/dependencies.cmake)
find_library(FRIT_SHARED_LIBRARY frit PATHS ${FRIT_BUILD} NO_DEFAULT_PATH REQUIRED)

set(CMAKE_CXX_STANDARD 20)
set(instruments -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
add_compile_options(-O1 -gline-tables-only ${instruments})
add_link_options(${instruments})
include_directories(${root} ${root}/include)

file(STRINGS ${FRIT_BUILD}/tests/objects.txt objects)
list(FILTER objects EXCLUDE REGEX /frontend/text/)
file(GLOB text_sources CONFIGURE_DEPENDS ${root}/frontend/text/*.cpp)
add_executable(text_fuzzer text.cpp ${text_sources} ${objects})
target_link_libraries(text_fuzzer PRIVATE frit_dependencies)

add_executable(npy_fuzzer npy.cpp ${root}/cli/files/npy.cpp)
target_link_libraries(npy_fuzzer PRIVATE ${FRIT_SHARED_LIBRARY} fmt::fmt)
