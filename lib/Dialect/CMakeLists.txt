add_monograph_library(MonographDialect
  Attributes.cpp
  Calls.cpp
  Combiners.cpp
  CompositeOps.cpp
  ControlFlowOps.cpp
  Dialect.cpp
  GraphOps.cpp
  MemoryOps.cpp
  Outside.cpp
  StageOps.cpp
  Target.cpp
  TensorOps.cpp)

# The Dialect component of the CMake package, for outside passes.
set_target_properties(MonographDialect PROPERTIES EXPORT_NAME Dialect)
install(TARGETS MonographDialect EXPORT MonographDialect COMPONENT Compiler
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/monograph/Dialect
                  ${PROJECT_BINARY_DIR}/include/monograph/Dialect
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/monograph COMPONENT Compiler
        FILES_MATCHING REGEX "\\.(h|h\\.inc|td)$" PATTERN CMakeFiles EXCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Monograph)
install(EXPORT MonographDialect NAMESPACE Monograph::
        FILE MonographDialectTargets.cmake DESTINATION ${package_dir}
        COMPONENT Compiler)
configure_file(${PROJECT_SOURCE_DIR}/cmake/MonographDialect.cmake.in
               MonographDialect.cmake @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/MonographDialect.cmake
        DESTINATION ${package_dir} COMPONENT Compiler)
