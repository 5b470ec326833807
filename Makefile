PYTHON ?= python3
BIN := .venv/bin
# The release that the documented figures were measured with.
# The latest lacks torch.jit.script, which Norse and the tests need.
TORCH := torch==2.13.0
# With NumPy 2.6's types, mypy takes seconds over each nested ufunc call, so it reads the release before.
TYPED_NUMPY := numpy==2.5.5
# Bytecode that is kept elsewhere is made when it is first needed.
INSTALL := $(if $(PYTHONPYCACHEPREFIX),--no-compile)

.PHONY: demo test sweep lint types bench

demo: .venv/installed
	$(BIN)/ndtc demo

test: .venv/installed
	$(BIN)/pytest -n auto --dist loadfile

sweep: .venv/installed
	$(BIN)/pytest -n auto -m sweep

bench: .venv/installed
	$(BIN)/pip install --quiet --editable ".[bench]"
	$(BIN)/python benchmarks/run.py

lint: types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy finds modules by folder name, so it reads a copy laid out as the wheel is.
types: .venv/installed
	@tree=$$(mktemp -d) && cp -Rp toolchain $$tree/ndtc && cp -Rp models firmware hardware $$tree/ndtc && \
	  cd $$tree && PYTHONPATH="$(CURDIR)/.venv/types" "$(CURDIR)/$(BIN)/mypy" \
	  --config-file "$(CURDIR)/pyproject.toml" --cache-dir "$(CURDIR)/.mypy_cache" ndtc; status=$$?; rm -rf $$tree; exit $$status

.venv/installed: pyproject.toml tests/frameworks.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(INSTALL) $(TORCH)
	$(BIN)/pip install --quiet $(INSTALL) --editable ".[dev]"
	$(BIN)/pip install --quiet --no-deps --requirement tests/frameworks.txt
	$(BIN)/pip install --quiet --no-deps --no-compile --upgrade --target .venv/types $(TYPED_NUMPY)
	touch $@
