// This stub serves a model called "scale": y is 2x, and sum is the sum of x.

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include <tensorduct.h>

static const int64_t any_length[] = {-1};
static const td_spec inputs[] = {{.name = "x", .datatype = TD_FP32, .rank = 1, .shape = any_length}};
static const td_spec outputs[] = {
	{.name = "y", .datatype = TD_FP32, .rank = 1, .shape = any_length},
	{.name = "sum", .datatype = TD_FP32, .rank = 0},
};
static const td_declaration model = {
	.name = "scale",
	.inputs = inputs,
	.input_count = 1,
	.outputs = outputs,
	.output_count = 2,
};

static td_stub *stub;

static void stop(int signal_number) {
	(void)signal_number;
	td_stub_stop(stub);
}

static td_status scale(const td_tensor *input, td_message *reply) {
	td_tensor output = {.name = "y", .datatype = TD_FP32, .rank = 1, .shape = input->shape};
	td_status status = td_message_alloc(reply, &output, TD_FOREVER); // in shared memory
	if (status != TD_OK) {
		return status;
	}
	td_tensor total = {.name = "sum", .datatype = TD_FP32, .rank = 0};
	status = td_message_alloc(reply, &total, TD_FOREVER);
	if (status != TD_OK) {
		return status;
	}

	const float *x = input->data; // where the caller wrote it
	float *y = output.data;
	float sum = 0;
	for (int64_t i = 0; i < input->shape[0]; i++) {
		y[i] = 2 * x[i];
		sum += x[i];
	}
	*(float *)total.data = sum;
	return TD_OK;
}

static void answer(td_job *job) {
	td_message *reply = td_reply_new(job);
	td_status status = scale(td_message_find(td_job_inputs(job), "x"), reply);
	if (status == TD_OK) {
		td_reply_send(reply, TD_FINAL, TD_FOREVER); // frees the reply; the caller learns of any failure
	} else {
		td_message_free(reply);
		td_job_fail(job, status, td_last_error());
	}
	td_job_free(job);
}

int main(void) {
	if (td_stub_open(&model, NULL, &stub) != TD_OK) {
		fprintf(stderr, "%s\n", td_last_error());
		return EXIT_FAILURE;
	}
	signal(SIGTERM, stop);

	td_job *job;
	td_status status = td_stub_next(stub, TD_FOREVER, &job);
	while (status == TD_OK) {
		answer(job);
		status = td_stub_next(stub, TD_FOREVER, &job);
	}
	if (status != TD_END) {
		fprintf(stderr, "%s\n", td_last_error());
	}

	signal(SIGTERM, SIG_IGN);
	td_stub_free(stub);
	return status == TD_END ? EXIT_SUCCESS : EXIT_FAILURE;
}
