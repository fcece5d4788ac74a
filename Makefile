# Each target makes its own environment in .venv. Only Python 3.11 or newer is needed,
# and for `lint` also Node 18 or newer, to check the explorer's script.
VENV ?= .venv
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN = $(VENV)/Scripts
else
PYTHON ?= python3
BIN = $(VENV)/bin
endif
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
BIOME = npx --yes @biomejs/biome@2.6.11
TSC = npx --yes --package typescript@7.1.2 tsc

# Some images set this. Each of the many processes that the tests start would compile passlens anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint wheel

run: $(VENV)/.app
	$(BIN)/passlens app $(MODEL)

# In the order of the folders: by count of tests, the slow browser files would come last.
test: $(VENV)/.dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --durations 15

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) ci --error-on-warnings
	$(TSC) --project jsconfig.json

wheel: $(VENV)/.dev
	$(BIN)/python .ci/check_wheel.py

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.app: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(INSTALL) '.[onnxruntime,hub,text,audio]'
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(INSTALL) '.[dev]'
	touch $@
