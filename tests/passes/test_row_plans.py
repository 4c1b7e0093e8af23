"""What the passes make of operators that work row by row."""

import re
from itertools import groupby

import pytest

from qcc.codegen.source import print_source
from qcc.codegen.targets import TARGETS
from qcc.ir.expr import Kind
from qcc.ir.traverse import walk
from qcc.passes.schedule.record import targets_of, temporaries_of
from tests.passes.row_ops import compiled, job

PAGED = {"X": "f32", "Q": "i8", "I": "i32"}


def only_group(compilation):
    (group,) = compilation.schedule.run.phases
    assert all(tensor.is_output for tensor in temporaries_of(group))
    return group


@pytest.mark.parametrize("target", ["generic", "avx2", "avx512vnni", "neon"])
def test_quant_rms_norm_is_one_loop_over_rows_with_no_temporary(target):
    compilation = compiled(job("quant_rms_norm", X="f16"), target)
    group = only_group(compilation)
    assert [tensor.name for tensor in targets_of(group)] == ["rms", "y"]
    assert len(group.axes) == 1 and [tensor.name for tensor in group.storage] == ["rms"]
    assert not compilation.features() & {"gather", "write by lanes"}


@pytest.mark.parametrize(
    ("name", "statics"),
    [("block_quant", {"X": "bf16"}), ("swiglu_quant", {}), ("softmax_rows", {}), ("powers_of_two", {})],
)
def test_other_row_operators_hold_only_a_row(name, statics):
    compilation = compiled(job(name, **statics), "avx2")
    assert only_group(compilation).axes
    assert "gather" not in compilation.features()


def test_a_division_is_software_pipelined():
    assert "software pipelining" in compiled(job("block_quant", X="bf16"), "avx2").features()


def test_only_a_cpu_with_slow_division_uses_the_reciprocal():
    norm = job("quant_rms_norm", X="f16")
    assert "reciprocal" in compiled(norm, "avx512vnni").features()
    assert "reciprocal" not in compiled(norm, "avx2").features()


def test_only_a_result_that_is_not_read_back_may_be_stored_non_temporally():
    feature = "non-temporal store"
    assert feature in compiled(job("gate"), "avx512").features()
    assert feature not in compiled(job("cache_append"), "avx512").features()


def test_the_absmax_of_a_block_of_16_bit_floats_is_found_on_their_codes():
    for name, is_16_bit in (("bf16", True), ("f16", True), ("f32", False)):
        features = compiled(job("block_quant", X=name), "avx2").features()
        assert ("absmax of codes" in features) == is_16_bit


def test_narrow_results_are_stored_a_register_at_a_time():
    assert "narrowing store" in compiled(job("gate"), "avx512").features()
    assert "narrowing store" not in compiled(job("softmax_rows"), "avx512").features()


def test_loops_are_fused_only_if_no_stage_reads_ahead():
    assert "fused loop" in compiled(job("softmax_rows"), "avx2").features()
    assert "fused loop" not in compiled(job("reversed_squares"), "avx2").features()


def test_rows_are_pipelined_only_if_each_is_done_with_the_scratch():
    assert "pipelined rows" in compiled(job("shares"), "avx2").features()
    assert "pipelined rows" not in compiled(job("shares", BACK=1), "avx2").features()


def test_each_loop_of_a_row_prefetches_a_part_of_a_later_row():
    source = print_source({"op": compiled(job("add_and_quantize"), "avx2").kernel}, TARGETS["avx2"])
    assert [source.count(f"prefetch(QCC_AT({name},") for name in ("x", "other")] == [2, 2]


def test_the_scratch_of_two_workers_lies_pages_apart():
    source = print_source({"op": compiled(job("shares"), "avx2").kernel}, TARGETS["avx2"])
    assert re.search(r"e_length \+ .*2048", source)


def test_signs_are_put_in_after_narrowing():
    kernel = compiled(job("powers_of_two"), "avx512bf16").kernel
    assert "vec_join_top_bytes(" in print_source({"op": kernel}, TARGETS["avx512bf16"])


def test_a_power_of_two_is_not_divided_by():
    group = only_group(compiled(job("powers_of_two"), "avx2"))
    assert Kind.DIV not in {node.kind for node in walk(group.members[-1].stores[-1].value)}


def test_guarded_keys_are_transposed_too():
    features = compiled(job("grouped_scores"), "avx2").features()
    assert "transposed read" in features and "gather" not in features


def test_scales_are_decoded_once_for_each_block():
    group = only_group(compiled(job("powers_of_two"), "avx2"))
    assert [tensor.name for tensor in group.storage] == ["scale_value"]


def test_a_read_under_a_condition_is_shuffled_and_not_gathered():
    features = compiled(job("swap_pairs"), "avx2").features()
    assert "shuffled read" in features and "gather" not in features


@pytest.mark.parametrize("name", ["paged_attention", "paged_attention_int8"])
def test_attention_unrolls_and_jams_heads_and_keeps_scores_in_scratch(name):
    compilation = compiled(job(name, **PAGED), "avx512bf16")
    group = compilation.schedule.run.phases[-1]
    assert len(group.axes) == 2 and {"score", "e"} <= {tensor.name for tensor in group.storage}
    assert {"unroll-and-jam", "transposed read", "strip-mined"} <= compilation.features()
    assert "gather" not in compilation.features()


@pytest.mark.parametrize("target", ["avx2", "avx512bf16", "neon"])
def test_the_polynomials_of_four_vectors_are_interleaved(target):
    source = print_source({"op": compiled(job("gate"), target).kernel}, TARGETS[target])
    terms = re.findall(r"= vec_fma\w*\(.*, (\S+)\);", source)
    assert max(len(list(run)) for _, run in groupby(terms)) == 4


def test_a_row_overwrites_another_only_if_nothing_reads_that_one_later_or_elsewhere():
    assert "rows computed in place" in compiled(job("add_and_quantize"), "avx2").features()
    assert "rows computed in place" not in compiled(job("centred_twice"), "avx2").features()
