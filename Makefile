PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

BENCHMARKS := serving same_work time_to_policy learning ablation distributions inventory offline verdicts tables \
	hard_tasks pictures canaries live_shop decisions other_environments scale interfaces dashboard faults chart

PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
SLOW_TESTS := tests/test_docs.py tests/test_released.py tests/trainer/jobs tests/api/http/test_proxy.py tests/api/live/test_crashes.py

.PHONY: run test test-slow test-bounds lint bench pins

run: .venv/run.installed
	$(BIN)/policyserve serve --demo

# The tests start hundreds of processes, each of which would compile the source where Python may not cache it.
test: .venv/test.installed
	$(BIN)/python -m compileall -q service trainer alembic
	$(PYTEST) $(addprefix --ignore=,$(SLOW_TESTS))

test-slow: .venv/test.installed
	$(PYTEST) $(SLOW_TESTS)

# The kernels index without checks. Numba's cache does not tell the two builds apart, so this one has its own.
test-bounds: .venv/test.installed
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=.venv/checked-kernels $(PYTEST) \
		tests/trainer/agents tests/trainer/environments/test_time_limits.py \
		tests/trainer/training/test_loop.py tests/trainer/training/test_history.py

lint: .venv/test.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# One part alone: make bench BENCHMARKS=serving
bench: .venv/bench.installed
	PYTHON=$(PYTHON) benchmarks/peers/install.sh
	set -e; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name; done

# Each build of torch names the CUDA libraries that it needs.
pins: .venv/bench.installed
	$(BIN)/pip list --format freeze --exclude policyserve --exclude pip \
		| sed -E 's/\+(cpu|cu[0-9]+)$$//; /^(nvidia|cuda|triton=)/d' > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/run.installed: EXTRAS :=
.venv/test.installed: EXTRAS := [test]
.venv/bench.installed: EXTRAS := [test,bench]
.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) torch
	$(INSTALL) --editable '.$(EXTRAS)'
	touch $@
