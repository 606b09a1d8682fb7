add_custom_command(
  OUTPUT Page.inc
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/Page.inc
          -P ${CMAKE_CURRENT_SOURCE_DIR}/EmbedPage.cmake
  DEPENDS EmbedPage.cmake page/charts.js page/graph.js page/page.css
          page/page.html page/page.js)

add_monograph_library(MonographReport
  Report.cpp
  ReportPage.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/Page.inc
  LINK_LIBS MonographAnalysis MonographMemoryAnalysis)
target_include_directories(MonographReport PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
