// RUN: monograph-opt %s --mg-set-target=name=cpu --mg-bucket-attention \
// RUN:   | FileCheck %s --check-prefixes=CHECK,GENERATED
// RUN: monograph-opt %s --mg-set-target=name=sm_90 --mg-bucket-attention | FileCheck %s

!q = tensor<1x32x1x64xbf16>
!k = tensor<1x8x2400x64xbf16>
!mask = tensor<1x1x1x2400xi1>

// Both layers are in each arm. A library takes over past 512 keys, if there is one.
// CHECK-LABEL: func @cache
// CHECK:         mg.switch
// CHECK-COUNT-2:   mg.attention {{.*}} tensor<1x8x256x64xbf16>, tensor<1x1x1x256xi1>)
// CHECK-COUNT-2:   mg.attention {{.*}} tensor<1x8x512x64xbf16>, tensor<1x1x1x512xi1>)
// GENERATED-COUNT-2: mg.attention {{.*}} tensor<1x8x1024x64xbf16>, tensor<1x1x1x1024xi1>)
// CHECK:         }, {
// CHECK-NEXT:      mg.attention {{.*}} tensor<1x8x2400x64xbf16>
// CHECK-NEXT:      mg.attention {{.*}} tensor<1x8x2400x64xbf16>
// CHECK-NEXT:      mg.yield
// CHECK-NEXT:    }
// CHECK-NEXT:    return
func.func @cache(%q: !q, %k: !k, %position: tensor<index>) -> !q {
  %mask = mg.map [1, 1, 1, 2400] -> !mask {
    %end = mg.load %position affine_map<(b, h, i, j) -> ()> : tensor<index>
    %j = mg.index affine_map<(b, h, i, j) -> (j)>
    %visible = arith.cmpi sle, %j, %end : index
    mg.yield %visible : i1
  }
  %first = mg.attention %q, %k, %k mask %mask scale 0.5 : (!q, !k, !k, !mask) -> !q
  %second = mg.attention %first, %k, %k mask %mask scale 0.5 : (!q, !k, !k, !mask) -> !q
  return %second : !q
}

// CHECK-LABEL: func @any_mask
// CHECK-NEXT:    mg.attention
func.func @any_mask(%q: !q, %k: !k, %mask: !mask) -> !q {
  %o = mg.attention %q, %k, %k mask %mask scale 0.5 : (!q, !k, !k, !mask) -> !q
  return %o : !q
}
