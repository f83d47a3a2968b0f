GOLANGCI_LINT := 2.12.2
BUF           := v1.75.0
# conda-forge's build of the CPython whose headers the extension modules are built with.
CPYTHON       := 3.10.22-h267e890_0_cpython
KUBERNETES    := 1.34.3

TOOLS   := .cache
VENV    := $(TOOLS)/requirements
OLDEST  := $(TOOLS)/requirements-oldest
CLIENTS := $(TOOLS)/requirements-clients
RUNTIMES := $(TOOLS)/requirements-runtimes
COLLECTOR := $(TOOLS)/requirements-collector
JUPYTER := $(TOOLS)/requirements-notebook
TORCH   := $(TOOLS)/requirements-torch
ZIG_ENV := $(TOOLS)/requirements-modules
HEADERS := $(TOOLS)/cpython-$(CPYTHON)
# The module of "make module", if there is one. The suites keep it up to date.
LOCAL   := $(wildcard python/tensorduct/_core.abi3.so)
WITH_PACKAGE := PYTHONPATH=$(CURDIR)/python

# Tests build as releases do, so that they share one build cache.
export GOFLAGS     := -trimpath
export CGO_ENABLED := 0
# Either would add to each of hundreds of Python processes' start.
unexport PYTHONDONTWRITEBYTECODE
export OPENBLAS_NUM_THREADS := 1
export TENSORDUCT_TEST_PYTHON := $(CURDIR)/$(VENV)/bin/python
export ZIG := $(CURDIR)/$(ZIG_ENV)/bin/python-zig
export ZIG_GLOBAL_CACHE_DIR := $(CURDIR)/$(TOOLS)/zig

# Tests that start other programs would be cached without regard to them.
TEST := go test -count=1 -timeout 10m
TESTED = $(shell go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -v -e /ordeal -e /badpeer)
# These only drive native processes, so emulating them would add nothing.
EMULATED = $(filter-out %/cmd/tensorduct %/examples %/bench %/demo %/e2e %/supervisor %/launch %/tests/core %/tests/queue %/tests/topics,$(TESTED))
# These lay out shared memory or make raw system calls, so they are vetted for other hosts too.
PORTABLE := ./tensor ./shm ./ringbuf $(addprefix ./internal/,wire lease poll pool reuse link)
SUITES := modules go core-builds python clients oldest install faults emulated graphs environments released runtimes

.PHONY: test $(SUITES:%=test-%) test-arm64 test-cluster test-collector test-core test-notebook test-torch qemu compilers pythons core module modules lint lint-examples generate dist soak fuzz conformance compare bench-runtimes

# Two at a time, since much of each is waiting.
test:
	@$(MAKE) --no-print-directory qemu compilers pythons
	@scripts/need curl curl --version
	@scripts/need openssl openssl version
	@scripts/need spin spin -V
	@scripts/need bash-completion test -r /usr/share/bash-completion/bash_completion
	@$(MAKE) --no-print-directory $(ZIG_ENV)/installed $(LOCAL)
	@$(MAKE) --no-print-directory -j2 --output-sync $(SUITES:%=test-%)

qemu:
	@scripts/need qemu-user sh -c 'qemu-s390x -version && qemu-aarch64 -version'
	@scripts/need libc6-s390x-cross test -r /usr/s390x-linux-gnu/lib/libc.so.6
	@scripts/need libc6-arm64-cross test -r /usr/aarch64-linux-gnu/lib/libc.so.6

compilers:
	@scripts/need build-essential sh -c 'cc --version && c++ --version'
	@scripts/need libcjson-dev test -r /usr/include/cjson/cJSON.h
	@scripts/need pkg-config pkg-config --version
	@scripts/need cargo cargo --version

# For Debian's interpreters of each processor, and for the C parts of the released package.
pythons: $(VENV)/installed
	@scripts/need python3-venv /usr/bin/python3 -c 'import ensurepip'
	@scripts/need debian-archive-keyring test -f /usr/share/keyrings/debian-archive-keyring.gpg
	@scripts/need python3-dev $(VENV)/bin/python -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")'

core: compilers
	$(MAKE) --silent -C core all

MODULES := $(ZIG_ENV)/bin/python python/building/modules.py

# Builds this host's extension module, which git ignores, and which is then used in place of the committed one.
module: $(ZIG_ENV)/installed $(HEADERS)/Python.h
	$(MODULES) local $(HEADERS)

# Builds the extension modules that are committed, and removes that of "make module".
modules: $(ZIG_ENV)/installed $(HEADERS)/Python.h
	$(MODULES) write $(HEADERS)

test-go: qemu compilers $(VENV)/installed
	$(TEST) $(TESTED)
	CGO_ENABLED=1 $(TEST) -race $(filter-out %/cmd/tensorduct %/examples %/bench %/demo %/tests/core,$(TESTED))

test-emulated: qemu
	GOARCH=s390x $(TEST) -exec qemu-s390x $(EMULATED)

# "make test" has time for one emulated processor, and takes the big-endian one.
test-arm64: qemu
	GOARCH=arm64 go vet $(PORTABLE)
	GOARCH=arm64 $(TEST) -exec qemu-aarch64 $(EMULATED)

test-core-builds: qemu compilers $(ZIG_ENV)/installed
	TENSORDUCT_TEST_C=tsan $(TEST) ./tests/core -skip Fuzz
	TENSORDUCT_TEST_C=s390x $(TEST) ./tests/core

# Every suite that has a C peer, with each build of the C library that "make test" leaves out.
test-core: qemu compilers $(VENV)/installed $(CLIENTS)/installed $(ZIG_ENV)/installed $(LOCAL)
	for build in plain tsan; do \
		export TENSORDUCT_TEST_C=$$build $(WITH_PACKAGE); \
		$(TEST) -p 1 ./tests/core ./tests/badpeer ./tests/ordeal ./tests/topics && $(CLIENTS)/bin/pytest -q tests/graphs/test_graphs.py || exit; \
	done
	TENSORDUCT_TEST_C=arm64 $(TEST) ./tests/core
	TENSORDUCT_TEST_C=arm64 $(TEST) ./tests/badpeer -run '/^c_'

test-modules: $(ZIG_ENV)/installed $(HEADERS)/Python.h
	$(MODULES) compare $(HEADERS)

test-python: qemu $(VENV)/installed $(LOCAL)
	$(WITH_PACKAGE) $(VENV)/bin/pytest -q python

test-oldest: qemu $(OLDEST)/installed $(LOCAL)
	$(WITH_PACKAGE) $(OLDEST)/bin/pytest -q python $(addprefix --ignore python/tests/test_,example_models.py supervisor.py \
		ensembles.py overload.py repository_files.py error_responses.py)

# It installs gigabytes, so it is no part of "make test".
test-torch: $(TORCH)/installed $(LOCAL)
	$(WITH_PACKAGE) $(TORCH)/bin/pytest -q tests/torch

test-runtimes: $(RUNTIMES)/installed $(LOCAL)
	$(WITH_PACKAGE) $(RUNTIMES)/bin/pytest -q tests/runtimes

test-notebook: $(JUPYTER)/installed $(LOCAL)
	$(WITH_PACKAGE) $(JUPYTER)/bin/pytest -q tests/notebook

# It builds the OpenTelemetry Collector, so it is no part of "make test". That program is a module of its own, and is linted here.
test-collector: $(TOOLS)/golangci-lint-$(GOLANGCI_LINT)/bin/golangci-lint $(COLLECTOR)/installed $(LOCAL)
	cd tests/collector && $(CURDIR)/$< run
	$(COLLECTOR)/bin/pytest -q tests/collector

# The image, the manifests and replicas. It needs root, and building the image takes minutes, so it is no part of "make test".
test-cluster: $(CLIENTS)/installed $(TOOLS)/kubernetes-$(KUBERNETES)/bin/kube-apiserver
	@scripts/need buildah buildah --version
	@scripts/need mmdebstrap mmdebstrap --version
	@scripts/need haproxy haproxy -v
	@scripts/need iproute2 ip -V
	@scripts/need openssl openssl version
	tests/cluster/build-image $(TOOLS)/image
	TENSORDUCT_TEST_IMAGES=$(CURDIR)/$(TOOLS)/image TENSORDUCT_TEST_KUBERNETES=$(CURDIR)/$(TOOLS)/kubernetes-$(KUBERNETES) \
		unshare --net $(CLIENTS)/bin/pytest -q tests/cluster $(ARGS)

test-clients: qemu $(CLIENTS)/installed $(LOCAL)
	$(CLIENTS)/bin/pytest -q tests/clients

test-graphs: compilers $(CLIENTS)/installed $(LOCAL)
	$(WITH_PACKAGE) $(CLIENTS)/bin/pytest -q tests/graphs

test-environments: qemu compilers pythons $(LOCAL)
	$(VENV)/bin/pytest -q tests/environments

test-released: compilers pythons $(CLIENTS)/installed $(LOCAL)
	$(WITH_PACKAGE) $(CLIENTS)/bin/pytest -q tests/released

test-install: qemu compilers $(VENV)/installed $(ZIG_ENV)/installed
	$(VENV)/bin/pytest -q tests/install

test-faults: compilers $(VENV)/installed $(LOCAL)
	$(WITH_PACKAGE) $(TEST) -p 1 ./tests/ordeal ./tests/badpeer
	tests/spec/check

lint: $(TOOLS)/golangci-lint-$(GOLANGCI_LINT)/bin/golangci-lint $(VENV)/installed lint-examples
	go mod tidy -diff
	go vet ./...
	GOARCH=s390x go vet $(PORTABLE)
	$< run
	$(VENV)/bin/clang-format --dry-run --Werror $$(git ls-files '*.[ch]' '*.[ch]pp')
	$(MAKE) --silent -j2 -C core BUILD=$(CURDIR)/$(TOOLS)/core-lint CFLAGS='-O2 -Werror' all test-programs
	$(VENV)/bin/ruff check --no-cache .
	$(VENV)/bin/ruff format --no-cache --check $$(git ls-files '*.py')
	MYPYPATH=python:python/scripts $(VENV)/bin/mypy --strict --cache-dir $(TOOLS)/mypy \
		$$(git ls-files '*.py' ':!python/tests' ':!tests' ':!examples/models' ':!examples/pipeline/models' ':!examples/generate/models' \
			':!examples/embeddings' ':!bench/runtimes') \
		$$(git ls-files 'tests/conformance/*.py' 'tests/ordeal/*.py' 'tests/badpeer/*.py')
	MYPYPATH=python $(VENV)/bin/mypy --strict --ignore-missing-imports --cache-dir $(TOOLS)/mypy-runtimes \
		bench/runtimes examples/embeddings/*.py

LIBRARY := $(CURDIR)/$(TOOLS)/library
WARNINGS := -O2 -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror

lint-examples: export PKG_CONFIG_PATH := $(LIBRARY)/lib/pkgconfig
lint-examples: compilers
	@scripts/need rustfmt cargo fmt --version
	@scripts/need rust-clippy cargo clippy --version
	scripts/install-library $(LIBRARY) CFLAGS=-O0
	$(MAKE) --silent --always-make -C examples/c BUILD=$(LIBRARY)/c CFLAGS='$(WARNINGS)'
	$(MAKE) --silent --always-make -C examples/cpp BUILD=$(LIBRARY)/cpp CXXFLAGS='$(WARNINGS)'
	cd examples/rust && cargo fmt --check && cargo clippy --quiet --locked --target-dir $(LIBRARY)/rust -- -D warnings

dist: $(VENV)/installed $(ZIG_ENV)/installed
	PYTHON=$(VENV)/bin/python scripts/dist

soak: compilers $(CLIENTS)/installed $(LOCAL)
	$(WITH_PACKAGE) go test -count=1 -v -timeout 1h ./tests/ordeal -full -kills 1000 -calls 10000000 $(ARGS)
	$(WITH_PACKAGE) $(CLIENTS)/bin/pytest -v tests/graphs --seeds 6 --graphs 300 --floods 15
	TENSORDUCT_TEST_SCALE=4 $(CLIENTS)/bin/pytest -v tests/clients/test_overload.py

fuzz: compilers $(VENV)/installed $(LOCAL)
	$(WITH_PACKAGE) scripts/fuzz $(TIME)

conformance:
	$(MAKE) -C tests/conformance

compare: $(ZIG_ENV)/installed
	env -u OPENBLAS_NUM_THREADS $(MAKE) -C bench/compare

bench-runtimes: $(RUNTIMES)/installed $(LOCAL)
	go build -o $(RUNTIMES)/bin/tensorduct ./cmd/tensorduct
	PYTHONPATH=python:bench:examples/embeddings $(RUNTIMES)/bin/python -m runtimes --command $(RUNTIMES)/bin/tensorduct $(ARGS)

# The plugins are pinned in proto/buf.gen.yaml.
generate:
	cd proto && go run github.com/bufbuild/buf/cmd/buf@$(BUF) generate
	cd internal/tritonpb && go run github.com/bufbuild/buf/cmd/buf@$(BUF) generate --template ../../proto/buf.gen.yaml

# Building it takes minutes, so conda-forge's is preferred.
$(TOOLS)/golangci-lint-%/bin/golangci-lint:
ifeq ($(shell command -v micromamba),)
	GOBIN=$(abspath $(@D)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$*
else
	micromamba create --quiet --yes --prefix $(abspath $(@D)/..) --channel conda-forge golangci-lint=$*
endif

$(TOOLS)/kubernetes-%/bin/kube-apiserver:
	micromamba create --quiet --yes --override-channels --channel conda-forge --prefix $(abspath $(@D)/..) \
		kubernetes-server=$* kubernetes-client=$* etcd=3.4.16 prometheus=2.34.0

$(HEADERS)/Python.h:
	@command -v micromamba >/dev/null || { echo "install micromamba, which fetches CPython's headers" >&2; exit 1; }
	rm -rf $(@D) $(@D).whole
	micromamba create --quiet --yes --override-channels --channel conda-forge --platform linux-64 --no-deps --no-pyc \
		--prefix $(abspath $(@D)).whole python=$(subst -,=,$(CPYTHON))
	mv $(@D).whole/include/python3.10 $(@D)
	rm -rf $(@D).whole

python/tensorduct/_core.abi3.so: $(wildcard core/include/*.h core/src/*.[ch] python/native/*.[ch])
	$(MAKE) module

$(TOOLS)/%/installed: scripts/%.txt
	@scripts/need python3-venv python3 -c 'import ensurepip'
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-compile -r $<
	touch $@
