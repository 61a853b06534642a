# Builds the package in build/python, which can go on PYTHONPATH, and installs it for a wheel.

execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/frit)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE frit frit_headers)
set_source_files_properties(bindings/module.cpp PROPERTIES
                            COMPILE_DEFINITIONS FRIT_VERSION="${PROJECT_VERSION}")
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN)

set(headers ${PROJECT_SOURCE_DIR}/include/frit/ops.h)
add_custom_command(OUTPUT ${package}/_ops.py
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/generate_ops.py
          $<TARGET_FILE:_core> ${headers} ${package}/_ops.py
  DEPENDS _core frit generate_ops.py ${headers})
add_custom_target(frit_python ALL DEPENDS ${package}/_ops.py)

if(SKBUILD)
  set_target_properties(frit_cli PROPERTIES INSTALL_RPATH $ORIGIN/..)
  install(TARGETS _core frit LIBRARY DESTINATION frit COMPONENT python)
  install(TARGETS frit_cli RUNTIME DESTINATION frit/bin COMPONENT python)
  install(FILES ${package}/_ops.py DESTINATION frit COMPONENT python)
else()
  file(GLOB entries CONFIGURE_DEPENDS frit/*)
  list(FILTER entries EXCLUDE REGEX "/__pycache__$")
  file(MAKE_DIRECTORY ${package})
  file(GLOB linked ${package}/*)
  foreach(link IN LISTS linked)
    if(NOT EXISTS ${link})  # Its source was renamed.
      file(REMOVE ${link})
    endif()
  endforeach()
  foreach(entry IN LISTS entries)
    cmake_path(GET entry FILENAME name)
    file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
  endforeach()
  # PyTorch finds the backend by its entry point, here as in an installed package.
  set(info ${CMAKE_CURRENT_BINARY_DIR}/frit-${PROJECT_VERSION}.dist-info)
  file(WRITE ${info}/METADATA "Metadata-Version: 2.1\nName: frit\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE ${info}/entry_points.txt
       "[torch_dynamo_backends]\nfrit = frit._torch.backend:backend\n")
endif()
