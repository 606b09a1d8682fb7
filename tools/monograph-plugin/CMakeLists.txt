add_library(MonographPlugin MODULE Plugin.cpp)
set_target_properties(MonographPlugin PROPERTIES PREFIX "")
target_link_libraries(MonographPlugin PRIVATE MonographPipelines)
target_compile_definitions(MonographPlugin PRIVATE
  MONOGRAPH_VERSION="${PROJECT_VERSION}")

install(TARGETS MonographPlugin LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}
        COMPONENT Compiler)
