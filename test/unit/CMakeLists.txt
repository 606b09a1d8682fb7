find_package(GTest REQUIRED)
include(GoogleTest)

# add_monograph_unittest(<name> <source>... LINK <library>...)
function(add_monograph_unittest name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" LINK)
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${ARG_LINK} GTest::gmock_main)
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/unit)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST)
endfunction()

if(MONOGRAPH_BUILD_COMPILER)
  add_subdirectory(Analysis)
  add_subdirectory(Report)
endif()
add_subdirectory(Planner)
add_subdirectory(Runtime)
