#include <sys/random.h>

#include "ordeal.h"

enum { MAX_MODELS = 8, FLOOD_THREADS = 64 };

// The tests never close a handle while a call is being made on it.
typedef struct handle {
	char name[32];
	td_model *model; // NULL while it is closed
} handle;

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static handle handles[MAX_MODELS];

static handle *find_handle(const char *name) {
	size_t index = 0;
	while (handles[index].name[0] != 0 && strcmp(handles[index].name, name) != 0) {
		index++;
		CHECK(index < MAX_MODELS);
	}
	snprintf(handles[index].name, sizeof handles[index].name, "%s", name);
	return &handles[index];
}

// Calls on a new handle wait for its link.
static td_status get_model(const char *name, td_model **model) {
	pthread_mutex_lock(&opening);
	handle *found = find_handle(name);
	td_status status = found->model == NULL ? td_model_new(name, &options, &found->model) : TD_OK;
	*model = found->model;
	pthread_mutex_unlock(&opening);
	return status;
}

td_status open_model(const char *name, int64_t timeout_ns) {
	td_model *model;
	td_call *linking = NULL;
	td_message *none;
	td_status status = get_model(name, &model);
	if (status == TD_OK) {
		status = td_model_await_link(model, timeout_ns, &linking);
	}
	if (status == TD_OK) {
		status = td_call_next(linking, TD_FOREVER, &none);
	}
	td_call_free(linking);
	return status == TD_END ? TD_OK : status;
}

void close_model(const char *name) {
	pthread_mutex_lock(&opening);
	handle *found = find_handle(name);
	td_model_free(found->model);
	found->model = NULL;
	pthread_mutex_unlock(&opening);
}

typedef struct flight {
	td_call *call;
	pattern input;
	void *private_input;
} flight;

static int64_t responses_of(const order *call) {
	return strcmp(call->model, "stream") == 0 && call->count > 1 ? call->count : 1;
}

static void set_flag(td_message *request, const char *key, bool value) {
	OK(td_message_set_param(request, &(td_param){td_text_of(key), TD_PARAM_BOOL, {.boolean = value}}));
}

static void instruct_stub(td_message *request, const order *call) {
	if (strcmp(call->model, "stream") == 0) {
		set_number(request, "count", responses_of(call));
	}
	if (call->sparse) {
		set_number(request, "sparse", 1);
	}
	if (call->keep) {
		set_number(request, "keep", 1);
	}
	if (call->priority != 0) {
		set_number(request, "priority", call->priority);
	}
	if (call->sequence != 0) {
		set_number(request, "sequence_id", call->sequence);
		set_number(request, "step", call->step);
		set_flag(request, "sequence_start", call->step == 1);
		set_flag(request, "sequence_end", call->last);
	}
	if (*call->pause != 0) {
		td_param pause = {td_text_of("pause"), TD_PARAM_STRING, {.string = td_text_of(call->pause)}};
		OK(td_message_set_param(request, &pause));
	}
}

// A call with a deadline does its waiting for room after it is submitted, where the deadline applies.
static td_status add_input(td_message *request, const order *call, flight *sent) {
	td_tensor x = {.name = "x", .datatype = TD_UINT64, .rank = 1, .shape = &call->words};
	td_status status = td_message_alloc(request, &x, call->timeout_ns == 0 ? TD_FOREVER : 0);
	if (status == TD_AGAIN) {
		sent->private_input = allocate((size_t)call->words * sizeof(uint64_t));
		x.data = sent->private_input;
	} else if (status != TD_OK) {
		return status;
	}
	fill(sent->input, x.data, strcmp(call->pause, "input") == 0);
	return status == TD_AGAIN ? td_message_add(request, &x, TD_UNCHANGED, 0) : TD_OK;
}

// Follow it with land, even if it fails.
static td_status take_off(const order *call, flight *sent) {
	*sent = (flight){.input = {.step = 1, .words = call->words, .sparse = call->sparse}};
	CHECK(getrandom(&sent->input.first, sizeof sent->input.first, 0) == sizeof sent->input.first);
	td_model *model;
	td_status status = get_model(call->model, &model);
	if (status != TD_OK) {
		return status;
	}
	td_message *request = td_request_new(model);
	status = add_input(request, call, sent);
	if (status != TD_OK) {
		td_message_free(request);
		return status;
	}
	instruct_stub(request, call);
	td_call_options chosen = {.outputs = call->want, .output_count = call->want_count, .timeout_ns = call->timeout_ns};
	return td_request_submit(request, &chosen, &sent->call);
}

static void check_response(const order *call, td_message *response, pattern input, int64_t k) {
	CHECK(td_message_count(response) == (call->want_count == 0 ? 2 : call->want_count));
	for (size_t i = 0; i < call->want_count; i++) {
		CHECK(td_message_find(response, call->want[i]) != NULL);
	}
	for (size_t i = 0; i < td_message_count(response); i++) {
		const td_tensor *output = td_message_tensor(response, i);
		pattern wanted = strcmp(output->name, "y") == 0 ? answer_to(input, k) : input;
		check_pattern(wanted, output);
		if (call->hold) {
			hold(wanted, response, i);
		}
	}
}

static td_status next_response(const order *call, td_call *pending, td_message **response) {
	td_status status = td_call_next(pending, call->cancel_after_ns == 0 ? TD_FOREVER : call->cancel_after_ns, response);
	if (status != TD_AGAIN) {
		return status;
	}
	td_call_cancel(pending);
	return td_call_next(pending, TD_FOREVER, response);
}

// Checks every response, unless `status` is a failure.
static td_status land(const order *call, flight *sent, td_status status) {
	for (int64_t k = 0; status == TD_OK; k++) {
		td_message *response;
		status = next_response(call, sent->call, &response);
		CHECK(status != TD_END || k == responses_of(call));
		if (status == TD_OK) {
			check_response(call, response, sent->input, k);
			td_message_free(response);
			pause_if(strcmp(call->pause, "stream") == 0 && k == 2);
		}
	}
	td_call_free(sent->call);
	free(sent->private_input);
	return status == TD_END ? TD_OK : status;
}

td_status call_once(const order *call) {
	flight sent;
	return land(call, &sent, take_off(call, &sent));
}

// Submits a share of a flood's calls, and then reads them.
static void *flood_share(void *argument) {
	const order *share = argument;
	flight *flights = allocate((size_t)share->count * sizeof *flights);
	for (int64_t i = 0; i < share->count; i++) {
		OK(take_off(share, &flights[i]));
	}
	for (int64_t i = 0; i < share->count; i++) {
		OK(land(share, &flights[i], TD_OK));
	}
	free(flights);
	return NULL;
}

td_status flood(const order *call) {
	td_status status = open_model(call->model, 0);
	if (status != TD_OK) {
		return status;
	}
	pthread_t threads[FLOOD_THREADS];
	order shares[FLOOD_THREADS];
	int64_t count = call->count < FLOOD_THREADS ? call->count : FLOOD_THREADS;
	for (int64_t i = 0; i < count; i++) {
		shares[i] = *call;
		shares[i].count = (call->count + i) / count;
		CHECK(pthread_create(&threads[i], NULL, flood_share, &shares[i]) == 0);
	}
	for (int64_t i = 0; i < count; i++) {
		CHECK(pthread_join(threads[i], NULL) == 0);
	}
	return TD_OK;
}
