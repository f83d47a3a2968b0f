// This backend calls the "scale" model of any example stub, for its output y alone.

#include <stdio.h>
#include <stdlib.h>

#include <tensorduct.h>

enum { LENGTH = 1000 };

static void check(td_status status) {
	if (status != TD_OK) {
		fprintf(stderr, "%s\n", td_last_error());
		exit(EXIT_FAILURE);
	}
}

int main(void) {
	td_model *model;
	check(td_model_open("scale", NULL, &model)); // waits for the daemon and the stub

	td_message *request = td_request_new(model);
	const int64_t shape[] = {LENGTH};
	td_tensor input = {.name = "x", .datatype = TD_FP32, .rank = 1, .shape = shape};
	check(td_message_alloc(request, &input, TD_FOREVER)); // in shared memory
	float *x = input.data;
	for (int i = 0; i < LENGTH; i++) {
		x[i] = (float)i;
	}

	const char *const outputs[] = {"y"};
	const td_call_options options = {.outputs = outputs, .output_count = 1};
	td_message *response;
	check(td_request_call(request, &options, &response)); // frees the request

	const td_tensor *output = td_message_find(response, "y");
	if (output == NULL || output->datatype != TD_FP32 || output->size_bytes != input.size_bytes) {
		fprintf(stderr, "y is not %d numbers of type FP32\n", LENGTH);
		return EXIT_FAILURE;
	}
	const float *y = output->data; // where the stub wrote it
	printf("[%g %g %g %g] ... %g\n", y[0], y[1], y[2], y[3], y[LENGTH - 1]);

	td_message_free(response);
	td_model_free(model);
	return EXIT_SUCCESS;
}
