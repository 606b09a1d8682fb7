// RUN: monograph-opt %s --monograph-lower='from=planned to=scheduled target=sm_90' --split-input-file --verify-diagnostics

!rows = tensor<512x64xf32>
!sums = tensor<512xf32>

mg.kernel @two_results rows 512 replicated [false, false, false] {
^bb0(%x: !rows):
  %sums = mg.reduce add [64] -> !sums {
    %v = mg.load %x affine_map<(i, j) -> (i, j)> : !rows
    mg.yield %v : f32
  } {mg.places = #mg.places<results = [0]>}
  // expected-error @below {{overwrites shared memory that is still to be read}}
  %peaks = mg.reduce max [64] -> !sums {
    %v = mg.load %x affine_map<(i, j) -> (i, j)> : !rows
    mg.yield %v : f32
  } {mg.places = #mg.places<results = [0]>}
  %y = mg.map [512, 64] -> !rows {
    %sum = mg.load %sums affine_map<(i, j) -> (i)> : !sums
    %peak = mg.load %peaks affine_map<(i, j) -> (i)> : !sums
    %part = arith.divf %peak, %sum : f32
    mg.yield %part : f32
  }
  mg.yield %y : !rows
}

!buffer = memref<512x64xf32>
func.func @main(%x: !buffer, %y: !buffer {mg.result}) attributes {mg.arenas = {}} {
  mg.launch { mg.run @two_results(%x) -> (%y) : (!buffer) -> !buffer }
  return
}

// -----

!flag = memref<i32>

// The second buffer takes over the first one's memory while that is held on chip.
func.func @main(%x: !flag) attributes {mg.arenas = {default = array<i64: 4, 4>}} {
  %first = mg.alloc at 0 : !flag
  %second = mg.alloc at 0 : !flag
  mg.resident {
    // expected-error @below {{would copy a buffer back over another that the node uses}}
    mg.hold %first at 16 : !flag
    %0 = mg.launch { mg.run @copy(%x) -> (%first) : (!flag) -> !flag }
    // expected-note @below {{the other is used here}}
    mg.launch after(%0) { mg.run @copy(%x) -> (%second) : (!flag) -> !flag }
  }
  return
}

mg.kernel @copy rows 1 replicated [false] {
^bb0(%x: tensor<i32>):
  %y = mg.map [] -> tensor<i32> {
    %v = mg.load %x affine_map<() -> ()> : tensor<i32>
    mg.yield %v : i32
  }
  mg.yield %y : tensor<i32>
}
