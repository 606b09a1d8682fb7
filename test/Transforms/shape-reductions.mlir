// RUN: monograph-opt %s --mg-shape-reductions | FileCheck %s

// CHECK-LABEL: func @halves
// CHECK-COUNT-2: mg.reduce add [16] -> tensor<4xf32>
// CHECK:         mg.map
// CHECK-COUNT-2:   mg.load %{{.*}} affine_map<(d0) -> (d0)> : tensor<4xf32>
func.func @halves(%x: tensor<8x16xf32>) -> tensor<4xf32> {
  %sums = mg.reduce add [16] -> tensor<8xf32> {
    %v = mg.load %x affine_map<(i, k) -> (i, k)> : tensor<8x16xf32>
    mg.yield %v : f32
  }
  %y = mg.map [4] -> tensor<4xf32> {
    %a = mg.load %sums affine_map<(i) -> (i)> : tensor<8xf32>
    %b = mg.load %sums affine_map<(i) -> (i + 4)> : tensor<8xf32>
    %p = arith.mulf %a, %b : f32
    mg.yield %p : f32
  }
  return %y : tensor<4xf32>
}

// CHECK-LABEL: func @long
// CHECK:         mg.reduce add [512] -> tensor<128xf32>
// CHECK-NOT:       arith.select
// CHECK:         mg.reduce add [128] -> tensor<f32>
func.func @long(%x: tensor<256x256xf32>) -> tensor<f32> {
  %sum = mg.reduce add [256, 256] -> tensor<f32> {
    %v = mg.load %x affine_map<(i, j) -> (i, j)> : tensor<256x256xf32>
    mg.yield %v : f32
  }
  return %sum : tensor<f32>
}

// CHECK-LABEL: func @prime_length
// CHECK:         mg.reduce max [504] -> tensor<132xi32>
// CHECK:           %[[LEAST:.*]] = arith.constant -2147483648
// CHECK:           arith.select %{{.*}}, %{{.*}}, %[[LEAST]]
// CHECK:         mg.reduce max [132] -> tensor<i32>
func.func @prime_length(%x: tensor<65537xi32>) -> tensor<i32> {
  %max = mg.reduce max [65537] -> tensor<i32> {
    %v = mg.load %x affine_map<(i) -> (i)> : tensor<65537xi32>
    mg.yield %v : i32
  }
  return %max : tensor<i32>
}

// CHECK-LABEL: func @ends_a_trip
// CHECK:         mg.reduce or [64] -> tensor<64xi1>
// CHECK:         mg.reduce or [64] -> tensor<i1>
func.func @ends_a_trip(%p: tensor<i1>, %x: tensor<4096xi1>) {
  %r = mg.while %p : tensor<i1> carry(%x : tensor<4096xi1>) {
  ^bb0(%old: tensor<4096xi1>):
    %new = mg.map [4096] -> tensor<4096xi1> {
      %v = mg.load %old affine_map<(i) -> (i floordiv 2)> : tensor<4096xi1>
      mg.yield %v : i1
    }
    %any = mg.reduce or [4096] -> tensor<i1> {
      %v = mg.load %new affine_map<(i) -> (i)> : tensor<4096xi1>
      mg.yield %v : i1
    }
    mg.yield %any, %new : tensor<i1>, tensor<4096xi1>
  }
  return
}

// CHECK-LABEL: func @short_end
// CHECK:         mg.reduce or [4095] -> tensor<i1>
func.func @short_end(%p: tensor<i1>, %x: tensor<4095xi1>) {
  %r = mg.while %p : tensor<i1> carry(%x : tensor<4095xi1>) {
  ^bb0(%old: tensor<4095xi1>):
    %new = mg.map [4095] -> tensor<4095xi1> {
      %v = mg.load %old affine_map<(i) -> (i floordiv 2)> : tensor<4095xi1>
      mg.yield %v : i1
    }
    %any = mg.reduce or [4095] -> tensor<i1> {
      %v = mg.load %new affine_map<(i) -> (i)> : tensor<4095xi1>
      mg.yield %v : i1
    }
    mg.yield %any, %new : tensor<i1>, tensor<4095xi1>
  }
  return
}

// CHECK-LABEL: func @short_rows_stay_whole
// CHECK:         mg.reduce add [128] -> tensor<128x64xf32>
// CHECK:         mg.reduce add [128] -> tensor<64xf32>
func.func @short_rows_stay_whole(%x: tensor<16384x64xf32>) -> tensor<64xf32> {
  %sums = mg.reduce add [16384] -> tensor<64xf32> {
    %v = mg.load %x affine_map<(j, i) -> (i, j)> : tensor<16384x64xf32>
    mg.yield %v : f32
  }
  return %sums : tensor<64xf32>
}
