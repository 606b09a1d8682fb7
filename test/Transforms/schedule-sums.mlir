// DEFINE: %{schedule} = monograph-opt --monograph-lower='from=planned to=scheduled target=sm_90'
// RUN: %{schedule} %s | FileCheck %s --check-prefix=PARTS
// RUN: sed 's/team = 64/team = 32/' %s | %{schedule} -o %t
// RUN: FileCheck %s --check-prefix=WARPS < %t
// RUN: sed 's/start = true/start = false/' %t | not monograph-opt --mg-verify-plan 2>&1 | FileCheck %s --check-prefix=RACE

// Where warps share a row, the first threads add up their parts, and so may map
// the sums at once. A warp that has a row to itself stores from another thread.
// PARTS:      mg.map
// PARTS:      mg.barriers = #mg.barriers<>
// WARPS:      mg.map
// WARPS:      mg.barriers = #mg.barriers<start = true>
// RACE: error: 'mg.map' op needs a barrier before it reads shared memory
mg.kernel @roots rows 512 replicated [false, false] {
^bb0(%x: tensor<512x1024xf32>):
  %sums = mg.reduce add [1024] -> tensor<512xf32> {
    %v = mg.load %x affine_map<(i, j) -> (i, j)> : tensor<512x1024xf32>
    mg.yield %v : f32
  } {mg.tiling = #mg.tiling<lanes = 4, row_wise = true, team = 64>}
  %y = mg.map [512] -> tensor<512xf32> {
    %sum = mg.load %sums affine_map<(i) -> (i)> : tensor<512xf32>
    %root = math.sqrt %sum : f32
    mg.yield %root : f32
  }
  mg.yield %y : tensor<512xf32>
} {mg.grid = #mg.grid<threads = 256, rows_per_block = 4>}

func.func @main(%x: memref<512x1024xf32>, %y: memref<512xf32> {mg.result}) attributes {mg.arenas = {}} {
  mg.launch { mg.run @roots(%x) -> (%y) : (memref<512x1024xf32>) -> memref<512xf32> }
  return
}
