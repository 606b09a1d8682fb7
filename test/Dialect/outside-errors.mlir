// RUN: monograph-opt %s --split-input-file --verify-diagnostics

func.func @writes_no_operand(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected 'writes' to number operands, each once, but it has 1}}
  %y = mg.outside "op" (%x) {writes = array<i64: 1>} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @changes_the_type(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected result 0 to be the new value of operand 0}}
  %y = mg.outside "op" (%x) {writes = array<i64: 0>} : (tensor<4xf32>) -> tensor<2x2xf32>
  return
}

// -----

!row = memref<4xf32>
func.func @writes_elsewhere(%x: !row, %y: !row) {
  // expected-error @+1 {{expected result 0 to be the new value of operand 0}}
  mg.call_node #mg.outside<op = "op", signature = (tensor<4xf32>) -> tensor<4xf32>, writes = [0]>
      (%x) -> (%y) : (!row) -> !row
  return
}

// -----

func.func @buffer_is_too_small(%x: memref<3xf32>) {
  // expected-error @+1 {{expected the elements of}}
  mg.call_node #mg.outside<op = "op", signature = (tensor<4xf32>) -> (), writes = []>
      (%x) -> () : (memref<3xf32>) -> ()
  return
}

// -----

#kernel = #mg.ptx_kernel<ptx = "", symbol = "k", grid = [1, 1, 1], threads = 32, arguments = [1 : index]>
func.func @passes_too_many(%x: tensor<4xf32>) {
  // expected-error @+1 {{passes tensor 1 to its kernel, but has 1}}
  %y = mg.outside "op" (%x) {kernel = #kernel, writes = array<i64: 0>} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// expected-error @+1 {{expected a grid of three positive extents}}
#kernel = #mg.ptx_kernel<ptx = "", symbol = "k", grid = [1, 0, 1], threads = 32, arguments = []>

// -----

// expected-error @+1 {{expected from 1 to 1024 threads}}
#kernel = #mg.ptx_kernel<ptx = "", symbol = "k", grid = [1, 1, 1], threads = 0, arguments = []>

// -----

// expected-error @+1 {{expected a number of up to 64 bits as an argument, but got "text"}}
#kernel = #mg.ptx_kernel<ptx = "", symbol = "k", grid = [1, 1, 1], threads = 32, arguments = ["text"]>
