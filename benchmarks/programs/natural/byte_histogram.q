op histogram(x: u8[N]) -> (count: i32[256]) {
    count[b] = sum[i](x[i] == b)
}
