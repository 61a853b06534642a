# libFuzzer programs for the two parsers. `./dev fuzz` builds this project, with clang.
#
# Only the parsers are compiled again, with instruments. The rest is the ordinary build's library,
# whose copies of them a program's own definitions hide.

cmake_minimum_required(VERSION 3.25)
project(parser_fuzz LANGUAGES CXX)

find_package(fmt REQUIRED)
find_library(FRIT_LIBRARY frit_internal PATHS ${FRIT_BUILD} NO_DEFAULT_PATH REQUIRED)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)

set(CMAKE_CXX_STANDARD 20)
set(instruments -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
add_compile_options(-O1 -gline-tables-only ${instruments})
add_link_options(${instruments})
include_directories(${root} ${root}/include)
link_libraries(${FRIT_LIBRARY} fmt::fmt)

file(GLOB text_sources CONFIGURE_DEPENDS ${root}/frontend/text/*.cpp)
add_executable(text_fuzzer text.cpp ${text_sources})
add_executable(npy_fuzzer npy.cpp ${root}/cli/files/npy.cpp)
