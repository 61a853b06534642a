find_package(GTest REQUIRED)

# The tests spend their time in the library, so optimising them would cost more than it saves.
add_compile_options(-O0)

file(GLOB sources CONFIGURE_DEPENDS helpers/*.cpp)
add_library(test_support STATIC ${sources})
target_link_libraries(test_support PUBLIC frit_internals standin_client GTest::gmock)
target_sources(test_support INTERFACE no_cache.cpp)
set_property(SOURCE helpers/files.cpp PROPERTY COMPILE_DEFINITIONS
                                               FRIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

set(transcript ${CMAKE_CURRENT_SOURCE_DIR}/runtime/reference/pytorch/transcript.cpp)
set(taken ${transcript})
# One program for each of these folders, from every source file in it that no earlier one took.
foreach(folder frontend/ops runtime/cuda support frontend fusion codegen runtime)
  cmake_path(GET folder FILENAME suite)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(REMOVE_ITEM sources ${taken})
  list(APPEND taken ${sources})
  add_executable(${suite}_test ${sources})
  target_link_libraries(${suite}_test PRIVATE test_support GTest::gmock_main)
  add_test(NAME ${suite} COMMAND ${suite}_test)
endforeach()
set_property(SOURCE codegen/variants_test.cpp PROPERTY COMPILE_DEFINITIONS
                                                       FRIT_LLC="${LLVM_TOOLS_BINARY_DIR}/llc")
target_link_libraries(runtime_test PRIVATE OpenMP::OpenMP_CXX)
target_include_directories(cuda_test SYSTEM PRIVATE ${FRIT_CUDA_INCLUDE_DIRS})
target_compile_definitions(cuda_test PRIVATE FRIT_NVRTC_LIBRARY="${FRIT_NVRTC_LIBRARY}")

file(GLOB sources CONFIGURE_DEPENDS fuzz/*.cpp)
add_executable(fuzz ${sources})
target_link_libraries(fuzz PRIVATE test_support)
set(regressions ${CMAKE_CURRENT_SOURCE_DIR}/fuzz/regressions)
add_test(NAME fuzz_cpu COMMAND fuzz --device cpu --count 200 --seconds 60 ${regressions})
add_test(NAME fuzz_cuda COMMAND fuzz --device cuda --count 30 --seconds 40 --calls 2 ${regressions})

# These are a project of their own. This target only gives clang-tidy their flags.
add_library(parser_fuzz OBJECT EXCLUDE_FROM_ALL parser_fuzz/npy.cpp parser_fuzz/text.cpp)
target_link_libraries(parser_fuzz PRIVATE frit_internals)

# tests/runtime/reference/pytorch repeats in PyTorch what this program prints.
add_executable(op_transcript ${transcript} frontend/ops/table.cpp)
target_link_libraries(op_transcript PRIVATE test_support)

add_subdirectory(standin)
