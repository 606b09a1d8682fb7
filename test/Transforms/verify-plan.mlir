// RUN: monograph-opt %s --mg-verify-plan --verify-diagnostics | FileCheck %s

// Plans that are safe although buffers share bytes. Signals stand in for work.

!word = memref<i32>

// CHECK-LABEL: func @one_after_the_other(
func.func @one_after_the_other(%x: !word) attributes {mg.arenas = {default = array<i64: 4, 4>}} {
  %a = mg.alloc at 0 : !word
  %b = mg.alloc at 0 : !word
  %0 = mg.launch { mg.signal %x to %a : !word, !word }
  %1 = mg.launch guard(%a : !word) after(%0) {}
  %2 = mg.launch after(%1) {}
  %3 = mg.launch after(%2) { mg.signal %x to %b : !word, !word }
  return
}

// CHECK-LABEL: func @arms_exclude_each_other(
func.func @arms_exclude_each_other(%x: !word) attributes {mg.arenas = {default = array<i64: 4, 4>}} {
  %handle = mg.handle
  %before = mg.alloc at 0 : !word
  %after = mg.alloc at 0 : !word
  %0 = mg.launch {
    mg.signal %x to %before : !word, !word
    mg.signal %x to %handle : !word, !mg.handle
  }
  %1 = mg.if_else_node %handle after(%0) {
    mg.launch { mg.signal %x to %after : !word, !word }
  } else {
    %2 = mg.launch guard(%before : !word) {}
    mg.launch after(%2) { mg.signal %x to %after : !word, !word }
  }
  mg.launch guard(%after : !word) after(%1) {}
  return
}

// CHECK-LABEL: func @locals_of_one_trip(
func.func @locals_of_one_trip(%x: !word) attributes {mg.arenas = {default = array<i64: 4, 4>}} {
  %handle = mg.handle
  %0 = mg.launch { mg.signal %x to %handle : !word, !mg.handle }
  mg.while_node %handle after(%0) {
    %a = mg.alloc at 0 : !word
    %b = mg.alloc at 0 : !word
    %1 = mg.launch { mg.signal %x to %a : !word, !word }
    %2 = mg.launch after(%1) { mg.signal %x to %b : !word, !word }
    mg.launch after(%2) { mg.signal %b to %handle : !word, !mg.handle }
  }
  return
}
