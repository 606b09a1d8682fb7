// The source of version-1.mgx. It has a loop, a branch, a weight, a state and a fault.
!t = tensor<4xf32>
ml_program.global private mutable @total(dense<[10.0, 20.0, 30.0, 40.0]> : !t) : !t

func.func @main(%x: !t) -> !t {
  %first = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %limit = arith.constant 100.0 : f32
  %start = tensor.extract %x[%first] : !t
  %is_positive = arith.cmpf ogt, %start, %zero : f32
  mg.check %is_positive, "the input must be positive" loc("model.py":7:1)
  %large = scf.while (%a = %x) : (!t) -> !t {
    %head = tensor.extract %a[%first] : !t
    %more = arith.cmpf olt, %head, %limit : f32
    scf.condition(%more) %a : !t
  } do {
  ^bb0(%a: !t):
    %next = arith.addf %a, %a : !t
    scf.yield %next : !t
  }
  %old = ml_program.global_load @total : !t
  %is_small = arith.cmpf olt, %start, %limit : f32
  %new = scf.if %is_small -> !t {
    %sum = arith.addf %old, %large : !t
    scf.yield %sum : !t
  } else {
    %weight = arith.constant dense<[0.5, 1.5, 2.5, 3.5]> : !t
    %product = arith.mulf %old, %weight : !t
    scf.yield %product : !t
  }
  ml_program.global_store @total = %new : !t
  return %new : !t
}
