PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
LAYERS := launch coordinator node protocols datasets

.PHONY: demo test lint links bench bench-quick

demo: .venv/installed
	$(BIN)/fedrig run

test: .venv/installed-dev
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: .venv/installed-dev links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/links && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p fedrig
	cd build/links && ../../$(BIN)/lint-imports --no-cache ../../pyproject.toml

bench: .venv/installed build/peers/installed
	$(BIN)/python benchmarks/peers/side_by_side.py build/peers/bin/python
	$(BIN)/python benchmarks/peers/wire.py build/peers/bin/python

bench-quick: .venv/installed build/peers/installed
	$(BIN)/python benchmarks/peers/side_by_side.py build/peers/bin/python --quick

build/peers/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv build/peers
	build/peers/bin/python -m pip install -q -r benchmarks/peers/requirements.txt
	touch $@

# Static tools cannot follow the folder map in setup.py, so they get the package as links.
links:
	rm -rf build/links/fedrig
	mkdir -p build/links/fedrig
	for part in api/*.py api/*.pyi api/py.typed $(LAYERS); do ln -s ../../../$$part build/links/fedrig/; done

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 14))' || { echo "fedrig needs Python 3.14, as TensorFlow has no build for 3.15. Install it, or name it: make PYTHON=/path/to/python3.14"; exit 1; }
	$(PYTHON) -m venv .venv

# Where there is a CPU-only build of TensorFlow, it goes in first: it is smaller, and loads sooner.
.venv/installed: pyproject.toml setup.py constraints.txt | $(BIN)/python
	@echo "Installing fedrig and TensorFlow into .venv. This takes a minute or two, once."
	$(BIN)/python -m pip install -q -c constraints.txt "tensorflow-cpu; platform_machine == 'x86_64'"
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[dev]"
	touch $@
