import gguf
import numpy as np
import pytest

from benchmarks import layers, machine, model, weights
from benchmarks.data import Random


@pytest.mark.parametrize("name", weights.GGUF)
def test_random_blocks_are_ordinary_weights_to_the_gguf_package(name):
    blocks = weights.GGUF[name].random(k=512, n=64)
    values = gguf.dequantize(blocks.reshape(64, -1), gguf.GGMLQuantizationType[name])
    assert values.shape == (64, 512)
    assert 1e-3 < values.std() < abs(values).max() < 100


@pytest.mark.parametrize("name", weights.LAYERS)
def test_each_layer_fits_its_op(name):
    layer = weights.LAYERS[name](256, 128)
    op = layers.operators(1, layer.source)[layer.op]
    y = op.interpret(Random().normal(1, 256), **layer.arrays, **layer.parameters)
    assert y.shape == (1, 128) and np.isfinite(y).all() and y.std() > 0


def test_the_random_model_has_every_matrix_of_a_llama(tmp_path):
    model.write(tmp_path / "model.gguf", model.SMALL._replace(words=8, depth=1))
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(tmp_path / "model.gguf").tensors}
    assert len(tensors) == 11 and tensors["blk.0.attn_k.weight"].shape == (192, 576)
    assert np.linalg.norm(np.float32(tensors["blk.0.ffn_down.weight"][0])) == pytest.approx(1, abs=0.1)


def test_only_one_row_goes_through_copies_and_they_overflow_the_caches():
    assert layers.copies_for(1, 1 << 20) << 20 >= machine.beyond_caches() > machine.cache_bytes()
    assert layers.copies_for(2, 1 << 20) == 1


def test_a_call_in_turn_reaches_every_copy():
    reached = []
    assert layers.in_turn([lambda i=i: reached.append(i) or i for i in range(3)])() == 2
    assert reached == [0, 1, 2]
