add_executable(math_sweep native/math_sweep.cpp)
target_link_libraries(math_sweep PRIVATE frit_internals)

add_executable(soak native/soak.cpp)
target_link_libraries(soak PRIVATE frit_internals)

find_package(benchmark REQUIRED)

# The programs look for the workloads beside themselves.
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/workloads ${CMAKE_CURRENT_BINARY_DIR}/workloads SYMBOLIC)
add_library(bench_workloads STATIC native/workload.cpp)
target_link_libraries(bench_workloads PUBLIC frit_internals)

add_library(bench_clocks STATIC native/copy.cpp native/stopwatch.cpp)
target_include_directories(bench_clocks SYSTEM PUBLIC ${FRIT_CUDA_INCLUDE_DIRS})
target_link_libraries(bench_clocks PUBLIC frit_internals OpenMP::OpenMP_CXX)

add_executable(frit_bench native/frit_bench.cpp)
target_link_libraries(frit_bench PRIVATE bench_clocks bench_workloads benchmark::benchmark)

if(TARGET standin_client)
  add_executable(cuda_report cuda/report.cpp cuda/counters.cpp cuda/instructions.cpp)
  set_property(SOURCE cuda/instructions.cpp PROPERTY COMPILE_DEFINITIONS
                                                     FRIT_CUDA_BIN="${FRIT_CUDA_INCLUDE_DIRS}/../bin")
  target_link_libraries(cuda_report PRIVATE bench_workloads standin_client)
  add_test(NAME cuda_report COMMAND cuda_report)

  add_executable(cuda_sweep cuda/sweep.cpp)
  target_link_libraries(cuda_sweep PRIVATE bench_clocks bench_workloads standin_client)
  add_test(NAME cuda_sweep COMMAND cuda_sweep --quick)
  set_tests_properties(cuda_report cuda_sweep PROPERTIES ENVIRONMENT FRIT_CACHE_SIZE=0)
endif()
