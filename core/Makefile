# Builds libtensorduct.a and libtensorduct.so into $(BUILD). It needs only a C11 compiler.
BUILD  ?= ../.cache/core
CFLAGS ?= -O3 -g

ABI      := $(shell sed -n 's/^\#define TD_ABI_VERSION //p' include/tensorduct.h)
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes -Wvla
REQUIRED := -std=c11 -D_GNU_SOURCE -pthread -fPIC -fvisibility=hidden -fno-semantic-interposition -fno-plt -Iinclude
SOURCES  := $(sort $(wildcard src/*.c))

.PHONY: all
all: $(BUILD)/libtensorduct.a $(BUILD)/libtensorduct.so

# The sources are compiled as one unit, since inlining across them saves a sixth of a small call's time. So no two
# files may give one name to different things.
$(BUILD)/tensorduct.o: $(wildcard src/*) include/tensorduct.h
	@mkdir -p $(@D)
	printf '#include "%s"\n' $(notdir $(SOURCES)) >$(@:.o=.c)
	$(CC) $(REQUIRED) -iquote src $(WARNINGS) $(CFLAGS) -c -o $@ $(@:.o=.c)

$(BUILD)/libtensorduct.a: $(BUILD)/tensorduct.o
	rm -f $@
	$(AR) rcs $@ $^

# It is never unloaded, since its thread and its handlers for fork and SIGBUS outlast their last user.
$(BUILD)/libtensorduct.so: $(BUILD)/tensorduct.o
	$(CC) -shared -pthread $(CFLAGS) $(LDFLAGS) -Wl,-z,nodelete -Wl,-soname,libtensorduct.so.$(ABI) -o $@.$(ABI) $^
	ln -sf libtensorduct.so.$(ABI) $@

# The programs that the tests under ../tests run. Each is a file or a folder in tests/. Some need cJSON.
PROGRAMS := $(filter-out build common,$(basename $(notdir $(wildcard tests/*))))

.PHONY: test-programs
test-programs: $(PROGRAMS:%=$(BUILD)/test-%)

$(addprefix $(BUILD)/test-,ordeal graphs queue_caller): LDLIBS := -lcjson

.SECONDEXPANSION:
$(BUILD)/test-%: $$(wildcard tests/$$*.c tests/$$*/* tests/common/*) $(BUILD)/libtensorduct.a
	$(CC) $(REQUIRED) -iquote src -iquote tests/common $(WARNINGS) $(CFLAGS) $(LDFLAGS) -o $@ $(filter-out %.h,$^) $(LDLIBS)

# The program that "make compare" runs.
.PHONY: benchmark
benchmark: $(BUILD)/tensorduct-c

$(BUILD)/tensorduct-c: ../bench/compare/tensorduct-c/main.c $(BUILD)/libtensorduct.a
	$(CC) $(REQUIRED) $(WARNINGS) $(CFLAGS) $(LDFLAGS) -o $@ $^
