PYTHON ?= python3
BIN := .venv/bin
PARTS := store builder server tools
TYPES := $(wildcard store/*.pxd store/*/*.pxd server/*/*.pxd)
INSTALL_INPUTS := pyproject.toml setup.py $(TYPES) $(TYPES:.pxd=.py)
QUICK_FILES = $(shell grep -rl mark.quick tests --include='*.py')

.PHONY: install demo test test-oldest test-newest test-azurite test-seaweedfs lint bench docs

install: .venv/has-base

demo: .venv/has-base
	$(BIN)/nightkv demo $(ARGS)

test: .venv/has-dev
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# The bucket tests on other services than moto, whose programs must be on the PATH.
test-azurite test-seaweedfs: .venv/has-dev
	NIGHTKV_TEST_BUCKETS=$(@:test-%=%) $(BIN)/pytest -q --basetemp build/$@ tests/fleet/test_bucket*.py

# The demo and a quick part of the tests, with each dependency at its declared floor.
test-oldest: .venv/has-dev
	rm -rf build/oldest
	$(BIN)/uv venv --quiet --python $(BIN)/python build/oldest
	$(BIN)/uv pip compile --quiet --resolution lowest-direct --extra s3 pyproject.toml -o build/oldest/floors.txt >/dev/null
	$(call quick_tests,build/oldest,--constraint build/oldest/floors.txt)

# The same on conda-forge's newest Python, which needs micromamba.
test-newest: .venv/has-dev
	rm -rf build/newest
	micromamba create --quiet --yes --prefix $(CURDIR)/build/newest --channel conda-forge python
	$(call quick_tests,build/newest)

# From a copy of the sources, so that the build leaves the checkout's compiled modules alone.
define quick_tests
	mkdir $(1)/source && git ls-files | tar cT - | tar xC $(1)/source
	$(BIN)/uv pip install --quiet --python $(1)/bin/python $(2) '$(1)/source[s3]' hypothesis psutil pytest pytest-timeout redis xlsxwriter
	cd $(1)/source && ../bin/python -m pytest -q -m quick $(QUICK_FILES)
endef

# mypy needs the parts under the names that they are imported by, hence the link.
lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/mypy/nightkv
	for part in $(PARTS); do ln -sfn $(CURDIR)/$$part build/mypy/nightkv/$$part; done
	cd build/mypy && $(CURDIR)/$(BIN)/mypy --config-file $(CURDIR)/pyproject.toml $(PARTS:%=-p nightkv.%)

build/programs/%:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge $*

bench: .venv/has-bench build/programs/redis-server build/programs/valkey-server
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
