// An instance of the model "work" of tests/queue, whose peer/main.go describes it: queue_stub MODE
//
// In a mode that batches, a response also has "batch", the calls in its batch, and with sequences "seat". A call
// to the mode "iterative" is rescheduled until it has run "passes" times, which add up in "total".

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "check.h"

enum { MOST = 8 }; // of seats, and of calls in a batch
#define HOUR (3600000 * MILLISECOND)

static td_stub *stub;

// What the sequence in each seat has summed.
static struct {
	uint64_t generation;
	int64_t total, passes;
} states[MOST];

static bool path_param(const td_message *inputs, const char *key, char *path, size_t size) {
	td_param param;
	bool found = td_message_find_param(inputs, key, &param);
	if (found) {
		snprintf(path, size, "%.*s", (int)param.value.string.size_bytes, param.value.string.data);
	}
	return found;
}

static void log_start(td_job *job) {
	char path[4096];
	if (path_param(td_job_inputs(job), "log", path, sizeof path)) {
		int fd = open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
		td_text id = td_job_get_info(job).id;
		CHECK(dprintf(fd, "%.*s\n", (int)id.size_bytes, id.data) > 0 && close(fd) == 0);
	}
}

static void await_gate(td_job *job) {
	char path[4096];
	while (path_param(td_job_inputs(job), "gate", path, sizeof path) && access(path, F_OK) != 0) {
		usleep(1000);
	}
}

// Reports whether the job has had its last pass.
static bool add_to_sequence(td_job *job, const td_sequence_info *sequence) {
	if (states[sequence->seat].generation != sequence->generation) {
		CHECK(sequence->start && (sequence->number != 0 || sequence->text.size_bytes > 0));
		states[sequence->seat].generation = sequence->generation;
		states[sequence->seat].total = 0;
		states[sequence->seat].passes = 0;
	} else {
		CHECK(!sequence->start);
	}
	states[sequence->seat].total += *(const uint8_t *)td_message_tensor(td_job_inputs(job), 0)->data;
	states[sequence->seat].passes++;
	return states[sequence->seat].passes >= number_param(td_job_inputs(job), "passes");
}

static void respond(td_job *job, size_t batch) {
	td_tensor x;
	OK(td_message_take(td_job_inputs(job), 0, TD_WRITE, &x));
	for (size_t i = 0; i < x.size_bytes; i++) { // in place, which would show if a call ran twice on one input
		((uint8_t *)x.data)[i]++;
	}
	x.name = "y";
	td_message *reply = td_reply_new(job);
	OK(td_message_add(reply, &x, TD_NOT_BY_SENDER, TD_FOREVER));
	td_view_free(x.view);
	set_number(reply, "pid", getpid());
	td_sequence_info sequence;
	if (td_job_get_sequence(job, &sequence)) {
		set_number(reply, "total", states[sequence.seat].total);
		set_number(reply, "seat", (int64_t)sequence.seat);
	}
	set_number(reply, "batch", (int64_t)batch);
	td_reply_send(reply, TD_FINAL, TD_FOREVER);
}

static void run(td_job *job, size_t batch) {
	td_param fail;
	td_sequence_info sequence;
	await_gate(job);
	if (td_message_find_param(td_job_inputs(job), "fail", &fail)) {
		td_job_fail(job, TD_INTERNAL, "told to fail");
	} else if (td_job_get_sequence(job, &sequence) && !add_to_sequence(job, &sequence) && td_job_check(job) == TD_OK) {
		td_job_reschedule(job);
		return;
	} else {
		respond(job, batch);
	}
	td_job_free(job);
}

static td_queue_policy policy_of(const char *mode) {
	static const td_level_policy levels[] = {{.level = 1, .max_calls = 2},
	                                         {.level = 3, .caller_timeouts = true, .delay = true}};
	static const int64_t four = 4;
	static const struct {
		const char *mode;
		td_queue_policy policy;
	} modes[] = {
		{"plain", {0}},
		{"ordered", {.preserve_ordering = true}},
		{"rows", {.max_batch_rows = MOST}},
		{"levels",
		 {.priority_levels = 3,
		  .default_priority = 2,
		  .caller_timeouts = true,
		  .level_policies = levels,
		  .level_policy_count = COUNT(levels)}},
		{"sequences", {.sequences = {.seats = 2}}},
		{"one-seat", {.sequences = {.seats = 1}}},
		{"short-sequences", {.sequences = {.seats = 1, .max_idle_ns = 200 * MILLISECOND}}},
		{"batches", {.max_batch_rows = MOST, .batches = true, .batch_delay_ns = HOUR}},
		{"preferred",
		 {.max_batch_rows = MOST,
		  .batches = true,
		  .batch_delay_ns = HOUR,
		  .preferred_rows = &four,
		  .preferred_count = 1}},
		{"eager-batches", {.max_batch_rows = 4, .batches = true, .priority_levels = 2, .default_priority = 2}},
		{"direct",
		 {.max_batch_rows = 4,
		  .batches = true,
		  .batch_delay_ns = HOUR,
		  .sequences = {.seats = 4, .direct = true, .least_utilization = 0.5}}},
		{"oldest", {.max_batch_rows = 2, .batches = true, .batch_delay_ns = HOUR, .sequences = {.seats = 4}}},
		{"iterative", {.max_batch_rows = 4, .batches = true, .sequences = {.seats = 2, .iterative = true}}},
	};
	size_t index = 0;
	while (strcmp(modes[index].mode, mode) != 0) {
		index++;
		CHECK(index < COUNT(modes));
	}
	return modes[index].policy;
}

static void on_sigterm(int number) {
	(void)number;
	td_stub_stop(stub);
}

int main(int count, char **arguments) {
	CHECK(count == 2);
	const int64_t any_size = -1;
	const td_spec x = {"x", TD_UINT8, 1, &any_size, false}, y = {"y", TD_UINT8, 1, &any_size, false};
	td_options options = td_default_options();
	options.drain_ns = 60000 * MILLISECOND;
	options.queue = policy_of(arguments[1]);
	OK(td_stub_open(&(td_declaration){"work", &x, 1, &y, 1, false}, &options, &stub));
	signal(SIGTERM, on_sigterm);
	for (;;) {
		td_job *jobs[MOST];
		size_t batch;
		td_status status = td_stub_next_batch(stub, TD_FOREVER, jobs, MOST, &batch);
		if (status == TD_END) {
			break;
		}
		OK(status);
		for (size_t i = 0; i < batch; i++) {
			log_start(jobs[i]);
		}
		for (size_t i = 0; i < batch; i++) {
			run(jobs[i], batch);
		}
	}
	signal(SIGTERM, SIG_IGN);
	td_stub_free(stub);
	return 0;
}
