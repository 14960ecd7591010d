# The first of these that runs. Everything works on 3.15, but the tests of ONNX need 3.14. They are looked for outside
# this folder, where .python-version would make pyenv hide all but 3.14.
PYTHONS ?= python3.14 python3.15 python3
PYTHON ?= $(shell cd /; for p in $(PYTHONS); do $$p -c 'import sys; print(sys.executable)' 2>/dev/null && break; done)
VENV ?= .venv
BIN = $(VENV)/bin
# pip compiles nothing, so Python must keep what it compiles, or each start of torch takes seconds longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

demo: $(VENV)/.base
	$(BIN)/python pretreatment.py --preset demo
	$(BIN)/python train.py --preset demo
	$(BIN)/python test.py --preset demo

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.base: requirements.txt
	@"$(or $(PYTHON),python3)" -c 'import sys; sys.version_info >= (3, 14) or sys.exit("GaitSet needs Python 3.14 or later, and this is %d.%d. Install it, or name it: make PYTHON=/path/to/python3.14" % sys.version_info[:2])'
	"$(PYTHON)" -m venv --clear $(VENV)
	$(BIN)/python -m pip install -q --no-compile -r requirements.txt
	touch $@

$(VENV)/.dev: $(VENV)/.base pyproject.toml
	$(BIN)/python -m pip install -q --no-compile -e ".[dev]"
	touch $@
