// Serves one of the tests' models until SIGTERM: stub MODEL. "lab" is as in tests/e2e/peer.

#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "check.h"

static td_stub *stub;
static const int64_t any_size = -1;

static td_spec vector(const char *name) { return (td_spec){name, TD_UINT8, 1, &any_size, false}; }

// Returns x+1, x and its pid. "block" holds the call until it is cancelled, and "sleep" for that many milliseconds.
static td_status answer_lab(td_job *job, td_message *reply) {
	td_message *inputs = td_job_inputs(job);
	while (number_param(inputs, "block") != 0) {
		td_status status = td_job_check(job);
		if (status != TD_OK) {
			return status;
		}
		usleep(1000);
	}
	if (number_param(inputs, "sleep") > 0) {
		usleep((useconds_t)number_param(inputs, "sleep") * 1000);
	}
	const td_tensor *x = td_message_find(inputs, "x");
	td_tensor next = {.name = "next", .datatype = TD_UINT8, .rank = 1, .shape = x->shape};
	td_status status = td_message_alloc(reply, &next, TD_FOREVER);
	if (status != TD_OK) {
		return status;
	}
	for (size_t i = 0; i < x->size_bytes; i++) {
		((uint8_t *)next.data)[i] = (uint8_t)(((const uint8_t *)x->data)[i] + 1);
	}
	int64_t pid = getpid();
	OK(td_message_add(reply, &(td_tensor){.name = "pid", .datatype = TD_INT64, .data = &pid}, TD_MAY_CHANGE,
	                  TD_FOREVER));
	td_tensor same = *x;
	same.name = "same";
	return td_message_add(reply, &same, TD_NOT_BY_SENDER, TD_FOREVER);
}

// Returns each input under its own name, and the request's parameters.
static td_status answer_echo(td_job *job, td_message *reply) {
	td_message *inputs = td_job_inputs(job);
	td_param param;
	for (size_t cursor = 0; td_message_next_param(inputs, &cursor, &param);) {
		OK(td_message_set_param(reply, &param));
	}
	OK(td_message_set_param(reply,
	                        &(td_param){td_text_of("id"), TD_PARAM_STRING, {.string = td_job_get_info(job).id}}));
	td_status status = TD_OK;
	for (size_t i = 0; status == TD_OK && i < td_message_count(inputs); i++) {
		status = td_message_add(reply, td_message_tensor(inputs, i), TD_NOT_BY_SENDER, TD_FOREVER);
	}
	return status;
}

// Answers with the input of the call before, after writing to its own.
static td_status answer_keeper(td_job *job, td_message *reply) {
	static td_tensor kept;
	static int64_t size;
	td_tensor x;
	OK(td_message_take(td_job_inputs(job), 0, TD_WRITE, &x));
	((uint8_t *)x.data)[0]++;
	td_status status =
		kept.view == NULL ? add_filled(reply, "next", 0, 0) : td_message_add(reply, &kept, TD_MAY_CHANGE, TD_FOREVER);
	td_view_free(kept.view);
	size = x.shape[0];
	kept = (td_tensor){.name = "next", .datatype = TD_UINT8, .rank = 1, .shape = &size, .data = x.data, .view = x.view};
	return status;
}

static td_status (*answer)(td_job *job, td_message *reply);

static void run_ordinary(td_job *job) {
	td_message *reply = td_reply_new(job);
	td_status status = answer(job, reply);
	if (status == TD_OK) {
		td_reply_send(reply, TD_FINAL, TD_FOREVER);
	} else {
		td_job_fail(job, status, td_last_error());
		td_message_free(reply);
	}
	td_job_free(job);
}

// Sends "count" responses of x's size, numbered from 0. Before the one numbered "report", it reports an error.
static void run_count(td_job *job) {
	td_message *inputs = td_job_inputs(job);
	td_status status = TD_OK;
	for (int64_t i = 0; status == TD_OK && i < number_param(inputs, "count"); i++) {
		if (i > 0 && i == number_param(inputs, "report") && !td_job_report(job, TD_DATA_LOSS, "ran dry")) {
			break;
		}
		td_message *reply = td_reply_new(job);
		status = add_filled(reply, "next", td_message_tensor(inputs, 0)->shape[0], (int)i);
		if (status != TD_OK) {
			td_message_free(reply);
			break;
		}
		status = td_reply_send(reply, TD_MORE, TD_FOREVER);
		if (status == TD_OK) {
			status = td_job_await_reader(job, 0, TD_FOREVER);
		}
	}
	if (status == TD_OK) {
		td_job_finish(job);
	} else {
		td_job_fail(job, status, td_last_error());
	}
	td_job_free(job);
}

static void (*run)(td_job *job) = run_ordinary;

static void *work(void *unused) {
	td_job *jobs[8];
	size_t count;
	td_status status = td_stub_next_batch(stub, TD_FOREVER, jobs, COUNT(jobs), &count);
	for (; status == TD_OK; status = td_stub_next_batch(stub, TD_FOREVER, jobs, COUNT(jobs), &count)) {
		for (size_t i = 0; i < count; i++) {
			run(jobs[i]);
		}
	}
	CHECK(status == TD_END);
	return unused;
}

static void work_in_threads(void) {
	pthread_t threads[4];
	for (size_t i = 0; i < COUNT(threads); i++) {
		CHECK(pthread_create(&threads[i], NULL, work, NULL) == 0);
	}
	for (size_t i = 0; i < COUNT(threads); i++) {
		CHECK(pthread_join(threads[i], NULL) == 0);
	}
}

static void work_in_event_loop(void) {
	td_poller *poller;
	OK(td_poller_new(&poller));
	td_job *job;
	for (td_status status = TD_AGAIN; status != TD_END; status = td_stub_next(stub, 0, &job)) {
		if (status == TD_OK) {
			run(job);
			continue;
		}
		CHECK(status == TD_AGAIN);
		OK(td_poller_watch_stub(poller, stub, 7));
		uint64_t tag;
		do {
			poll(&(struct pollfd){.fd = td_poller_fd(poller), .events = POLLIN}, 1, -1);
		} while (td_poller_collect(poller, &tag, 1) == 0);
		CHECK(tag == 7);
	}
	td_poller_free(poller);
}

static void on_sigterm(int number) {
	(void)number;
	td_stub_stop(stub);
}

int main(int count, char **arguments) {
	CHECK(count == 2);
	const char *name = arguments[1];
	td_spec inputs[TD_BF16] = {vector("x")};
	td_spec outputs[] = {vector("next"), vector("same"), {.name = "pid", .datatype = TD_INT64}};
	td_declaration declaration = {name, inputs, 1, outputs, COUNT(outputs), false};
	td_options options = td_default_options();
	answer = answer_lab;
	if (strcmp(name, "echo") == 0) {
		for (td_datatype datatype = TD_BOOL; datatype <= TD_BF16; datatype++) {
			inputs[datatype - 1] = (td_spec){td_datatype_name(datatype), datatype, TD_ANY_RANK, NULL, true};
		}
		declaration = (td_declaration){name, inputs, COUNT(inputs), inputs, COUNT(inputs), false};
		answer = answer_echo;
	} else if (strcmp(name, "keeper") == 0) {
		declaration.output_count = 1;
		answer = answer_keeper;
	} else if (strcmp(name, "count") == 0) {
		declaration.decoupled = true;
		run = run_count;
	} else if (strcmp(name, "batches") == 0) {
		options.queue = (td_queue_policy){.max_batch_rows = 6, .batches = true, .batch_delay_ns = 600000 * MILLISECOND};
	}
	OK(td_stub_open(&declaration, &options, &stub));
	signal(SIGTERM, on_sigterm);
	if (answer == answer_keeper || answer == answer_echo) {
		work_in_event_loop();
	} else {
		work_in_threads();
	}
	signal(SIGTERM, SIG_IGN);
	td_stub_free(stub);
	return 0;
}
