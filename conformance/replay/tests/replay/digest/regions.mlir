// A branch in a loop, both of which use outer values, and a variable.
!t = tensor<3xf32>
!i = tensor<i32>
!v = tensor<!tf_type.resource<!t>>

func.func @main(%x: !t, %trips: !i, %flag: tensor<i1>, %total: !v) -> !t {
  %zero = arith.constant dense<0> : !i
  %0:2 = "tf.WhileRegion"(%zero, %x) ({
  ^bb0(%i: !i, %y: !t):
    %go = "tf.Less"(%i, %trips) : (!i, !i) -> tensor<i1>
    "tf.Yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%i: !i, %y: !t):
    %one = arith.constant dense<1> : !i
    %next = "tf.AddV2"(%i, %one) : (!i, !i) -> !i
    %z = "tf.IfRegion"(%flag) ({
      %half = arith.constant dense<"0x0000003F"> : !t
      %1 = "tf.Mul"(%y, %half) : (!t, !t) -> !t
      "tf.Yield"(%1) : (!t) -> ()
    }, {
      %1 = "tf.Sub"(%y, %x) : (!t, !t) -> !t
      "tf.Yield"(%1) : (!t) -> ()
    }) {is_stateless = true} : (tensor<i1>) -> !t
    "tf.Yield"(%next, %z) : (!i, !t) -> ()
  }) {is_stateless = true} : (!i, !t) -> (!i, !t)
  "tf.AssignAddVariableOp"(%total, %0#1) : (!v, !t) -> ()
  %sum = "tf.ReadVariableOp"(%total) : (!v) -> !t
  return %sum : !t
}
