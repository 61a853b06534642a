# An outside project, which knows frit only as an installed package.
cmake_minimum_required(VERSION 3.25)
project(app LANGUAGES CXX)

find_package(frit 0.1 REQUIRED)
add_executable(app ${SOURCE})
target_link_libraries(app PRIVATE frit::frit)
