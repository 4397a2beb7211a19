# Each target sets up what it needs in .venv, at the versions in requirements.lock.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
OLDEST ?= .venv/oldest
# For each test worker: on small tables, more threads only wait for each other.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
# glibc's malloc then uses huge pages and keeps what is freed, which saves many page faults.
MALLOC := glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864:glibc.malloc.mmap_threshold=33554432
# Work stealing keeps neighbouring tests on one worker, so most fixtures are built only once.
PYTEST = $(ONE_THREAD) GLIBC_TUNABLES=$(MALLOC) $(1)/pytest -n 2 --dist worksteal

export DO_NOT_TRACK := 1
# The tests start many processes, each of which would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE
# Where a link to an OpenMP runtime goes, on a Linux that has none of its own for LightGBM.
export LD_LIBRARY_PATH := $(if $(LD_LIBRARY_PATH),$(LD_LIBRARY_PATH):)$(CURDIR)/.venv/openmp

.PHONY: run check test pytest test-oldest lint docs viz benchmark install lock

run: $(READY)
	$(BIN)/kedro run $(ARGS)

check: lint
	$(call PYTEST,$(BIN)) -m "not slow" $(ARGS)

# The linters use one core, so the tests start beside them.
test: $(READY)
	$(MAKE) --no-print-directory -j 2 pytest lint docs

pytest: $(READY)
	$(call PYTEST,$(BIN)) $(ARGS)

# Runs the tests on the lowest versions that pyproject.toml allows, in an environment of their own.
test-oldest: $(READY)
	$(BIN)/uv venv --quiet --clear --python 3.11 $(OLDEST)
	$(BIN)/uv pip compile --quiet --python $(OLDEST) --resolution lowest-direct pyproject.toml \
		--extra dask --extra mlflow --extra serve --extra sql --extra viz --output-file $(OLDEST)/floors.txt
	$(BIN)/uv pip install --quiet --python $(OLDEST) -r $(OLDEST)/floors.txt --editable '.[dev]'
	$(call PYTEST,$(OLDEST)/bin) $(ARGS)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# Builds the manual into site/. A broken link or reference fails the build.
docs: $(READY)
	$(BIN)/mkdocs build --strict

viz: $(READY)
	$(BIN)/kedro viz run $(ARGS)

benchmark: $(READY)
	$(BIN)/python -m benchmarks $(DATA) $(ARGS)

install: $(READY)

# XGBoost needs NCCL, which is 300 MB, only to train on several GPUs.
lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras \
		--no-emit-package nvidia-nccl-cu12 --no-emit-package nvidia-nccl-cu13 \
		--no-header --no-annotate pyproject.toml --output-file requirements.lock

$(READY): requirements.lock pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python .venv --no-deps --compile-bytecode -r requirements.lock
	$(BIN)/uv pip install --quiet --python .venv --no-deps --no-build-isolation --editable .
	@mkdir -p .venv/openmp
	@$(BIN)/python -c "import ctypes; ctypes.CDLL('libgomp.so.1')" 2>/dev/null || \
		find $(CURDIR)/.venv -path '*/scikit_learn.libs/libgomp*' -exec ln -sf {} .venv/openmp/libgomp.so.1 \;
	@touch $@

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $$(grep '^uv==' requirements.lock)
