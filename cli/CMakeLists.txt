find_package(CLI11 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(frit_cli ${sources})
target_link_libraries(frit_cli PRIVATE frit frit_headers CLI11::CLI11 OpenMP::OpenMP_CXX)
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS FRIT_VERSION="${PROJECT_VERSION}")
set_target_properties(frit_cli PROPERTIES OUTPUT_NAME frit
                                          RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
