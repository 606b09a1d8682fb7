// DEFINE: %{opt} = mlir-opt --load-dialect-plugin=%plugin --load-pass-plugin=%plugin

// The whole pipeline, whose output the compiler takes.
// RUN: %{opt} %s --pass-pipeline='builtin.module(monograph-lower{cond=paired})' -o %t
// RUN: FileCheck %s --check-prefixes=PAIRED,PLANNED < %t
// RUN: monograph-compile %t --from=planned -o - \
// RUN:   | monograph-run - --input=i1=1 --input=4xi32=1,2,3,4 | FileCheck %s --check-prefix=RESULT
// RESULT: 4xi32=2,4,6,8

// Each of the three main passes alone.
// RUN: %{opt} %s --pass-pipeline='builtin.module(mg-hoist-pools)' \
// RUN:   | FileCheck %s --check-prefix=POOLED --implicit-check-not=mg.mempool.
// POOLED: arith.addi {{.*}} {mg.pool = @kv}

// RUN: %{opt} %s --pass-pipeline='builtin.module(mg-lower-cond)' \
// RUN:   | FileCheck %s --check-prefix=PAIRED --implicit-check-not=mg.cond
// RUN: %{opt} %s --pass-pipeline='builtin.module(mg-plan-memory)' \
// RUN:   | FileCheck %s --check-prefix=PLANNED
// RUN: %{opt} %s --pass-pipeline='builtin.module(mg-hoist-pools,mg-lower-cond,mg-plan-memory)' \
// RUN:   | FileCheck %s --check-prefixes=PAIRED,PLANNED
// RUN: %{opt} %s --pass-pipeline='builtin.module(monograph-lower{to=fused},mg-lower-cond)' \
// RUN:   | FileCheck %s --check-prefix=PAIRED

// RUN: %{opt} %s --pass-pipeline='builtin.module(monograph-lower{to=buffered})' -o %t.buffered
// RUN: %{opt} %t.buffered --pass-pipeline='builtin.module(mg-lower-cond{cond=paired})' -o %t.graph
// RUN: FileCheck %s --check-prefix=PAIRED --implicit-check-not=mg.cond < %t.graph
// RUN: %{opt} %t.buffered --pass-pipeline='builtin.module(mg-lower-cond{cond=native})' \
// RUN:   | FileCheck %s --check-prefix=NATIVE
// RUN: %{opt} %t.graph --pass-pipeline='builtin.module(mg-plan-memory)' \
// RUN:   | FileCheck %s --check-prefix=PLANNED
// PLANNED: mg.arenas = {{.*}}kv = array<i64:
// PAIRED-COUNT-2: mg.if_node
// NATIVE: mg.if_else_node

// The plugin gives what monograph-opt gives.
// RUN: %{opt} %S/../Inputs/everything.mlir --pass-pipeline='builtin.module(monograph-lower)' -o %t.stock
// RUN: monograph-opt %S/../Inputs/everything.mlir --monograph-lower | diff - %t.stock

mg.mempool @kv
func.func @main(%p: i1, %x: tensor<4xi32>) -> tensor<4xi32> {
  %r = mg.cond %p : i1 -> tensor<4xi32> {
    mg.mempool.begin @kv
    %sum = arith.addi %x, %x : tensor<4xi32>
    mg.mempool.end @kv
    mg.yield %sum : tensor<4xi32>
  } else {
    %product = arith.muli %x, %x : tensor<4xi32>
    mg.yield %product : tensor<4xi32>
  }
  return %r : tensor<4xi32>
}
