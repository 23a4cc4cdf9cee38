# The targets set up .venv first, so each works on a fresh clone. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
# The dev install skips compiling to bytecode, so let Python cache the modules that it does import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test-fast test test-all test-lowest test-slurm test-slurm-plain test-slurm-accounting record-slurm chaos gpu-check lint mapping

demo: .venv/installed
	$(BIN)/lengen submit sweeps/quickstart.yaml --local

test-fast: .venv/installed-dev
	$(BIN)/pytest --numprocesses=2 --dist=worksteal -m "not slow"

# More workers than two cores, since the tests often wait for a job.
test: .venv/installed-dev
	$(BIN)/pytest --numprocesses=4 --dist=worksteal -m "not extended"

test-all: .venv/installed-dev
	$(BIN)/pytest --numprocesses=4 --dist=worksteal

# The tests of tables and figures, with the oldest library versions that pyproject.toml allows.
# The two tests that are left out spend their time in other programs.
test-lowest: .venv/installed-dev .venv/lowest
	PYTHONPATH=.venv/lowest $(BIN)/pytest -o cache_dir=.venv/lowest/cache -W ignore::DeprecationWarning \
		tests/report tests/studies/*/test_report.py tests/studies/*/test_findings.py \
		-k 'not in_a_browser and not has_a_secret'

# The tests on a real SLURM, first without accounting and then with it.
test-slurm: test-slurm-plain test-slurm-accounting

test-slurm-plain: .venv/installed-dev
	slurm/sandbox $(BIN)/pytest tests/real_slurm

test-slurm-accounting: .venv/installed-dev
	slurm/sandbox --accounting $(BIN)/pytest tests/real_slurm

record-slurm: .venv/installed-dev
	PYTHONPATH=tests/support slurm/sandbox --accounting $(BIN)/python tests/real_slurm/record.py

chaos: .venv/installed-dev
	$(BIN)/python tests/support/chaos.py

# This uses PYTHON and not .venv, since on a cluster torch often comes from a module or a container.
gpu-check:
	$(PYTHON) benchmarks/gpu_check.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

mapping: .venv/installed
	$(BIN)/python scripts/write_task_mapping.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --no-compile --editable '.[dev]'
	touch $@ .venv/installed

.venv/lowest: pyproject.toml | $(BIN)/pip
	rm -rf $@
	$(BIN)/pip install --quiet --no-compile --no-warn-conflicts --target $@ \
		$$(sed -nE 's/^ *"(matplotlib|numpy|pandas|scipy|seaborn)>=([0-9.]+)",/\1==\2/p' $<)
