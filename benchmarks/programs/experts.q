use std

op layer = q4_0_experts_int8<X = f32, I = i64>
