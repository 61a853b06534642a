find_package(GTest REQUIRED)

# The tests spend their time in the library, so optimising them would cost more than it saves.
add_compile_options(-O0)

file(GLOB sources CONFIGURE_DEPENDS helpers/*.cpp)
add_library(test_support STATIC ${sources})
target_link_libraries(test_support PUBLIC frit_headers standin_client GTest::gmock)
target_include_directories(test_support SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS})
set_property(SOURCE helpers/files.cpp PROPERTY COMPILE_DEFINITIONS
                                               FRIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# helpers/allocator.cpp comes between the library and frit::cpu::allocate(size_t).
set(allocate _ZN4frit3cpu8allocateEm)
set_property(SOURCE helpers/allocator.cpp PROPERTY COMPILE_DEFINITIONS
                                                   FRIT_ALLOCATE_SYMBOL="${allocate}")

add_library(test_environment OBJECT no_cache.cpp)

function(add_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_environment test_support frit_internals)
  target_link_options(${name} PRIVATE LINKER:--wrap=${allocate},--undefined=__wrap_${allocate})
endfunction()

# A suite is every source file in one of these folders that no earlier one took. `frit_test` has
# them all, so that CI links once. `ops_test` and the like have one each, and are built on request.
set(folders frontend/ops runtime/cuda support frontend fusion codegen runtime)
list(JOIN folders " " suite_folders)
add_library(test_main OBJECT main.cpp)
target_compile_definitions(test_main PRIVATE FRIT_SUITE_FOLDERS="${suite_folders}")
target_link_libraries(test_main PUBLIC GTest::gmock)
add_test_program(frit_test $<TARGET_OBJECTS:test_main>)

set(transcript ${CMAKE_CURRENT_SOURCE_DIR}/runtime/reference/pytorch/transcript.cpp)
set(taken ${transcript} ${CMAKE_CURRENT_SOURCE_DIR}/frontend/ops/table.cpp)
add_library(op_table STATIC frontend/ops/table.cpp)
target_link_libraries(op_table PUBLIC test_support)
foreach(folder IN LISTS folders)
  cmake_path(GET folder FILENAME suite)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(REMOVE_ITEM sources ${taken})
  list(APPEND taken ${sources})
  add_library(${suite}_suite OBJECT ${sources})
  target_link_libraries(${suite}_suite PUBLIC test_support)
  target_link_libraries(frit_test PRIVATE ${suite}_suite)
  add_test_program(${suite}_test EXCLUDE_FROM_ALL $<TARGET_OBJECTS:test_main>)
  target_link_libraries(${suite}_test PRIVATE ${suite}_suite)
endforeach()
target_link_libraries(ops_suite PUBLIC op_table)
set_property(SOURCE codegen/variants_test.cpp PROPERTY COMPILE_DEFINITIONS
                                                       FRIT_LLC="${LLVM_TOOLS_BINARY_DIR}/llc")
target_link_libraries(runtime_suite PRIVATE OpenMP::OpenMP_CXX)
target_include_directories(cuda_suite SYSTEM PRIVATE ${FRIT_CUDA_INCLUDE_DIRS})
target_compile_definitions(cuda_suite PRIVATE FRIT_NVRTC_LIBRARY="${FRIT_NVRTC_LIBRARY}")

# CTest starts the costliest entries first, and no core is left with a long one at the end. The
# costs are about seconds. Entries that are alike up to a dot share a suite between them.
function(add_suite suite parts cost)
  math(EXPR last "${parts} - 1")
  foreach(part RANGE ${last})
    set(name ${suite})
    if(parts GREATER 1)
      string(APPEND name .${part})
    endif()
    add_test(NAME ${name} COMMAND frit_test ${suite})
    set_tests_properties(${name} PROPERTIES
      COST ${cost} ENVIRONMENT "GTEST_TOTAL_SHARDS=${parts};GTEST_SHARD_INDEX=${part}")
  endforeach()
endfunction()
add_suite(codegen 1 100)
add_suite(cuda 3 70)
add_suite(ops 7 55)
add_suite(runtime 1 40)
add_suite(fusion 1 15)
add_suite(frontend 1 8)
add_suite(support 1 1)

file(GLOB sources CONFIGURE_DEPENDS fuzz/*.cpp)
add_test_program(fuzz ${sources})
set(regressions ${CMAKE_CURRENT_SOURCE_DIR}/fuzz/regressions)
add_test(NAME fuzz_cpu COMMAND fuzz --device cpu --count 200 --seconds 60 ${regressions})
add_test(NAME fuzz_long COMMAND fuzz --device cpu --ops 200 --count 8 --seconds 15)
add_test(NAME fuzz_cuda COMMAND fuzz --device cuda --count 30 --seconds 40 --calls 2 ${regressions})

# These are a project of their own. This target only gives clang-tidy their flags, and the file
# tells that project what to link.
add_library(parser_fuzz OBJECT EXCLUDE_FROM_ALL parser_fuzz/npy.cpp parser_fuzz/text.cpp)
target_link_libraries(parser_fuzz PRIVATE frit_headers)
file(GENERATE OUTPUT objects.txt CONTENT "$<JOIN:$<TARGET_OBJECTS:frit_objects>,\n>\n")

# tests/runtime/reference/pytorch repeats in PyTorch what this program prints.
add_test_program(op_transcript ${transcript})
target_link_libraries(op_transcript PRIVATE op_table)

if(TARGET frit_python)
  nanobind_add_module(guest_probe NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS
    python/torch/guest_probe.cpp "$<FILTER:$<TARGET_OBJECTS:_core>,INCLUDE,/(arrays|pytorch)[.]cpp>")
  target_link_libraries(guest_probe PRIVATE frit frit_headers)
  set_target_properties(guest_probe PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python)
  add_dependencies(frit_python guest_probe)
endif()

add_subdirectory(standin)
