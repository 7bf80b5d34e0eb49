# Each target makes the virtual environment that it needs, under .venvs/.
PYTHON ?= python3
VENVS ?= .venvs
KERNELS := kio_client/kernels kio_server/engine/codecs/kernels
SOURCES := pyproject.toml setup.py $(wildcard $(KERNELS:=/c/*))
PYTEST := -m pytest --dist worksteal
# The tests start hundreds of processes, and the frameworks are installed uncompiled.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-heavy lint proto proto-check bench soak fuzz clean

demo: $(VENVS)/demo/.ready
	@$(VENVS)/demo/bin/kio demo

# Many tests wait for a server or a timeout, so a third process pays even on two cores.
test: $(VENVS)/test/.ready
	$(VENVS)/test/bin/python $(PYTEST) -n 3 -m "not heavy" $(ARGS)

test-heavy: $(VENVS)/heavy/.ready
	$(VENVS)/heavy/bin/python $(PYTEST) -n auto --maxprocesses 4 -m heavy $(ARGS)

lint: $(VENVS)/lint/.ready
	$(VENVS)/lint/bin/ruff check
	$(VENVS)/lint/bin/ruff format --check
	$(VENVS)/lint/bin/mypy
	$(VENVS)/lint/bin/lint-imports

bench: $(VENVS)/bench/.ready
	$(VENVS)/bench/bin/python -m benchmarks $(ARGS)

# The tests try each limit under a memory cap, and tests.soak injects faults.
soak: $(VENVS)/test/.ready $(VENVS)/bench/.ready
	$(VENVS)/test/bin/python -m pytest tests/server/service/test_limits.py
	$(VENVS)/test/bin/python -m tests.soak
	$(VENVS)/bench/bin/python -m benchmarks.soak $(ARGS)

fuzz:
	fuzz/run $(ARGS)

# Stubs from grpcio-tools 1.62 import under every supported protobuf; newer ones need the newest.
proto: $(VENVS)/protoc/.ready
	$(VENVS)/protoc/bin/python -m grpc_tools.protoc -I proto --python_out=$(VENVS)/protoc --pyi_out=$(VENVS)/protoc kio/v1/tables.proto
	cp $(VENVS)/protoc/kio/v1/tables_pb2.py* $(or $(STUBS),kio_client/wire)

proto-check: $(VENVS)/protoc/.ready
	mkdir -p $(VENVS)/protoc/stubs
	$(MAKE) proto STUBS=$(VENVS)/protoc/stubs
	for stub in tables_pb2.py tables_pb2.pyi; do diff -u kio_client/wire/$$stub $(VENVS)/protoc/stubs/$$stub || exit 1; done

clean:
	rm -rf $(VENVS) build dist *.egg-info $(KERNELS:=/*.so)

$(VENVS)/demo/.ready: PACKAGES = -e .
$(VENVS)/test/.ready: PACKAGES = -e '.[test]' $(PINS)
$(VENVS)/heavy/.ready: PACKAGES = --no-compile -e '.[test]' -r tests/requirements-heavy.txt
$(VENVS)/heavy/.ready: BARE_PACKAGES = --no-compile espnet==202511
$(VENVS)/heavy/.ready: tests/requirements-heavy.txt
$(VENVS)/lint/.ready: PACKAGES = -e '.[lint,plot]'
$(VENVS)/bench/.ready: PACKAGES = --no-compile -e '.[bench]' lhotse==1.33.0 torch==2.13.0 urllib3 webdataset==1.0.2
$(VENVS)/protoc/.ready: PACKAGES = grpcio-tools==1.62.3 'setuptools<81'

$(VENVS)/%/.ready: $(SOURCES)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check $(PACKAGES)
	$(if $(BARE_PACKAGES),$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-deps $(BARE_PACKAGES))
	touch $@
