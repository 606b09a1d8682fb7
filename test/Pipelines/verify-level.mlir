// Each level passes its own check.

// DEFINE: %{lower} = monograph-opt %S/../tools/Inputs/everything.mlir --monograph-lower
// RUN: %{lower}=to=input | monograph-opt --mg-verify-level=level=input | FileCheck %s
// RUN: %{lower}=to=pooled | monograph-opt --mg-verify-level=level=pooled | FileCheck %s
// RUN: %{lower}=to=staged | monograph-opt --mg-verify-level=level=staged | FileCheck %s
// RUN: %{lower}=to=fused | monograph-opt --mg-verify-level=level=fused | FileCheck %s
// RUN: %{lower}=to=buffered | monograph-opt --mg-verify-level=level=buffered | FileCheck %s
// RUN: %{lower}=to=graph | monograph-opt --mg-verify-level=level=graph | FileCheck %s
// RUN: %{lower}=to=planned | monograph-opt --mg-verify-level=level=planned | FileCheck %s

// CHECK: func.func @main
