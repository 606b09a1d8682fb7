// RUN: monograph-opt %s --mg-bound-shapes --cse | FileCheck %s
// RUN: monograph-opt %s --mg-bound-shapes=buckets=2 | FileCheck %s --check-prefix=TWO

// A dead point gives a reduction its identity. The result overwrites a hidden argument.
// CHECK-LABEL: func @sums
// CHECK-SAME:    tensor<24xf32> {mg.bounded = #mg.bounded<bounds = [4, 6]
// CHECK-SAME:    tensor<4xf32> {mg.bounded = #mg.bounded<bounds = [4], extents = [#mg.size<extent, 0, 0>], result = 0>}
// CHECK-SAME:    mg.sizes = [#mg.size<extent, 0, 0>, #mg.size<extent, 0, 1>]
// CHECK-SAME:    mg.overwrites = 1
// CHECK:         mg.reduce max [6] -> tensor<4xf32>
// CHECK:           %[[LIVE:.*]] = arith.cmpi slt
// CHECK:           arith.select %[[LIVE]]
// TWO-LABEL:   func @sums
// TWO:           mg.switch
// TWO-COUNT-2:     mg.reduce max
// TWO-NOT:         mg.reduce max
func.func @sums(%x: tensor<?x?xf32> {mg.bounds = [4, 6]}) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %x, %c0 : tensor<?x?xf32>
  %columns = tensor.dim %x, %c1 : tensor<?x?xf32>
  %r = mg.reduce max (%rows) [%columns] -> tensor<?xf32> {
    %v = mg.load %x affine_map<(i, k) -> (i, k)> : tensor<?x?xf32>
    mg.yield %v : f32
  }
  return %r : tensor<?xf32>
}

// The host checks that the two agree, which bounds the second.
// CHECK-LABEL: func @agree
// CHECK-SAME:    %arg1: tensor<8xf32> {mg.bounded = #mg.bounded<bounds = [8], extents = [#mg.size<extent, 0, 0>]>}
// CHECK-SAME:    mg.requirements = [#mg.requirement<{{.*}}"dimension 0 of operand 1 is {}
// CHECK-NOT:     mg.check
func.func @agree(%x: tensor<?xf32> {mg.bounds = [8]}, %y: tensor<?xf32>) -> tensor<?xf32> {
  %r = arith.addf %x, %y : tensor<?xf32>
  return %r : tensor<?xf32>
}

// CHECK-LABEL: func @fixed_by_constants(%arg0: tensor<3xf32>) -> tensor<6xf32> {
func.func @fixed_by_constants(%x: tensor<3xf32>) -> tensor<?xf32> {
  %loose = tensor.cast %x : tensor<3xf32> to tensor<?xf32>
  %r = tensor.concat dim(0) %loose, %loose : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %r : tensor<?xf32>
}

// CHECK-LABEL: func @grows
// CHECK-SAME:    bounds = [10], extents = [unit], result = 0
// CHECK-SAME:    tensor<1xi64> {mg.measured}
// CHECK:         mg.while {{.*}} index, tensor<10xf32>)
// CHECK:           mg.check {{.*}} "too long"
func.func @grows(%x: tensor<1xf32>, %trips: index) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %most = arith.constant 10 : index
  %start = tensor.cast %x : tensor<1xf32> to tensor<?xf32>
  %r = scf.for %i = %c0 to %trips step %c1 iter_args(%list = %start) -> tensor<?xf32> {
    %size = tensor.dim %list, %c0 : tensor<?xf32>
    %fits = arith.cmpi slt, %size, %most : index
    cf.assert %fits, "too long"
    %next = tensor.concat dim(0) %list, %x : (tensor<?xf32>, tensor<1xf32>) -> tensor<?xf32>
    scf.yield %next : tensor<?xf32>
  }
  return %r : tensor<?xf32>
}

// All the work follows the number of pairs, so they lie end to end, and nothing is divided.
// CHECK-LABEL: func @packed
// CHECK-NOT:     arith.divui
// CHECK:         mg.map [1, 512, 2]
// CHECK-NOT:     arith.divui
// CHECK:           math.exp
// CHECK-NOT:     arith.divui
func.func @packed(%x: tensor<?x?x2xf32> {mg.bounds = [16, 32, 2]}) -> tensor<?x?x2xf32> {
  %r = math.exp %x : tensor<?x?x2xf32>
  return %r : tensor<?x?x2xf32>
}
