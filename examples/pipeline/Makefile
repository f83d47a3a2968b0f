ROOT    := $(abspath ../..)
VENV    := $(ROOT)/.cache/pipeline
PYTHON  := $(VENV)/bin/python
COMMAND := $(VENV)/bin/tensorduct

.PHONY: check serve classify command

check: command
	$(PYTHON) check.py --command $(COMMAND) $(IMAGES)

serve: command
	$(COMMAND) serve --model-repository models --python $(PYTHON) $(FLAGS)

classify: $(VENV)/installed
	@$(PYTHON) client.py $(IMAGES)

command: $(VENV)/installed
	go build -C $(ROOT) -o $(COMMAND) ./cmd/tensorduct

$(VENV)/installed: requirements.txt
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --disable-pip-version-check -r $< --editable $(ROOT)/python
	touch $@
