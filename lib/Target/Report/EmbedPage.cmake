# Joins the files of page/ into one page, and writes it to OUTPUT as a C++ string.

foreach(name charts.js graph.js page.css page.html page.js)
  file(READ ${CMAKE_CURRENT_LIST_DIR}/page/${name} ${name})
endforeach()
string(CONFIGURE "${page.html}" page @ONLY)
file(WRITE ${OUTPUT} "R\"page(${page})page\"\n")
