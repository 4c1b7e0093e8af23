use std

op dense = conv2d_int8<X = u8, Y = u8>
op depthwise = depthwise_conv2d_int8<X = u8, Y = u8>
