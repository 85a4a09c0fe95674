# Each target sets up what it needs in .venv. Jittor needs NumPy 1, and so Python 3.12 or older.
PYTHON ?= $(shell for p in python3 python3.12 python3.11 python3.10 python3.9; do \
	$$p -c 'import sys; sys.exit(not (3, 9) <= sys.version_info[:2] <= (3, 12))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
HEADERS := $(wildcard csrc/*/*.h csrc/*/*.cuh)
CXX_SOURCES := $(HEADERS) $(wildcard csrc/host/*.cpp benchmarks/*.cu .ci/*.cu)

.PHONY: demo test lint format cuda-check

demo: .venv/installed
	$(BIN)/python examples/MinkNet/classification_model40.py --demo

test: .venv/test-tools
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/lint-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

format: .venv/lint-tools
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(CXX_SOURCES)

# Compiles every CUDA kernel for each tier. It needs nvcc but no GPU.
cuda-check: build/sm_75.o build/sm_80.o build/sm_90a.o

build/sm_%.o: .ci/every_kernel.cu $(HEADERS)
	@mkdir -p build
	nvcc -std=c++17 --extended-lambda --expt-relaxed-constexpr --use_fast_math -Icsrc \
		-DJSPARSE_SM=$(subst a,,$*) -gencode=arch=compute_$*,code=sm_$* -c $< -o $@

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "JSparse needs Python 3.9 to 3.12: run make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.py $(wildcard csrc/host/*) | $(BIN)/pip
	@echo "Installing Jittor and compiling JSparse's host module: about a minute."
	$(BIN)/pip install --quiet --editable ".[examples]"
	@touch $@

.venv/%-tools: .venv/installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
