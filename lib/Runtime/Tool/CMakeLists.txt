add_library(MonographRunTool STATIC
  Literal.cpp
  Npy.cpp
  Run.cpp
)
target_link_libraries(MonographRunTool PUBLIC MonographRuntime)
