#include <signal.h>

#include "ordeal.h"

enum { SEATS = 4, BATCH_CALLS = 16 };

static td_stub *stub;

static bool pauses_at(const td_message *inputs, const char *place) {
	td_param pause;
	return td_message_find_param(inputs, "pause", &pause) && pause.value.string.size_bytes == strlen(place) &&
	       memcmp(pause.value.string.data, place, strlen(place)) == 0;
}

static td_status fill_reply(td_message *reply, const td_message *inputs, pattern input, int64_t k) {
	td_tensor y = {.name = "y", .datatype = TD_UINT64, .rank = 1, .shape = &input.words};
	td_status status = td_message_alloc(reply, &y, TD_FOREVER);
	if (status != TD_OK) {
		return status;
	}
	fill(answer_to(input, k), y.data, pauses_at(inputs, "output"));
	td_tensor same = *td_message_tensor(inputs, 0);
	same.name = "same";
	return td_message_add(reply, &same, TD_NOT_BY_SENDER, TD_FOREVER);
}

// Comes last, so that a cancel has had time to free the input wrongly.
static void finish_with_input(td_message *inputs, pattern input) {
	td_param keep;
	check_pattern(input, td_message_tensor(inputs, 0));
	if (td_message_find_param(inputs, "keep", &keep)) {
		hold(input, inputs, 0);
	}
}

static td_status respond(td_job *job, pattern input, int64_t k, td_finality finality) {
	td_message *reply = td_reply_new(job);
	td_status status = fill_reply(reply, td_job_inputs(job), input, k);
	if (status != TD_OK) {
		td_message_free(reply);
		return status;
	}
	if (finality == TD_FINAL) {
		finish_with_input(td_job_inputs(job), input);
	}
	return td_reply_send(reply, finality, TD_FOREVER);
}

static void check_step(td_job *job) {
	static struct {
		uint64_t generation;
		int64_t steps;
	} states[SEATS];
	td_sequence_info sequence;
	if (td_job_get_sequence(job, &sequence)) {
		if (states[sequence.seat].generation != sequence.generation) {
			states[sequence.seat].generation = sequence.generation;
			states[sequence.seat].steps = 0;
		}
		states[sequence.seat].steps++;
		CHECK(states[sequence.seat].steps == number_param(td_job_inputs(job), "step"));
	}
}

static td_status answer(td_job *job) {
	check_step(job);
	td_message *inputs = td_job_inputs(job);
	const td_tensor *x = td_message_tensor(inputs, 0);
	td_param sparse;
	pattern input = {*(const uint64_t *)x->data, 1, x->shape[0], td_message_find_param(inputs, "sparse", &sparse)};
	pause_if(pauses_at(inputs, "handler"));
	int64_t count = number_param(inputs, "count");
	if (count == 0) {
		return respond(job, input, 0, TD_FINAL);
	}
	td_status status = TD_OK;
	for (int64_t k = 0; status == TD_OK && k < count; k++) {
		status = respond(job, input, k, TD_MORE);
		if (status == TD_OK) {
			status = td_job_await_reader(job, 0, TD_FOREVER);
		}
	}
	if (status == TD_OK) {
		finish_with_input(inputs, input);
		td_job_finish(job);
	}
	return status;
}

static void *work(void *unused) {
	for (;;) {
		td_job *jobs[BATCH_CALLS];
		size_t count;
		td_status status = td_stub_next_batch(stub, TD_FOREVER, jobs, BATCH_CALLS, &count);
		if (status == TD_END) {
			td_stub_close(stub); // which frees a thread that is waiting for a reader
			return unused;
		}
		OK(status);
		for (size_t i = 0; i < count; i++) {
			status = answer(jobs[i]);
			if (status != TD_OK) {
				td_job_fail(jobs[i], status, td_last_error());
			}
			td_job_free(jobs[i]);
		}
	}
}

static void on_sigterm(int number) {
	(void)number;
	td_stub_stop(stub);
}

void serve(const char *name) {
	const int64_t any_size = -1;
	const td_spec x = {"x", TD_UINT64, 1, &any_size, false};
	const td_spec outputs[] = {{"y", TD_UINT64, 1, &any_size, false}, {"same", TD_UINT64, 1, &any_size, false}};
	td_declaration declaration = {name, &x, 1, outputs, COUNT(outputs), strcmp(name, "stream") == 0};
	td_options chosen = options;
	if (strcmp(name, "batched") == 0) { // in which each word is a row
		chosen.queue = (td_queue_policy){.max_batch_rows = 1 << 20,
		                                 .batches = true,
		                                 .batch_delay_ns = MILLISECOND / 5,
		                                 .priority_levels = 3,
		                                 .default_priority = 2};
	} else if (strcmp(name, "sequence") == 0) {
		chosen.queue.sequences = (td_sequence_policy){.seats = SEATS, .max_idle_ns = 200 * MILLISECOND};
	}
	OK(td_stub_open(&declaration, &chosen, &stub));
	signal(SIGTERM, on_sigterm);
	pthread_t threads[4];
	// With a worker to spare, the first instance would always have room, and would get every batch.
	size_t workers = chosen.queue.batches ? 1 : COUNT(threads);
	for (size_t i = 0; i < workers; i++) {
		CHECK(pthread_create(&threads[i], NULL, work, NULL) == 0);
	}
	for (size_t i = 0; i < workers; i++) {
		CHECK(pthread_join(threads[i], NULL) == 0);
	}
}
