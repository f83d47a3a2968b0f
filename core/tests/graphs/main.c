// graphs NAME unary|stream

#include <signal.h>

#include "graphs.h"

static td_stub *stub;
static bool decoupled;

static void *run(void *job) {
	if (check_kept(job)) {
		run_program(job, decoupled);
	}
	td_job_free(job);
	return NULL;
}

static void on_sigterm(int number) {
	(void)number;
	td_stub_stop(stub);
}

int main(int count, char **arguments) {
	CHECK(count == 3);
	decoupled = strcmp(arguments[2], "stream") == 0;
	const int64_t any_size = -1;
	char names[MAX_TENSORS][2][16];
	td_spec inputs[1 + MAX_TENSORS] = {{"p0", TD_UINT8, 1, &any_size, false}}, outputs[MAX_TENSORS];
	for (int i = 0; i < MAX_TENSORS; i++) {
		snprintf(names[i][0], sizeof names[i][0], "x%d", i);
		snprintf(names[i][1], sizeof names[i][1], "y%d", i);
		inputs[1 + i] = (td_spec){names[i][0], TD_UINT32, 1, &any_size, true};
		outputs[i] = (td_spec){names[i][1], TD_UINT32, 1, &any_size, true};
	}
	OK(td_stub_open(&(td_declaration){arguments[1], inputs, COUNT(inputs), outputs, COUNT(outputs), decoupled}, NULL,
	                &stub));
	signal(SIGTERM, on_sigterm);
	for (;;) {
		td_job *job;
		td_status status = td_stub_next(stub, TD_FOREVER, &job);
		if (status == TD_END) {
			return 0;
		}
		OK(status);
		start_thread(run, job); // since a program may call this very model
	}
}
