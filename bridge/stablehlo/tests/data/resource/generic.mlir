"builtin.module"() ({
  "func.func"() <{function_type = () -> tensor<3xi16>, sym_name = "main"}> ({
    %1 = "func.call"() <{callee = @weights}> : () -> tensor<3xi16>
    "func.return"(%1) : (tensor<3xi16>) -> ()
  }) : () -> ()
  "func.func"() <{function_type = () -> tensor<3xi16>, sym_name = "weights", sym_visibility = "private"}> ({
    %0 = "arith.constant"() <{value = dense_resource<blob> : tensor<3xi16>}> : () -> tensor<3xi16>
    "func.return"(%0) : (tensor<3xi16>) -> ()
  }) : () -> ()
}) : () -> ()

{-#
  dialect_resources: {
    builtin: {
      blob: "0x400000000100FEFF0300"
    }
  }
#-}
