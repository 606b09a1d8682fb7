add_executable(monograph-opt monograph-opt.cpp)
target_link_libraries(monograph-opt PRIVATE MonographOptimizer)
monograph_link_mlir(monograph-opt SHARED)
# A plugin with outside passes shares the tool's dialect.
set_target_properties(monograph-opt PROPERTIES
  ENABLE_EXPORTS ON INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS monograph-opt COMPONENT Compiler)
