// The C library in both roles, as an external transport of "tensorduct bench". It does the work of bench/work.go.
//
// tensorduct-c CASE BYTES, with a socket to the benchmark as descriptor 3, and a daemon at $TENSORDUCT_SOCKET

#include <endian.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <tensorduct.h>
#include <time.h>
#include <unistd.h>

enum { BENCHMARK = 3 };
// A stamp's low byte says whether the whole payload carries it.
enum { TOUCHED = 0x80 };

static void require(bool holds, const char *otherwise) {
	if (!holds) {
		fprintf(stderr, "tensorduct-c: %s\n", otherwise);
		exit(1);
	}
}

static void check(td_status status) {
	if (status != TD_OK) {
		require(false, td_last_error());
	}
}

static uint64_t word_at(const uint8_t *at) {
	uint64_t word;
	memcpy(&word, at, sizeof word);
	return le64toh(word);
}

static void write_payload(const td_tensor *payload, uint64_t stamp) {
	uint8_t *data = payload->data;
	if (stamp & TOUCHED) {
		memset(data, (uint8_t)stamp, payload->size_bytes);
		return;
	}
	uint64_t word = htole64(stamp);
	memcpy(data, &word, sizeof word);
	memcpy(data + payload->size_bytes - sizeof word, &word, sizeof word);
}

static void check_payload(const td_tensor *payload, uint64_t stamp) {
	const uint8_t *data = payload->data;
	size_t size = payload->size_bytes;
	bool right = stamp & TOUCHED ? data[0] == (uint8_t)stamp && memcmp(data, data + 1, size - 1) == 0
	                             : word_at(data) == stamp && word_at(data + size - sizeof stamp) == stamp;
	require(right, "a payload arrived with the wrong bytes");
}

static void answer(td_job *job) {
	const td_tensor *input = td_message_find(td_job_inputs(job), "in");
	td_message *reply = td_reply_new(job);
	td_tensor output = {.name = "out", .datatype = TD_UINT8, .rank = 1, .shape = input->shape};
	check(td_message_alloc(reply, &output, TD_FOREVER));
	uint64_t first = word_at(input->data);
	uint64_t stamp = first & TOUCHED ? first & 0xFF : first;
	check_payload(input, stamp);
	write_payload(&output, stamp + 1);
	check(td_reply_send(reply, TD_FINAL, TD_FOREVER));
	td_job_free(job);
}

static _Noreturn void serve(const char *name) {
	const int64_t any_size = -1;
	td_spec input = {.name = "in", .datatype = TD_UINT8, .rank = 1, .shape = &any_size};
	td_spec output = {.name = "out", .datatype = TD_UINT8, .rank = 1, .shape = &any_size};
	td_declaration declaration = {
		.name = name, .inputs = &input, .input_count = 1, .outputs = &output, .output_count = 1};
	td_stub *stub;
	check(td_stub_open(&declaration, NULL, &stub));
	for (;;) {
		td_job *job;
		check(td_stub_next(stub, TD_FOREVER, &job));
		answer(job);
	}
}

static void call(td_model *model, int64_t size, uint64_t stamp) {
	td_message *request = td_request_new(model);
	td_tensor input = {.name = "in", .datatype = TD_UINT8, .rank = 1, .shape = &size};
	check(td_message_alloc(request, &input, TD_FOREVER));
	write_payload(&input, stamp);
	td_message *response;
	check(td_request_call(request, NULL, &response));
	check_payload(td_message_find(response, "out"), stamp + 1);
	td_message_free(response);
}

static int64_t now(void) {
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void report(const int64_t *numbers, size_t count) {
	size_t size = count * sizeof *numbers;
	require(send(BENCHMARK, numbers, size, MSG_NOSIGNAL) == (ssize_t)size, "the benchmark has gone");
}

// Takes the length of each turn, and answers with a count and that many latencies.
static void drive(td_model *model, int64_t size, bool touched) {
	enum { MAX_CALLS = 1 << 20 }; // of a turn
	static int64_t latencies[MAX_CALLS];
	uint64_t calls = 0;
	int64_t length;
	while (recv(BENCHMARK, &length, sizeof length, MSG_WAITALL) == sizeof length) {
		int64_t count = 0;
		int64_t start = now();
		int64_t end = start + length;
		while (count == 0 || (start < end && count < MAX_CALLS)) {
			calls++;
			call(model, size, touched ? TOUCHED | calls * 2 % TOUCHED : calls << 8);
			int64_t finish = now();
			latencies[count++] = finish - start;
			start = finish;
		}
		report(&count, 1);
		report(latencies, (size_t)count);
	}
}

int main(int count, char **arguments) {
	size_t size;
	require(count == 3 && td_parse_size(arguments[2], &size) == TD_OK && size >= sizeof(uint64_t),
	        "usage: tensorduct-c CASE BYTES, with 8 bytes or more");
	char name[32];
	snprintf(name, sizeof name, "compare-%d", (int)getpid());
	pid_t server = fork();
	require(server >= 0, "cannot start the server");
	if (server == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		close(BENCHMARK);
		serve(name);
	}
	td_model *model;
	check(td_model_open(name, NULL, &model));
	report(&(int64_t){server}, 1);
	drive(model, (int64_t)size, strcmp(arguments[1], "touched") == 0);
	td_model_free(model);
	kill(server, SIGKILL);
	waitpid(server, NULL, 0);
	return 0;
}
