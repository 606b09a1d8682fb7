// RUN: %run-case %s

// INPUTS: 4xf32=1,2,3,4 f32=10
// RESULTS: f32=110
!box = tensor<f32>
func.func @main(%x: tensor<4xf32>, %factor: !box) -> !box {
  %r = linalg.reduce ins(%x : tensor<4xf32>) outs(%factor : !box) dimensions = [0]
    (%a: f32, %sum: f32) {
      %boxed = tensor.from_elements %a : !box
      %total = tensor.from_elements %sum : !box
      %scaled = arith.mulf %boxed, %factor : !box
      %next = arith.addf %total, %scaled : !box
      %element = tensor.extract %next[] : !box
      linalg.yield %element : f32
    }
  return %r : !box
}
