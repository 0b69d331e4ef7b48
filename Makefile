PYTHON ?= /usr/bin/python3
BIN := .venv/bin
export PATH := $(CURDIR)/build/tools/bin:$(PATH)

PACKAGES := gcc libc6-dev libdw-dev libiberty-dev libseccomp2 python3-bpfcc python3-dev \
	python3-venv $(if $(filter x86_64,$(shell uname -m)),libipt-dev)
TEST_PACKAGES := binutils bpftrace clang dwz g++ git libc6-dbg linux-perf lld musl-tools openssl \
	chromium chromium-driver jq openjdk-17-jdk-headless \
	gunicorn nginx python3-fastapi python3-flask uvicorn wrk \
	postgresql prometheus redis-server redis-tools systemtap-sdt-dev xz-utils \
	$(if $(shell command -v go),,golang-go) $(if $(shell command -v node),,nodejs) \
	$(if $(shell command -v rustc),,rustc) $(if $(shell command -v javac),,default-jdk-headless) \
	$(if $(shell grep -x VERSION_CODENAME=bookworm /etc/os-release),,binutils-gold)
C_SOURCES := $(shell find agent -name '*.[ch]')

.PHONY: setup demo test test-setup lint e2e bench fuzz test-kernel clean

setup: .venv/installed

demo: setup
	$(BIN)/tailsnap demo

test: test-setup lint
	$(BIN)/pytest -n 2 tests/unit
	$(BIN)/pytest tests/live

test-setup: .venv/installed-dev
	scripts/install-packages $(TEST_PACKAGES)
	scripts/install-helm
	scripts/install-pythons 3.14

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/types && ln -sfn ../.. build/types/tailsnap
	PYTHONPATH=build/types $(BIN)/lint-imports --no-cache
	$(BIN)/mypy -p tailsnap.agent -p tailsnap.bpf -p tailsnap.exporters

e2e: test-setup
	tests/e2e/install-backends
	tests/e2e/install-services
	tests/e2e/install-cluster
	tests/e2e/install-jdks
	scripts/install-packages gunicorn python3-fastapi python3-flask uvicorn
	scripts/install-pythons 3.11 3.12 3.13 3.14 3.15 3.14t
	$(BIN)/pytest tests/e2e

bench: test-setup
	scripts/install-packages bpfcc-tools time
	$(BIN)/python -m benchmarks $(ONLY)

fuzz: test-setup
	tests/fuzz/run $(ONLY)

test-kernel: test-setup
	tests/kernel/run
	CPUS=4 KERNEL_ARGUMENTS="nohz_full=3 tsc=reliable" \
		tests/kernel/run $(BIN)/pytest -p no:cacheprovider --timeout 3600 tests/kernel

clean:
	rm -rf .venv build dist *.egg-info
	find agent \( -name '*.so' -o -name '*.bin' \) -delete

.venv/installed: pyproject.toml setup.py $(C_SOURCES)
	scripts/install-packages $(PACKAGES)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q agent bpf exporters
	touch $@

.venv/installed-dev: .venv/installed
	TAILSNAP_WERROR=1 $(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
