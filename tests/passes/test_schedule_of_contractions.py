"""What is decided about contractions."""

import pytest

from qcc.ir.expr import const
from qcc.ir.facts import Facts
from qcc.passes.schedule.gemm.record import Packing
from qcc.passes.schedule.record import targets_of, temporaries_of
from tests.passes.planning import CONTRACTIONS, MATMULS, compiled, contractions_of


def instructions(compilation):
    return [
        name
        for tiled in contractions_of(compilation)
        for part in tiled.products
        for name in part.instructions
    ]


def stored_bits(compilation):
    (tiled,) = contractions_of(compilation)
    return sorted(component.bits for component in tiled.components)


@pytest.mark.parametrize("bound", [(), ("w", "w_scale", "bias")])
@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        *[("avx2", "vpmaddwd"), ("avx512", "vpmaddwd"), ("avxvnni", "vpdpbusd"), ("avx512vnni", "vpdpbusd")],
        *[("neon", "sdot"), ("neoni8mm", "sdot")],
    ],
)
def test_linear_fuses_its_quantizer_and_its_epilogue_around_the_dot(target, instruction, bound):
    compilation = compiled(MATMULS, "linear", target, bound, X="f16")
    quantizer, _ = compilation.schedule.run.phases[-1].members
    (product,) = contractions_of(compilation)
    assert instructions(compilation) == [instruction]
    assert product.stage.target.name == "y"
    assert set(targets_of(quantizer)) >= {row.stored for row in product.products[0].row_operands}
    # Nothing of the weights' or the result's size is stored, and the codes only once.
    stored = temporaries_of(quantizer)
    assert [tensor.rank for tensor in stored if tensor.rank > 1] == [2]


@pytest.mark.parametrize(
    ("body", "has_tiles"),
    [
        ("y[m, n] = dot[k](x[m, k] * 2, w[k, n])", True),
        ("h[m, n] = dot[k](x[m, k], w[k, n])\ny[m, n] = dot[k](h[m, k], w[k, n])", True),
        ("y[m, n] = dot[k](x[m, k], w[k, n]) + m", False),
        ("y[m, n] = dot[k](x[m, k], w[k, n]) / M", False),
        ("y[m, n] = dot[k](x[M - 1 - m, k], w[k, n])", False),
        ("y[m, n] = dot[k](x[m, k], w[k, n]) + max[i](x[i, n])", False),
        ("require M % 2 == 0\ny[m, n] = dot[k](x[m, k], w[k, n])", False),
    ],
)
def test_an_op_runs_in_outer_tiles_if_its_rows_are_independent(body, has_tiles, tmp_path):
    file = tmp_path / "rows.q"
    file.write_text(f"op rows(x: f32[M, K], w: f32[K, K]) -> (y: f32[M, K]) {{\n{body}\n}}")
    assert ("outer tiles" in compiled(file, "rows", "avx2", ["w"]).features()) == has_tiles


def test_pairs_are_added_in_16_bits_only_where_they_cannot_clip():
    assert instructions(compiled(MATMULS, "q4_0_linear", "avx2", ["w"])) == ["vpmaddubsw"]
    assert instructions(compiled(CONTRACTIONS, "bytes", "avx2", ["w"])) == ["vpmaddwd"]


@pytest.mark.parametrize(("lowest", "instruction"), [(-127, "vpsignb"), (-128, "vpmaddwd")])
def test_signs_are_moved_only_onto_codes_that_can_be_negated(lowest, instruction, tmp_path):
    file = tmp_path / "layer.q"
    file.write_text(
        "op layer(x: i8[M, K], w: i8[N, K]) -> (y: i32[M, N]) {\n"
        f"y[m, n] = dot[k](x[m, k], max(w[n, k], {lowest}))\n}}"
    )
    assert instructions(compiled(file, "layer", "avx2")) == [instruction]


def test_bind_keeps_codes_and_scales_as_narrow_as_they_came():
    compilation = compiled(MATMULS, "q4_0_linear", "avx512vnni", ["w"])
    assert (stored_bits(compilation), compilation.schedule.copies) == ([4, 16], {})


def test_codes_are_decoded_in_registers_for_a_gemv_and_into_panels_for_a_gemm():
    (tiled,) = contractions_of(compiled(MATMULS, "q4_0_linear", "avx512vnni", ["w"]))
    few, many = (set(variant.packing.values()) for variant in tiled.variants)
    assert few == {Packing.IN_PLACE} and Packing.DECODED in many


def test_a_last_block_that_may_be_short_has_as_many_words_as_the_others():
    (tiled,) = contractions_of(compiled(CONTRACTIONS, "nibbles", "avx512vnni", ["w", "s"]))
    (codes,) = (operand for operand in tiled.column_operands if operand.layout.group > 1)
    assert Facts().simplify(codes.layout.word_indices[-1].hi) is const(8)


def test_a_zero_point_stays_out_of_the_codes():
    assert 4 in stored_bits(compiled(CONTRACTIONS, "nibbles", "avx512vnni", ["w", "s"]))


@pytest.mark.parametrize("name", ["two_nibbles", "block_sums_first"])
def test_other_spellings_are_one_nested_contraction(name):
    compilation = compiled(CONTRACTIONS, name, "avx512vnni", ["w"])
    assert [tiled.stage.target.name for tiled in contractions_of(compilation)] == ["y"]
    assert "vpdpbusd" in compilation.features()


def test_a_product_is_not_inlined_into_a_reduction_over_its_columns():
    (tiled,) = contractions_of(compiled(CONTRACTIONS, "largest_product", "avx2"))
    assert tiled.stage.target.name == "products"


@pytest.mark.parametrize(
    ("x", "w", "is_used"),
    [
        *[("e4m3", "e4m3", True), ("i8", "e4m3", True), ("e5m2", "e2m1", True), ("e4m3", "e3m2", True)],
        *[("bf16", "e4m3", False), ("e8m0", "e4m3", False)],  # a sum may be subnormal
        ("f16", "e4m3", False),  # too many digits
        ("e4m3", "e5m2", False),  # padding would meet an infinity
    ],
)
def test_vdpbf16ps_is_used_where_it_keeps_the_bits(x, w, is_used):
    compilation = compiled(CONTRACTIONS, "small_floats", "avx512bf16", X=x, W=w)
    assert instructions(compilation) == ["vdpbf16ps"] * is_used


def test_a_window_that_is_the_same_in_each_step_is_not_packed_in_pairs():
    assert instructions(compiled(CONTRACTIONS, "repeated_window", "avx512bf16", ["w"])) == []


@pytest.mark.parametrize(
    ("name", "target", "feature"),
    [
        ("bytes", "neoni8mm", "smmla"),
        ("small_float_weights", "avx512bf16", "byte tables"),
        ("experts", "avx2", "segments"),
    ],
)
def test_fast_paths_fire(name, target, feature):
    assert feature in compiled(CONTRACTIONS, name, target, ["w", "s"]).features()


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("length_unknown_to_bind", "packs bound values in each call"),
        ("triangle", "is not tiled"),
        ("nearest", None),
        ("bytes", None),
    ],
)
def test_the_summary_says_what_is_slow(name, reason):
    lines = compiled(CONTRACTIONS, name, "avx512vnni", ["w"]).explain(is_detailed=False).splitlines()
    slow = [line for line in lines if line.startswith("slow")]
    assert any(reason in line for line in slow) if reason else not slow
