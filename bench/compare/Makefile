# Run as "make compare [PYTHON=EXE] [ARGS=...]". docs/comparison.md gives the method.
PYTHON  ?= python3
CACHE   := $(abspath ../../.cache)
# One environment for each interpreter.
VENV    := $(CACHE)/compare/venv-$(firstword $(shell $(PYTHON) -c 'import sys; print(sys.base_prefix, sys.version)' | cksum))
COMMAND := $(CACHE)/conformance/tensorduct

.PHONY: compare install $(COMMAND)

compare: install
	@cd ../.. && PYTHONPATH=$(abspath ../../tests):$(abspath ../../bench) $(VENV)/bin/python -m compare $(ARGS)

install: $(VENV)/installed $(COMMAND)
	@$(VENV)/bin/pip install --quiet --disable-pip-version-check --no-deps --force-reinstall ../../python
	@$(MAKE) --silent -C ../../core BUILD=$(CACHE)/compare/core CC="$(ZIG) cc -target $$(uname -m)-linux-gnu.2.28" AR="$(ZIG) ar" CFLAGS='-O3 -g0' benchmark
	@command -v cargo >/dev/null || { echo "iceoryx2 needs Rust and cargo" >&2; exit 1; }
	@cd iceoryx2-rust && RUSTFLAGS="-C target-cpu=native" cargo build --release --locked --target-dir $(CACHE)/compare/target

# As releases are built, like the C library above.
$(COMMAND):
	@CGO_ENABLED=0 go build -trimpath -o $@ ../../cmd/tensorduct

$(VENV)/installed: requirements.txt
	@../../scripts/need python3-venv $(PYTHON) -c 'import ensurepip'
	@$(PYTHON) -m venv $(@D)
	@$(@D)/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@
