# Each target sets up .venv first. To use an environment of your own: make test PYTHON=python
PYTHON ?= .venv/bin/python
SETUP := $(if $(filter .venv/bin/python,$(PYTHON)),.venv/.installed)
SETUP_DEV := $(SETUP:=-dev)
SGAN = $(PYTHON) -m sgan_lightning
TESTS = tests plugins/sgan-r3gan/tests

.PHONY: quickstart test test-slow lint gpu-check gpu-benchmarks gpu-tests gpu-training

quickstart: $(SETUP)
	$(SGAN) train quickstart

test: $(SETUP_DEV)
	$(PYTHON) -m pytest -q -n auto --maxprocesses 8 -m "not slow and not gpu" $(TESTS)

test-slow: $(SETUP_DEV)
	$(PYTHON) -m pytest -q -n auto --maxprocesses 4 -m "slow and not gpu" $(TESTS)

lint: $(SETUP_DEV)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c "from importlinter.cli import lint_imports_command as main; main()"

# Needs no network and no extractor weights. Every part runs even if one fails. Results are left in $(OUT).
OUT ?= runs/gpu-check
AT_256 = data.source=sample data.resolution=256 data.channels=3 train.batch=32 trainer.accelerator=cuda metrics=null
gpu-check: export HF_HUB_OFFLINE = 1
gpu-check: $(SETUP_DEV)
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('PyTorch sees no GPU.'); \
		print(torch.cuda.get_device_name(), 'with torch', torch.__version__)"
	$(MAKE) --keep-going gpu-benchmarks gpu-tests gpu-training

gpu-benchmarks:
	$(PYTHON) benchmarks/gpu_check.py $(OUT)

gpu-tests:
	$(PYTHON) -m pytest -q -n auto --maxprocesses 8 -m gpu $(TESTS)

# Status 75 is a run that stopped at its time limit. Look at $(OUT)/run/samples.
gpu-training:
	$(SGAN) train stylegan2-ada $(AT_256) data.max_images=1000 train.sample_every_kimg=2 train.max_seconds=45 \
		wandb.mode=disabled --out $(OUT)/run || test $$? -eq 75

.venv/bin/python:
	python3 -m venv .venv

.venv/.installed: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install --quiet -e .
	touch $@

.venv/.installed-dev: pyproject.toml plugins/sgan-r3gan/pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install --quiet -e ".[dev]" -e plugins/sgan-r3gan
	touch .venv/.installed $@
