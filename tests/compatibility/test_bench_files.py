"""The benchmarks' JSON files keep format 1. Release 0.1.0 wrote the two that lie beside this file."""

import json
import shutil
from pathlib import Path

import benchmarks.__main__
from benchmarks import results
from qcc import cli

FOLDER = Path(__file__).parent
MATMULS = FOLDER.parents[1] / "examples" / "matmuls.q"


def fields_of(value, path=()):
    """Gives the path to each value of a JSON document, with the value's type."""
    if not isinstance(value, dict | list):
        return {(*path, type(value))}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {field for key, item in items for field in fields_of(item, (*path, key))}


def test_qcc_bench_prints_every_field_of_format_1(capsys):
    """Only users' scripts read this format, and they must find in a new file all that an old one has."""
    old = json.loads((FOLDER / "bench_v1.json").read_text())
    words = ["--bind=w", "--size=M=1,M=64,N=64,K=64", "--threads=1", "--target=generic", "--seconds=0.01"]
    assert cli.main(["bench", str(MATMULS), "q4_0_linear", *words, "--json"]) == 0
    new = json.loads(capsys.readouterr().out)
    assert new["format"] == old["format"] == 1
    assert fields_of(old) <= fields_of(new)
    for key in ("op", "sizes", "bytes", "operations"):
        assert [result[key] for result in new["results"]] == [result[key] for result in old["results"]]


def test_stored_results_of_make_bench_open_whole(tmp_path, capsys):
    """The file's figures are made up, so that it has every field."""
    path = Path(shutil.copy(FOLDER / "benchmark_results_v1.json", tmp_path))
    assert benchmarks.__main__.main(["gguf/Q4_0/M=1", "--reprint", "--results", str(path)]) == 0
    assert "| 2 | 1.00 ms | ggml | 3.00 ms | 3.00 |" in " ".join(capsys.readouterr().out.split())
    results.load(path).save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(path.read_text())
