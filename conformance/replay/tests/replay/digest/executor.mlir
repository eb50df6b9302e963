// Islands, and TensorFlow 1's conditional.
!t = tensor<2xf16>

func.func @main(%x: !t, %flag: tensor<i1>) -> !t {
  %0 = tf_executor.graph {
    %no, %yes, %switched = tf_executor.Switch %x, %flag : !t
    %scale, %made = tf_executor.island wraps "tf.Const"() {value = dense<[0.1, 0xBC00]> : !t} : () -> !t
    %a, %a_done = tf_executor.island wraps "tf.Mul"(%yes, %scale) : (!t, !t) -> !t
    %b, %b_done = tf_executor.island {
      %1 = "tf.Neg"(%no) : (!t) -> !t
      %2 = "tf.Exp"(%1) : (!t) -> !t
      tf_executor.yield %2 : !t
    }
    %y, %which, %merged = tf_executor.Merge %a, %b : !t
    tf_executor.fetch %y : !t
  }
  return %0 : !t
}
