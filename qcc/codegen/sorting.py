"""The helpers that carry out `loops.Sort`, in time linear in the number of keys."""

from collections.abc import Iterator

from qcc.codegen.helpers import Helper

_BOUND = """\
/* Each of `count` groups has a key that is at most this. They take turns, since keys may be in order. */
int64_t bound = INT64_MIN;
for (int64_t group = 0; group < count; group++) {
    int64_t least = INT64_MAX;
    for (int64_t j = 4 * group; j + 4 <= length; j += 4 * count) {
        int64_t a = qcc_min_i64(keys[j], keys[j + 1]), b = qcc_min_i64(keys[j + 2], keys[j + 3]);
        least = qcc_min_i64(least, qcc_min_i64(a, b));
    }
    bound = qcc_max_i64(bound, least);
}
return bound;"""

_INSERTION_SORT = """\
for (int64_t j = 1; j < length; j++) {
    int64_t key = keys[j], position = positions[j], to = j;
    for (; to > 0 && keys[to - 1] > key; to--) keys[to] = keys[to - 1], positions[to] = positions[to - 1];
    keys[to] = key, positions[to] = position;
}
return positions;"""

_RADIX_SORT = """\
int64_t starts[1 << 11], least = INT64_MAX, most = INT64_MIN;
for (int64_t j = 0; j < length; j++) least = qcc_min_i64(least, keys[j]), most = qcc_max_i64(most, keys[j]);
/* Only the bits of the keys' range count, so that a small one takes a single counting sort. */
int bits = 64 - __builtin_clzll(((uint64_t)most - least) | 1);
int widest = (int)qcc_min_i64(64 - __builtin_clzll(length), 11), passes = (bits + widest - 1) / widest;
int width = (bits + passes - 1) / passes;
int64_t mask = (1 << width) - 1, *new_keys = spare, *new_positions = spare + length, *old;
for (int shift = 0; shift < bits; shift += width) {
    __builtin_memset(starts, 0, sizeof *starts << width);
    for (int64_t j = 0; j < length; j++) starts[((uint64_t)keys[j] - least) >> shift & mask]++;
    for (int64_t digit = 0, total = 0; digit <= mask; digit++)
        total += starts[digit], starts[digit] = total - starts[digit];
    for (int64_t j = 0; j < length; j++) {
        int64_t key = keys[j], to = starts[((uint64_t)key - least) >> shift & mask]++;
        new_keys[to] = key, new_positions[to] = positions[j];
    }
    old = keys, keys = new_keys, new_keys = old;
    old = positions, positions = new_positions, new_positions = old;
}
return positions;"""

_SORT = """\
if (count <= 0) return;
int64_t bound = count <= length / 4 ? qcc_bound_of_least(keys, length, count) : INT64_MAX, kept = 0;
for (int64_t j = 0; j < length; j++) {
    int64_t key = keys[j];
    keys[kept] = key, spare[kept] = j, kept += key <= bound;
}
const int64_t *order =
    kept <= 48 ? qcc_insertion_sort(keys, spare, kept) : qcc_radix_sort(keys, spare, kept, spare + length);
for (int64_t j = 0; j < count; j++) keys[j] = order[j];"""


def sorting_helpers() -> Iterator[Helper]:
    pairs = "int64_t *keys, int64_t *positions, int64_t length"
    sizes = "int64_t length, int64_t count"
    yield Helper("int64_t", "qcc_bound_of_least", f"const int64_t *keys, {sizes}", _BOUND, is_small=False)
    yield Helper("int64_t *", "qcc_insertion_sort", pairs, _INSERTION_SORT, is_small=False)
    result = "__attribute__((noinline))"
    yield Helper(f"{result} int64_t *", "qcc_radix_sort", f"{pairs}, int64_t *spare", _RADIX_SORT, False)
    yield Helper(f"{result} void", "qcc_sort", f"int64_t *keys, int64_t *spare, {sizes}", _SORT, False)
