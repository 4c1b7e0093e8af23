"""Families at a small size: qcc and the peers must compute the same thing."""

from dataclasses import replace
from functools import partial

import pytest

from benchmarks import contest, timing
from benchmarks.peers import pytorch
from benchmarks.rows import Setting, select
from benchmarks.workloads import (
    attention,
    block_quant,
    convolutions,
    error_feedback,
    experts,
    f32_matmul,
    fp8_weights,
    further,
    mxfp8,
    npu_layers,
    quant_matmul,
    rms_norm,
    rotated,
    row_operators,
    scatter,
    w8a8,
)
from benchmarks.workloads.natural import speed

CONTESTS = {
    "rms_norm": partial(rms_norm.contest, 1, 128),
    "w8a8": partial(w8a8.contest, 3, 128),
    "w8a8_clipping": partial(w8a8.contest_beside_clipping, 3, 128, 128, "normal"),
    "fp8_weights": partial(fp8_weights.contest, "MXFP8", 512, 128),
    "attention": partial(attention.contest, "int8", 32),
    "f32_matmul": partial(f32_matmul.contest, 3, 128),
    **{name: partial(row_operators.contest, name, 3, 128) for name in row_operators.OPERATORS},
    "block_quant": partial(block_quant.contest, "e4m3", True, 9, 256),
    "scatter": partial(scatter.contest, 4),
    "mxfp8": partial(mxfp8.contest, 1, 128),
    "quant_matmul": partial(quant_matmul.contest, 3, "KN", 128),
    "npu_experts": partial(npu_layers.experts_contest, 3, 64, 16),
    "experts": partial(experts.contest, 2, 64, 16),
    "rotated": partial(rotated.contest, 2, 128, 16),
    "convolutions": partial(convolutions.contest, convolutions.Shape(9, 8, 16, 3, stride=2)),
    "depthwise": partial(convolutions.contest, convolutions.Shape(9, 8, None, 3)),
    "natural": speed.column_sums,
    "further": select(further.ROWS, ["*/cluster_sums"])[0].build,
    "error_feedback": partial(error_feedback.contest, 256),
}
ONLY_IN_THE_BENCH_EXTRA = "OpenVINO"
CLIP_WITHOUT_VNNI = ("oneDNN", "fbgemm", "onnxruntime", "onnxruntime, ConvInteger")


@pytest.mark.parametrize("family", CONTESTS)
def test_the_peers_agree_with_qcc(family, monkeypatch):
    monkeypatch.setattr(pytorch, "compiled", lambda formula: formula)
    monkeypatch.setattr(timing, "interleave", lambda calls, *_: dict.fromkeys(calls, (timing.Round(1),) * 2))
    whole = CONTESTS[family]()
    targets = [
        replace(t, peers={name: peer for name, peer in t.peers.items() if name != ONLY_IN_THE_BENCH_EXTRA})
        for t in whole.targets
    ]
    outcome = contest.run(replace(whole, targets=targets, limit=None, review=None), Setting())
    assert [entry for entry in outcome.entries if entry.error] == []
    for comparison in outcome.comparisons:
        assert comparison.best
        assert all(comparison.counts(peer) or peer.name in CLIP_WITHOUT_VNNI for peer in comparison.peers)
