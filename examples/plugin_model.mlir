// Uses the ops that plugin_rules.py gives rules to.
!vector = tensor<3xf64>

func.func @main(%x: !vector, %weight: !vector) -> !vector {
  %soft = "demo.softplus"(%x) : (!vector) -> !vector
  %y = "demo.lerp"(%x, %soft, %weight) : (!vector, !vector, !vector) -> !vector
  return %y : !vector
}
