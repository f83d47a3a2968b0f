// A handle on the model "work" that tests/queue steers, as its handles_test.go describes: queue_caller WAIT_LIMIT_MS

#include "json.h"

enum { MAX_CALLS = 1 << 20 };

static td_model *model;

// A call that has been submitted, by the number of that command. It is kept for a cancel until the process ends.
typedef struct flight {
	td_call *call;
	int64_t size, value;
} flight;

static flight flights[MAX_CALLS];

static void answer(const cJSON *command, td_status status, cJSON *reply) {
	static pthread_mutex_t printing = PTHREAD_MUTEX_INITIALIZER;
	cJSON_AddNumberToObject(reply, "Number", real_field(command, "Number"));
	cJSON_AddNumberToObject(reply, "Code", status);
	cJSON_AddStringToObject(reply, "Error", status == TD_OK ? "" : td_last_error());
	pthread_mutex_lock(&printing);
	char *line = cJSON_PrintUnformatted(reply);
	puts(line);
	fflush(stdout);
	pthread_mutex_unlock(&printing);
	free(line);
	cJSON_Delete(reply);
}

static flight *flight_of(const cJSON *command, const char *key) {
	CHECK(integer_field(command, key) < MAX_CALLS);
	return &flights[integer_field(command, key)];
}

static td_param param_of(const cJSON *item) {
	td_param param = {.key = td_text_of(item->string)};
	if (cJSON_IsBool(item)) {
		param.type = TD_PARAM_BOOL;
		param.value.boolean = cJSON_IsTrue(item);
	} else if (cJSON_IsString(item)) {
		param.type = TD_PARAM_STRING;
		param.value.string = td_text_of(item->valuestring);
	} else if (item->valuedouble == item->valueint) {
		param.type = TD_PARAM_INT;
		param.value.integer = item->valueint;
	} else {
		param.type = TD_PARAM_FLOAT;
		param.value.real = item->valuedouble;
	}
	return param;
}

static td_status submit(const cJSON *command) {
	flight *sent = flight_of(command, "Number");
	sent->size = integer_field(command, "Size");
	sent->value = integer_field(command, "Value");
	td_message *request = td_request_new(model);
	OK(add_filled(request, "x", sent->size, (int)sent->value));
	EACH_ITEM (item, command, "Params") {
		td_param param = param_of(item);
		OK(td_message_set_param(request, &param));
	}
	td_call_options options = {.id = td_text_of(text_field(command, "ID")),
	                           .timeout_ns = integer_field(command, "Timeout")};
	return td_request_submit(request, &options, &sent->call);
}

static void *await_response(void *command) {
	const flight *sent = flight_of(command, "Call");
	cJSON *reply = cJSON_CreateObject();
	td_message *response = NULL;
	td_status status = td_call_next(sent->call, TD_FOREVER, &response);
	if (status == TD_OK) {
		CHECK(is_filled(td_message_find(response, "y"), (size_t)sent->size, (int)sent->value + 1));
		cJSON *params = cJSON_AddObjectToObject(reply, "Params");
		static const char *const keys[] = {"pid", "total", "batch", "seat"};
		for (size_t i = 0; i < COUNT(keys); i++) {
			cJSON_AddNumberToObject(params, keys[i], (double)number_param(response, keys[i]));
		}
	}
	td_message_free(response);
	answer(command, status, reply);
	cJSON_Delete(command);
	return NULL;
}

// Takes over the command.
static void obey(cJSON *command) {
	const char *op = text_field(command, "Op");
	if (strcmp(op, "wait") == 0) {
		start_thread(await_response, command);
		return;
	}
	cJSON *reply = cJSON_CreateObject();
	td_status status = TD_OK;
	if (strcmp(op, "submit") == 0) {
		status = submit(command);
	} else if (strcmp(op, "cancel") == 0) {
		td_call_cancel(flight_of(command, "Call")->call);
	} else if (strcmp(op, "close") == 0) {
		td_model_close(model);
	} else {
		cJSON_AddBoolToObject(reply, "Ready", td_model_linked(model));
	}
	answer(command, status, reply);
	cJSON_Delete(command);
}

int main(int count, char **arguments) {
	CHECK(count == 2);
	td_options options = td_default_options();
	options.wait_limit_ns = atoi(arguments[1]) * MILLISECOND;
	OK(td_model_open("work", &options, &model));
	char line[4096];
	while (fgets(line, sizeof line, stdin) != NULL) {
		obey(parse_json(line, strlen(line)));
	}
	td_model_close(model);
	return 0;
}
