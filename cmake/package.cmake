# What `cmake --install` installs.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# A wheel has a layout of its own, in python/CMakeLists.txt, and no links for a library's versions.
if(SKBUILD)
  return()
endif()

set_target_properties(frit PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/frit)
file(RELATIVE_PATH from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(frit_cli PROPERTIES INSTALL_RPATH $ORIGIN/${from_programs})
# A library that was linked may lie outside the loader's own folders.
set_target_properties(frit PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS frit EXPORT frit INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/frit TYPE INCLUDE)
install(TARGETS frit_cli)

install(EXPORT frit NAMESPACE frit:: FILE frit-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(frit-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/frit-config-version.cmake DESTINATION ${package_folder})
