// What every file uses: failures, allocation, clocks, little-endian integers, lists and byte strings.
// Names that are not public start with tdi_.

#ifndef TDI_BASE_H
#define TDI_BASE_H

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tensorduct.h"

#define TDI_PRINTF(text, first) __attribute__((format(printf, text, first)))
#define TDI_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TDI_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TDI_MAX(a, b) ((a) > (b) ? (a) : (b))
// Returns the struct of a type that has this member.
#define TDI_OWNER(pointer, type, member) ((type *)(void *)((char *)(pointer) - offsetof(type, member)))

#define TDI_MICROSECOND INT64_C(1000)
#define TDI_MILLISECOND INT64_C(1000000)
#define TDI_SECOND INT64_C(1000000000)

// Failures.

enum { TDI_MAX_ERROR_BYTES = 16 << 10 }; // of the text in a reply

// Sets td_last_error, which may be among the arguments, and returns code.
td_status tdi_fail(td_status code, const char *format, ...) TDI_PRINTF(2, 3) __attribute__((cold));
// The same for a system call that has just failed.
td_status tdi_fail_errno(td_status code, const char *action) __attribute__((cold));
// The failure that ends a link whose peer has broken the protocol.
#define TDI_VIOLATION(...) tdi_fail(TD_INTERNAL, "protocol violation: " __VA_ARGS__)
// Returns the failure that a peer's status code stands for.
td_status tdi_status_of(uint64_t code);

// A failure that is kept for later. All zeros is none.
typedef struct tdi_failure {
	td_status code;
	char *text;
} tdi_failure;

// Replaces a failure, whose text may be among the arguments. It leaves td_last_error as it is.
void tdi_failure_set(tdi_failure *failure, td_status code, const char *format, ...) TDI_PRINTF(3, 4);
td_status tdi_failure_raise(const tdi_failure *failure);
void tdi_failure_clear(tdi_failure *failure);

// Allocation of the library's own structures, which aborts if it fails.

void *tdi_alloc(size_t size_bytes) __attribute__((returns_nonnull));
void *tdi_duplicate(const void *source, size_t size_bytes) __attribute__((returns_nonnull));
char *tdi_duplicate_string(const char *string) __attribute__((returns_nonnull));
void *tdi_grow(void *array, size_t *capacity, size_t needed, size_t element_bytes) __attribute__((returns_nonnull));

// Makes an array large enough for `needed` elements.
#define TDI_RESERVE(array, capacity, needed)                                                                           \
	do {                                                                                                               \
		if ((needed) > (capacity)) {                                                                                   \
			(array) = tdi_grow((array), &(capacity), (needed), sizeof *(array));                                       \
		}                                                                                                              \
	} while (0)

// Keeps a few freed structures of one size for the next call, which is quicker than malloc. It needs the lock.
typedef struct tdi_stock {
	void *items[16];
	size_t count;
} tdi_stock;

// A sanitizer must see each structure go.
#ifdef __SANITIZE_ADDRESS__
enum { TDI_REUSES_MEMORY = false };
#else
enum { TDI_REUSES_MEMORY = true };
#endif

static inline void *tdi_stock_take(tdi_stock *stock, size_t size_bytes) {
	return stock->count > 0 ? stock->items[--stock->count] : tdi_alloc(size_bytes);
}

static inline void tdi_stock_return(tdi_stock *stock, void *item) {
	if (TDI_REUSES_MEMORY && stock->count < TDI_COUNT(stock->items)) {
		stock->items[stock->count++] = item;
	} else {
		free(item);
	}
}

// Is memset to zero. Inlined, that becomes a string instruction that takes several times as long to start.
void tdi_clear(void *memory, size_t size_bytes) __attribute__((noinline));

// Is memcpy, but takes NULL with a size of 0.
static inline void tdi_copy(void *target, const void *source, size_t size_bytes) {
	if (size_bytes > 0) {
		memcpy(target, source, size_bytes);
	}
}

static inline size_t tdi_round_up(size_t size, size_t power_of_two) {
	return (size + power_of_two - 1) & ~(power_of_two - 1);
}

size_t tdi_page_bytes(void);

// Clocks, in nanoseconds. Times are on the monotonic clock unless they say "unix".

int64_t tdi_now(void);
int64_t tdi_unix_now(void);
// Converts a time, and seldom reads a clock for that. It needs the lock.
int64_t tdi_unix_time_of(int64_t time);

// Adds a span that is not negative, and may be TD_FOREVER.
static inline int64_t tdi_after(int64_t time, int64_t span) {
	return span > TD_FOREVER - time ? TD_FOREVER : time + span;
}

// Returns when a timeout ends, which is 0 for one that allows no wait. The usual two cost no reading of the clock.
static inline int64_t tdi_until(int64_t timeout_ns) {
	if (timeout_ns <= 0) {
		return 0;
	}
	return timeout_ns == TD_FOREVER ? TD_FOREVER : tdi_after(tdi_now(), timeout_ns);
}

// Returns a random id that is not zero.
uint64_t tdi_random_id(void);

// Little-endian integers, at any alignment.

#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#define TDI_HOST_ORDER TD_BIG_ENDIAN
#define TDI_LITTLE(bits, value) __builtin_bswap##bits(value)
#else
#define TDI_HOST_ORDER TD_LITTLE_ENDIAN
#define TDI_LITTLE(bits, value) (value)
#endif

#define TDI_DEFINE_ACCESS(bits)                                                                                        \
	static inline uint##bits##_t tdi_get##bits(const uint8_t *at) {                                                    \
		uint##bits##_t value;                                                                                          \
		memcpy(&value, at, sizeof value);                                                                              \
		return TDI_LITTLE(bits, value);                                                                                \
	}                                                                                                                  \
	static inline void tdi_put##bits(uint8_t *at, uint##bits##_t value) {                                              \
		value = TDI_LITTLE(bits, value);                                                                               \
		memcpy(at, &value, sizeof value);                                                                              \
	}

TDI_DEFINE_ACCESS(16)
TDI_DEFINE_ACCESS(32)
TDI_DEFINE_ACCESS(64)

// A word is 8 aligned little-endian bytes of shared memory, with one writing process.
typedef _Atomic uint64_t tdi_word;

// These two are sequentially consistent.
static inline uint64_t tdi_load(const tdi_word *word) { return TDI_LITTLE(64, atomic_load(word)); }
static inline void tdi_store(tdi_word *word, uint64_t value) { atomic_store(word, TDI_LITTLE(64, value)); }

// Adds to a counter, with no barrier.
static inline void tdi_count(tdi_word *word, int64_t delta) {
	uint64_t sum = TDI_LITTLE(64, atomic_load_explicit(word, memory_order_relaxed)) + (uint64_t)delta;
	atomic_store_explicit(word, TDI_LITTLE(64, sum), memory_order_relaxed);
}

// Stores a word unless it has the value, which spares its readers a cache miss. Earlier stores come first.
static inline void tdi_update(tdi_word *word, uint64_t value) {
	if (tdi_load(word) != value) {
		atomic_store_explicit(word, TDI_LITTLE(64, value), memory_order_release);
	}
}

// Lists. A list is a ring through its head. A member's node is all zeros while it is in no list.

typedef struct tdi_list {
	struct tdi_list *previous, *next;
} tdi_list;

#define TDI_EMPTY_LIST(head) {&(head), &(head)}

// Visits each node. The body may remove that node, but no other.
#define TDI_EACH(node, head)                                                                                           \
	for (tdi_list *node = (head)->next, *node##_next = node->next; node != (head);                                     \
	     node = node##_next, node##_next = node->next)

static inline void tdi_list_init(tdi_list *head) { *head = (tdi_list){head, head}; }
static inline bool tdi_list_empty(const tdi_list *head) { return head->next == head; }
static inline bool tdi_listed(const tdi_list *node) { return node->next != NULL; }

// Puts a node before another. Before the head is at the list's end.
static inline void tdi_list_insert(tdi_list *before, tdi_list *node) {
	*node = (tdi_list){before->previous, before};
	before->previous->next = node;
	before->previous = node;
}

static inline void tdi_list_append(tdi_list *head, tdi_list *node) { tdi_list_insert(head, node); }

// Does nothing to a node that is in no list.
static inline void tdi_list_remove(tdi_list *node) {
	if (tdi_listed(node)) {
		node->previous->next = node->next;
		node->next->previous = node->previous;
		*node = (tdi_list){0};
	}
}

// Bytes that grow. All zeros is empty.

typedef struct tdi_bytes {
	uint8_t *data;
	size_t size, capacity;
} tdi_bytes;

// Returns the new bytes, which are not initialized.
uint8_t *tdi_bytes_extend(tdi_bytes *bytes, size_t size);
void tdi_bytes_append(tdi_bytes *bytes, const void *data, size_t size);
void tdi_bytes_drop_front(tdi_bytes *bytes, size_t size);
void tdi_bytes_free(tdi_bytes *bytes);

// Text.

// A short text for a failure's message. A function can return one, so that it serves as an argument.
typedef struct tdi_phrase {
	char text[1600];
} tdi_phrase;

// Appends as much as fits.
void tdi_phrase_add(tdi_phrase *phrase, const char *format, ...) TDI_PRINTF(2, 3);

// Returns the length of the longest start of some bytes that is UTF-8.
size_t tdi_utf8_prefix(const void *data, size_t size);
static inline bool tdi_is_utf8(const void *data, size_t size) { return tdi_utf8_prefix(data, size) == size; }
// Appends a string, with U+FFFD in place of each byte that is not UTF-8.
void tdi_bytes_append_utf8(tdi_bytes *bytes, const char *string, size_t size);

#endif
