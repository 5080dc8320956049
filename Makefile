PYTHON ?= python3
BIN := .venv/bin
PARTS := store builder server tools
INSTALL_INPUTS := pyproject.toml setup.py store/table/lookup.py $(wildcard store/table/*.pxd)

.PHONY: install demo test lint bench docs

install: .venv/has-base

demo: .venv/has-base
	$(BIN)/nightkv demo $(ARGS)

test: .venv/has-dev
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# mypy needs the parts under the names that they are imported by, hence the link.
lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/mypy/nightkv
	for part in $(PARTS); do ln -sfn $(CURDIR)/$$part build/mypy/nightkv/$$part; done
	cd build/mypy && $(CURDIR)/$(BIN)/mypy --config-file $(CURDIR)/pyproject.toml $(PARTS:%=-p nightkv.%)

bench: .venv/has-bench
	$(BIN)/python -m nightkv.tools.bench $(ARGS)

docs: .venv/has-dev
	$(BIN)/python -m nightkv.tools.reference docs

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-base: EXTRAS :=
.venv/has-dev: EXTRAS := [dev]
.venv/has-bench: EXTRAS := [dev,bench]
.venv/has-%: $(INSTALL_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(EXTRAS)'
	$(BIN)/python -m compileall -q $(PARTS)
	touch $@
