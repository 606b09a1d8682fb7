// RUN: monograph-opt %s --split-input-file --verify-diagnostics

func.func @arms_differ(%p: i1, %x: tensor<4xf32>, %y: tensor<5xf32>) {
  // expected-error @+1 {{expected every arm to yield ('tensor<4xf32>'), but arm 1 yields ('tensor<5xf32>')}}
  %r = mg.cond %p : i1 -> tensor<4xf32> {
    // expected-note @+1 {{arm 0 yields ('tensor<4xf32>') here}}
    mg.yield %x : tensor<4xf32>
  } else {
    // expected-note @+1 {{arm 1 yields ('tensor<5xf32>') here}}
    mg.yield %y : tensor<5xf32>
  }
  return
}

// -----

func.func @result_without_else(%p: i1, %x: f32) {
  // expected-error @+1 {{expected every arm to yield ('f32'), but arm 1 yields ()}}
  %r = mg.cond %p : i1 -> f32 {
    // expected-note @+1 {{arm 0 yields ('f32') here}}
    mg.yield %x : f32
  }
  return
}

// -----

// expected-note @+1 {{the predicate is defined here}}
func.func @many_predicates(%p: tensor<2xi1>) {
  // expected-error @+1 {{expected the predicate to be one i1, but it is 'tensor<2xi1>'}}
  mg.cond %p : tensor<2xi1> {
  }
  return
}

// -----

// expected-note @+1 {{the selector is defined here}}
func.func @wide_selector(%k: i64) {
  // expected-error @+1 {{expected the selector to be one i32, but it is 'i64'}}
  mg.switch %k : i64 {
  }
  return
}

// -----

func.func @no_arms(%k: i32) {
  // expected-error @+1 {{expected at least one arm}}
  "mg.switch"(%k) : (i32) -> ()
  return
}

// -----

func.func @carry_changes_shape(%p: i1, %x: tensor<4xf32>, %y: tensor<5xf32>) {
  // expected-error @+1 {{expected the carries to keep their types ('tensor<4xf32>')}}
  %r = mg.while %p : i1 carry(%x : tensor<4xf32>) {
  ^bb0(%old: tensor<4xf32>):
    // expected-note @+1 {{the body yields ('tensor<5xf32>') here}}
    mg.yield %p, %y : i1, tensor<5xf32>
  }
  return
}

// -----

func.func @body_takes_other_types(%p: i1, %x: f32) {
  // expected-error @+1 {{expected the body to take ('f32'), but it takes ('i32')}}
  %r = mg.while %p : i1 carry(%x : f32) {
  ^bb0(%old: i32):
    mg.yield %p, %x : i1, f32
  }
  return
}

// -----

func.func @no_next_predicate(%p: i1) {
  // expected-error @+1 {{expected the body to end by yielding a predicate}}
  mg.while %p : i1 {
    mg.yield
  }
  return
}
