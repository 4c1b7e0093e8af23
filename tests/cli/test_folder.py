"""`qcc.load` on a compiled folder. Each case that matters runs in a new process, with an empty cache."""

import hashlib
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qcc
from qcc.jit import native

ROOT = Path(__file__).parents[2]
OPENING = """
import sys, ml_dtypes, numpy as np, qcc
ops = qcc.load(sys.argv[1])
random = np.random.default_rng(0)
x, w = random.uniform(-99, 99, (5, 270)).astype(np.float32), random.integers(-128, 128, (330, 270), np.int8)
scale, bias = random.standard_normal((2, 330), np.float32)
gain = bias.astype(ml_dtypes.bfloat16)
"""
USES = """
for fixed in ({"w": w, "w_scale": scale}, {"w": w}):
    layer = ops.dense.bind(**fixed)
    for rows in (x, x, x[:1], np.asfortranarray(x)):
        for optional in ({}, {"bias": bias}, {"bias": bias, "gain": gain}):
            if len(fixed) == 2 or (not optional and rows.flags.c_contiguous):
                expected = ops.dense.interpret(rows, **fixed, **optional)
                assert layer(rows, **optional).tobytes() == expected.tobytes()
assert ops.reverse(np.int32([1, 2]), np.int64([0])).tolist() == [2, 1]
many = np.arange(1 << 20, dtype=np.int32)
assert (ops.flip(many, np.int64([0])) == many[::-1]).all()
try:
    ops.gather(scale, np.int32([330]), 1)
except qcc.BoundsError:
    print(ops.__kernels__.target.name)
"""
# What the Python of release 0.1 asks of a folder's runtime. No later one may need more.
FIRST_RUNTIME = ("qcc_cpu_has", "qcc_usable_cpus", "qcc_context_init", "qcc_release", "qcc_allocated_bytes")


@pytest.fixture
def folder(compiled, tmp_path):
    return Path(shutil.copytree(compiled, tmp_path / "moved"))


@pytest.fixture
def without_compiler(tmp_path):
    def run(folder, script, **variables):
        environment = {"PATH": "", "CC": "no-such-cc", "QCC_CACHE_DIR": str(tmp_path / "cache"), **variables}
        words = [sys.executable, "-c", OPENING + script, folder]
        done = subprocess.run(words, cwd=ROOT, env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr[max(done.stderr.rfind("\nqcc."), 0) :]

    return run


def best_built():
    return next(name for name in qcc.targets() if name in ("avx512vnni", "avx2", "neon", "generic"))


def rewrite_manifest(folder, change):
    """As format 1 defines it, with none of qcc's code."""
    fields = json.loads((folder / "qcc.json").read_text())
    del fields["checksum"]
    change(fields)
    fields["checksum"] = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
    (folder / "qcc.json").write_text(json.dumps(fields))


def test_it_needs_no_compiler_no_cache_and_no_source(folder, without_compiler):
    fast = "assert ops.flip._plans"
    assert without_compiler(folder, USES + fast) == f"{best_built()}\n"
    assert without_compiler(folder, USES, QCC_TARGET="generic") == "generic\n"


def test_a_missing_instance_names_its_export_line(folder, without_compiler):
    script = """
for call in (lambda: ops.layer.bind(w=w, X="f16"), lambda: ops.layer(x.astype(np.float16), w)):
    try:
        call()
    except qcc.ToolchainError as error:
        print(str(error).splitlines()[1].strip())
"""
    lines = without_compiler(folder, script).splitlines()
    assert lines == ["export layer_f16_bound = layer<X = f16> bind(w)", "export layer_f16 = layer<X = f16>"]


def test_with_a_compiler_the_rest_is_built_from_the_source_that_it_holds(folder):
    x, w = np.float16([[1, 2]]), np.int8([[3, 4]])
    ops = qcc.load(folder)
    assert ops.layer(x, w).tolist() == [[15]]
    assert pickle.loads(pickle.dumps(ops)).layer.interpret(x, w).tolist() == [[15]]
    assert qcc.load(folder, target="avx512:emulated").flip(np.int32([1, 2]), np.int64([])).tolist() == [2, 1]


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 5000), os.remove])
def test_a_damaged_library_is_not_loaded(folder, without_compiler, damage):
    damage(folder / "libops.so")
    assert "libops.so is missing, or has changed since qcc wrote it" in without_compiler(folder, USES)
    assert qcc.load(folder).flip(np.int32([1, 2]), np.int64([])).tolist() == [2, 1]


def test_a_folder_for_other_cpus_says_so(folder, without_compiler):
    rewrite_manifest(folder, lambda fields: fields.update(targets={"vax": fields["targets"]["generic"]}))
    assert "was built for vax, and not for this CPU" in without_compiler(folder, USES)


def test_a_later_release_opens_it_without_a_compiler(folder, without_compiler, tmp_path):
    (tmp_path / "exports").write_text(f"{{ global: {'; '.join(FIRST_RUNTIME)}; local: *; }};")
    flags = [*native.FLAGS, "-shared", "-fPIC", f"-Wl,--version-script={tmp_path / 'exports'}"]
    runtime = folder / "qcc-python.so"
    older = native.source().replace('{"fma"', '{"unknown then"')  # a feature that targets have gained since
    subprocess.run(["cc", *flags, "-xc", "-", "-o", runtime], input=older, text=True, check=True)

    def age(fields):
        fields.update(release="0.0.1", runtime_source="another", added_later=True)
        fields["files"][runtime.name] = hashlib.sha256(runtime.read_bytes()).hexdigest()
        for record in (record for records in fields["targets"].values() for record in records):
            record["prepare_digest"] = record["prepare_digest"] and f"older {record['prepare_digest']}"
            record["arguments"] += ["dropped f32 0"] * (record["op"] == "halve")

    rewrite_manifest(folder, age)
    out = without_compiler(folder, USES + "ops.nibbles(np.int32([[1]]), 1)")
    assert out.startswith(f"{best_built()}\n\nqcc.ir.errors.ToolchainError: ")
    assert "does not hold halve" in out


def test_format_1_keeps_its_fields(compiled):
    fields = json.loads((compiled / "qcc.json").read_text())
    assert fields["format"] == 1
    top = "format release name files library runtime runtime_source sources targets checksum"
    assert fields.keys() >= set(top.split())
    record = "op statics bound omitted arguments symbol failures kept_slots prepare_digest"
    assert fields["targets"]["generic"][0].keys() >= set(record.split())
    assert fields["targets"]["generic"][0]["arguments"][:2] == ["x f32 2", "w i8 2"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda text: '{"format": 2, "all": "new"}',
            "has format 2, and this release .* up to 1; upgrade qcc",
        ),
        (lambda text: text[:-9], "is damaged"),
        (lambda text: text.replace("v * scale", "v + scale"), "is damaged"),
        (lambda text: "[]", "is damaged"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_refused(folder, change, message):
    (folder / "qcc.json").write_text(change((folder / "qcc.json").read_text()))
    with pytest.raises(qcc.ToolchainError, match=message):
        qcc.load(folder)


def test_any_other_folder_is_refused(tmp_path):
    with pytest.raises(qcc.CompileError, match=r"this folder has no qcc\.json"):
        qcc.load(tmp_path)
