PYTHON ?= python3
BIN := .venv/bin
CSRC := hetnet/ops/csrc
# Releases of clang-format differ in what they ask for, so a pinned one is fetched where that can be done.
CLANG_FORMAT ?= $(if $(shell command -v micromamba),.venv/tools/bin/clang-format,clang-format)
# Other releases of torch download gigabytes, so `make lowest` takes the pinned one unless it is given TORCH=2.11.0.
TORCH ?= $(shell sed -n 's/^torch==//p' constraints.txt)
LOWEST := .venv/lowest-$(TORCH)
WARNINGS := $(CXX) -std=c++17 -fopenmp-simd -fsyntax-only -Wall -Wextra -Werror

.PHONY: train test test-all pytest lowest lint lint-python lint-cpp setup

train: setup
	$(BIN)/python -m hetnet.train $(ARGS)

# Tests start many processes, and each would compile the sources where Python is told to keep no bytecode.
test test-all:
	$(MAKE) -j 2 $(LOWEST)/installed lint setup
	$(BIN)/python -m compileall -q hetnet envs
	$(MAKE) -j 2 lowest pytest MARKS='$(if $(filter test,$@),not slow)'

pytest:
	$(BIN)/pytest -n 2 --dist worksteal -m "$(MARKS)" $(ARGS)

lowest: $(LOWEST)/installed
	PYTHONDONTWRITEBYTECODE= $(LOWEST)/bin/python tests/lowest_versions.py

# With no compiler named, it shares the kernels that the main install has built in place.
$(LOWEST)/installed: .venv/installed $(LOWEST)/dependencies
	CC=none CXX=none $(LOWEST)/bin/pip install --quiet --no-deps -e .
	touch $@

$(LOWEST)/dependencies: pyproject.toml | .venv/pyvenv.cfg
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install --quiet --no-compile torch==$(TORCH) $$($(PYTHON) tests/lowest_versions.py --pins)
	touch $@

lint: lint-python lint-cpp

lint-python: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

lint-cpp: .venv/installed $(filter .venv/%,$(CLANG_FORMAT))
	$(CLANG_FORMAT) --dry-run -Werror $(CSRC)/*
	$(CLANG_FORMAT) --dry-run -Werror hetnet/deployment/to_c/csrc/*.[ch] benchmarks/*.c
	$(WARNINGS) $(CSRC)/baseline.cpp
ifeq ($(shell uname -m),x86_64)
	$(WARNINGS) -march=haswell $(CSRC)/avx2.cpp
	$(WARNINGS) -march=skylake-avx512 $(CSRC)/avx512.cpp
endif

setup: .venv/compiled

# On all cores, where pip would use one. Some packages ship files that do not compile, and are never imported.
.venv/compiled: .venv/installed
	-$(BIN)/python -m compileall -qq -j 0 -x '/tests?/' .venv/lib
	touch $@

# A target of its own, because the jobs that install into .venv run at once and must not both create it.
.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

# JaxMARL asks for gymnax, which would hold Gymnasium back, and Flax for dozens of packages. `dev` has all that is imported.
.venv/installed: pyproject.toml constraints.txt setup.py $(wildcard $(CSRC)/*) | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e ".[dev]"
	$(BIN)/pip install --quiet --no-compile -c constraints.txt --no-deps jaxmarl flax
	touch $@

.venv/tools/bin/clang-format: | .venv/installed
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/tools --channel conda-forge clang-format=22
