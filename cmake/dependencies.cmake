# Finds what the library links, as the target frit_dependencies.

find_package(fmt REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)

find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
llvm_map_components_to_libnames(llvm_libraries orcjit native passes bitwriter)

find_path(FRIT_ISL_INCLUDE_DIR isl/set.h REQUIRED)
find_library(FRIT_ISL_LIBRARY isl REQUIRED)

include(${CMAKE_CURRENT_LIST_DIR}/cuda.cmake)

add_library(frit_dependencies INTERFACE)
# The kernel cache tells builds apart by this.
target_link_options(frit_dependencies INTERFACE LINKER:--build-id)
target_include_directories(frit_dependencies SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS}
  ${FRIT_ISL_INCLUDE_DIR} ${FRIT_CUDA_INCLUDE_DIRS})
target_link_libraries(frit_dependencies INTERFACE fmt::fmt OpenMP::OpenMP_CXX Threads::Threads
  ${CMAKE_DL_LIBS} ${FRIT_ISL_LIBRARY} ${llvm_libraries})
target_link_options(frit_dependencies INTERFACE LINKER:--gc-sections)
