PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= cuda

PYTEST = $(VENV)/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test quick lint docs accelerator

demo: $(VENV)/.installed
	$(VENV)/bin/mpjax verify
	$(VENV)/bin/mpjax train

test: $(VENV)/.installed
	$(PYTEST) --unoptimized -m "not optimized" $(ARGS)
	$(PYTEST) -m optimized $(ARGS)

quick: $(VENV)/.installed
	$(PYTEST) --unoptimized -m "not slow" $(ARGS)

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

docs: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet --no-compile --editable '.[docs]'
	NO_MKDOCS_2_WARNING=1 $(VENV)/bin/mkdocs build

accelerator: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet --no-compile --editable '.[$(EXTRAS)]'
	$(VENV)/bin/python benchmarks/accelerator.py $(ARGS)

# Modules are compiled when first imported, which is far less work than compiling all that is installed.
unexport PYTHONDONTWRITEBYTECODE
$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --no-compile --editable '.[test]'
	touch $@
