# Joins the files of a dump's page into one string, for runtime/dump/page.cpp.

set(page ${PROJECT_SOURCE_DIR}/runtime/dump/page)
set(PAGE_SCRIPT "")
foreach(name data.js widgets.js step.js source.js groups.js tables.js stages.js main.js)
  file(READ ${page}/${name} text)
  string(APPEND PAGE_SCRIPT "${text}")
endforeach()
file(READ ${page}/style.css PAGE_STYLE)
file(READ ${page}/index.html text)
string(CONFIGURE "${text}" PAGE @ONLY)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/page_template.h
     CONTENT "constexpr const char* page_template = R\"page(@PAGE@)page\";\n" @ONLY)

file(GLOB files ${page}/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
set_source_files_properties(runtime/dump/page.cpp PROPERTIES
                            INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)
