PYTHON ?= python3
BIN := .venv/bin
PARTS := store builder server tools
COMPILED := $(shell grep -rlE 'cython|cdef' --include '*.py' --include '*.pxd' $(PARTS))
INSTALL_INPUTS := pyproject.toml setup.py $(COMPILED)

.PHONY: install wheel demo test test-azurite test-seaweedfs lint bench fuzz docs

install: .venv/has-base

# It installs without a compiler, on machines like this one.
wheel:
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir dist .

demo: .venv/has-base
	$(BIN)/nightkv demo $(ARGS)

test: .venv/has-dev
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# The bucket tests on other services than moto, whose programs must be on the PATH.
# SeaweedFS speaks S3, whose faults and races moto has had already.
test-seaweedfs: ONLY := -k 'not faults and not model'
test-azurite test-seaweedfs: .venv/has-dev
	NIGHTKV_TEST_BUCKETS=$(@:test-%=%) $(BIN)/pytest -q --basetemp build/$@ tests/fleet/test_bucket*.py $(ONLY)

# mypy needs the parts under the names that they are imported by, hence the link.
lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/mypy/nightkv
	for part in $(PARTS); do ln -sfn $(CURDIR)/$$part build/mypy/nightkv/$$part; done
	cd build/mypy && $(CURDIR)/$(BIN)/mypy --config-file $(CURDIR)/pyproject.toml $(PARTS:%=-p nightkv.%)

build/programs/%:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge $*

# For the peers that have no build for our Python.
build/peers/has-peers: pyproject.toml
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge python=3.14 pip
	$(@D)/bin/python -m pip install --quiet --group peers
	touch $@

bench: .venv/has-bench build/peers/has-peers build/programs/redis-server build/programs/valkey-server
	$(BIN)/python -m nightkv.tools.bench $(ARGS)

# Under AddressSanitizer, on a copy of the core that is compiled for that.
SANITIZED := $(CURDIR)/build/sanitized
$(SANITIZED)/has-core: $(INSTALL_INPUTS) | .venv/has-dev
	rm -rf $(SANITIZED)
	CFLAGS='-O1 -g -fsanitize=address' $(BIN)/python -m pip install --quiet --no-deps --target $(SANITIZED) .
	ln -s $(CURDIR)/tools/bench $(SANITIZED)/nightkv/tools/bench
	touch $@

fuzz: .venv/has-dev $(SANITIZED)/has-core
	LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0:hard_rss_limit_mb=2000 \
	PYTHONMALLOC=malloc PYTHONPATH=$(SANITIZED) $(BIN)/python -P -m nightkv.tools.bench fuzz $(ARGS)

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
