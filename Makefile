PYTHON ?= python3
VENV ?= .venv
OUT ?= lodcheck-results
BIN := $(VENV)/bin
PACKAGES := reference backends conformance reports
# Small cases in several processes: BLAS threads would only get in each other's way.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: run test test-slow lint calibrate gpu-check gpu-rehearsal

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

# STAGES names some, and OPTIONS=--help lists them. It also needs git and a C++ compiler.
calibrate: $(VENV)/.with-calibration
	$(BIN)/python -m calibration.figures --out "$(OUT)/calibration" $(OPTIONS) $(STAGES)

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

$(VENV)/.with-calibration: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[torch,triton,jax,paddle,onnx]" transformers==5.27.1
	touch $@

$(VENV)/.with-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

# mypy cannot follow setuptools' package-dir mapping, so it reads the packages through links.
.namespace:
	mkdir -p $@/lodcheck
	for package in $(PACKAGES); do ln -s ../../$$package $@/lodcheck/$$package; done
