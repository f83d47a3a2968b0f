// What the test programs share. The Go and Python tests under ../../tests run them.

#ifndef CHECK_H
#define CHECK_H

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorduct.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MILLISECOND INT64_C(1000000)

enum { SMALL = 64, LARGE = 1 << 20 }; // rides in the ring; is lent

static inline void check_at(bool holds, const char *what, const char *file, int line) {
	if (!holds) {
		fprintf(stderr, "%s:%d: %s is false; the last error is \"%s\"\n", file, line, what, td_last_error());
		exit(1);
	}
}

#define CHECK(condition) check_at((condition), #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == TD_OK)
#define FAILS(call, code, fragment) CHECK((call) == (code) && strstr(td_last_error(), (fragment)) != NULL)

// Returns 0 for a parameter that is not there.
static inline int64_t number_param(const td_message *message, const char *key) {
	td_param param;
	return td_message_find_param(message, key, &param) ? param.value.integer : 0;
}

static inline void set_number(td_message *message, const char *key, int64_t number) {
	OK(td_message_set_param(message, &(td_param){td_text_of(key), TD_PARAM_INT, {.integer = number}}));
}

// Adds a vector of one value.
static inline td_status add_filled(td_message *message, const char *name, int64_t size, int value) {
	td_tensor tensor = {.name = name, .datatype = TD_UINT8, .rank = 1, .shape = &size};
	td_status status = td_message_alloc(message, &tensor, TD_FOREVER);
	if (status == TD_OK) {
		memset(tensor.data, value, tensor.size_bytes);
	}
	return status;
}

static inline bool is_filled(const td_tensor *tensor, size_t size, int value) {
	const uint8_t *data = tensor == NULL ? NULL : tensor->data;
	return data != NULL && tensor->size_bytes == size &&
	       (size == 0 || (data[0] == (uint8_t)value && memcmp(data, data + 1, size - 1) == 0));
}

// Returns zeroed memory.
static inline void *allocate(size_t size) {
	void *memory = calloc(1, size + 1);
	CHECK(memory != NULL);
	return memory;
}

static inline void start_thread(void *(*run)(void *), void *argument) {
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, run, argument) == 0 && pthread_detach(thread) == 0);
}

// Extends the CRC-32 of some bytes, as zlib defines it.
static inline uint32_t checksum(uint32_t sum, const void *data, size_t size) {
	uint32_t steps[16];
	for (uint32_t i = 0; i < COUNT(steps); i++) {
		steps[i] = i;
		for (int bit = 0; bit < 4; bit++) {
			steps[i] = steps[i] >> 1 ^ (steps[i] & 1 ? 0xEDB88320 : 0);
		}
	}
	sum = ~sum;
	for (size_t i = 0; i < size; i++) {
		sum ^= ((const uint8_t *)data)[i];
		sum = sum >> 4 ^ steps[sum & 15];
		sum = sum >> 4 ^ steps[sum & 15];
	}
	return ~sum;
}

#endif
