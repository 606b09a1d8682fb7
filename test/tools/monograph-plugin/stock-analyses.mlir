// Upstream's passes see into the control flow.

// DEFINE: %{opt} = mlir-opt --load-dialect-plugin=%plugin
// RUN: %{opt} %s --sccp | FileCheck %s --check-prefix=SCCP
// RUN: %{opt} %s --loop-invariant-code-motion | FileCheck %s --check-prefix=LICM
// RUN: %{opt} %s --canonicalize | FileCheck %s --check-prefix=CANON

// SCCP-LABEL: func @arms_agree
// SCCP:         %[[SEVEN:.*]] = arith.constant 7
// SCCP:         return %[[SEVEN]]
func.func @arms_agree(%p: i1) -> i32 {
  %r = mg.cond %p : i1 -> i32 {
    %a = arith.constant 7 : i32
    mg.yield %a : i32
  } else {
    %b = arith.constant 7 : i32
    mg.yield %b : i32
  }
  return %r : i32
}

// The last arm takes any index that is out of range.
// SCCP-LABEL: func @arms_are_known
// SCCP-DAG:     %[[TWO:.*]] = arith.constant 2
// SCCP-DAG:     %[[FOUR:.*]] = arith.constant 4
// SCCP:         return %[[TWO]], %[[FOUR]]
func.func @arms_are_known(%x: i32) -> (i32, i32) {
  %false = arith.constant dense<false> : tensor<i1>
  %negative = arith.constant -1 : i32
  %two = arith.constant 2 : i32
  %four = arith.constant 4 : i32
  %a = mg.cond %false : tensor<i1> -> i32 { mg.yield %x : i32 } else { mg.yield %two : i32 }
  %b = mg.switch %negative : i32 -> i32 { mg.yield %x : i32 }, { mg.yield %four : i32 }
  return %a, %b : i32, i32
}

// LICM-LABEL: func @invariant
// LICM-NEXT:    arith.muli
// LICM-NEXT:    mg.while
func.func @invariant(%p: i1, %x: i32) -> i32 {
  %r = mg.while %p : i1 carry(%x : i32) {
  ^bb0(%old: i32):
    %square = arith.muli %x, %x : i32
    %new = arith.addi %old, %square : i32
    %more = arith.cmpi slt, %new, %x : i32
    mg.yield %more, %new : i1, i32
  }
  return %r : i32
}

// CANON-LABEL: func @stage_keeps_its_constants
// CANON-NEXT:    mg.map
// CANON-NEXT:      arith.constant
func.func @stage_keeps_its_constants() -> tensor<4xi32> {
  %r = mg.map [4] -> tensor<4xi32> {
    %seven = arith.constant 7 : i32
    mg.yield %seven : i32
  }
  return %r : tensor<4xi32>
}

mg.kernel @require rows 1 replicated [false] {
^bb0(%p: tensor<i1>):
  mg.map [] {
    %holds = mg.load %p affine_map<() -> ()> : tensor<i1>
    mg.check %holds, "it does not hold"
  }
}

// CANON-LABEL: func @fault_is_an_effect
// CANON-NEXT:    mg.dispatch @require
func.func @fault_is_an_effect(%p: tensor<i1>) {
  mg.dispatch @require(%p) {can_fault} : (tensor<i1>) -> ()
  return
}
