// Upstream's passes see into the control flow.

// DEFINE: %{opt} = mlir-opt --load-dialect-plugin=%plugin
// RUN: %{opt} %s --sccp | FileCheck %s --check-prefix=SCCP
// RUN: %{opt} %s --loop-invariant-code-motion | FileCheck %s --check-prefix=LICM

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
