GOLANGCI_LINT := v2.15.0
BUF           := v1.75.0

TOOLS := .cache
VENV  := $(TOOLS)/requirements
OLDEST := $(TOOLS)/requirements-oldest

# Tests that start other programs would be cached without regard to them.
TEST := go test -count=1 -timeout 10m
# These only drive the native command, so emulating them would add nothing.
EMULATED = $(shell go list ./... | grep -v -e /cmd/ -e /examples -e /internal/bench -e /internal/demo -e /internal/e2e)

.PHONY: test lint generate

test: $(VENV)/installed $(OLDEST)/installed
	@scripts/need qemu-user sh -c 'qemu-s390x -version && qemu-aarch64 -version'
	@scripts/need build-essential cc --version
	$(TEST) ./...
	$(TEST) -race ./...
	CGO_ENABLED=0 GOARCH=s390x $(TEST) -exec qemu-s390x $(EMULATED)
	CGO_ENABLED=0 GOARCH=arm64 $(TEST) -exec qemu-aarch64 $(EMULATED)
	PYTHONPATH=$(CURDIR)/python $(VENV)/bin/pytest -q python
	$(OLDEST)/bin/pip install --quiet --disable-pip-version-check --no-deps --force-reinstall ./python
	$(OLDEST)/bin/pytest -q python --ignore python/tests/test_example_models.py

lint: $(TOOLS)/$(GOLANGCI_LINT)/golangci-lint $(VENV)/installed
	go mod tidy -diff
	go vet ./...
	GOARCH=s390x go vet ./tensor ./shm ./internal/link
	GOARCH=arm64 go vet ./tensor ./shm ./internal/link
	$< run
	$(VENV)/bin/ruff check --no-cache .
	$(VENV)/bin/ruff format --no-cache --check $$(git ls-files '*.py')
	MYPYPATH=python:python/scripts $(VENV)/bin/mypy --strict --cache-dir $(TOOLS)/mypy $$(git ls-files '*.py' ':!python/tests' ':!examples/models')

# The plugins are pinned in proto/buf.gen.yaml.
generate:
	cd proto && go run github.com/bufbuild/buf/cmd/buf@$(BUF) generate
	cd proto && go run github.com/bufbuild/buf/cmd/buf@$(BUF) build --exclude-source-info --as-file-descriptor-set -o ../python/tensorduct/control.binpb
	cd internal/tritonpb && go run github.com/bufbuild/buf/cmd/buf@$(BUF) generate --template ../../proto/buf.gen.yaml

$(TOOLS)/%/golangci-lint:
	GOBIN=$(abspath $(@D)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$*

$(TOOLS)/%/installed: scripts/%.txt
	@scripts/need python3-venv python3 -c 'import ensurepip'
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@
