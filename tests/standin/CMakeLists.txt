# A libcuda.so.1 and a libcublas.so.13 that run on the CPU. See docs/cuda-emulator.md.

include(CheckCXXSourceRuns)
check_cxx_source_runs(
  "int main() { return !(__builtin_cpu_supports(\"avx2\") && __builtin_cpu_supports(\"fma\")); }"
  FRIT_HOST_HAS_AVX2)

add_library(standin_options INTERFACE)
target_include_directories(standin_options INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(standin_options SYSTEM INTERFACE ${FRIT_CUDA_INCLUDE_DIRS})
target_link_libraries(standin_options INTERFACE fmt::fmt Threads::Threads)

file(GLOB sources CONFIGURE_DEPENDS driver/*.cpp ptx/*.cpp)
add_library(standin_cuda SHARED memory.cpp shadow.cpp ${sources})
add_library(standin_cublas SHARED cublas.cpp)
target_link_libraries(standin_cublas PRIVATE standin_cuda)
set_target_properties(standin_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
set_target_properties(standin_cublas PROPERTIES OUTPUT_NAME cublas SOVERSION 13)

foreach(library standin_cuda standin_cublas)
  set_target_properties(${library} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standin
    BUILD_RPATH_USE_ORIGIN ON
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)
  target_link_libraries(${library} PRIVATE standin_options)
  target_link_options(${library} PRIVATE LINKER:-z,defs LINKER:-z,nodelete)
  # Every numeric test runs on these, so they are optimised in any build. A register is read as
  # whichever type the instruction names, hence no strict aliasing.
  target_compile_options(${library} PRIVATE -O3 -fno-strict-aliasing -fno-math-errno
    -fno-trapping-math "$<$<BOOL:${FRIT_HOST_HAS_AVX2}>:-mavx2;-mfma;-mbmi;-mbmi2>")
endforeach()

add_library(idle_gpu MODULE idle_gpu.cpp)
target_include_directories(idle_gpu SYSTEM PRIVATE ${FRIT_CUDA_INCLUDE_DIRS})
target_link_options(idle_gpu PRIVATE LINKER:-soname,libcuda.so.1)
set_target_properties(idle_gpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standin)
if(TARGET frit_python)
  add_dependencies(frit_python idle_gpu)
endif()

add_library(standin_client STATIC client.cpp)
target_include_directories(standin_client PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(standin_client PRIVATE STANDIN_FOLDER="${PROJECT_BINARY_DIR}/standin")
target_link_libraries(standin_client PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(standin_client standin_cuda standin_cublas)

file(GLOB sources CONFIGURE_DEPENDS self_test/*.cpp)
add_executable(standin_test ${sources})
target_link_libraries(standin_test PRIVATE standin_options standin_cuda standin_cublas
                                           ${FRIT_NVRTC_LIBRARY} GTest::gmock_main)
list(GET FRIT_CUDA_INCLUDE_DIRS 0 cuda_include)
target_compile_definitions(standin_test PRIVATE CUDA_INCLUDE_DIR="${cuda_include}")
# Unlike a RUNPATH, an RPATH wins over a real cuBLAS on LD_LIBRARY_PATH.
target_link_options(standin_test PRIVATE LINKER:--disable-new-dtags)
add_test(NAME standin COMMAND standin_test)
