add_executable(math_sweep EXCLUDE_FROM_ALL native/math_sweep.cpp)
target_link_libraries(math_sweep PRIVATE frit_internals)

add_executable(soak native/soak.cpp)
target_link_libraries(soak PRIVATE frit frit_headers)

find_package(benchmark REQUIRED)

# The programs look for the workloads beside themselves.
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/workloads ${CMAKE_CURRENT_BINARY_DIR}/workloads SYMBOLIC)
add_library(bench_workloads STATIC native/workload.cpp)
target_link_libraries(bench_workloads PUBLIC frit_headers)

add_library(bench_clocks STATIC native/copy.cpp native/gpu.cpp native/stopwatch.cpp)
target_include_directories(bench_clocks SYSTEM PUBLIC ${FRIT_CUDA_INCLUDE_DIRS})
target_link_libraries(bench_clocks PUBLIC frit_headers OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

add_executable(frit_bench native/frit_bench.cpp)
target_link_libraries(frit_bench PRIVATE frit bench_clocks bench_workloads benchmark::benchmark)

if(TARGET standin_client)
  add_executable(cuda_report cuda/report.cpp cuda/counters.cpp cuda/instructions.cpp
                             cuda/tiles_report.cpp)
  set_property(SOURCE cuda/instructions.cpp PROPERTY COMPILE_DEFINITIONS
                                                     FRIT_CUDA_BIN="${FRIT_CUDA_INCLUDE_DIRS}/../bin")
  target_link_libraries(cuda_report PRIVATE bench_workloads standin_client frit_internals)
  add_test(NAME cuda_report COMMAND cuda_report --quick)

  add_executable(cuda_sweep cuda/sweep.cpp)
  target_link_libraries(cuda_sweep PRIVATE bench_clocks bench_workloads standin_client frit_internals)
  add_test(NAME cuda_sweep COMMAND cuda_sweep --quick)
  set_tests_properties(cuda_report cuda_sweep PROPERTIES ENVIRONMENT FRIT_CACHE_SIZE=0)
  set_tests_properties(cuda_report PROPERTIES COST 90)
endif()
