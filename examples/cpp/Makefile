# Builds the examples into $(BUILD). pkg-config must find tensorduct: see docs/c.md.
BUILD    ?= build
CXXFLAGS ?= -O2 -Wall -Wextra

.PHONY: all
all: $(BUILD)/backend $(BUILD)/stub

# The programs load the shared library, from where it is now.
$(BUILD)/%: %.cpp owned.hpp
	@mkdir -p $(@D)
	$(CXX) -std=c++20 $(CXXFLAGS) -o $@ $< $$(pkg-config --cflags --libs tensorduct) \
		-Wl,-rpath,$$(pkg-config --variable=libdir tensorduct)
