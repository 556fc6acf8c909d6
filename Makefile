PYTHON ?= python3
VENV ?= .venv
OUT ?= lodcheck-results
BIN := $(VENV)/bin
PACKAGES := reference backends conformance reports
# Small cases in several processes: BLAS threads would only get in each other's way.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: run test test-slow lint detection explanations known-failures mutation false-alarms defined tiled subtle budgeted real-kernels gpu-check gpu-rehearsal

run: $(VENV)/.installed
	$(BIN)/lodcheck run numpy

test: $(VENV)/.with-test
	$(ONE_THREAD) $(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-slow: $(VENV)/.with-test
	$(ONE_THREAD) $(BIN)/pytest -n 2 --dist worksteal -m slow

lint: $(VENV)/.with-lint .namespace
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p lodcheck -p calibration -p tools.gpu_check
	MYPYPATH=examples:examples/framework_faults:examples/toy_package/src $(BIN)/mypy \
		examples/*.py examples/framework_faults examples/gpu_kernels examples/toy_package/src
	$(BIN)/mypy examples/linear_scan/my_kernels.py examples/triton_scan

detection: $(VENV)/.installed
	$(ONE_THREAD) $(BIN)/python -m calibration.detection

explanations: $(VENV)/.installed
	$(ONE_THREAD) $(BIN)/python -m calibration.explanations

known-failures: $(VENV)/.with-torch $(VENV)/.with-paddle $(VENV)/.with-onnx
	$(ONE_THREAD) $(BIN)/python -m calibration.known_failures

mutation: $(VENV)/.installed
	$(ONE_THREAD) $(BIN)/python -m calibration.mutation

false-alarms: $(VENV)/.installed
	$(ONE_THREAD) $(BIN)/python -m calibration.false_alarms

defined: $(VENV)/.with-torch
	$(ONE_THREAD) $(BIN)/python -m calibration.detection --defined
	$(ONE_THREAD) $(BIN)/python -m calibration.false_alarms --defined --cases 50000

# Two of the faults are within bfloat16's rounding, so that line's status is ignored.
tiled: $(VENV)/.installed
	$(ONE_THREAD) $(BIN)/python -m calibration.detection --tiled --dtype float32
	-$(ONE_THREAD) $(BIN)/python -m calibration.detection --tiled --dtype bfloat16
	$(ONE_THREAD) $(BIN)/python -m calibration.detection --tiled --dtype float32 --wide --match attention
	$(ONE_THREAD) $(BIN)/python -m calibration.false_alarms --tiled --cases 30000

# It also needs transformers, and a C++ compiler. PyTorch's recurrences have a real fault, so one status is ignored.
subtle: $(VENV)/.with-torch $(VENV)/.with-jax
	$(ONE_THREAD) $(BIN)/python -m calibration.subtle
	-$(ONE_THREAD) $(BIN)/python -m calibration.false_alarms --libraries --cases 1

budgeted: $(VENV)/.installed
	$(ONE_THREAD) $(BIN)/python -m calibration.budgeted

# Each release goes into a folder of its own, and never into the environment.
real-kernels: $(VENV)/.with-torch $(VENV)/.with-triton
	$(ONE_THREAD) $(BIN)/python -m calibration.real --folder "$(OUT)/real-kernels" $(OPTIONS)

# These use the machine's own Python, since a GPU machine may have no network to fill a new environment from.
GPU_CHECK = PYTHONPATH="$(CURDIR)/.namespace$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) -m tools.gpu_check --out "$(OUT)"

gpu-check: .namespace
	$(GPU_CHECK) $(OPTIONS)

gpu-rehearsal: .namespace
	$(GPU_CHECK) --rehearse $(OPTIONS)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.with-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

# mypy cannot follow setuptools' package-dir mapping, so it reads the packages through links.
.namespace:
	mkdir -p $@/lodcheck
	for package in $(PACKAGES); do ln -s ../../$$package $@/lodcheck/$$package; done
