// An instance's life, and the handing out of its jobs.

#include "stub.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/epoll.h>

enum { MAX_NOTICES = 64 };

typedef struct notice {
	tdi_list node;
	tdi_phrase line;
} notice;

static void drop_oldest_notice(td_stub *stub) {
	notice *oldest = TDI_OWNER(stub->notices.next, notice, node);
	tdi_list_remove(&oldest->node);
	stub->notice_count--;
	free(oldest);
}

void tdi_stub_notice(td_stub *stub, const char *format, ...) {
	if (stub->notice_count == MAX_NOTICES) {
		drop_oldest_notice(stub);
	}
	notice *latest = tdi_alloc(sizeof *latest);
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(latest->line.text, sizeof latest->line.text, format, arguments);
	va_end(arguments);
	tdi_list_append(&stub->notices, &latest->node);
	stub->notice_count++;
	stub->has_new_notice = true;
	tdi_event_signal_one(&stub->changed);
}

bool td_stub_notice(td_stub *stub, char *text, size_t size_bytes) {
	tdi_lock();
	bool any = stub->notice_count > 0;
	if (any) {
		snprintf(text, size_bytes, "%s", TDI_OWNER(stub->notices.next, notice, node)->line.text);
		drop_oldest_notice(stub);
	}
	tdi_unlock();
	return any;
}

static void enter(td_stub *stub, tdi_stub_state state) {
	stub->state = state;
	if (state == TDI_DRAINING && stub->schema->scheduling.sequences) {
		tdi_registration_retire(stub);
	} else {
		tdi_registration_stop(stub);
	}
	tdi_port_forget(&stub->stop_port);
	tdi_event_signal(&stub->changed);
}

// A stub with sequences closes its links itself, since their callers cannot know when the last has ended.
static bool has_drained(const td_stub *stub) {
	if (!stub->schema->scheduling.sequences) {
		return tdi_list_empty(&stub->peers);
	}
	bool unreachable = tdi_list_empty(&stub->peers) && stub->listing.session.state == TDI_SESSION_STOPPED;
	return unreachable || (stub->seats.live == 0 && tdi_load(&stub->endpoint.counters[TDI_IN_FLIGHT]) == 0);
}

void tdi_stub_note_progress(td_stub *stub) {
	if (stub->state == TDI_DRAINING) {
		tdi_event_signal(&stub->changed);
	}
}

void tdi_stub_refused(td_stub *stub, td_status code) {
	tdi_failure_set(&stub->refusal, code, "%s", td_last_error());
	enter(stub, TDI_STOPPED);
}

// Each caller closes its link after its last reply.
static void on_stop_request(tdi_port *port) {
	td_stub *stub = TDI_OWNER(port, td_stub, stop_port);
	enter(stub, TDI_DRAINING);
	TDI_EACH (node, &stub->peers) {
		tdi_link_notify(TDI_OWNER(node, tdi_peer, node)->link, (tdi_header){.kind = TDI_DRAIN});
	}
	tdi_sharing_changed(stub);
}

void td_stub_stop(td_stub *stub) {
	int saved_errno = errno;
	tdi_bell_ring(stub->stop_bell);
	errno = saved_errno;
}

static void shut_stub(td_stub *stub) {
	enter(stub, TDI_STOPPED);
	tdi_endpoint_close(&stub->endpoint, TD_UNAVAILABLE, "the stub is stopping");
	tdi_timer_stop(&stub->review);
	tdi_timer_stop(&stub->seats.expiry);
	tdi_event_signal(&stub->progress);
}

static void on_stub_room(tdi_endpoint *endpoint) {
	tdi_event_signal(&TDI_OWNER(endpoint, td_stub, endpoint)->progress);
}

static void on_stub_forked(tdi_endpoint *endpoint) {
	td_stub *stub = TDI_OWNER(endpoint, td_stub, endpoint);
	tdi_close(&stub->stop_bell); // which would stop the parent
	tdi_failure_set(&stub->refusal, TD_FAILED_PRECONDITION, "the stub was opened before this process was forked");
	shut_stub(stub);
}

static const tdi_role role = {.name = "stub", .serves = true, .room = on_stub_room, .forked = on_stub_forked};

void tdi_stub_release(td_stub *stub) {
	stub->references--;
	if (stub->references > 0) {
		return;
	}
	while (stub->notice_count > 0) {
		drop_oldest_notice(stub);
	}
	tdi_endpoint_destroy(&stub->endpoint);
	tdi_close(&stub->stop_bell);
	tdi_failure_clear(&stub->refusal);
	tdi_seats_free(stub);
	tdi_schema_free(stub->schema);
	free(stub->preferred_rows);
	free(stub);
}

static td_status start(td_stub *stub) {
	td_status status = tdi_endpoint_open(&stub->endpoint);
	if (status != TD_OK) {
		return status;
	}
	stub->stop_bell = tdi_bell_new();
	if (stub->stop_bell < 0) {
		return tdi_fail_errno(TD_RESOURCE_EXHAUSTED, "starting a stub");
	}
	tdi_store(&stub->endpoint.counters[TDI_KEEPS_STATISTICS], 1);
	tdi_sharing_choose_attention(stub);
	tdi_sharing_publish_idle(stub);
	tdi_registration_start(stub);
	return tdi_port_watch(&stub->stop_port, stub->stop_bell, EPOLLIN);
}

td_status td_stub_open(const td_declaration *declaration, const td_options *options, td_stub **result) {
	td_options chosen = options != NULL ? *options : td_default_options();
	tdi_schema *schema = NULL;
	td_status status = tdi_schema_new(declaration, &chosen.queue, &schema);
	if (status != TD_OK) {
		return status;
	}
	td_stub *stub = tdi_alloc(sizeof *stub);
	*stub = (td_stub){
		.references = 1,
		.schema = schema,
		.options = chosen,
		.stop_bell = -1,
		.stop_port = {.fd = -1, .ready = on_stop_request},
	};
	tdi_list_init(&stub->peers);
	tdi_list_init(&stub->notices);
	tdi_event_init(&stub->changed);
	tdi_event_init(&stub->progress);
	tdi_seats_init(stub);
	tdi_sharing_init(stub);
	status = tdi_endpoint_init(&stub->endpoint, &role, &stub->options);
	stub->options.socket = NULL;
	if (status == TD_OK) {
		status = tdi_queue_init(stub, &stub->options.queue);
	}
	tdi_lock();
	if (status == TD_OK) {
		status = start(stub);
	}
	if (status == TD_OK) {
		*result = stub;
	} else {
		shut_stub(stub);
		tdi_stub_release(stub);
	}
	tdi_unlock();
	return status;
}

// Returns TD_OK while the stub has jobs to wait for.
static td_status check_state(td_stub *stub) {
	if (stub->state == TDI_DRAINING) {
		if (stub->drain_end == 0) {
			stub->drain_end = tdi_after(tdi_now(), stub->options.drain_ns);
		}
		if (has_drained(stub) || tdi_now() >= stub->drain_end) {
			enter(stub, TDI_STOPPED);
		}
	}
	if (stub->has_new_notice && stub->endpoint.interruptible) {
		stub->has_new_notice = false;
		return TD_INTERRUPTED;
	}
	if (stub->state != TDI_STOPPED) {
		return TD_OK;
	}
	return stub->refusal.code == TD_OK ? TD_END : tdi_failure_raise(&stub->refusal);
}

static td_status await_jobs(td_stub *stub, int64_t until, td_job **jobs, size_t capacity, size_t *count) {
	if (!tdi_list_empty(&stub->queue)) {
		tdi_endpoint_poll(&stub->endpoint); // for cancels, credit, and a fuller batch
		stub->endpoint.used = true;
		tdi_endpoint_request_tick(&stub->endpoint);
	}
	int64_t now = 0;
	for (;;) {
		td_status status = check_state(stub);
		if (status != TD_OK) {
			return status;
		}
		int64_t look_again = stub->state == TDI_DRAINING ? stub->drain_end : TD_FOREVER;
		*count = tdi_queue_take(stub, jobs, capacity, now, &look_again);
		if (*count > 0) {
			return TD_OK;
		}
		now = 0;
		tdi_wait_plan plan = {.until = TDI_MIN(until, look_again),
		                      .signalled_at = &now,
		                      .spins = tdi_list_empty(&stub->held),
		                      .payload_bytes = stub->last_bytes};
		status = tdi_wait(&stub->endpoint, &stub->changed, plan);
		if (status == TD_INTERRUPTED || (status == TD_AGAIN && until < look_again)) {
			return status;
		}
	}
}

// Fails the new jobs whose inputs are wrong or whose time is up, and returns how many jobs are left.
static size_t keep_valid(td_job **jobs, size_t count) {
	size_t kept = 0;
	for (size_t i = 0; i < count; i++) {
		td_status status = jobs[i]->resumed ? TD_OK : tdi_job_accept(jobs[i]);
		if (status == TD_OK) {
			jobs[kept++] = jobs[i];
		} else {
			tdi_lock();
			tdi_job_refuse(jobs[i], status, td_last_error());
			tdi_unlock();
			td_job_free(jobs[i]);
		}
	}
	return kept;
}

static void add_free_worker(td_stub *stub) {
	stub->free_workers++;
	if (stub->busy_workers + stub->free_workers > stub->workers) {
		stub->workers = stub->busy_workers + stub->free_workers;
		tdi_sharing_publish_idle(stub);
		tdi_sharing_changed(stub);
	}
}

td_status td_stub_next_batch(td_stub *stub, int64_t timeout_ns, td_job **jobs, size_t capacity, size_t *result) {
	if (capacity == 0) {
		return tdi_fail(TD_INVALID_ARGUMENT, "a batch needs room for one job at least");
	}
	int64_t until = tdi_until(timeout_ns);
	size_t count = 0;
	while (count == 0) {
		tdi_lock();
		add_free_worker(stub);
		td_status status = await_jobs(stub, until, jobs, capacity, &count);
		stub->free_workers--;
		tdi_unlock();
		if (status != TD_OK) {
			return status;
		}
		count = keep_valid(jobs, count);
	}
	*result = count;
	return TD_OK;
}

td_status td_stub_next(td_stub *stub, int64_t timeout_ns, td_job **result) {
	td_job *job = NULL;
	size_t count;
	td_status status = td_stub_next_batch(stub, timeout_ns, &job, 1, &count);
	if (status == TD_OK) {
		*result = job;
	}
	return status;
}

td_status td_poller_watch_stub(td_poller *poller, td_stub *stub, uint64_t tag) {
	tdi_lock();
	td_status status = tdi_watch_start(poller, &stub->endpoint, &stub->changed, tag);
	if (status == TD_OK) {
		add_free_worker(stub); // the loop could start one more job
		stub->free_workers--;
		int64_t look_again = stub->state == TDI_DRAINING ? stub->drain_end : TD_FOREVER;
		bool drained = stub->state == TDI_DRAINING && has_drained(stub);
		if (stub->state == TDI_STOPPED || drained || tdi_queue_take(stub, NULL, 0, 0, &look_again) > 0) {
			tdi_event_signal_one(&stub->changed);
		} else {
			tdi_timer_by(&stub->review, look_again);
		}
	}
	tdi_unlock();
	return status;
}

td_stub_usage td_stub_get_usage(td_stub *stub) {
	tdi_lock();
	const tdi_budget *budget = stub->endpoint.budget;
	td_stub_usage usage = {budget->limit, budget->in_use, stub->peers_ever};
	tdi_unlock();
	return usage;
}

void td_stub_close(td_stub *stub) {
	tdi_lock();
	shut_stub(stub);
	tdi_unlock();
}

void td_stub_free(td_stub *stub) {
	if (stub != NULL) {
		tdi_lock();
		tdi_watch_stop(&stub->changed.watch);
		shut_stub(stub);
		tdi_stub_release(stub);
		tdi_unlock();
	}
}
