"""The disk cache never serves the wrong code, and never gets in the way."""

import dataclasses
import shutil

import pytest

from tests.driving import ROOT
from warpforge._backends.choices import Salt
from warpforge._backends.templates import cache, nvrtc, plan

VARIANT = plan.variants(Salt.NONE)[0]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPFORGE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/kernels"


def test_a_second_build_compiles_nothing(folder, monkeypatch):
    first = nvrtc.cubin(VARIANT, "sm_90")
    monkeypatch.delattr(nvrtc, "compile_source")
    assert nvrtc.cubin(VARIANT, "sm_90") == first


def test_whatever_changes_the_code_changes_the_key(folder, tmp_path, monkeypatch):
    kernels = shutil.copytree(ROOT / "kernels", tmp_path / "kernels")
    for module in (cache, plan):
        monkeypatch.setattr(module, "resource", lambda *parts: str(tmp_path.joinpath(*parts)))

    def is_new(variant=VARIANT, target="sm_90", build=nvrtc.cubin):
        before = set(folder.glob("*"))
        build(variant, target)
        return set(folder.glob("*")) != before

    assert is_new()
    assert not is_new()
    assert is_new(build=nvrtc.ptx)
    assert is_new(target="sm_80")
    assert is_new(dataclasses.replace(VARIANT, salt=Salt.TIMING))
    assert is_new(plan.variants(Salt.NONE)[1])
    for name in ("optimized/add.cu", "portable.h"):
        with (kernels / name).open("a") as file:
            file.write("// Edited.\n")
        assert is_new()
    bindings, _ = nvrtc._library()
    monkeypatch.setattr(nvrtc, "_library", lambda: (bindings, "99.0"))
    assert is_new()


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"],
    ids=["empty", "cut", "changed"],
)
def test_a_damaged_entry_is_made_again(folder, damage):
    cache.cached("key", lambda: b"first")
    [path] = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.cached("key", lambda: b"second") == b"second"
    assert cache.cached("key", lambda: b"third") == b"second"


def test_an_entry_under_another_name_is_not_served(folder):
    for key in ("a", "b"):
        cache.cached(key, key.encode)
    shutil.copy(*folder.iterdir())
    assert [cache.cached(key, key.encode) for key in ("a", "b")] == [b"a", b"b"]


def test_a_cache_that_cannot_be_written_does_no_harm(folder):
    folder.parent.write_text("a file, where a folder should be")
    assert cache.cached("key", lambda: b"code") == b"code"


@pytest.mark.parametrize(("xdg", "base"), [("{}/xdg", "xdg"), ("relative", "home/.cache")])
def test_by_default_it_is_private_and_in_the_users_cache(tmp_path, monkeypatch, xdg, base):
    monkeypatch.delenv("WARPFORGE_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", xdg.format(tmp_path))
    cache.cached("key", lambda: b"code")
    [path] = (tmp_path / base / "warpforge/kernels").iterdir()
    assert path.parent.stat().st_mode & 0o077 == 0
