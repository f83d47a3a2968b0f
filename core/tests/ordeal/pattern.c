#include "ordeal.h"

enum { MARK_WORDS = (1 << 30) / 4, MARGIN_WORDS = 1024, MOST_HELD = 64 };

pattern answer_to(pattern x, int64_t k) { return (pattern){~x.first + (uint64_t)k, -x.step, x.words, x.sparse}; }

// Returns the first word from `at` on that counts.
static int64_t next_word(pattern of, int64_t at) {
	if (!of.sparse || at % MARK_WORDS < MARGIN_WORDS) {
		return at;
	}
	int64_t mark = at - at % MARK_WORDS + MARK_WORDS;
	int64_t start = (mark < of.words ? mark : of.words) - MARGIN_WORDS;
	return at > start ? at : start;
}

void fill(pattern wanted, uint64_t *data, bool pause) {
	for (int64_t i = 0; i < wanted.words; i = next_word(wanted, i + 1)) {
		if (pause && i == wanted.words / 2) {
			pause_if(true);
		}
		data[i] = wanted.first + (uint64_t)i * wanted.step;
	}
}

void check_pattern(pattern wanted, const td_tensor *tensor) {
	const uint64_t *data = tensor->data;
	CHECK(tensor->size_bytes == (size_t)wanted.words * sizeof *data);
	for (int64_t i = 0; i < wanted.words; i = next_word(wanted, i + 1)) {
		CHECK(data[i] == wanted.first + (uint64_t)i * wanted.step);
	}
}

typedef struct held_tensor {
	pattern wanted;
	td_tensor tensor;
} held_tensor;

static pthread_mutex_t holding = PTHREAD_MUTEX_INITIALIZER;
static held_tensor held[MOST_HELD];
static size_t held_ever, released_ever;

static void release_older(size_t leave) {
	for (; held_ever - released_ever > leave; released_ever++) {
		held_tensor *oldest = &held[released_ever % MOST_HELD];
		check_pattern(oldest->wanted, &oldest->tensor);
		td_view_free(oldest->tensor.view);
	}
}

void hold(pattern wanted, td_message *message, size_t index) {
	td_tensor tensor;
	OK(td_message_take(message, index, TD_READ, &tensor));
	pthread_mutex_lock(&holding);
	release_older(MOST_HELD - 1);
	held[held_ever++ % MOST_HELD] = (held_tensor){wanted, tensor};
	pthread_mutex_unlock(&holding);
}

void release(size_t leave) {
	pthread_mutex_lock(&holding);
	release_older(leave);
	pthread_mutex_unlock(&holding);
}
