"""Finding and running the C compiler, and loading what it built."""

import os
import shlex
import signal
import sys
import tempfile
import threading
import time

import pytest

import qcc
from qcc.jit import native, targets, toolchain
from qcc.jit.library import Library
from qcc.jit.system import SYSTEM
from tests.faults.processes import is_running, shell_script, wait_until
from tests.tools import ZIG, need

ANSWER = "int answer(void) { return ANSWER; }"


def answer_of(image):
    return Library(image).function("answer", "int(*)(void)")()


@pytest.fixture
def use_script(tmp_path, monkeypatch):
    """Makes a shell script the compiler. In it, `real` runs the real one."""
    real = shlex.join(toolchain.find_compiler().command)

    def use(body, name="fake cc"):
        monkeypatch.setenv("CC", shell_script(tmp_path / name, f'real() {{ {real} "$@"; }}\n{body}'))
        return toolchain.find_compiler()

    return use


@pytest.mark.parametrize("from_memory", [True, False])
def test_libraries_with_the_same_symbols_stay_apart(from_memory, monkeypatch):
    if not from_memory:
        monkeypatch.delattr(os, "memfd_create")
    images = [toolchain.find_compiler().build_library(ANSWER, [f"-DANSWER={number}"]) for number in (1, 2)]
    assert [answer_of(image) for image in images * 3] == [1, 2] * 3


def test_what_is_no_library_is_refused():
    with pytest.raises(qcc.ToolchainError, match="cannot load"):
        Library(b"not a library")


def test_cc_may_have_arguments(monkeypatch):
    monkeypatch.setenv("CC", shlex.join([*toolchain.find_compiler().command, "-DANSWER=7"]))
    assert answer_of(toolchain.find_compiler().build_library(ANSWER)) == 7


def test_odd_characters_in_paths(use_script, tmp_path, monkeypatch):
    odd = "-a b'\"$(c);é\n%s"
    (tmp_path / f"{odd} folder").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / f"{odd} folder"))
    assert answer_of(use_script('real "$@"', odd).build_library(ANSWER, ["-DANSWER=3"])) == 3
    assert list((tmp_path / f"{odd} folder").iterdir()) == []


@pytest.mark.parametrize("command", ["", "/no/such/cc", "'unclosed"])
def test_a_missing_compiler_names_the_fix(command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CC", command)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(qcc.ToolchainError, match="install gcc or clang"):
        toolchain.find_compiler()


def test_ziglang_is_the_last_resort(tmp_path, monkeypatch):
    (tmp_path / "ziglang.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    assert toolchain.find_compiler().command == (sys.executable, "-m", "ziglang", "cc")


def test_zig_keeps_no_object_in_the_users_cache_and_is_asked_to_link_nothing(tmp_path, monkeypatch):
    need(ZIG)
    monkeypatch.setattr(toolchain, "_dialects", {})
    monkeypatch.setenv("ZIG_GLOBAL_CACHE_DIR", str(tmp_path))
    assert toolchain.named_compiler(ZIG).accepts(())
    assert list(tmp_path.rglob("*.o")) == []


@pytest.mark.parametrize(
    ("body", "message"),
    [(r"printf 'it broke \377' >&2; exit 3", "failed with status 3\nit broke"), ("exit 0", "wrote nothing")],
)
def test_a_failing_compiler_is_quoted(use_script, body, message):
    with pytest.raises(qcc.ToolchainError, match=message):
        use_script(body).build_library("")


def test_ctrl_c_stops_the_compiler_and_its_children(use_script, tmp_path, monkeypatch):
    note = tmp_path / "child"
    compiler = use_script(f"sleep 100 & echo $! > {shlex.quote(str(note))}; wait")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def interrupt():
        wait_until(lambda: note.exists() and note.read_text())
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        compiler.build_library("")
    wait_until(lambda: not is_running(int(note.read_text())))
    assert list(tmp_path.glob("qcc-*")) == []


def test_ctrl_c_just_as_the_compiler_starts_stops_it_too(use_script, monkeypatch):
    compiler, started, popen = use_script("exec sleep 100"), [], toolchain.subprocess.Popen

    def interrupted(*arguments, **options):
        started.append(popen(*arguments, **options))
        if started[-1].args[0] == compiler.command[0]:
            signal.raise_signal(signal.SIGINT)
        return started[-1]

    monkeypatch.setattr(toolchain.subprocess, "Popen", interrupted)
    with pytest.raises(KeyboardInterrupt):
        compiler.build_library("")
    assert started[-1].wait(60) in (-signal.SIGTERM, -signal.SIGKILL)


def test_a_target_needs_the_cpu(monkeypatch):
    monkeypatch.setattr(native, "cpu_has", lambda feature: False)
    assert qcc.targets() == ["generic"]
    with pytest.raises(qcc.ToolchainError, match="cannot run the target avx2"):
        qcc.compile("", target="avx2")


def test_a_target_needs_the_compiler(use_script, empty_cache, monkeypatch):
    monkeypatch.setattr(native, "cpu_has", lambda feature: True)
    monkeypatch.setattr(targets, "_verdicts", {})
    monkeypatch.setattr(SYSTEM, "_machine", lambda: "AMD64")
    use_script('case "$*" in *avx512*) exit 1;; esac; touch qcc.o')
    offered = qcc.targets()
    assert offered[-2:] == ["avx2", "generic"] and "avx512" not in offered
    monkeypatch.setenv("CC", "/no/such/cc")
    assert qcc.targets() == offered
