PYTHON ?= python3
VENV := .venv
INSTALLED := $(VENV)/.installed
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

.PHONY: install demo test test-promises test-slow bench lint format docs pins

install: $(INSTALLED)

# torch goes first, so that no other package gets to choose its build. An older driver or card needs another one.
$(INSTALLED): envs/requirements.txt pyproject.toml
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --no-deps --constraint envs/requirements.txt torch \
		$$(PYTHONPATH=scripts $(VENV)/bin/python -m snaketune.hardware.torch_builds)
	$(VENV)/bin/pip install --quiet --constraint envs/requirements.txt --editable '.[av,demo,dev,export,lm,ray,slurm]'
	touch $@

demo: $(INSTALLED)
	$(VENV)/bin/snakemake --cores 16 --resources gpu=2 --configfile config.yaml config-speech.yaml

test: $(INSTALLED)
	$(VENV)/bin/pytest --numprocesses 2 --dist loadfile

test-promises: $(INSTALLED)
	$(VENV)/bin/pytest --numprocesses 2 --dist worksteal -m promise

# One at a time, since some take half of the memory.
test-slow: $(INSTALLED)
	$(VENV)/bin/pytest -m slow

bench: $(INSTALLED)
	$(VENV)/bin/python -m benchmarks.speed

lint: $(INSTALLED)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
	$(VENV)/bin/snakefmt --check Snakefile rules
	$(VENV)/bin/snakemake --lint

format: $(INSTALLED)
	$(VENV)/bin/ruff format .
	$(VENV)/bin/ruff check --fix .
	$(VENV)/bin/snakefmt Snakefile rules

docs: $(INSTALLED)
	$(VENV)/bin/python -m snaketune.config.reference docs/config.md

pins:
	$(VENV)/bin/python envs/pin.py
