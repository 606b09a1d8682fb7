add_executable(monograph-plan monograph-plan.cpp)
target_link_libraries(monograph-plan PRIVATE MonographPlanner)
target_compile_definitions(monograph-plan PRIVATE
  MONOGRAPH_VERSION="${PROJECT_VERSION}")

install(TARGETS monograph-plan COMPONENT Compiler)
install(TARGETS monograph-plan DESTINATION monograph/bin
        COMPONENT Package EXCLUDE_FROM_ALL)
