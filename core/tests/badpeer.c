// The real side of a link to the mock of tests/badpeer, in the roles that its peer/main.go describes.
//
// badpeer stub | relay | backend MODEL

#include <endian.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "describe.h"

static const int64_t any_size = -1;
static td_model *callee;
static const char *callee_name = "mock";

// Sums the elements with "|" between them. It reports false if the peer has changed a length since it was checked.
static bool sum_strings(const td_tensor *tensor, uint32_t *sum) {
	const uint8_t *data = tensor->data;
	size_t at = 0;
	while (tensor->size_bytes - at >= sizeof(uint32_t)) {
		uint32_t length;
		memcpy(&length, data + at, sizeof length);
		length = le32toh(length);
		*sum = checksum(*sum, "|", at > 0);
		at += sizeof length;
		if (length > tensor->size_bytes - at) {
			return false;
		}
		*sum = checksum(*sum, data + at, length);
		at += length;
	}
	return at == tensor->size_bytes;
}

static bool print_tensor(FILE *out, const td_tensor *tensor) {
	uint32_t sum = 0;
	bool valid = true;
	if (tensor->datatype == TD_BYTES) {
		valid = sum_strings(tensor, &sum);
	} else {
		sum = checksum(0, tensor->data, tensor->size_bytes);
	}
	fprintf(out, "%s:%s", tensor->name, td_datatype_name(tensor->datatype));
	print_shape(out, tensor->rank, tensor->shape);
	fprintf(out, ":%" PRIx32, sum);
	return valid;
}

static int by_text(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

// Sorts words that each end with a space, and prints them with spaces between them.
static void print_sorted(FILE *out, char *text, size_t count) {
	char **words = allocate(count * sizeof *words);
	for (size_t i = 0; i < count; i++) {
		words[i] = strsep(&text, " ");
	}
	qsort(words, count, sizeof *words, by_text);
	for (size_t i = 0; i < count; i++) {
		fprintf(out, "%s%s", i > 0 ? " " : "", words[i]);
	}
	free(words);
}

#define CHANGED "tensor 'words' has changed since it was checked"

// Gives the same text as describe.go. It reports false as sum_strings does.
static bool describe(FILE *out, const td_message *message) {
	char *text;
	size_t size, count = 0;
	FILE *words = open_memstream(&text, &size);
	bool valid = true;
	for (; count < td_message_count(message); count++) {
		valid = print_tensor(words, td_message_tensor(message, count)) && valid;
		fputc(' ', words);
	}
	td_param param;
	for (size_t cursor = 0; td_message_next_param(message, &cursor, &param);) {
		if (!is_replaced(message, cursor, param.key)) {
			print_param(words, &param);
			fputc(' ', words);
			count++;
		}
	}
	fclose(words);
	if (valid) {
		print_sorted(out, text, count);
	}
	free(text);
	return valid;
}

static td_status set_seen(td_job *job, td_message *reply) {
	char *seen;
	size_t size;
	FILE *out = open_memstream(&seen, &size);
	bool valid = describe(out, td_job_inputs(job));
	td_job_info info = td_job_get_info(job);
	fputs(" id=", out);
	print_hex(out, info.id.data, info.id.size_bytes);
	if (info.deadline_ns != 0) {
		fprintf(out, " deadline=%" PRId64, info.deadline_ns / (1000 * MILLISECOND));
	}
	fclose(out);
	if (!valid) {
		td_job_fail(job, TD_INVALID_ARGUMENT, CHANGED);
	}
	td_param param = {td_text_of("seen"), TD_PARAM_STRING, {.string = {seen, size}}};
	td_status status = valid ? td_message_set_param(reply, &param) : TD_INVALID_ARGUMENT;
	free(seen);
	return status;
}

static td_status answer(td_job *job, td_message *reply) {
	const td_tensor *x = td_message_find(td_job_inputs(job), "x");
	td_status status = set_seen(job, reply);
	if (status != TD_OK) {
		return status;
	}
	td_tensor blank = {.name = "blank", .datatype = TD_UINT8, .rank = 1, .shape = x->shape};
	td_tensor copy = {.name = "copy", .datatype = TD_UINT8, .rank = 1, .shape = x->shape, .data = x->data};
	status = td_message_alloc(reply, &blank, TD_FOREVER);
	return status == TD_OK ? td_message_add(reply, &copy, TD_MAY_CHANGE, TD_FOREVER) : status;
}

static td_status lend_on(td_job *job, td_message *reply) {
	td_message *request = td_request_new(callee), *response = NULL;
	OK(td_message_add(request, td_message_find(td_job_inputs(job), "x"), TD_NOT_BY_SENDER, TD_FOREVER));
	td_status status = td_request_call(request, NULL, &response);
	td_message_free(response);
	return status == TD_OK ? add_filled(reply, "x", 1, 0) : status;
}

static _Noreturn void serve(const td_declaration *declaration, td_status (*fill)(td_job *, td_message *)) {
	td_stub *stub;
	OK(td_stub_open(declaration, NULL, &stub));
	for (;;) {
		td_job *job;
		OK(td_stub_next(stub, TD_FOREVER, &job));
		td_message *reply = td_reply_new(job);
		td_status status = fill(job, reply);
		if (status == TD_OK) {
			td_reply_send(reply, TD_FINAL, TD_FOREVER);
		} else {
			td_job_fail(job, status, td_last_error());
			td_message_free(reply);
		}
		td_job_free(job);
	}
}

static td_status call(int64_t size, int value, size_t padding, int64_t milliseconds, td_message **response) {
	static const char *const wanted[] = {"x", "words", "bits", "floats"};
	td_call_options options = {.timeout_ns = milliseconds * MILLISECOND};
	if (strcmp(callee_name, "mock") == 0) {
		options.outputs = wanted;
		options.output_count = COUNT(wanted);
	}
	// An input that is added waits for room within the call, and so until its deadline.
	char *bytes = allocate((size_t)size + padding);
	td_tensor x = {
		.name = "x", .datatype = TD_UINT8, .rank = 1, .shape = &size, .data = memset(bytes, value, (size_t)size)};
	td_message *request = td_request_new(callee);
	OK(td_message_add(request, &x, TD_MAY_CHANGE, 0));
	OK(td_message_set_param(request,
	                        &(td_param){td_text_of("padding"), TD_PARAM_STRING, {.string = {bytes + size, padding}}}));
	free(bytes);
	return td_request_call(request, &options, response);
}

static void *obey_one(void *connection) {
	int fd = (int)(intptr_t)connection;
	char order[100] = "";
	int64_t size, milliseconds;
	int value;
	size_t padding;
	CHECK(read(fd, order, sizeof order - 1) > 0 &&
	      sscanf(order, "%" SCNd64 "%d%zu%" SCNd64, &size, &value, &padding, &milliseconds) == 4);
	td_message *response = NULL;
	char *seen;
	size_t seen_size;
	FILE *out = open_memstream(&seen, &seen_size);
	td_status status = call(size, value, padding, milliseconds, &response);
	bool valid = status == TD_OK && describe(out, response);
	fclose(out);
	td_message_free(response);
	if (valid) {
		dprintf(fd, "ok %s", seen);
	} else {
		dprintf(fd, "error %s", status == TD_OK ? CHANGED : td_last_error());
	}
	free(seen);
	close(fd);
	return NULL;
}

static _Noreturn void obey(void) {
	signal(SIGPIPE, SIG_IGN);
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	snprintf(address.sun_path, sizeof address.sun_path, "%s.orders", getenv("TENSORDUCT_SOCKET"));
	int listener = socket(AF_UNIX, SOCK_STREAM, 0);
	CHECK(bind(listener, (const struct sockaddr *)&address, sizeof address) == 0 && listen(listener, SOMAXCONN) == 0);
	OK(td_model_open(callee_name, NULL, &callee));
	for (;;) {
		int connection = accept(listener, NULL, NULL);
		CHECK(connection >= 0);
		start_thread(obey_one, (void *)(intptr_t)connection);
	}
}

int main(int count, char **arguments) {
	CHECK(count >= 2);
	const td_spec inputs[] = {
		{"x", TD_UINT8, 1, &any_size, false},         {"words", TD_BYTES, TD_ANY_RANK, NULL, false},
		{"bits", TD_BOOL, TD_ANY_RANK, NULL, false},  {"floats", TD_FP32, TD_ANY_RANK, NULL, false},
		{"spare", TD_UINT8, TD_ANY_RANK, NULL, true},
	};
	const td_spec outputs[] = {{"copy", TD_UINT8, 1, &any_size, false}, {"blank", TD_UINT8, 1, &any_size, false}};
	if (strcmp(arguments[1], "stub") == 0) {
		serve(&(td_declaration){"real", inputs, COUNT(inputs), outputs, COUNT(outputs), false}, answer);
	}
	if (strcmp(arguments[1], "relay") == 0) {
		OK(td_model_open(callee_name, NULL, &callee));
		serve(&(td_declaration){"relay", inputs, 1, inputs, 1, false}, lend_on);
	}
	CHECK(count == 3);
	callee_name = arguments[2];
	obey();
}
