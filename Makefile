PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= cuda
INSTALL ?= yes

PYTEST = $(VENV)/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-scripts quick lint docs accelerator wheels

demo: $(VENV)/.installed
	$(VENV)/bin/mpjax verify
	$(VENV)/bin/mpjax train

test: $(VENV)/.installed
	$(PYTEST) --unoptimized -m "not optimized" $(ARGS)
	$(PYTEST) -m optimized $(ARGS)

test-scripts: $(VENV)/.installed
	$(PYTEST) --unoptimized tests/scripts $(ARGS)

quick: $(VENV)/.installed
	$(PYTEST) --unoptimized -m "not slow" $(ARGS)

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

docs: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet --no-compile --editable '.[docs]'
	NO_MKDOCS_2_WARNING=1 $(VENV)/bin/mkdocs build

# `make accelerator` installs from a package index, unless it is given one of these:
#   INSTALL=no     run in the environment of $(PYTHON) as it is
#   WHEELS=FOLDER  install from a folder that `make wheels` has filled
comma := ,
ACCELERATOR_EXTRAS = [test$(if $(EXTRAS),$(comma)$(EXTRAS))]

ifeq ($(INSTALL),no)
accelerator:
	$(PYTHON) benchmarks/accelerator.py $(ARGS)
else ifneq ($(WHEELS),)
# This takes mpjax's own wheel, since an editable install would need the build backend too.
accelerator:
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --no-compile --no-index --find-links '$(WHEELS)' 'mpjax$(ACCELERATOR_EXTRAS)'
	$(VENV)/bin/python benchmarks/accelerator.py $(ARGS)
else
accelerator: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet --no-compile --editable '.$(ACCELERATOR_EXTRAS)'
	$(VENV)/bin/python benchmarks/accelerator.py --data cifar10 $(ARGS)
endif

wheels:
	$(PYTHON) -m pip wheel --quiet --wheel-dir '$(or $(WHEELS),wheels)' '.$(ACCELERATOR_EXTRAS)'

# Modules are compiled when first imported, which is far less work than compiling all that is installed.
unexport PYTHONDONTWRITEBYTECODE
$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --no-compile --editable '.[test]'
	touch $@
