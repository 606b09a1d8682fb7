set(LLVM_TARGET_DEFINITIONS Passes.td)
mlir_tablegen(Passes.h.inc -gen-pass-decls -name Monograph)
add_public_tablegen_target(MonographPassesIncGen)
add_dependencies(monograph-headers MonographPassesIncGen)
