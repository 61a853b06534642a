# The library that users link, frit::frit, and what `cmake --install` installs.
#
# It is a second link of the same objects, which exports only what include/frit declares. A program
# links it or the internal library, never both: each has its own state and its own LLVM.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Fills in the version script with a pattern for each class and each free function in the headers.
function(frit_write_exports script)
  file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/frit/*.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  foreach(header IN LISTS headers)
    file(READ ${header} text)
    # What the namespace itself declares starts in the first column.
    string(REGEX MATCHALL "\n(class|struct) [A-Za-z]+ [:{]" classes "${text}")
    list(TRANSFORM classes REPLACE "\n[a-z]+ ([A-Za-z]+) ." "frit::\\1::*")
    string(REGEX MATCHALL "\n[^ /#\n][^(;\n]* [a-z0-9_]+\\(" functions "${text}")
    list(TRANSFORM functions REPLACE ".* ([a-z0-9_]+)\\(" "frit::\\1[!a-zA-Z0-9_::]*")
    list(APPEND patterns ${classes} ${functions})
  endforeach()
  list(JOIN patterns ";\n      " declared)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map.in ${script} @ONLY)
endfunction()

set(exports ${PROJECT_BINARY_DIR}/exports.map)
frit_write_exports(${exports})

add_library(frit_public SHARED $<TARGET_OBJECTS:frit>)
add_library(frit::frit ALIAS frit_public)
target_compile_features(frit_public PUBLIC cxx_std_20)
target_include_directories(frit_public INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                 $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(frit_public PRIVATE frit_dependencies)
target_link_options(frit_public PRIVATE LINKER:--version-script=${exports})
set_target_properties(frit_public PROPERTIES
  OUTPUT_NAME frit EXPORT_NAME frit LINKER_LANGUAGE CXX LINK_DEPENDS ${exports}
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# A wheel has a layout of its own, in python/CMakeLists.txt.
if(SKBUILD)
  return()
endif()

set(private_folder ${CMAKE_INSTALL_LIBDIR}/frit)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/frit)
file(RELATIVE_PATH from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/frit)
set_target_properties(frit_cli PROPERTIES INSTALL_RPATH $ORIGIN/${from_programs})
# The system's default OpenBLAS may not be the OpenMP build that was linked.
set_target_properties(frit frit_public PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS frit_public EXPORT frit)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/frit TYPE INCLUDE)
install(TARGETS frit_cli)
install(TARGETS frit LIBRARY DESTINATION ${private_folder})

install(EXPORT frit NAMESPACE frit:: FILE frit-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(frit-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/frit-config-version.cmake DESTINATION ${package_folder})
