add_executable(monograph-compile monograph-compile.cpp)
target_compile_definitions(monograph-compile PRIVATE
  MONOGRAPH_VERSION="${PROJECT_VERSION}")
target_link_libraries(monograph-compile PRIVATE MonographCompiler)
monograph_link_mlir(monograph-compile STATIC)
set_target_properties(monograph-compile PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS monograph-compile COMPONENT Compiler)
install(TARGETS monograph-compile DESTINATION monograph/bin
        COMPONENT Package EXCLUDE_FROM_ALL)
