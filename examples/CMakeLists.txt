foreach(example predictor sample)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE frit::frit)
endforeach()
