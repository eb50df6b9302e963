module {
  func.func @main() -> tensor<3xi16> {
    %0 = call @weights() : () -> tensor<3xi16> loc(#loc2)
    return %0 : tensor<3xi16> loc(#loc3)
  } loc(#loc1)
  func.func private @weights() -> tensor<3xi16> {
    %cst = arith.constant dense_resource<blob> : tensor<3xi16> loc(#loc5)
    return %cst : tensor<3xi16> loc(#loc6)
  } loc(#loc4)
} loc(#loc)
#loc = loc("-":0:0)
#loc1 = loc("-":1:1)
#loc2 = loc("-":2:8)
#loc3 = loc("-":3:3)
#loc4 = loc("-":6:1)
#loc5 = loc("-":7:8)
#loc6 = loc("-":8:3)

{-#
  dialect_resources: {
    builtin: {
      blob: "0x400000000100FEFF0300"
    }
  }
#-}
