# Groups of G inputs in a row of K. As in the tools that write checkpoints, G = -1 makes the whole row one group.

# The number of inputs in a full group.
fn group_length(K, G) = where(G > 0, G, K)

# The number of groups in a row.
fn group_count(K, G) = where(G > 0, cdiv(K, G), cdiv(K, K))

# The group that input k is in.
fn group_number(k, G) = where(G > 0, k // G, 0)
