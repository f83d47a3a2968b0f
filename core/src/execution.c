// The running of jobs, and the statistics that a stub keeps for its model.

#include "stub.h"

// The jobs that one worker runs together.
struct tdi_execution {
	size_t jobs_at_work; // that have neither ended nor been set aside
	size_t jobs_timed;   // whose clocks run
	bool takes_worker;
	int64_t started_at;
	tdi_word *nanoseconds; // of the executions of its size
};

static tdi_stock spare_executions;

static tdi_word *count_execution(td_stub *stub, uint32_t rows, bool is_new) {
	tdi_word *counters = stub->endpoint.counters;
	rows = TDI_MIN(TDI_MAX(rows, 1), TDI_MAX_COUNTED_ROWS);
	tdi_word *words = &counters[TDI_FIRST_EXECUTIONS + 2 * rows];
	tdi_count(&words[0], is_new);
	if (rows > tdi_load(&counters[TDI_MOST_ROWS])) {
		tdi_store(&counters[TDI_MOST_ROWS], rows);
	}
	return &words[1];
}

void tdi_execution_begin(td_stub *stub, td_job **jobs, size_t count, uint32_t rows, int64_t now) {
	tdi_word *counters = stub->endpoint.counters;
	tdi_execution *execution = tdi_stock_take(&spare_executions, sizeof *execution);
	bool is_new = !tdi_job_continues(jobs[0]);
	*execution = (tdi_execution){count, count, is_new, now, count_execution(stub, rows, is_new)};
	stub->busy_workers += is_new;
	tdi_count(&counters[TDI_RUNNING], (int64_t)count);
	for (size_t i = 0; i < count; i++) {
		td_job *job = jobs[i];
		if (job->started) {
			job->resumed = true;
		} else {
			job->started = true;
			job->references++;
			job->waited_ns += job->arrived_at == 0 ? 0 : TDI_MAX(now - job->arrived_at, 0);
			tdi_count(&counters[TDI_WAITING], -1);
		}
		job->place = TDI_JOB_RUNNING;
		job->execution = execution;
		job->thread = pthread_self();
		job->started_at = now;
		job->batch_calls = (uint32_t)count;
		job->batch_rows = rows;
	}
}

void tdi_job_stop_working(td_job *job) {
	if (job->place != TDI_JOB_RUNNING) {
		return;
	}
	tdi_execution *execution = job->execution;
	job->place = TDI_JOB_ASIDE;
	tdi_count(&job->stub->endpoint.counters[TDI_RUNNING], -1);
	execution->jobs_at_work--;
	if (execution->jobs_at_work == 0 && execution->takes_worker) {
		job->stub->busy_workers--;
	}
}

int64_t tdi_job_stop_clock(td_job *job) {
	tdi_execution *execution = job->execution;
	int64_t now = tdi_now();
	if (execution == NULL) {
		return now;
	}
	const tdi_endpoint *endpoint = &job->stub->endpoint;
	int64_t took = now - execution->started_at;
	job->execution = NULL;
	job->ran_ns += took;
	execution->jobs_timed--;
	if (execution->jobs_timed == 0) {
		if (tdi_endpoint_is_open(endpoint)) {
			tdi_count(&endpoint->counters[TDI_BUSY_NS], took);
			tdi_count(execution->nanoseconds, took);
		}
		tdi_stock_return(&spare_executions, execution);
	}
	return now;
}

static size_t word_of_failure(const td_job *job, td_status code) {
	if (job->started) {
		bool expired = job->deadline != 0 && tdi_unix_now() >= job->deadline;
		return job->cause.code != TD_OK || expired ? TDI_GIVEN_UP : TDI_FAILED_OTHERWISE;
	}
	if (code == TD_CANCELLED || code == TD_DEADLINE_EXCEEDED) {
		return TDI_GIVEN_UP;
	}
	return code == TD_UNAVAILABLE ? TDI_REJECTED : TDI_FAILED_OTHERWISE;
}

// A call that never started counts nowhere once its link has ended, since its handle may send it elsewhere.
static bool is_counted(const td_job *job) {
	return job->started || (job->peer->link != NULL && tdi_link_open(job->peer->link));
}

void tdi_job_count_outcome(td_job *job, td_status code) {
	tdi_word *counters = job->stub->endpoint.counters;
	tdi_count(&counters[TDI_WAITING], job->started ? 0 : -1);
	if (code == TD_OK) {
		tdi_count(&counters[TDI_SUCCEEDED], 1);
		tdi_count(&counters[TDI_SUCCEEDED_ROWS], TDI_MAX(job->rows, 1));
	} else if (is_counted(job)) {
		tdi_count(&counters[word_of_failure(job, code)], 1);
	}
}

void tdi_job_count_times(td_job *job, td_status code) {
	tdi_word *counters = job->stub->endpoint.counters;
	int64_t now = tdi_job_stop_clock(job);
	if (!job->started && job->arrived_at != 0) {
		job->waited_ns += now - job->arrived_at;
	}
	if (code == TD_OK) {
		tdi_count(&counters[TDI_QUEUE_NS], job->waited_ns);
		tdi_count(&counters[TDI_COMPUTE_NS], job->ran_ns);
	} else if (is_counted(job)) {
		tdi_count(&counters[TDI_FAILED_NS], job->waited_ns + job->ran_ns);
	}
	tdi_update(&counters[TDI_LAST_CALL], (uint64_t)tdi_unix_time_of(now));
}
