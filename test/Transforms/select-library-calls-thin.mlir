// DEFINE: %{select} = monograph-opt --mg-set-target=name=sm_90 --mg-select-library-calls
// RUN: %{select} %s | FileCheck %s

// Parts that would be long, unequal or few are left to the library.
// RUN: sed 's/16384/65536/g' %s | %{select} | FileCheck %s --check-prefix=WHOLE
// RUN: sed 's/16384/16381/g' %s | %{select} | FileCheck %s --check-prefix=WHOLE
// RUN: sed 's/64/640/g' %s | %{select} | FileCheck %s --check-prefix=WHOLE
// WHOLE:     mg.gemm [1,
// WHOLE-NOT: mg.reduce

// CHECK-LABEL: func @thin
// CHECK-NEXT:    %[[PARTS:.*]] = mg.gemm [128, 64, 32, 128] %arg0 [0, 8192, 1, 64], %arg1 [0, 4096, 32, 1]
// CHECK-SAME:      "its long sums are cut into a batch"
// CHECK-NEXT:    mg.reduce add [128] -> tensor<64x32xf32>
// CHECK-NEXT:      mg.load %[[PARTS]]
func.func @thin(%x: tensor<16384x64xf32>, %y: tensor<16384x32xf32>) -> tensor<64x32xf32> {
  %sums = mg.reduce add [16384] -> tensor<64x32xf32> {
    %u = mg.load %x affine_map<(m, n, k) -> (k, m)> : tensor<16384x64xf32>
    %v = mg.load %y affine_map<(m, n, k) -> (k, n)> : tensor<16384x32xf32>
    %p = arith.mulf %u, %v : f32
    mg.yield %p : f32
  }
  return %sums : tensor<64x32xf32>
}
