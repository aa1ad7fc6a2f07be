"""The SIMD levels and architecture flags that setup.py selects, with the platform and build tools mocked."""

import runpy
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest

from recfast.kernels import simd

ROOT = Path(__file__).parents[1]
UNIVERSAL = {"baseline": None, "avx2": "x86_64", "avx512": "x86_64", "neon": "arm64"}
X86_64 = dict.fromkeys(["baseline", "avx2", "avx512"])
ARM64 = dict.fromkeys(["baseline", "neon"])


def configure_extensions(monkeypatch):
    """Run setup.py, and return its extensions with their compiler and linker arguments."""
    extensions = []

    class BuildExt:
        compiler, build_temp = SimpleNamespace(compiler_type="unix"), "build"

        def build_extension(self, extension):
            extensions.append(extension)

    def setup(ext_modules, cmdclass, **_):
        for extension in ext_modules:
            cmdclass["build_ext"]().build_extension(extension)

    def create_extension(name, _, **options):
        return SimpleNamespace(name=name, **options)

    monkeypatch.setitem(sys.modules, "Cython.Build", SimpleNamespace(cythonize=lambda modules, **_: modules))
    monkeypatch.setitem(sys.modules, "setuptools", SimpleNamespace(Extension=create_extension, setup=setup))
    monkeypatch.setitem(sys.modules, "setuptools.command.build_ext", SimpleNamespace(build_ext=BuildExt))
    monkeypatch.chdir(ROOT)
    runpy.run_path("setup.py")
    return extensions


@pytest.mark.skipif(not (ROOT / "setup.py").exists(), reason="needs the source tree")
@pytest.mark.parametrize(
    ("platform", "archflags", "expected"),
    [
        ("macosx-10.15-universal2", "", UNIVERSAL),
        ("macosx-10.15-universal2", "-arch arm64", ARM64),
        ("macosx-10.15-universal2", "-arch x86_64", X86_64),
        ("macosx-11.0-arm64", "-arch x86_64  -arch arm64", UNIVERSAL),
        ("macosx-11.0-arm64", "-arch x86_64", X86_64),
        ("macosx-11.0-arm64", "", ARM64),
        ("linux-x86_64", "-arch arm64", X86_64),
        ("linux-aarch64", "", ARM64),
        ("win-amd64", "", X86_64),
        ("win-arm64", "", ARM64),
        ("linux-ppc64le", "", {"baseline": None}),
    ],
)
def test_each_level_is_built_for_its_architecture(monkeypatch, platform, archflags, expected):
    monkeypatch.setattr(sysconfig, "get_platform", lambda: platform)
    monkeypatch.setenv("ARCHFLAGS", archflags)
    actual = set()
    for extension in configure_extensions(monkeypatch):
        level = extension.name.split(".")[-2].partition("_")[0] or "baseline"
        for arguments in (extension.extra_compile_args, extension.extra_link_args):
            actual.add((level, arguments[arguments.index("-arch") + 1] if "-arch" in arguments else None))
    assert actual == set(expected.items())


@pytest.mark.parametrize(("arm_levels", "x86_levels"), [(["neon"], []), ([], ["avx2"]), ([], [])])
def test_universal_build_reports_only_supported_simd_levels(monkeypatch, tmp_path, arm_levels, x86_levels):
    for level in UNIVERSAL:
        (tmp_path / f"{level}_float32").mkdir()
    monkeypatch.setattr(simd._native, "__path__", [str(tmp_path)])
    monkeypatch.setattr(
        simd, "cpu", SimpleNamespace(get_arm_levels=lambda: arm_levels, get_x86_levels=lambda: x86_levels)
    )
    assert simd.simd_levels() == ["baseline", *arm_levels, *x86_levels]
