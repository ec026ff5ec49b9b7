PYTHON ?= python3
KUBERNETES ?= 1.34.3
BIN := .venv/bin
# Tests start the command hundreds of times, and compiling it takes as long as loading it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test browser e2e patroni soak bench dist docs lint pins

demo: .venv/installed
	$(BIN)/berth demo --kubernetes $(KUBERNETES)

# Needs no control plane, and downloads no binaries.
quick: .venv/installed
	$(BIN)/pytest tests/unit -q -m 'not slow and not soak' $(ARGS)

test: .venv/installed
	$(BIN)/pytest --kubernetes $(KUBERNETES) $(ARGS)

browser: .venv/installed
	$(BIN)/pytest tests/browser $(ARGS)

# On the rig's own real nodes, unless ARGS names a cluster with --kubeconfig.
e2e: .venv/installed
	$(if $(findstring --kubeconfig,$(ARGS)),,$(BIN)/python -m tests.rig --kubernetes $(KUBERNETES) $(RIG)) \
		$(BIN)/pytest tests/e2e $(ARGS)

patroni: .venv/installed
	$(BIN)/python -m tests.rig --kubernetes $(KUBERNETES) --patroni $(RIG) $(BIN)/pytest tests/e2e/test_patroni.py -s $(ARGS)

soak: .venv/installed
	$(BIN)/pytest --kubernetes $(KUBERNETES) -m soak $(ARGS)

bench: .venv/installed
	$(BIN)/python -m benchmarks --kubernetes $(KUBERNETES) $(ARGS)

# IMAGE is what the install file names. Build it from the Dockerfile.
dist: VERSION = $(shell $(BIN)/berth --version)
dist: IMAGE ?= kube-berth:$(VERSION)
dist: HELM ?= $(shell $(BIN)/python -c 'from sandbox.binaries import helm; print(helm())')
dist: DIST ?= dist
dist: .venv/installed
	$(BIN)/python -m build --wheel --outdir $(DIST)
	$(HELM) package manifests/chart --version $(VERSION) --app-version $(VERSION) --destination $(DIST)
	$(BIN)/berth manifests --image $(IMAGE) > $(DIST)/berth-$(VERSION).yaml

# Writes the generated pages of docs/reference.
docs: .venv/installed
	$(BIN)/python -m docgen

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pins:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[sandbox,dev]'
	sed -i.bak '2,$$d' constraints.txt && rm constraints.txt.bak
	$(BIN)/pip freeze --exclude-editable >> constraints.txt

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Berth needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[sandbox,dev]'
	touch $@
