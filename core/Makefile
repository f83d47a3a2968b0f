# Builds libtensorduct.a and libtensorduct.so into $(BUILD). It needs only a C11 compiler.
BUILD  ?= ../.cache/core
CFLAGS ?= -O2 -g

ABI      := $(shell sed -n 's/^\#define TD_ABI_VERSION //p' include/tensorduct.h)
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes -Wvla
REQUIRED := -std=c11 -D_GNU_SOURCE -pthread -fPIC -fvisibility=hidden -Iinclude
OBJECTS  := $(patsubst src/%.c,$(BUILD)/%.o,$(wildcard src/*.c))

.PHONY: all
all: $(BUILD)/libtensorduct.a $(BUILD)/libtensorduct.so

$(BUILD)/%.o: src/%.c $(wildcard src/*.h) include/tensorduct.h
	@mkdir -p $(@D)
	$(CC) $(REQUIRED) $(WARNINGS) $(CFLAGS) -c -o $@ $<

$(BUILD)/libtensorduct.a: $(OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

# It is never unloaded, since its thread and its handlers for fork and SIGBUS outlast their last user.
$(BUILD)/libtensorduct.so: $(OBJECTS)
	$(CC) -shared -pthread $(CFLAGS) $(LDFLAGS) -Wl,-z,nodelete -Wl,-soname,libtensorduct.so.$(ABI) -o $@.$(ABI) $^
	ln -sf libtensorduct.so.$(ABI) $@

# The programs that the tests under ../tests run. Each is a file or a folder in tests/. Two of them need cJSON.
PROGRAMS := $(filter-out build common,$(basename $(notdir $(wildcard tests/*))))

.PHONY: test-programs
test-programs: $(PROGRAMS:%=$(BUILD)/test-%)

$(BUILD)/test-ordeal $(BUILD)/test-graphs: LDLIBS := -lcjson

.SECONDEXPANSION:
$(BUILD)/test-%: $$(wildcard tests/$$*.c tests/$$*/* tests/common/*) $(BUILD)/libtensorduct.a
	$(CC) $(REQUIRED) -iquote src -iquote tests/common $(WARNINGS) $(CFLAGS) $(LDFLAGS) -o $@ $(filter-out %.h,$^) $(LDLIBS)

# The program that "make compare" runs.
.PHONY: benchmark
benchmark: $(BUILD)/tensorduct-c

$(BUILD)/tensorduct-c: ../bench/compare/tensorduct-c/main.c $(BUILD)/libtensorduct.a
	$(CC) $(REQUIRED) $(WARNINGS) $(CFLAGS) $(LDFLAGS) -o $@ $^
