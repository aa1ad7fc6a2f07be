"""Compile src/ into recfast/kernels/_native: once per SIMD level and precision."""

import copy
import os
import re
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = "recfast.kernels._native"
SOURCE_DIRECTORIES = [path.as_posix() for path in sorted(Path("src").iterdir()) if path.is_dir()]
# The precisions of each module that is built per level. Every other module in src/ is built once.
PRECISIONS = {
    "blend": ["float32"],
    "bpr": ["float32"],
    "byte_topk": ["float32"],
    "candidates": ["float32", "float64"],
    "dense_topk": ["float32", "float64"],
    "lcg": ["float64"],
    "least_squares": ["float32", "float64"],
    "neighbors": ["float32"],
    "profiles": ["float32", "float64"],
    "rerank": ["float32"],
    "rescore": ["float32"],
    "sgd": ["float32", "float64"],
    "similarity_topk": ["float32"],
    "sparse_topk": ["float32", "float64"],
    "whitening": ["float32", "float64"],
}
ARCHITECTURES = {"avx2": "x86_64", "avx512": "x86_64", "neon": "arm64"}  # of each level above the baseline
SUPPORTED_LEVELS = {"byte_topk": ["avx2", "avx512"]}  # the levels with int8 multiplication
# Contraction is off so that only an explicit fma fuses: every path must round a score the same way.
FLAGS = {
    "unix": {
        "all": ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno"],
        "avx2": ["-mavx2", "-mfma", "-mbmi", "-mbmi2"],
        "avx512": ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mavx512vnni", "-mfma", "-mbmi", "-mbmi2"],
    },
    "msvc": {"all": ["/O2", "/fp:precise"], "avx2": ["/arch:AVX2"], "avx512": ["/arch:AVX512"]},
}
# RECFAST_CHECKED=1 builds for `make test-checked`: with bounds checks, AddressSanitizer and UBSan.
CHECKED = os.environ.get("RECFAST_CHECKED") == "1"
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"] if CHECKED else []
if CHECKED:
    FLAGS["unix"]["all"] += ["-O1", "-g1", "-fno-wrapv", *SANITIZERS]
# One abi3 wheel serves every later Python with a GIL. A free-threaded build is for one version.
USES_LIMITED_API = not sysconfig.get_config_var("Py_GIL_DISABLED")
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": CHECKED,
    "wraparound": False,
    "initializedcheck": CHECKED,
    "cdivision": True,
    "auto_pickle": False,
    "freethreading_compatible": True,  # no module has mutable global state
    "show_performance_hints": not CHECKED,
}


def get_target_architectures() -> set[str]:
    """Return the architectures being built for. macOS can have several, and ARCHFLAGS overrides its platform tag."""
    platform = sysconfig.get_platform()
    if platform.startswith("macosx") and (names := re.findall(r"-arch\s+(\S+)", os.environ.get("ARCHFLAGS", ""))):
        return set(names)
    if platform.endswith("universal2"):
        return {"arm64", "x86_64"}
    name = platform.rpartition("-")[2]
    return {{"amd64": "x86_64", "aarch64": "arm64"}.get(name, name)}


def get_target_levels() -> list[str]:
    """Return the SIMD levels of the target platform."""
    return ["baseline", *(level for level, name in ARCHITECTURES.items() if name in get_target_architectures())]


def get_architecture_flags(level: str) -> list[str]:
    """Return the flags that restrict `level` to its own architecture in a universal build.

    setuptools drops the default -arch flags and ARCHFLAGS from a command that has its own.
    """
    return ["-arch", ARCHITECTURES[level]] if level in ARCHITECTURES and len(get_target_architectures()) > 1 else []


def cythonize_sources() -> list[Extension]:
    """Translate each .pyx to C. Cython's memoryview support goes into one shared module."""
    sources = {path.stem: path.as_posix() for path in sorted(Path("src").glob("*/*.pyx"))}
    sources["_cython_runtime"] = "_cython_runtime.c"
    modules = [
        Extension(
            f"{PACKAGE}.{name}",
            [source],
            include_dirs=SOURCE_DIRECTORIES,
            depends=["src/common/simd.h"],
            define_macros=[("Py_LIMITED_API", "0x030E0000")] if USES_LIMITED_API else [],
            py_limited_api=USES_LIMITED_API,
        )
        for name, source in sources.items()
    ]
    return cythonize(
        modules,
        build_dir="build/checked/cython" if CHECKED else "build/cython",
        include_path=SOURCE_DIRECTORIES,
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=f"{PACKAGE}._cython_runtime",
    )


def create_variants(module: Extension) -> list[Extension]:
    """Return the builds of `module`, one per level and precision, such as _native.avx2_float32.dense_topk."""
    name = module.name.rpartition(".")[2]
    if name not in PRECISIONS:
        return [module]
    builds = []
    for level in get_target_levels():
        for precision in PRECISIONS[name] if level in SUPPORTED_LEVELS.get(name, [level]) else []:
            build = copy.deepcopy(module)
            build.name = f"{PACKAGE}.{level}_{precision}.{name}"
            build.define_macros += [(f"RECFAST_{part.upper()}", "1") for part in (level, precision)]
            builds.append(build)
    return builds


class BuildVariants(build_ext):
    """Build the variants in parallel, each with its own flags and object directory."""

    def finalize_options(self) -> None:
        """Default to a parallel build."""
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extension(self, ext: Extension) -> None:
        """Build one variant."""
        flags = FLAGS["msvc" if self.compiler.compiler_type == "msvc" else "unix"]
        directory = ext.name.split(".")[-2]
        level = directory.partition("_")[0]
        ext.extra_compile_args = flags["all"] + flags.get(level, []) + get_architecture_flags(level)
        ext.extra_link_args = SANITIZERS + get_architecture_flags(level)
        builder = copy.copy(self)
        builder.build_temp = os.path.join(self.build_temp, directory)
        build_ext.build_extension(builder, ext)

    def copy_extensions_to_source(self) -> None:
        """Create the variants' directories, which an in-place build requires."""
        for ext in self.extensions:
            Path(*ext.name.split(".")[:-1]).mkdir(exist_ok=True)
        super().copy_extensions_to_source()


setup(
    ext_modules=[build for module in cythonize_sources() for build in create_variants(module)],
    cmdclass={"build_ext": BuildVariants},
    options={"bdist_wheel": {"py_limited_api": "cp314"}} if USES_LIMITED_API else {},
)
