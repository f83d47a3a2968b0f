# Builds the examples into $(BUILD). pkg-config must find tensorduct: see docs/c.md.
BUILD  ?= build
CFLAGS ?= -O2 -Wall -Wextra

.PHONY: all
all: $(BUILD)/backend $(BUILD)/stub

# The programs have the static library in them.
$(BUILD)/%: %.c
	@mkdir -p $(@D)
	$(CC) -std=c11 $(CFLAGS) -o $@ $< $$(pkg-config --cflags tensorduct) \
		$$(pkg-config --variable=libdir tensorduct)/libtensorduct.a -pthread
