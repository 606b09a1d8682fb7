// RUN: monograph-opt %s --mg-hoist-pools --split-input-file --verify-diagnostics

mg.mempool @a
func.func @never_ends() {
  // expected-error @+1 {{has no 'mg.mempool.end @a' in its block}}
  mg.mempool.begin @a
  // expected-note @+1 {{the block ends here}}
  return
}

// -----

mg.mempool @a
func.func @never_begins() {
  // expected-error @+1 {{has no 'mg.mempool.begin @a' before it in its block}}
  mg.mempool.end @a
  return
}

// -----

mg.mempool @a
mg.mempool @b
func.func @crossed() {
  mg.mempool.begin @a
  // expected-note @+1 {{the innermost open region begins here}}
  mg.mempool.begin @b
  // expected-error @+1 {{expected to end the region of @b, but names @a}}
  mg.mempool.end @a
  mg.mempool.end @b
  return
}

// -----

mg.mempool @a
func.func @ends_in_an_arm(%p: i1) {
  // expected-note @+1 {{the innermost open region begins here}}
  mg.mempool.begin @a
  scf.if %p {
    // expected-error @+1 {{must be in the block where its region begins}}
    mg.mempool.end @a
  }
  return
}

// -----

func.func @unknown_pool() {
  // expected-error @+1 {{names an unknown pool; declare it in the module with 'mg.mempool @a'}}
  mg.mempool.begin @a
  return
}

// -----

func.func @unknown_annotation(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected 'mg.pool' to name an mg.mempool, but it is @a}}
  %y = math.exp %x {mg.pool = @a} : tensor<4xf32>
  return
}

// -----

// expected-note @+1 {{the pool is declared here}}
mg.mempool @a device 0
func.func @not_the_device_of_the_pool() {
  // expected-error @+1 {{expected device 0, but got device 1}}
  mg.mempool.begin @a device 1
  return
}

// -----

mg.mempool @a
func.func @two_devices() {
  // expected-note @+1 {{device 0 is named here}}
  mg.mempool.begin @a device 0
  // expected-error @+1 {{expected device 0, but got device 1; a program runs on one device}}
  mg.mempool.end @a device 1
  return
}
