add_custom_command(
  OUTPUT Program_generated.h
  COMMAND ${MONOGRAPH_FLATC} --cpp --cpp-std c++17 --scoped-enums --gen-object-api
          ${CMAKE_CURRENT_SOURCE_DIR}/Program.fbs
  DEPENDS Program.fbs)
add_custom_target(MonographSchema DEPENDS Program_generated.h)
