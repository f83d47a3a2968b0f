#include "base.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

// The longest text of a reply, with room for what is said about it.
enum { MESSAGE_BYTES = TDI_MAX_ERROR_BYTES + 1024 };

static _Thread_local char last_error[MESSAGE_BYTES];

const char *td_last_error(void) { return last_error; }

td_status tdi_fail(td_status code, const char *format, ...) {
	char text[MESSAGE_BYTES];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(text, sizeof text, format, arguments);
	va_end(arguments);
	memcpy(last_error, text, strlen(text) + 1);
	return code;
}

td_status tdi_fail_errno(td_status code, const char *action) {
	return tdi_fail(code, "%s: %s", action, strerror(errno));
}

td_status tdi_status_of(uint64_t code) { return code > TD_UNAUTHENTICATED ? TD_UNKNOWN : (td_status)code; }

void tdi_failure_set(tdi_failure *failure, td_status code, const char *format, ...) {
	char text[MESSAGE_BYTES];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(text, sizeof text, format, arguments);
	va_end(arguments);
	free(failure->text);
	*failure = (tdi_failure){code, tdi_duplicate_string(text)};
}

td_status tdi_failure_raise(const tdi_failure *failure) { return tdi_fail(failure->code, "%s", failure->text); }

void tdi_failure_clear(tdi_failure *failure) {
	if (failure->text != NULL) {
		free(failure->text);
		*failure = (tdi_failure){0};
	}
}

static void *or_abort(void *memory) {
	if (memory == NULL) {
		fputs("tensorduct: out of memory\n", stderr);
		abort();
	}
	return memory;
}

void *tdi_alloc(size_t size_bytes) { return or_abort(malloc(TDI_MAX(size_bytes, 1))); }

void tdi_clear(void *memory, size_t size_bytes) { memset(memory, 0, size_bytes); }

void *tdi_duplicate(const void *source, size_t size_bytes) {
	void *copy = tdi_alloc(size_bytes);
	tdi_copy(copy, source, size_bytes);
	return copy;
}

char *tdi_duplicate_string(const char *string) { return tdi_duplicate(string, strlen(string) + 1); }

void *tdi_grow(void *array, size_t *capacity, size_t needed, size_t element_bytes) {
	*capacity = TDI_MAX(needed, 2 * *capacity);
	return or_abort(realloc(array, *capacity * element_bytes));
}

size_t tdi_page_bytes(void) { return (size_t)getpagesize(); }

static int64_t read_clock(clockid_t clock) {
	struct timespec time;
	clock_gettime(clock, &time);
	return time.tv_sec * TDI_SECOND + time.tv_nsec;
}

int64_t tdi_now(void) { return read_clock(CLOCK_MONOTONIC); }

int64_t tdi_unix_now(void) { return read_clock(CLOCK_REALTIME); }

int64_t tdi_unix_time_of(int64_t time) {
	static int64_t offset, stale_from;
	if (time >= stale_from) {
		int64_t before = tdi_now();
		int64_t unix_time = tdi_unix_now();
		int64_t after = tdi_now();
		offset = unix_time - after;
		stale_from = after - before < 10 * TDI_MICROSECOND ? after + TDI_SECOND : 0; // or else the thread was held up
	}
	return time + offset;
}

uint64_t tdi_random_id(void) {
	uint64_t id;
	if (getrandom(&id, sizeof id, GRND_NONBLOCK) != (ssize_t)sizeof id) {
		// Early in a boot, or in a sandbox. An id has only to differ from the others on this host.
		id = (uint64_t)tdi_unix_now() << 1 ^ (uint64_t)getpid() << 42;
	}
	return id | 1;
}

uint8_t *tdi_bytes_extend(tdi_bytes *bytes, size_t size) {
	TDI_RESERVE(bytes->data, bytes->capacity, bytes->size + size + 1); // so that data is never NULL
	bytes->size += size;
	return bytes->data + bytes->size - size;
}

void tdi_bytes_append(tdi_bytes *bytes, const void *data, size_t size) {
	tdi_copy(tdi_bytes_extend(bytes, size), data, size);
}

void tdi_bytes_drop_front(tdi_bytes *bytes, size_t size) {
	if (size > 0) {
		bytes->size -= size;
		memmove(bytes->data, bytes->data + size, bytes->size);
	}
}

void tdi_bytes_free(tdi_bytes *bytes) {
	free(bytes->data);
	*bytes = (tdi_bytes){0};
}

void tdi_phrase_add(tdi_phrase *phrase, const char *format, ...) {
	size_t used = strlen(phrase->text);
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(phrase->text + used, sizeof phrase->text - used, format, arguments);
	va_end(arguments);
}

// Returns the length of the character at the start of some bytes, or 0 if there is none.
static size_t character_bytes(const uint8_t *at, size_t left) {
	if (at[0] < 0x80) {
		return 1;
	}
	size_t length = at[0] >= 0xF0 ? 4 : at[0] >= 0xE0 ? 3 : 2;
	if (at[0] < 0xC0 || at[0] > 0xF4 || length > left) {
		return 0;
	}
	uint32_t point = at[0] & (0x7Fu >> length);
	for (size_t i = 1; i < length; i++) {
		if ((at[i] & 0xC0) != 0x80) {
			return 0;
		}
		point = point << 6 | (at[i] & 0x3Fu);
	}
	static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
	bool surrogate = point >= 0xD800 && point <= 0xDFFF;
	return point < least[length] || point > 0x10FFFF || surrogate ? 0 : length;
}

size_t tdi_utf8_prefix(const void *data, size_t size) {
	size_t valid = 0;
	while (valid < size) {
		size_t length = character_bytes((const uint8_t *)data + valid, size - valid);
		if (length == 0) {
			break;
		}
		valid += length;
	}
	return valid;
}

void tdi_bytes_append_utf8(tdi_bytes *bytes, const char *string, size_t size) {
	for (;;) {
		size_t valid = tdi_utf8_prefix(string, size);
		tdi_bytes_append(bytes, string, valid);
		if (valid == size) {
			return;
		}
		tdi_bytes_append(bytes, "\xEF\xBF\xBD", 3);
		string += valid + 1;
		size -= valid + 1;
	}
}

td_text td_text_of(const char *string) { return (td_text){string, strlen(string)}; }
