// RUN: monograph-opt %s --monograph-lower='target=cpu' | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: monograph-opt %s --monograph-lower='target=sm_90' | FileCheck %s --check-prefixes=CHECK,GPU

!row = tensor<4xf32>

// CHECK-LABEL: func @effects(
// CHECK-NOT: "unused"
// CHECK: %[[FIRST:.*]] = mg.call_node #mg.outside<op = "first"
// CHECK: mg.call_node #mg.outside<op = "second"{{.*}} after(%[[FIRST]])
// CHECK-NOT: "unused"
func.func @effects(%x: !row) {
  %y = mg.outside "unused" (%x) : (!row) -> !row
  mg.outside "first" () {ordered} : () -> ()
  mg.outside "second" () {ordered} : () -> ()
  return
}

// CHECK-LABEL: func @keeps_its_shapes(
// CPU-NOT: mg.run
// CPU: signature = (tensor<2x2xf32>) -> tensor<4xf32>{{.*}} (%arg0) -> (%arg1)
// GPU: mg.run {{.*}}(%arg0) -> (%[[X:.*]]) {copy = "an outside op needs an address that does not change"}
// GPU: signature = (tensor<2x2xf32>) -> tensor<4xf32>{{.*}} (%[[X]]) -> (%[[Y:[0-9]*]])
// GPU: mg.run {{.*}}(%[[Y]]) -> (%arg1)
func.func @keeps_its_shapes(%x: !row) -> !row {
  %square = mg.reshape %x : !row -> tensor<2x2xf32>
  %y = mg.outside "op" (%square) : (tensor<2x2xf32>) -> !row
  return %y : !row
}

// CHECK-LABEL: func @spares_an_input(
// CHECK: mg.run {{.*}}(%arg0) -> (%[[Y:.*]]) {copy
// CHECK: mg.call_node {{.*}} (%[[Y]]) -> (%[[Y]])
func.func @spares_an_input(%x: !row) -> !row {
  %y = mg.outside "op" (%x) {writes = array<i64: 0>} : (!row) -> !row
  return %y : !row
}

// CHECK-LABEL: func @overwrites_an_input(
// CPU-NOT: mg.run
// CPU: mg.call_node {{.*}} (%arg0) -> (%arg0)
// GPU: mg.call_node {{.*}} (%[[X:.*]]) -> (%[[X]])
// GPU: mg.run {{.*}}(%[[X]]) -> (%arg0)
func.func @overwrites_an_input(%x: !row) -> (!row {mg.overwrites = 0}) {
  %y = mg.outside "op" (%x) {writes = array<i64: 0>} : (!row) -> !row
  return %y : !row
}
