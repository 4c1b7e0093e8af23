# Groups of consecutive rows, given by `ends`: the row after each group's last, in rising order.

# The group that row m is in.
fn group_of(ends, m) = sum[g](ends[g] <= m)

# The first row of group g.
fn group_start(ends, g) = where(g > 0, ends[g - 1], 0)
