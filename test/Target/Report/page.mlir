// Opens the page in a browser, and uses it as a reader would.
// REQUIRES: chromium
// RUN: monograph-compile %s --target=cpu --cond=native -o %t.mgx --report=%t.html
// RUN: cat %t.html %S/Inputs/reader.html > %t.read.html
// RUN: chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
// RUN:   --user-data-dir=%t.profile --dump-dom %t.read.html | sed -n '/^READER/p' | FileCheck %s

// CHECK:      READER headings: Bytes in use|Pool &lt;img src=x&gt;|Pool default|Live at the peak|
// CHECK-NEXT: READER images: 0
// CHECK-NEXT: READER painted: true
// CHECK-NEXT: READER step: Step 0: mg.launch
// CHECK-NEXT: READER buffer: 64x64xf32, 16 KiB at offset 0|&lt;/script&gt;&lt;img src=x&gt;:1:2|Live in steps
// CHECK-NEXT: READER zooms: true, and goes back: true
// CHECK-NEXT: READER arms: then|else
// CHECK-NEXT: READER folded arms:{{ *$}}
// CHECK-NEXT: READER other function: @other
// CHECK-NEXT: READER errors: 0

!t = tensor<64x64xf32>
mg.mempool @"<img src=x>"

func.func @main(%p: i1, %x: !t) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  mg.mempool.begin @"<img src=x>"
  %a = linalg.matmul ins(%x, %x : !t, !t) outs(%zeros : !t) -> !t loc("</script><img src=x>":1:2)
  mg.mempool.end @"<img src=x>"
  %r = mg.cond %p : i1 -> !t {
    %b = linalg.matmul ins(%a, %a : !t, !t) outs(%zeros : !t) -> !t
    mg.yield %b : !t
  } else {
    %c = linalg.matmul ins(%x, %a : !t, !t) outs(%zeros : !t) -> !t
    mg.yield %c : !t
  }
  return %r : !t
}

func.func @other() {
  return
}
