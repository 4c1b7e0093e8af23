op histogram(x: u8[N]) -> (count: i32[256]) {
    count[b] = 0
    count[x[i]] += 1
}
