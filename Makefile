# Every target does its own set-up, in .venv. It needs Rust, and Python 3.11 or later.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export VIRTUAL_ENV := $(CURDIR)/.venv
export PATH := $(BIN):$(PATH)
export PYO3_PYTHON := $(BIN)/python

# The unit tests and clippy share the built dependencies of the module, so they need its profile and
# features. They compile this crate without optimisation, which is quick. They also get a pyo3 of
# their own: its build depends on variables that maturin sets, so a shared one would be built again
# at each change of target, and the optimised crate after it.
CHECKS := --release --locked --features sortsplit/python \
	$(foreach crate,sortsplit pyo3 pyo3-ffi,--config profile.release.package.$(crate).opt-level=0)

.PHONY: demo test lint docs bench build

demo: build
	$(BIN)/sortsplit demo target/demo.parquet --overwrite

# The oldest readers have no wheels for newer Pythons; their test is then skipped.
test: .venv/dev build
	-$(MAKE) .venv/old-readers/ready
	-$(MAKE) .venv/duckdb-delta/ready
	PYO3_BUILD_EXTENSION_MODULE=1 cargo test $(CHECKS) --lib
	SORTSPLIT_OLD_READERS=$$(test -e .venv/old-readers/ready && echo $(VIRTUAL_ENV)/old-readers/bin/python) \
	SORTSPLIT_DUCKDB_DELTA=$$(test -e .venv/duckdb-delta/ready && echo $(VIRTUAL_ENV)/duckdb-delta) \
		$(BIN)/pytest

lint: .venv/dev build
	cargo fmt --all --check
	PYO3_BUILD_EXTENSION_MODULE=1 cargo clippy $(CHECKS) --workspace --all-targets \
		--no-default-features -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest sortsplit._core --mypy-config-file pyproject.toml

docs: .venv/docs build
	$(BIN)/mkdocs build --strict

bench: .venv/dev build
	$(BIN)/python benchmarks/write.py

build: .venv/ready
	$(BIN)/maturin develop --release --locked

.venv/ready:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip maturin
	touch $@

.venv/dev: .venv/ready pyproject.toml
	$(BIN)/python -m pip install --quiet --group test
	touch $@

.venv/docs: .venv/ready pyproject.toml
	$(BIN)/python -m pip install --quiet --group docs
	touch $@

.venv/old-readers/ready: .venv/ready tests/old-readers.txt
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --only-binary :all: -r tests/old-readers.txt
	$(@D)/bin/python -m pip install --quiet --only-binary :all: --upgrade \
		--target $(@D)/polars-1.20 polars==1.20.0
	touch $@

# PyPI has DuckDB's extensions only for an older DuckDB than the other tests use.
.venv/duckdb-delta/ready: .venv/ready
	$(BIN)/python -m pip install --quiet --only-binary :all: --upgrade --target $(@D) \
		duckdb==1.5.5 duckdb-extension-delta==1.5.5 duckdb-extension-httpfs==1.5.5
	touch $@
