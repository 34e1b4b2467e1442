PYTHON ?= python3
BIN := .venv/bin
PROTO_BIN := $(CURDIR)/.venv-proto/bin

.PHONY: install demo test lint bench proto proto-check proto-release

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[torch,shampoo,postgresql,dev]"
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps torchrec
	@touch $@

demo: install
	$(BIN)/collector demo

test: install
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks

.venv-proto/.installed: proto/requirements.txt
	$(PYTHON) -m venv .venv-proto
	$(PROTO_BIN)/pip install --quiet --requirement $<
	@touch $@

# $(call generate,FOLDER) writes the Python code and its stubs under FOLDER.
generate = cd proto && PATH="$(PROTO_BIN):$$PATH" python -m grpc_tools.protoc -I . \
	--python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1) rackproof/v1/*.proto

proto: .venv-proto/.installed
	$(call generate,.)

proto-check: .venv-proto/.installed
	cd proto && $(PROTO_BIN)/buf lint && $(PROTO_BIN)/buf format --diff --exit-code
	cd proto && $(PROTO_BIN)/buf breaking --against released.binpb
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(call generate,$$fresh) && \
	diff -r -x '*.proto' -x __init__.py -x __pycache__ rackproof/v1 "$$fresh/rackproof/v1" || \
	{ echo "The generated code is stale: run make proto." >&2; exit 1; }

# What is released may only be added to. A file stands for it, since a checkout may have no history.
proto-release: proto-check
	cd proto && $(PROTO_BIN)/buf build --exclude-source-info --output released.binpb
