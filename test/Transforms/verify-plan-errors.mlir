// RUN: monograph-opt %s --mg-verify-plan --split-input-file --verify-diagnostics

// Signals stand in for work, as they need no kernel.

func.func @position_is_no_order(%x: memref<i32>) attributes {mg.arenas = {default = array<i64: 4, 4>}} {
  %a = mg.alloc at 0 : memref<i32>
  %b = mg.alloc at 0 : memref<i32>
  %0 = mg.launch { mg.signal %x to %a : memref<i32>, memref<i32> }
  // expected-note @below {{nothing orders it with this op}}
  %1 = mg.launch guard(%a : memref<i32>) after(%0) {}
  // expected-error @below {{writes memory that another op may be reading at the same time}}
  %2 = mg.launch after(%0) { mg.signal %x to %b : memref<i32>, memref<i32> }
  return
}

// -----

func.func @overwritten_while_live(%x: memref<i32>) attributes {mg.arenas = {default = array<i64: 4, 4>}} {
  // expected-note @below {{the buffer has bytes 0 to 4}}
  %a = mg.alloc at 0 : memref<i32>
  // expected-note @below {{the other has bytes 0 to 4}}
  %b = mg.alloc at 0 : memref<i32>
  %handle = mg.handle
  %0 = mg.launch {
    mg.signal %x to %a : memref<i32>, memref<i32>
    mg.signal %x to %handle : memref<i32>, !mg.handle
  }
  %1 = mg.if_else_node %handle after(%0) {
    // expected-note @below {{and is used here}}
    mg.launch { mg.signal %x to %b : memref<i32>, memref<i32> }
  } else {
  }
  // expected-error @below {{needs a buffer whose bytes another has taken}}
  mg.launch guard(%a : memref<i32>) after(%1) {}
  return
}

// -----

func.func @both_ifs_may_run(%x: memref<i32>) attributes {mg.arenas = {default = array<i64: 4, 4>}} {
  // expected-note @below {{the buffer has bytes 0 to 4}}
  %a = mg.alloc at 0 : memref<i32>
  // expected-note @below {{the other has bytes 0 to 4}}
  %b = mg.alloc at 0 : memref<i32>
  %first = mg.handle
  %second = mg.handle
  %0 = mg.launch {
    mg.signal %x to %a : memref<i32>, memref<i32>
    mg.signal %x equals 1 to %first : memref<i32>, !mg.handle
    mg.signal %x equals 1 to %second : memref<i32>, !mg.handle
  }
  %1 = mg.if_node %first after(%0) {
    // expected-note @below {{and is used here}}
    mg.launch { mg.signal %x to %b : memref<i32>, memref<i32> }
  }
  mg.if_node %second after(%1) {
    // expected-error @below {{needs a buffer whose bytes another has taken}}
    mg.launch guard(%a : memref<i32>) {}
  }
  return
}

// -----

func.func @overwritten_for_the_next_trip(%x: memref<i32>) attributes {mg.arenas = {default = array<i64: 4, 4>}} {
  // expected-note @below {{the buffer has bytes 0 to 4}}
  %outer = mg.alloc at 0 : memref<i32>
  %handle = mg.handle
  %0 = mg.launch {
    mg.signal %x to %outer : memref<i32>, memref<i32>
    mg.signal %x to %handle : memref<i32>, !mg.handle
  }
  mg.while_node %handle after(%0) {
    // expected-error @below {{needs a buffer whose bytes another has taken}}
    %1 = mg.launch { mg.signal %outer to %handle : memref<i32>, !mg.handle }
    // expected-note @below {{the other has bytes 0 to 4}}
    %inner = mg.alloc at 0 : memref<i32>
    // expected-note @below {{and is used here}}
    mg.launch after(%1) { mg.signal %x to %inner : memref<i32>, memref<i32> }
  }
  return
}

// -----

func.func @signal_to_own_guard(%x: memref<i32>, %flag: memref<i32> {mg.mutated}) {
  // expected-note @below {{nothing orders it with this op}}
  mg.launch guard(%flag : memref<i32>) {
    // expected-error @below {{writes memory that another op may be reading}}
    mg.signal %x to %flag : memref<i32>, memref<i32>
  }
  return
}

// -----

mg.kernel @step rows 1 replicated [false] {
^bb0(%x: tensor<i32>):
  %y = mg.map [] -> tensor<i32> {
    %v = mg.load %x affine_map<() -> ()> : tensor<i32>
    mg.yield %v : i32
  }
  mg.yield %y : tensor<i32>
}

func.func @runs_race(%a: memref<i32> {mg.mutated}, %b: memref<i32> {mg.result}) {
  mg.launch {
    // expected-note @below {{nothing orders it with this op}}
    mg.run @step(%a) -> (%a) : (memref<i32>) -> memref<i32>
    // expected-error @below {{reads memory that another op may be writing}}
    mg.run @step(%a) -> (%b) : (memref<i32>) -> memref<i32>
  }
  return
}

// -----

func.func @input_is_written(%x: memref<i32>, %y: memref<i32>) {
  // expected-error @below {{writes to an input or a constant}}
  mg.launch { mg.signal %x to %y : memref<i32>, memref<i32> }
  return
}

// -----

func.func @never_written() attributes {mg.arenas = {default = array<i64: 4, 4>}} {
  // expected-note @below {{the buffer is allocated here}}
  %flag = mg.alloc at 0 : memref<i32>
  // expected-error @below {{reads a buffer that nothing has written}}
  mg.launch guard(%flag : memref<i32>) {}
  return
}

// -----

func.func @handle_is_not_set() {
  %handle = mg.handle
  // expected-error @below {{expected a launch before it to set its handle}}
  mg.if_node %handle {}
  return
}

// -----

func.func @loop_never_ends(%x: memref<i32>) {
  %handle = mg.handle
  %0 = mg.launch { mg.signal %x to %handle : memref<i32>, !mg.handle }
  // expected-error @below {{expected a launch in its body to set its handle}}
  mg.while_node %handle after(%0) {}
  return
}

// -----

func.func @edge_into_a_body(%x: memref<i32>) {
  %handle = mg.handle
  %0 = mg.launch { mg.signal %x to %handle : memref<i32>, !mg.handle }
  mg.if_node %handle after(%0) {
    // expected-error @below {{waits for a node of another graph}}
    mg.launch after(%0) {}
  }
  return
}

// -----

func.func @not_planned() {
  // expected-error @below {{has no place in an arena; first run 'mg-plan-memory'}}
  %b = mg.alloc : memref<i32>
  return
}

// -----

func.func @outside_the_arena() attributes {mg.arenas = {default = array<i64: 18, 4>}} {
  // expected-error @below {{has 4 bytes at 16, but its arena has only 18}}
  %b = mg.alloc at 16 : memref<i32>
  return
}

// -----

func.func @misaligned() attributes {mg.arenas = {default = array<i64: 16, 4>}} {
  // expected-error @below {{expected an offset that is a multiple of 16, but got 4}}
  %b = mg.alloc at 4 : memref<2xi32>
  return
}

// -----

func.func @not_lowered(%p: memref<i1>) {
  // expected-error @below {{cannot be in a planned graph}}
  mg.cond %p : memref<i1> {
  }
  return
}
