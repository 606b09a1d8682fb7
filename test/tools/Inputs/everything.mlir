// A program with something of each level: a call, a pool, state, a check, a
// loop, a branch, a switch, a reduction, a scatter and a draw.
!t = tensor<4xi32>
mg.mempool @scratch
ml_program.global private mutable @calls(dense<0> : !t) : !t

func.func private @double(%x: !t) -> !t {
  mg.mempool.begin @scratch
  %r = arith.addi %x, %x : !t
  mg.mempool.end @scratch
  return %r : !t
}

func.func @main(%x: !t, %i: index) -> (!t, tensor<2xi64>) {
  %zero = arith.constant dense<0> : tensor<i32>
  %one = arith.constant dense<1> : !t
  %limit = arith.constant 100 : i32
  %grown, %total = scf.while (%a = %x) : (!t) -> (!t, i32) {
    %sum = linalg.reduce { arith.addi } ins(%a : !t) outs(%zero : tensor<i32>) dimensions = [0]
    %total = tensor.extract %sum[] : tensor<i32>
    %more = arith.cmpi slt, %total, %limit : i32
    scf.condition(%more) %a, %total : !t, i32
  } do {
  ^bb0(%a: !t, %total: i32):
    %next = func.call @double(%a) : (!t) -> !t
    scf.yield %next : !t
  }
  %over = arith.cmpi sgt, %total, %limit : i32
  %marked = scf.if %over -> !t {
    %r = tensor.insert %total into %grown[%i] : !t
    scf.yield %r : !t
  } else {
    %r = arith.subi %grown, %one : !t
    scf.yield %r : !t
  }
  %calls = ml_program.global_load @calls : !t
  %result = scf.index_switch %i -> !t
  case 0 {
    %r = arith.addi %marked, %calls : !t
    scf.yield %r : !t
  }
  default {
    scf.yield %marked : !t
  }
  %counted = arith.addi %calls, %one : !t
  ml_program.global_store @calls = %counted : !t
  %low = arith.constant 7 : i64
  %high = arith.constant 8 : i64
  %sevens = mg.random_integer %low, %high : tensor<2xi64>
  return %result, %sevens : !t, tensor<2xi64>
}
