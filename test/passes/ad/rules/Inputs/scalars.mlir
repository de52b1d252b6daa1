func.func @select_and_clamp(%x: f64, %y: f64, %z: f64, %c: i1) -> (f64, f64, f64, f64) {
  %chosen = arith.select %c, %x, %y : f64
  %high = math.exp %z : f64
  %clamped = math.clampf %x to [%y, %high] : f64
  %sin, %cos = math.sincos %x : f64
  return %chosen, %clamped, %sin, %cos : f64, f64, f64, f64
}

func.func @integer_power(%x: tensor<?xf64>, %n: tensor<?xi32>) -> tensor<?xf64> {
  %y = math.fpowi %x, %n : tensor<?xf64>, tensor<?xi32>
  return %y : tensor<?xf64>
}

func.func @select_whole_tensors(%c: i1, %x: tensor<?xf64>, %y: tensor<?xf64>) -> tensor<?xf64> {
  %squared = arith.mulf %x, %x : tensor<?xf64>
  %z = arith.select %c, %squared, %y : tensor<?xf64>
  return %z : tensor<?xf64>
}

func.func @conversions_rounded(%x: f64) -> (f64, f64, f64) {
  %scale = arith.constant 4.0 : f32
  %narrow = arith.truncf %x : f64 to f32
  %squared = arith.mulf %narrow, %narrow : f32
  %wide = arith.extf %squared : f32 to f64
  %up = arith.scaling_extf %squared, %scale : f32, f32 to f64
  %down = arith.scaling_truncf %x, %scale : f64, f32 to f32
  %back = arith.extf %down : f32 to f64
  return %wide, %up, %back : f64, f64, f64
}
