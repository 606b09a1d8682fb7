add_library(MonographProgram STATIC
  Artifact.cpp
  Safetensors.cpp
  Types.cpp
  Validator.cpp
)
add_dependencies(MonographProgram MonographSchema)
target_compile_options(MonographProgram PRIVATE -fno-exceptions)
