op sparse(x: f32[M, K], value: f32[N, K // 2], place: u2[N, K // 2]) -> (y: f32[M, N]) {
    require K % 4 == 0
    y[m, n] = dot[j](x[m, j // 2 * 4 + place[n, j]], value[n, j])
}
