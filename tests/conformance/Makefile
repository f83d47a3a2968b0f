# Run as "make -C tests/conformance [TARGET] [ARGS=...]". docs/conformance.md describes the targets.
CACHE := $(abspath ../../.cache/conformance)
RUN   := cd ../.. && PYTHONPATH=$(abspath ../../tests):$(abspath ../../bench) $(CACHE)/venv/bin/python -m conformance

.PHONY: all compare big-endian speed $(CACHE)/tensorduct $(CACHE)/canned
.NOTPARALLEL:

all: compare big-endian

compare speed: $(CACHE)/venv/installed $(CACHE)/tensorduct
	$(CACHE)/venv/bin/pip install --quiet --disable-pip-version-check --no-deps --force-reinstall ../../python
	$(RUN).$@ $(ARGS)

speed: $(CACHE)/canned

big-endian: $(CACHE)/venv/installed $(CACHE)/tensorduct $(CACHE)/s390x/python
	$(RUN).big_endian

$(CACHE)/tensorduct:
	go build -o $@ ../../cmd/tensorduct

$(CACHE)/canned:
	go build -o $@ ./canned

$(CACHE)/venv/installed: requirements.txt
	@../../scripts/need python3-venv python3 -c 'import ensurepip'
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@

$(CACHE)/s390x/python: ../../scripts/foreign-python
	@../../scripts/need qemu-user qemu-s390x -version
	@../../scripts/need debian-archive-keyring test -f /usr/share/keyrings/debian-archive-keyring.gpg
	rm -rf $(@D)
	$< s390x $(@D)
