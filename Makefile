# Each target sets up .venv first. To use an environment of your own: make test PYTHON=python
PYTHON ?= .venv/bin/python
SETUP := $(if $(filter .venv/bin/python,$(PYTHON)),.venv/.installed)
SETUP_DEV := $(SETUP:=-dev)
SGAN = $(PYTHON) -m sgan_lightning
TESTS = tests plugins/sgan-r3gan/tests

.PHONY: quickstart test test-slow lint gpu-check

quickstart: $(SETUP)
	$(SGAN) train quickstart

test: $(SETUP_DEV)
	$(PYTHON) -m pytest -q -n auto --maxprocesses 8 -m "not slow and not gpu" $(TESTS)

test-slow: $(SETUP_DEV) node_modules
	$(PYTHON) -m pytest -q -n auto --maxprocesses 4 -m "slow and not gpu" $(TESTS)

lint: $(SETUP_DEV) node_modules
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c "from importlinter.cli import lint_imports_command as main; main()"
	npm run --silent lint

# Needs no network. Results are left in $(OUT); a second call goes on with the rows that had no time.
OUT ?= runs/gpu-check-$(shell git describe --always --dirty 2> /dev/null)
LIMIT_SECONDS ?= 470
gpu-check: export HF_HUB_OFFLINE = 1
gpu-check: $(SETUP_DEV)
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('PyTorch sees no GPU.'); \
		print(torch.cuda.get_device_name(), 'with torch', torch.__version__)"
	$(PYTHON) benchmarks/gpu_check.py $(OUT) $(LIMIT_SECONDS)

# The linter and type checker of the web page's script, and the runtime that its tests use.
node_modules: package.json
	npm install --silent --no-package-lock --ignore-scripts
	touch $@

.venv/bin/python:
	python3 -m venv .venv

.venv/.installed: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install --quiet -e .
	touch $@

.venv/.installed-dev: pyproject.toml plugins/sgan-r3gan/pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install --quiet -e ".[dev]" -e plugins/sgan-r3gan
	touch .venv/.installed $@
