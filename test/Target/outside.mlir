// RUN: monograph-compile %s --target=sm_90 -o %t.mgx --report=- | FileCheck %s --check-prefix=REPORT
// RUN: monograph-run %t.mgx --describe | FileCheck %s --check-prefix=NEEDS
// RUN: not monograph-compile %s --target=sm_90 --no-outside -o %t.mgx 2>&1 | FileCheck %s --check-prefix=REFUSED
// RUN: not monograph-compile %s --target=cpu -o %t.mgx 2>&1 | FileCheck %s --check-prefix=CPU

// REPORT: "outside": [
// REPORT: "embedded": true
// REPORT: "name": "scale"
// REPORT: "embedded": false
// REPORT: "name": "fft"
// NEEDS: "outside": [
// NEEDS-NEXT: {
// NEEDS-NEXT: "name": "fft",
// NEEDS-NEXT: "config": "forward",
// NEEDS: "3x2xf32"

#kernel = #mg.ptx_kernel<ptx = "", symbol = "scale", grid = [1, 1, 1], threads = 32,
                         arguments = [0 : index, 1 : index, 2.0 : f32]>

func.func @main(%x: tensor<4xf32>) -> tensor<3x2xf32> {
  // CPU: :[[#@LINE+2]]:8: error: the outside op 'scale' is a GPU's kernel
  // REFUSED: :[[#@LINE+1]]:8: error: 'scale' is an outside op, which --no-outside forbids
  %y = mg.outside "scale" (%x) {kernel = #kernel} : (tensor<4xf32>) -> tensor<4xf32>
  %z = mg.outside "fft" (%y) {config = "forward"} : (tensor<4xf32>) -> tensor<3x2xf32>
  return %z : tensor<3x2xf32>
}
