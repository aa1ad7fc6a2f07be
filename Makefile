# Each target makes the environment that it needs, in .venv.
PYTHON ?= python3
PYTHON_3_15 ?= python3.15
REF ?= main
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# These variables would hold the peers' BLAS to an older SIMD level.
FAIR := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE
AVX2 := RECFAST_SIMD=avx2 OPENBLAS_CORETYPE=Haswell FAISS_OPT_LEVEL=avx2 FAISS_SIMD_LEVEL=AVX2 NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR"
LEVEL = $$($(BIN)/python -c "import recfast; print(recfast.simd_level())")
CHECKED = PYTHONPATH=build/checked/lib LD_PRELOAD="$$(cc -print-file-name=libasan.so) $$(cc -print-file-name=libstdc++.so)" \
	PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1

.PHONY: demo test test-3.15 test-checked test-spark fuzz lint bench bench-smoke bench-compare bench-peers bench-matrix bench-matrix-avx2 bench-spark wheels test-wheels clean
.PRECIOUS: .venv/group-%

demo: .venv/built
	$(BIN)/recfast demo

test: .venv/built .venv/group-test
	$(BIN)/pytest

test-3.15: .venv-3.15/created
	PATH="$(CURDIR)/.venv-3.15/bin:$$PATH" pytest

test-checked: build/checked/built .venv/group-test
	$(CHECKED) $(BIN)/python -P -c "import recfast; assert 'checked' in recfast.__file__"
	$(CHECKED) $(BIN)/pytest --capture=sys $(or $(ARGS),tests/kernels tests/runtime/test_runtime.py tests/hardening/test_fuzz_*.py) -m "not subprocess"

test-spark: .venv/built .venv/group-spark
	$(BIN)/pytest tests/spark/test_*.py

fuzz: .venv/built .venv/group-test
	RECFAST_EXAMPLES=100000 $(BIN)/pytest tests/hardening/test_fuzz_*.py --hypothesis-show-statistics

lint: export PATH := $(CURDIR)/.venv-lint/bin:$(PATH)
lint: .venv-lint/created
	ruff check && ruff format --check && cython-lint src && mypy && lint-imports --no-cache

bench: .venv/built .venv/group-bench
	$(BIN)/python -m pytest bench --benchmark-autosave

bench-smoke: .venv/built .venv/group-bench
	$(BIN)/python -m pytest bench --scale 0.01 --benchmark-disable

bench-compare: .venv/built .venv/group-bench
	$(BIN)/python -m bench.compare $(REF) $(ARGS)

bench-peers: .venv/built .venv/group-bench .venv/group-lenskit
	$(FAIR) $(BIN)/python -m bench.side_by_side --json bench/results/jobs-$(LEVEL).json $(ARGS)

bench-matrix: .venv/built .venv/group-bench
	$(FAIR) $(BIN)/python -m bench.matrix --json bench/results/matrix-$(LEVEL).json $(ARGS)

bench-spark: .venv/built .venv/group-bench .venv/group-spark
	$(FAIR) $(BIN)/python -m bench.spark bench/results/spark.json

bench-matrix-avx2: .venv/built .venv/group-bench
	$(FAIR) $(AVX2) $(BIN)/python -m bench.matrix --json bench/results/matrix-avx2.json $(ARGS)

wheels: .venv/group-wheels
	scripts/build-wheels

test-wheels: wheels
	scripts/test-wheels
	scripts/test-installs

clean:
	rm -rf .venv .venv-3.15 .venv-lint build dist *.egg-info recfast/kernels/_native/*_float*/ recfast/kernels/_native/*.so

.venv/created:
	$(PYTHON) -m venv .venv
	touch $@

# Apart, because SciPy's stubs hold NumPy below the release that the package needs.
.venv-lint/created: pyproject.toml
	$(PYTHON) -m venv .venv-lint
	.venv-lint/bin/python -m pip install --quiet --group lint
	touch $@

# The compiled modules use the limited API, so both environments share them.
.venv-3.15/created: .venv/built
	$(PYTHON_3_15) -m venv .venv-3.15
	.venv-3.15/bin/python -m pip install -qq --editable . --group test
	touch $@

.venv/built: .venv/created pyproject.toml setup.py $(wildcard src/*/*)
	$(BIN)/python -m pip install -qq --editable .
	touch $@

build/checked/built: .venv/group-build setup.py $(shell find src recfast -type f -not -name '*.pyc' -not -name '*.so')
	RECFAST_CHECKED=1 $(BIN)/python setup.py -q build --build-base build/checked --build-lib build/checked/lib
	touch $@

.venv/group-%: pyproject.toml | .venv/built
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
