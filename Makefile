PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= cuda

.PHONY: demo test lint accelerator

demo: $(VENV)/.installed
	$(VENV)/bin/mpjax verify
	$(VENV)/bin/mpjax train

test: $(VENV)/.installed
	$(VENV)/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

accelerator: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet --no-compile --editable '.[$(EXTRAS)]'
	$(VENV)/bin/python benchmarks/accelerator.py $(ARGS)

# Modules are compiled when first imported, which is far less work than compiling all that is installed.
unexport PYTHONDONTWRITEBYTECODE
$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --no-compile --editable '.[test]'
	touch $@
