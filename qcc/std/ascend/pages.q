# Paged caches of keys and values: P pages of S positions. Slot page * S + offset is one position.
# A position's row comes in C pieces, which are its heads, or the columns of the device's NZ tiles.

use "../experts.q"

# Writes each token's key and value to its slot. A negative slot is padding, and is skipped.
op write_pages<K, V, I>(
    inout keys: K[P, C, S, D], inout values: V[P, F, S, E], slot: I[T], key: K[T, C, D], value: V[T, F, E]
) {
    require S > 0
    require max[t](slot[t]) < P * S, "a slot is beyond the cache"
    keys[slot[t] // S, c, slot[t] % S, d] = key[t, c, d] if slot[t] >= 0
    values[slot[t] // S, f, slot[t] % S, e] = value[t, f, e] if slot[t] >= 0
}

# The slots of positions in a cache that has one page of `length` for each sequence.
op slots_of(position: i64[B, S], length: i64) -> (slot: i64[B, S]) {
    require max[b, s](position[b, s]) < length, "a position is beyond the cache"
    slot[b, s] = where(position[b, s] < 0, -1, b * length + position[b, s])
}

# Reads sequences one after another; `ends` is as for `group_of`. Each begins at the page that holds its `start`.
# A page that is missing from the table or the cache gives zeros, and rows after the last sequence stay as they are.
op read_pages<K, V, I>(
    keys: K[P, S, H, D], values: V[P, S, G, E], pages: I[B, L], ends: i64[B],
    inout key: K[T, H, D], inout value: V[T, G, E], start: I[B] = 0
) {
    require S > 0 and B > 0
    sequence[t in 0..T] = min(group_of(ends, t), B - 1)
    position[t] = t - where(sequence[t] > 0, ends[sequence[t] - 1], 0)
    column[t] = start[sequence[t]] // S + position[t] // S
    page[t] = where(column[t] >= 0 and column[t] < L, i64(pages[sequence[t], column[t]]), -1)
    exists[t] = page[t] >= 0 and page[t] < P
    key[t, h, d] = where(exists[t], keys[page[t], position[t] % S, h, d], K(0)) if t < ends[B - 1]
    value[t, g, e] = where(exists[t], values[page[t], position[t] % S, g, e], V(0)) if t < ends[B - 1]
}
