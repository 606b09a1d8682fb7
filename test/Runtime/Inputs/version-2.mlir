// The source of version-2.mgx, for sm_90-emulated with --cond=grid. It has a shape that varies,
// unsigned words, and a loop whose blocks wait for each other.
!row = tensor<64xf32>

func.func @main(%x: tensor<?xi32> {mg.bounds = [8], mg.unsigned}) -> (tensor<?xi32> {mg.unsigned}) {
  %twice = arith.addi %x, %x : tensor<?xi32>
  return %twice : tensor<?xi32>
}

func.func @loop(%limit: f32) -> f32 {
  %last = arith.constant 63 : index
  %ones = arith.constant dense<1.0> : !row
  %large = scf.while (%a = %ones) : (!row) -> !row {
    %tail = tensor.extract %a[%last] : !row
    %more = arith.cmpf olt, %tail, %limit : f32
    scf.condition(%more) %a : !row
  } do {
  ^bb0(%a: !row):
    %next = mg.map [64] -> !row {
      %own = mg.load %a affine_map<(i) -> (i)> : !row
      %other = mg.load %a affine_map<(i) -> (63 - i)> : !row
      %sum = arith.addf %own, %other : f32
      mg.yield %sum : f32
    }
    scf.yield %next : !row
  }
  %tail = tensor.extract %large[%last] : !row
  return %tail : f32
}
