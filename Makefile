# Each target sets up what it needs in .venv. Jittor needs NumPy 1, and so Python 3.12 or older.
PYTHON ?= $(shell for p in python3 python3.12 python3.11 python3.10 python3.9; do \
	$$p -c 'import sys; sys.exit(not (3, 9) <= sys.version_info[:2] <= (3, 12))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
HEADERS := $(wildcard csrc/*/*.h csrc/*/*.cuh)
CXX_SOURCES := $(HEADERS) $(wildcard csrc/*/*.cpp benchmarks/*.cu* tests/*/*.cpp tests/kernels/*.c tests/kernels/*.h)
CXX_SOURCES += $(wildcard examples/deploy/*.cpp examples/deploy/*.h)
KERNEL_TESTS := $(basename $(notdir $(wildcard tests/kernels/*.cpp)))

.PHONY: demo test docs tools lint format sanitize cuda-check cuda-sanitize

demo: .venv/installed
	$(BIN)/python examples/MinkNet/classification_model40.py --demo

test: .venv/test-tools
	$(BIN)/python -m pytest $(ARGS)

docs: .venv/docs-tools
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

lint: .venv/lint-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

format: .venv/lint-tools
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(CXX_SOURCES)

# Runs the CPU kernels under AddressSanitizer and UBSan, and the convolution at the NEON, AVX2 and AVX-512 widths.
sanitize: $(addprefix build/cpu/,$(filter-out conv,$(KERNEL_TESTS)) conv-16 conv-32 conv-64)
	for program in $^; do echo $$program; OMP_NUM_THREADS=3 $$program || exit; done

SANITIZED := g++ -std=c++17 -O1 -march=native -fopenmp -Wall -Wno-unknown-pragmas -Wno-psabi -Icsrc \
	-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all

build/cpu/%: tests/kernels/%.cpp tests/kernels/harness.h $(HEADERS)
	@mkdir -p $(@D)
	$(SANITIZED) $< -o $@

build/cpu/conv-%: tests/kernels/conv.cpp tests/kernels/harness.h $(HEADERS)
	@mkdir -p $(@D)
	$(SANITIZED) -DJSPARSE_VECTOR_BYTES=$* $< -o $@

# Compiles the kernel programs for Hopper, and for the older tiers those whose code differs there.
# Then it builds the library for the other cards, and reads the binaries. It needs nvcc 12.8 but no GPU.
TIERS := 75 80 90a
programs_of = $(if $(filter 90a,$1),$(KERNEL_TESTS),conv int8 fields $(if $(filter 75,$1),geometry))
CUDA_TESTS := $(foreach tier,$(TIERS),$(KERNEL_TESTS:%=build/sm_$(tier)/%))
cuda-check: $(foreach tier,$(TIERS),$(addprefix build/sm_$(tier)/,$(call programs_of,$(tier)))) .venv/test-tools
	$(BIN)/python tests/kernels/check_cards.py

# Runs them under compute-sanitizer. For a card before sm_90, name its tiers: make cuda-sanitize TIERS="75 80".
cuda-sanitize: $(CUDA_TESTS:%=%.memcheck) $(CUDA_TESTS:%=%.racecheck)

%.memcheck: %
	compute-sanitizer --error-exitcode 1 --tool memcheck $<

%.racecheck: %
	compute-sanitizer --error-exitcode 1 --tool racecheck $<

NVCC := nvcc -x cu -std=c++17 --extended-lambda --expt-relaxed-constexpr --use_fast_math --ftz=false -Icsrc

.SECONDEXPANSION:
$(CUDA_TESTS): build/sm_%: tests/kernels/$$(notdir $$*).cpp tests/kernels/harness.h $(HEADERS)
	@mkdir -p $(@D)
	$(NVCC) -DJSPARSE_SM=$(subst a,,$(*D)) --gpu-architecture=compute_$(*D) --gpu-code=sm_$(*D),compute_$(*D) $< -o $@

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

# All of those in one go, since each install compiles the host module again.
tools: | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[examples,test,lint,docs]"
	@touch .venv/installed .venv/test-tools .venv/lint-tools .venv/docs-tools
