#include <stdatomic.h>

#include "ordeal.h"

enum { MAX_WORKERS = 64 };

typedef struct worker {
	pthread_t thread;
	const char *model;
	unsigned seed;
	_Atomic int64_t began; // its call in flight, or 0
} worker;

static worker workers[MAX_WORKERS];
static atomic_bool halted;
static atomic_long right, expired, cancelled, lost;

static int below(worker *self, int limit) { return rand_r(&self->seed) % limit; }

// Mostly near the inline limit, and at most 4 MiB.
static int64_t random_words(worker *self) {
	int draw = below(self, 4000);
	if (draw >= 400) {
		return 1 + below(self, 96);
	}
	return (1 + below(self, 16)) * (draw == 0 ? 32767 : draw < 40 ? 1023 : 128);
}

static bool is_lost_sequence(const order *call) {
	return (call->sequence != 0 && strstr(td_last_error(), "was lost") != NULL) ||
	       (call->step > 1 && strstr(td_last_error(), "or expired") != NULL);
}

// Completes a call at random, makes it, and reports whether it succeeded. It exits on a failure that nothing explains.
static bool strike(worker *self, order call) {
	call.model = self->model;
	call.words = random_words(self);
	call.pause = "";
	call.count = 1 + below(self, 1 + below(self, 24));
	call.want[0] = below(self, 2) == 0 ? "y" : "same";
	call.want_count = below(self, 3) > 0;
	call.hold = below(self, 50) == 0;
	call.keep = below(self, 50) == 0;
	int64_t delay = INT64_C(1000) << below(self, 12); // about as long as a call
	int race = below(self, 40);
	call.timeout_ns = race == 0 ? delay : 0;
	call.cancel_after_ns = race == 1 || race == 2 ? delay : 0;
	td_status status = call_once(&call);
	if (status == TD_OK) {
		right++;
	} else if (status == TD_DEADLINE_EXCEEDED && call.timeout_ns != 0) {
		expired++;
	} else if (status == TD_CANCELLED && call.cancel_after_ns != 0) {
		cancelled++;
	} else {
		CHECK(is_lost_sequence(&call) || (status == TD_UNAVAILABLE && strstr(td_last_error(), "(pid ") != NULL));
		lost++;
	}
	return status == TD_OK;
}

// Leaves its sequence to expire if a call fails.
static void run_sequence(worker *self) {
	order call = {.sequence = (int64_t)below(self, RAND_MAX) << 31 | (1 + below(self, RAND_MAX))};
	int steps = 1 + below(self, 8);
	do {
		call.step++;
		call.last = call.step == steps;
	} while (strike(self, call) && !call.last);
}

static void *work(void *argument) {
	worker *self = argument;
	while (!halted) {
		self->began = now();
		if (strcmp(self->model, "sequence") == 0) {
			run_sequence(self);
		} else {
			strike(self, (order){.priority = below(self, 4)});
		}
	}
	self->began = 0;
	return NULL;
}

td_status hammer(const cJSON *command) {
	size_t count = 0;
	EACH_ITEM (model, command, "Models") {
		CHECK(count < MAX_WORKERS);
		OK(open_model(model->valuestring, 0));
		worker *next = &workers[count++];
		next->model = model->valuestring;
		next->seed = (unsigned)(real_field(command, "Seed") / 0x1p33) + (unsigned)count;
		CHECK(pthread_create(&next->thread, NULL, work, next) == 0);
	}
	for (size_t i = 0; i < count; i++) {
		CHECK(pthread_join(workers[i].thread, NULL) == 0);
	}
	return TD_OK;
}

void halt(void) { halted = true; }

void tally(cJSON *reply) {
	int64_t oldest = 0;
	for (size_t i = 0; i < MAX_WORKERS; i++) {
		int64_t began = workers[i].began;
		int64_t age = began == 0 ? 0 : now() - began;
		oldest = age > oldest ? age : oldest;
	}
	cJSON_AddNumberToObject(reply, "Right", (double)right);
	cJSON_AddNumberToObject(reply, "Expired", (double)expired);
	cJSON_AddNumberToObject(reply, "Cancelled", (double)cancelled);
	cJSON_AddNumberToObject(reply, "Lost", (double)lost);
	cJSON_AddNumberToObject(reply, "OldestSeconds", (double)oldest / 1e9);
}
