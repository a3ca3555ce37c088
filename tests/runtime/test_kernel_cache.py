"""The on-disk kernel cache never propagates a failure to the caller or loads stale code."""

import errno
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from maxent.runtime import kernel_cache
from maxent.runtime.jit import jit_kernel


@pytest.fixture
def define_kernel(tmp_path, monkeypatch):
    """Return a function that defines ``x * factor`` uncompiled, as a new process does."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def define_scaling_kernel(factor=2):
        source = tmp_path / "scaling.py"
        source.write_text(f"def scale(x):\n    return x * {factor}\n")
        function = runpy.run_path(source)["scale"]
        function.__module__ = __name__
        return jit_kernel(function)

    return define_scaling_kernel


def count_hits(dispatcher):
    return dispatcher.stats.cache_hits.total()


def flip_middle_byte(content):
    index = len(content) // 2
    return content[:index] + bytes([content[index] ^ 255]) + content[index + 1 :]


CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "one byte": flip_middle_byte,
    "random": lambda content: np.random.default_rng(0).bytes(len(content)),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_corrupt_file_is_replaced(define_kernel, tmp_path, pattern, corruption):
    assert define_kernel()(3) == 6
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    for expected_hits in 0, 1:
        scale = define_kernel()
        assert (scale(3), count_hits(scale)) == (6, expected_hits)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_file_that_cannot_be_read_or_replaced_is_a_miss(define_kernel, tmp_path, pattern):
    define_kernel()(3)
    (path,) = tmp_path.rglob(pattern)
    path.unlink()
    path.mkdir()
    scale = define_kernel()
    assert (scale(3), count_hits(scale)) == (6, 0)
    assert list(tmp_path.rglob("*.tmp.*")) == []


def test_failed_write_does_not_load_stale_code(define_kernel, monkeypatch):
    assert define_kernel(2)(3) == 6
    replace = os.replace

    def replace_only_index(source, target):
        if target.endswith(".nbc"):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace_only_index)
        assert define_kernel(10)(3) == 30
    assert define_kernel(10)(3) == 30


def test_data_file_of_another_signature_is_a_miss(define_kernel, tmp_path):
    """Two processes that compile different signatures at once can choose the same file name."""
    scale = define_kernel()
    scale(3), scale(0.25)
    first, second = sorted(tmp_path.rglob("*.nbc"))
    second.write_bytes(first.read_bytes())
    scale = define_kernel()
    assert (scale(0.25), count_hits(scale)) == (0.5, 0)


def test_file_of_another_numba_version_is_a_miss(define_kernel, monkeypatch):
    define_kernel()(3)
    monkeypatch.setattr(kernel_cache.numba, "__version__", "99.0")
    scale = define_kernel()
    assert (scale(3), count_hits(scale)) == (6, 0)


def run_python(script, directory, **environment):
    command = [sys.executable, "-c", script]
    options = {"cwd": directory, "env": os.environ | environment, "timeout": 300}
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file size limit")
def test_fit_works_when_the_cache_cannot_grow(tmp_path):
    script = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
from maxent import LogisticRegression
print(LogisticRegression().fit([[0], [1]], ["a", "b"]).predict([[1]])[0])
"""
    result = run_python(script, tmp_path, NUMBA_CACHE_DIR=str(tmp_path))
    assert (result.stdout, result.stderr) == ("b\n", "")
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} == {".nbi"}


@pytest.mark.parametrize("zipped", [False, True])
def test_change_to_a_helper_in_another_file_replaces_the_cache(tmp_path, zipped):
    package = tmp_path / "site" / "maxent"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(kernel_cache.__file__).parents[1], package, ignore=ignored)
    header = "from maxent.runtime.jit import jit_inline, jit_kernel\n"
    (package / "caller.py").write_text(
        f"{header}from maxent.io.helper import get_value\n"
        "@jit_kernel\ndef call(): return get_value()"
    )
    script = "from maxent.caller import call; print(call(), call.stats.cache_hits.total())"
    environment = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME"], str(tmp_path / "cache"))
    outputs, file_counts = [], []
    for value in 1, 1, 20:
        (package / "io/helper.py").write_text(
            f"{header}@jit_inline\ndef get_value(): return {value}"
        )
        path = (
            shutil.make_archive(package.parent, "zip", package.parent) if zipped else package.parent
        )
        outputs.append(run_python(script, tmp_path, PYTHONPATH=str(path), **environment).stdout)
        file_counts.append(len(list(tmp_path.rglob("*.nb[ic]"))))
    assert outputs == ["1 0\n", "1 1\n", "20 0\n"]
    assert len(set(file_counts)) == 1


def test_nothing_is_stored_after_the_sources_change(define_kernel, tmp_path, monkeypatch):
    scale = define_kernel()
    monkeypatch.setattr(kernel_cache, "compute_source_digest", lambda: "upgraded")
    assert scale(3) == 6
    assert list(tmp_path.rglob("*.nb[ic]")) == []


def test_disabled_jit_raises_an_import_error(tmp_path):
    result = run_python("from maxent import MaxEnt", tmp_path, NUMBA_DISABLE_JIT="1")
    message = result.stderr.splitlines()[-1]
    assert message.startswith("ImportError: maxent cannot run with NUMBA_DISABLE_JIT=1")
