"""Installing patches torch for good, so each test has a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

SCRIPT = """
import io, sys, threading, unittest
import torch
import torch_npu
from torch_npu.contrib.module import LinearA8W8Quant
from torch_npu.testing.common_utils import SupportedDevices
from torch_npu.testing.testcase import TestCase, run_tests
import neighbour

CPU = torch.device("cpu")


class Script(TestCase):
    @SupportedDevices(["Ascend910B"])
    def test_devices(self):
        x = torch.ones(2)
        for y in (x.npu(), x.npu(0), x.to("npu"), x.to("npu:0", torch.half), x.to(device="npu"),
                  x.to(torch.device("npu", 0)), torch.ones(2, device="npu:0"), x.new_ones(2, device="npu"),
                  torch.tensor([1, 1], device=torch.device("npu"))):
            self.assertEqual(y.device, CPU)
            self.assertEqual(y, x)
        layer = torch.nn.Linear(2, 2, device="npu")
        self.assertIs(layer.npu().to("npu"), layer)
        saved = io.BytesIO()
        torch.save(x, saved)
        self.assertEqual(torch.load(io.BytesIO(saved.getvalue()), map_location="npu:0"), x)
        self.assertTrue(torch.npu.is_available())
        self.assertIsNone(torch_npu._C._npu_getOption("ALLOW_INTERNAL_FORMAT"))
        self.assertEqual(torch_npu.npu.get_device_name(0)[:10], "Ascend910B")

    def test_the_package(self):
        x = torch.ones(2, 2, device=torch.npu.current_device())
        self.assertTrue(x.is_npu and x.npu().requires_grad_().requires_grad and not x.requires_grad)
        with torch.autocast("npu"):
            self.assertEqual((x @ x).dtype, torch.half)
        self.assertIsInstance(torch.Generator("npu"), torch.Generator)
        self.assertIsInstance(torch.default_generator, torch.Generator)
        start, side = torch.npu.Event(enable_timing=True), torch.npu.Stream()
        start.record()
        with torch.npu.stream(side), torch.npu.device(0):
            self.assertIs(torch.npu.current_stream(), side)
            end = side.record_event(torch.npu.Event(enable_timing=True))
        torch.npu.current_stream().wait_event(end)
        self.assertIs(torch.npu.current_stream(), torch.npu.default_stream())
        self.assertGreater(start.elapsed_time(end), 0)
        self.assertLessEqual(torch.npu.mem_get_info()[0], torch.npu.get_device_properties(0).total_memory)

    def test_transformers(self):
        from transformers import LlamaConfig, LlamaForCausalLM

        sizes = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
        folder = sys.argv[0] + ".model"
        LlamaForCausalLM(LlamaConfig(vocab_size=32, eos_token_id=None, **sizes)).save_pretrained(folder)
        model = LlamaForCausalLM.from_pretrained(folder).to("npu")
        self.assertEqual(model.generate(torch.tensor([[1, 2]]).npu(), max_new_tokens=3).shape, (1, 5))

    def test_with_cuda_transferred(self):  # it runs last
        from torch_npu.contrib import transfer_to_npu

        self.assertTrue(torch.cuda.is_available())
        self.assertEqual([torch.ones(1).cuda().device, torch.ones(1, device="cuda:0").device], [CPU] * 2)

    def test_threads(self):
        made = []
        thread = threading.Thread(target=lambda: made.append(torch.ones(1, device="npu").device))
        thread.start()
        thread.join()
        self.assertEqual(made, [CPU])

    @SupportedDevices(["Ascend950"])
    def test_operators(self):
        scale = torch.ones(1, device="npu")
        for function in (torch_npu.npu_trans_quant_param, torch.ops.npu.npu_trans_quant_param):
            self.assertEqual(function(scale).tolist(), [0x40003F800000])
        self.assertIs(torch_npu.contrib.module.LinearA8W8Quant, LinearA8W8Quant)
        self.assertEqual((torch_npu.bfloat16, torch_npu.float8_e8m0), (283, 293))

    def test_compile(self):
        def step(cache, new):
            position = torch.ones(1, dtype=torch.int32, device="npu")
            torch_npu.scatter_update_(cache, position, new.npu(), 1)
            return torch.ops.npu.scatter_update_(cache, position + 1, (2 * new).to("npu"), 1)

        for function in (step, torch.compile(step, fullgraph=True, backend="aot_eager")):
            cache = torch.zeros(1, 3, 1)
            self.assertIs(function(cache, torch.ones(1, 1, 1)), cache)
            self.assertEqual(cache.flatten(), [0, 1, 2])

    @SupportedDevices(["Ascend310P"])
    def test_another_chip(self):
        self.fail()


if __name__ == "__main__":
    run_tests()
"""


def python(*arguments, path=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (*path, ROOT)))}
    return subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True
    )


def test_a_test_file_for_torch_npu_runs_unchanged(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    result = python("-m", "qcc.npu", tmp_path / "script.py", "-v")
    assert result.returncode == 0, result.stderr
    assert "Ran 8 tests" in result.stderr
    assert "OK (skipped=1)" in result.stderr


def test_importing_patches_nothing():
    code = """
import sys, qcc.npu
assert "torch" not in sys.modules
import torch
qcc.npu.contrib.module.LinearA8W8Quant, qcc.npu.testing.testcase
assert "torch_npu" not in sys.modules and not hasattr(torch.Tensor, "npu") and not hasattr(torch, "npu")
"""
    result = python("-c", code)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def no_torch(tmp_path):
    """A folder that hides torch when it is on the path."""
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    return tmp_path


def test_arrays_need_no_torch_and_arguments_are_passed_on(no_torch):
    (no_torch / "tool.py").write_text(
        "import sys, numpy, torch_npu\n"
        "print(hex(torch_npu.npu_trans_quant_param(numpy.ones(1, 'f'))[0]), sys.argv[1:])\n"
        "sys.exit(7)\n"
    )
    result = python("-m", "qcc.npu", "-m", "tool", "--", "--force", "-m", path=[no_torch])
    assert (result.returncode, result.stdout) == (7, "0x40003f800000 ['--', '--force', '-m']\n"), (
        result.stderr
    )


def test_a_real_torch_npu_is_hidden_only_on_request(no_torch):
    (no_torch / "torch_npu.py").touch()
    script = no_torch / "script.py"
    script.write_text("import torch_npu\nprint(torch_npu.__name__)\n")
    refused = python("-m", "qcc.npu", script, path=[no_torch])
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "a real torch_npu is installed" in refused.stderr
    assert "Traceback" not in refused.stderr
    assert python("-m", "qcc.npu", "--force", script, path=[no_torch]).stdout == "qcc.npu\n"
    late = python("-c", "import torch_npu, qcc.npu; qcc.npu.install(force=True)", path=[no_torch])
    assert "already imported" in late.stderr


@pytest.mark.parametrize("arguments", [[], ["absent.py"], ["-m", "absent"]])
def test_bad_usage(no_torch, arguments):
    result = python("-m", "qcc.npu", *arguments, path=[no_torch])
    assert result.returncode == 2
    assert "error:" in result.stderr
    assert "Traceback" not in result.stderr
