// A program on floats, with attention, a product that goes to a library, weights
// of both kinds and an input that is overwritten.
!heads = tensor<1x2x4x8xf32>
!matrix = tensor<256x256xf32>
ml_program.global private @weight(#ml_program.extern<!matrix>) : !matrix

func.func @main(%q: !heads, %x: !matrix) -> (!heads {mg.overwrites = 0}, tensor<256xi64>) {
  %mask = arith.constant dense_resource<mask> : tensor<1x1x1x4xf32>
  %o = mg.attention causal %q, %q, %q mask %mask scale 0.3
      : (!heads, !heads, !heads, tensor<1x1x1x4xf32>) -> !heads
  %activated = math.tanh %o : !heads
  %zeros = arith.constant dense<0.0> : !matrix
  %weight = ml_program.global_load_const @weight : !matrix
  %scores = linalg.matmul ins(%x, %weight : !matrix, !matrix) outs(%zeros : !matrix) -> !matrix
  %best = mg.arg_reduce max %scores dim 1 : !matrix -> tensor<256xi64>
  return %activated, %best : !heads, tensor<256xi64>
}

{-#
  dialect_resources: { builtin: { mask: "0x04000000000000000000803F0000004000004040" } }
#-}
