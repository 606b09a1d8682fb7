add_executable(monograph-run monograph-run.cpp)
target_link_libraries(monograph-run PRIVATE MonographRunTool)
target_compile_definitions(monograph-run PRIVATE
  MONOGRAPH_VERSION="${PROJECT_VERSION}")

install(TARGETS monograph-run COMPONENT Runtime)
install(TARGETS monograph-run DESTINATION monograph/bin
        COMPONENT Package EXCLUDE_FROM_ALL)
