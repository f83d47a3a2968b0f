// Runs one scenario against the model "lab" or "count", whatever serves it: caller SCENARIO.

#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static td_model *open_with(const char *name, td_options options) {
	td_model *model = NULL;
	OK(td_model_open(name, &options, &model));
	return model;
}

static td_model *open_lab(void) { return open_with("lab", td_default_options()); }

static td_message *request_of(td_model *model, int64_t size, int value) {
	td_message *request = td_request_new(model);
	OK(add_filled(request, "x", size, value));
	return request;
}

static td_message *blocking_request(td_model *model) {
	td_message *request = request_of(model, LARGE, 1);
	set_number(request, "block", 1);
	return request;
}

static td_message *request_in(td_model *model, td_view *view, td_promise promise) {
	int64_t size = (int64_t)td_view_size(view);
	td_tensor x = {
		.name = "x", .datatype = TD_UINT8, .rank = 1, .shape = &size, .data = td_view_data(view), .view = view};
	td_message *request = td_request_new(model);
	OK(td_message_add(request, &x, promise, TD_FOREVER));
	return request;
}

static void check_answer(td_message *response, size_t size, int value) {
	CHECK(is_filled(td_message_find(response, "next"), size, value + 1) &&
	      is_filled(td_message_find(response, "same"), size, value));
	td_message_free(response);
}

static void check_call(td_model *model, int64_t size, int value) {
	td_message *response = NULL;
	OK(td_request_call(request_of(model, size, value), NULL, &response));
	check_answer(response, (size_t)size, value);
}

static void sizes_and_outputs(void) {
	td_model *model = open_lab();
	const td_declaration *declared = td_model_declaration(model);
	CHECK(declared->output_count == 3 && strcmp(declared->outputs[2].name, "pid") == 0 &&
	      declared->inputs[0].shape[0] == -1);
	for (int64_t size = 0; size < 8 * LARGE; size = 3 * size + 1) {
		check_call(model, size, (int)size);
	}
	td_message *response;
	OK(td_request_call(request_of(model, LARGE, 1),
	                   &(td_call_options){.outputs = (const char *[]){"pid"}, .output_count = 1, .timed = true},
	                   &response));
	td_model_free(model);
	CHECK(td_message_count(response) == 1 && strcmp(td_message_tensor(response, 0)->name, "pid") == 0);
	CHECK(td_response_timing(response).batch_calls == 1 && td_response_final(response));
	td_message_free(response);
}

static void bad_input(void) {
	td_options options = td_default_options();
	options.wait_limit_ns = 0;
	td_model *model;
	FAILS(td_model_open("", NULL, &model), TD_INVALID_ARGUMENT, "empty");
	FAILS(td_model_open("absent", &options, &model), TD_UNAVAILABLE, "'absent' has no running instance");
	options.socket = "/nonexistent/socket";
	FAILS(td_model_open("lab", &options, &model), TD_UNAVAILABLE, "no daemon is running at '/nonexistent/socket'");
	model = open_lab();
	td_message *response, *request = td_request_new(model);
	FAILS(add_filled(request, "x", -1, 0), TD_INVALID_ARGUMENT, "tensor 'x': shape [-1] has a negative dimension");
	FAILS(td_request_call(request, NULL, &response), TD_INVALID_ARGUMENT, "needs the inputs ['x']");
	request = request_of(model, 1, 1);
	OK(add_filled(request, "y", 1, 1));
	FAILS(td_request_call(request, NULL, &response), TD_INVALID_ARGUMENT, "no input 'y'");
	request = td_request_new(model);
	OK(td_message_alloc(request, &(td_tensor){.name = "x", .datatype = TD_FP32}, 0));
	FAILS(td_request_call(request, NULL, &response), TD_INVALID_ARGUMENT,
	      "datatype is FP32, but the model declares UINT8");
	td_model_close(model);
	FAILS(td_request_call(request_of(model, 1, 1), NULL, &response), TD_FAILED_PRECONDITION, "closed");
	td_model_free(model);
}

static void on_alarm(int number) { (void)number; }

static void giving_up(void) {
	td_options options = td_default_options();
	options.interruptible = true;
	td_model *model = open_with("lab", options);
	td_message *response;
	check_call(model, SMALL, 1);
	CHECK(td_request_call(blocking_request(model), &(td_call_options){.timeout_ns = 30 * MILLISECOND}, &response) ==
	      TD_DEADLINE_EXCEEDED);
	td_call *call;
	OK(td_request_submit(blocking_request(model), NULL, &call));
	CHECK(td_call_next(call, 0, &response) == TD_AGAIN && !td_call_ready(call));
	signal(SIGALRM, on_alarm);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL);
	for (int i = 0; i < 3; i++) {
		CHECK(td_call_next(call, TD_FOREVER, &response) == TD_INTERRUPTED);
	}
	setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
	td_call_cancel(call);
	FAILS(td_call_next(call, TD_FOREVER, &response), TD_CANCELLED, "cancelled");
	td_call_free(call);
	check_call(model, LARGE, 2);
	td_model_free(model);
}

static void *call_many(void *model) {
	for (int i = 0; i < 300; i++) {
		check_call(model, 1 << i % 17, i);
	}
	return NULL;
}

// More calls than a link has slots, and than its ring holds, through one descriptor and beside other threads.
static void crowd(void) {
	enum { CALLS = 2500, SIZE = 500 };
	td_model *model = open_lab();
	pthread_t threads[4];
	for (size_t i = 0; i < COUNT(threads); i++) {
		CHECK(pthread_create(&threads[i], NULL, call_many, model) == 0);
	}
	td_poller *poller;
	OK(td_poller_new(&poller));
	static td_call *calls[CALLS];
	for (int i = 0; i < CALLS; i++) {
		OK(td_request_submit(request_of(model, SIZE + i % 20, i), NULL, &calls[i]));
		OK(td_poller_watch_call(poller, calls[i], (uint64_t)i));
	}
	for (size_t left = CALLS; left > 0;) {
		CHECK(poll(&(struct pollfd){.fd = td_poller_fd(poller), .events = POLLIN}, 1, -1) == 1);
		uint64_t tags[100];
		size_t count = td_poller_collect(poller, tags, COUNT(tags));
		for (size_t i = 0; i < count; i++, left--) {
			td_message *response;
			OK(td_call_next(calls[tags[i]], 0, &response));
			check_answer(response, SIZE + tags[i] % 20, (int)tags[i]);
			td_call_free(calls[tags[i]]);
		}
	}
	for (size_t i = 0; i < COUNT(threads); i++) {
		CHECK(pthread_join(threads[i], NULL) == 0);
	}
	td_poller_free(poller);
	td_model_free(model);
}

static void ownership(void) {
	td_model *model = open_lab();
	td_view *view;
	OK(td_model_alloc(model, LARGE, TD_FOREVER, &view));
	memset(td_view_data(view), 3, LARGE);
	td_message *response, *request = request_in(model, view, TD_MAY_CHANGE);
	memset(td_view_data(view), 4, LARGE);
	OK(td_request_call(request, NULL, &response));
	check_answer(response, LARGE, 3);

	OK(td_request_call(request_in(model, view, TD_NOT_BY_SENDER), &(td_call_options){.donate = true}, &response));
	const td_tensor *same = td_message_find(response, "same");
	CHECK(td_view_donated(view) && same->data == td_view_data(view) && !same->read_only);
	check_answer(response, LARGE, 4);
	td_view_free(view);

	uint8_t every_other[2 * 1000];
	for (size_t i = 0; i < COUNT(every_other); i++) {
		every_other[i] = i % 2 == 0 ? 5 : 0;
	}
	td_tensor strided = {
		"x", TD_UINT8, .rank = 1, .shape = (int64_t[]){1000}, .strides = (int64_t[]){-2}, .data = &every_other[1998]};
	request = td_request_new(model);
	OK(td_message_add(request, &strided, TD_MAY_CHANGE, 0));
	OK(td_request_call(request, NULL, &response));
	check_answer(response, 1000, 5);
	td_model_free(model);
}

static void region(void) {
	td_model *model = open_lab();
	int file = memfd_create("region", 0);
	static uint8_t sixes[LARGE];
	CHECK(write(file, memset(sixes, 6, LARGE), LARGE) == LARGE);
	td_view *view;
	OK(td_region_open(file, LARGE, &view));
	td_message *response;
	OK(td_request_call(request_in(model, view, TD_UNCHANGED), NULL, &response));
	const td_tensor *same = td_message_find(response, "same");
	CHECK(same->data == td_view_data(view) && same->read_only);
	check_answer(response, LARGE, 6);
	CHECK(ftruncate(file, 0) == 0);
	FAILS(td_request_call(request_in(model, view, TD_UNCHANGED), NULL, &response) > TD_OK, true, "truncated");
	CHECK(((volatile uint8_t *)td_view_data(view))[LARGE / 2] == 0);
	check_call(model, LARGE, 1);
	td_view_free(view);
	td_model_free(model);
}

static void budget(void) {
	td_options options = td_default_options();
	options.budget_bytes = 2 * LARGE;
	td_model *model = open_with("lab", options);
	td_view *all, *more;
	FAILS(td_model_alloc(model, 3 * LARGE, 0, &all), TD_RESOURCE_EXHAUSTED, "can never fit");
	OK(td_model_alloc(model, 2 * LARGE, 0, &all));
	CHECK(td_model_alloc(model, LARGE, 10 * MILLISECOND, &more) == TD_AGAIN);
	static uint8_t input[LARGE];
	td_call *calls[6];
	for (size_t i = 0; i < COUNT(calls); i++) {
		td_message *request = td_request_new(model);
		td_tensor x = {"x", TD_UINT8, .rank = 1, .shape = (int64_t[]){LARGE}, .data = memset(input, (int)i, LARGE)};
		OK(td_message_add(request, &x, TD_MAY_CHANGE, 0));
		OK(td_request_submit(request, &(td_call_options){.in_order = true}, &calls[i]));
	}
	check_call(model, SMALL, 1);
	CHECK(!td_call_ready(calls[0]));
	td_view_free(all);
	for (size_t i = 0; i < COUNT(calls); i++) {
		td_message *response;
		OK(td_call_next(calls[i], TD_FOREVER, &response));
		check_answer(response, LARGE, (int)i);
		td_call_free(calls[i]);
	}
	td_model_free(model);
}

static void forking(void) {
	td_model *model = open_lab();
	td_view *view;
	OK(td_model_alloc(model, LARGE, TD_FOREVER, &view));
	memset(td_view_data(view), 7, LARGE);
	td_call *call;
	OK(td_request_submit(blocking_request(model), NULL, &call));
	td_message *response;
	pid_t child = fork();
	if (child == 0) {
		FAILS(td_call_next(call, TD_FOREVER, &response), TD_FAILED_PRECONDITION, "forked");
		memset(td_view_data(view), 8, LARGE);
		OK(td_request_call(request_in(model, view, TD_UNCHANGED), NULL, &response));
		check_answer(response, LARGE, 8);
		_exit(0);
	}
	int status;
	CHECK(waitpid(child, &status, 0) == child && status == 0);
	CHECK(td_call_next(call, 0, &response) == TD_AGAIN);
	OK(td_request_call(request_in(model, view, TD_UNCHANGED), NULL, &response));
	check_answer(response, LARGE, 7);
	td_call_free(call);
	td_view_free(view);
	td_model_free(model);
}

static size_t open_descriptors(void) {
	size_t count = 0;
	DIR *directory = opendir("/proc/self/fd");
	while (readdir(directory) != NULL) {
		count++;
	}
	closedir(directory);
	return count;
}

static void leaves_nothing(void) {
	size_t before = open_descriptors();
	for (int i = 0; i < 20; i++) {
		td_model *model = open_lab();
		check_call(model, LARGE, i);
		td_model_free(model);
	}
	for (int waits = 0; open_descriptors() > before; waits++) { // the library's thread is ending
		CHECK(waits < 10000);
		usleep(1000);
	}
}

static void streams(void) {
	td_model *model = open_with("count", td_default_options());
	td_message *response;
	FAILS(td_request_call(request_of(model, 1, 0), NULL, &response), TD_FAILED_PRECONDITION, "decoupled");
	static const int64_t counts[] = {0, 1, 16, 17, 300};
	for (size_t i = 0; i < 2 * COUNT(counts); i++) {
		int64_t size = i % 2 == 0 ? SMALL : 100000;
		td_message *request = request_of(model, size, 0);
		set_number(request, "count", counts[i / 2]);
		td_call *call;
		OK(td_request_submit(request, NULL, &call));
		for (int number = 0; number < counts[i / 2]; number++) {
			OK(td_call_next(call, TD_FOREVER, &response));
			CHECK(is_filled(td_message_find(response, "next"), (size_t)size, number));
			td_message_free(response);
		}
		CHECK(td_call_next(call, TD_FOREVER, &response) == TD_END);
		td_call_free(call);
	}
	td_model_free(model);
}

int main(int count, char **arguments) {
	static const struct {
		const char *name;
		void (*run)(void);
	} scenarios[] = {
		{"sizes", sizes_and_outputs},       {"bad-input", bad_input}, {"giving-up", giving_up}, {"crowd", crowd},
		{"ownership", ownership},           {"region", region},       {"budget", budget},       {"forking", forking},
		{"leaves-nothing", leaves_nothing}, {"streams", streams},
	};
	for (size_t i = 0; count == 2 && i < COUNT(scenarios); i++) {
		if (strcmp(scenarios[i].name, arguments[1]) == 0) {
			scenarios[i].run();
			puts("passed");
			return 0;
		}
	}
	fputs("usage: caller SCENARIO\n", stderr);
	return 2;
}
