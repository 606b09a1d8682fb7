include(CMakePackageConfigHelpers)

add_library(monograph SHARED
  Calls.cpp
  Devices.cpp
  Errors.cpp
  Memory.cpp
  Programs.cpp
)
target_link_libraries(monograph PRIVATE MonographRuntime)
target_compile_definitions(monograph PRIVATE
  MONOGRAPH_VERSION="${PROJECT_VERSION}")
target_include_directories(monograph INTERFACE
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Its threads and its signal handler never end, so it must not be unloaded.
target_link_options(monograph PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:--gc-sections LINKER:-z,nodelete)
set_target_properties(monograph PROPERTIES EXPORT_NAME Runtime)

install(TARGETS monograph DESTINATION monograph/lib
        COMPONENT Package EXCLUDE_FROM_ALL)

install(TARGETS monograph EXPORT MonographRuntime COMPONENT Runtime)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/monograph-c TYPE INCLUDE
        COMPONENT Runtime)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Monograph)
install(EXPORT MonographRuntime NAMESPACE Monograph::
        FILE MonographRuntimeTargets.cmake DESTINATION ${package_dir}
        COMPONENT Runtime)
write_basic_package_version_file(MonographConfigVersion.cmake
  COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_SOURCE_DIR}/cmake/MonographConfig.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/MonographConfigVersion.cmake
        DESTINATION ${package_dir} COMPONENT Runtime)

file(RELATIVE_PATH MONOGRAPH_PKGCONFIG_TO_PREFIX
     ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(monograph.pc.in monograph.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/monograph.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT Runtime)
