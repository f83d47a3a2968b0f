// A job's life, and its memory.

#include "extensions.h"
#include "stub.h"
#include "tensor.h"

// How long a stream's reader may keep a stub's only thread from other callers.
#define RIVAL_LIMIT TDI_SECOND

tdi_stock tdi_spare_jobs;

void tdi_job_release(td_job *job) {
	job->references--;
	if (job->references > 0) {
		return;
	}
	tdi_message_free(job->inputs);
	for (size_t i = 0; i < job->region_count; i++) {
		tdi_segment_release(job->regions[i]);
	}
	free(job->regions);
	tdi_failure_clear(&job->cause);
	tdi_peer_release(job->peer);
	tdi_stub_release(job->stub);
	tdi_stock_return(&tdi_spare_jobs, job);
}

static td_status check_deadline(const td_job *job) {
	return job->deadline != 0 && tdi_unix_now() >= job->deadline
			   ? tdi_fail(TD_DEADLINE_EXCEEDED, "the call's deadline has passed")
			   : TD_OK;
}

// A caller cancels at its deadline too, so the deadline is the better reason.
td_status tdi_job_check(const td_job *job) {
	td_status status = check_deadline(job);
	return status == TD_OK && job->cause.code != TD_OK ? tdi_failure_raise(&job->cause) : status;
}

td_status td_job_check(td_job *job) {
	tdi_lock();
	tdi_endpoint_poll(&job->stub->endpoint);
	td_status status = tdi_job_check(job);
	tdi_unlock();
	return status;
}

void tdi_job_cancel(td_job *job, td_status code, const char *why) {
	if (!job->started) {
		tdi_queue_remove(job);
		tdi_message_drop_data(job->inputs);
		tdi_seats_leave(job, code, why);
		tdi_outbox_fail(job, code, why);
		return;
	}
	if (job->cause.code == TD_OK) {
		tdi_failure_set(&job->cause, code, "%s", why);
	}
	if (job->place == TDI_JOB_PARKED || job->place == TDI_JOB_HELD) {
		tdi_queue_resume(job);
	}
	tdi_event_signal(&job->stub->progress);
	tdi_outbox_flush(job);
}

td_status tdi_job_check_regions(const td_job *job) {
	for (size_t i = 0; i < job->region_count; i++) {
		if (job->regions[i]->truncated) {
			return tdi_fail(TD_INVALID_ARGUMENT, "an input is lost: " TDI_LOST_REGION);
		}
	}
	return TD_OK;
}

td_status tdi_job_accept(td_job *job) {
	td_status status = check_deadline(job);
	for (size_t i = 0; status == TD_OK && i < job->inputs->count; i++) {
		tdi_entry *entry = &job->inputs->entries[i];
		status = tdi_entry_accept(entry);
		if (status != TD_OK) {
			tdi_blame(status, entry->tensor.name);
		}
	}
	td_status regions = tdi_job_check_regions(job); // the better reason for contents that are wrong
	return regions != TD_OK ? regions : status;
}

// A later call of a sequence that is not valid is only refused, as a door would have refused it.
void tdi_job_refuse(td_job *job, td_status code, const char *why) {
	bool leaves_gap = job->step.start || job->step.end || code == TD_DEADLINE_EXCEEDED;
	tdi_queue_remove(job);
	tdi_message_drop_data(job->inputs);
	tdi_seats_leave(job, leaves_gap ? code : TD_OK, why);
	tdi_outbox_fail(job, code, why);
}

void tdi_job_vacate(td_job *job) {
	tdi_peer *peer = job->peer;
	job->stage = TDI_ANSWERED;
	peer->slots[tdi_slot_of(job->id)] = NULL;
	tdi_count(&job->stub->endpoint.counters[TDI_IN_FLIGHT], -1);
	if (peer->link != NULL) {
		tdi_count(&peer->link->row[TDI_ROW_IN_FLIGHT], -1);
	}
	tdi_stub_note_progress(job->stub);
	tdi_job_release(job);
}

void tdi_job_set_aside(td_job *job) {
	tdi_job_stop_working(job);
	tdi_seats_leave(job, TD_OK, NULL);
	tdi_sharing_changed(job->stub);
}

void td_job_set_aside(td_job *job) {
	tdi_lock();
	if (job->place == TDI_JOB_RUNNING) {
		tdi_job_set_aside(job);
		tdi_job_stop_clock(job);
	}
	tdi_unlock();
}

// Stops a job that is to come back, and reports whether it can.
static bool suspend(td_job *job) {
	tdi_job_stop_working(job);
	tdi_job_stop_clock(job);
	return job->place == TDI_JOB_ASIDE && job->stage < TDI_CLOSING;
}

void td_job_requeue(td_job *job) {
	tdi_lock();
	if (suspend(job)) {
		job->rescheduled = false;
		job->place = TDI_JOB_PARKED;
		if (job->credit > 0 || job->cause.code != TD_OK) {
			tdi_queue_resume(job);
		}
	}
	tdi_sharing_changed(job->stub);
	tdi_unlock();
}

void td_job_reschedule(td_job *job) {
	tdi_lock();
	if (suspend(job)) {
		job->rescheduled = true;
		job->queued_at = tdi_now();
		tdi_queue_resume(job);
	}
	tdi_sharing_changed(job->stub);
	tdi_unlock();
}

td_message *td_job_inputs(td_job *job) { return job->inputs; }

td_job_info td_job_get_info(const td_job *job) {
	return (td_job_info){job->serial, job->peer->id, tdi_extensions_id(&job->inputs->extensions), job->deadline,
	                     job->resumed};
}

bool td_job_wants(const td_job *job, const char *output) {
	const tdi_side *outputs = &job->stub->schema->outputs;
	size_t index = tdi_side_find(outputs, output, 0);
	return index < outputs->count && tdi_set_has(&job->wanted, index);
}

// Waits for credit, a cancel or memory, or for a short while. It returns TD_AGAIN only at `until`.
static td_status pause_job(td_job *job, int64_t until) {
	int64_t soon = tdi_now() + TDI_RECHECK;
	td_status status =
		tdi_wait(&job->stub->endpoint, &job->stub->progress, (tdi_wait_plan){.until = TDI_MIN(until, soon)});
	tdi_endpoints_poll();
	return status == TD_AGAIN && soon < until ? TD_OK : status;
}

// Reports whether this thread's waiting keeps another caller's job from starting.
static bool blocks_others(const td_job *job) {
	const td_stub *stub = job->stub;
	if (!pthread_equal(job->thread, pthread_self()) || !tdi_list_empty(&stub->changed.waiters)) {
		return false;
	}
	TDI_EACH (node, &stub->queue) {
		if (TDI_OWNER(node, td_job, node)->peer != job->peer) {
			return true;
		}
	}
	return false;
}

// Holds back a stream's next large response, as the queue holds back a job.
static td_status await_share(td_job *job, int64_t until) {
	tdi_endpoint *endpoint = &job->stub->endpoint;
	while (tdi_queue_holds_back(job)) {
		td_status status = check_deadline(job);
		if (status != TD_OK) {
			return status;
		}
		int64_t stalled = tdi_stall_observe(&job->stall, tdi_peer_held_bytes(job->peer));
		if ((stalled >= endpoint->wait_limit_ns && job->deadline == 0) ||
		    (stalled >= RIVAL_LIMIT && blocks_others(job))) {
			return tdi_no_room(endpoint, TD_RESOURCE_EXHAUSTED, "more replies to this caller");
		}
		status = pause_job(job, until);
		if (status == TD_OK) {
			status = tdi_job_check(job);
		}
		if (status != TD_OK) {
			return status;
		}
	}
	job->stall = (tdi_stall){0};
	return TD_OK;
}

static td_status try_to_alloc(td_job *job, tdi_need need, tdi_claim *claim, tdi_buffer **buffer) {
	need.heap = job->peer->heap;
	if (need.heap == NULL) {
		return tdi_fail(TD_FAILED_PRECONDITION, "the link to the caller is closed");
	}
	return tdi_memory_try(&job->stub->endpoint, need, claim, buffer);
}

td_status tdi_job_alloc(td_job *job, size_t size, size_t holding, int64_t until, tdi_buffer **buffer) {
	td_stub *stub = job->stub;
	bool takes_its_turn = stub->schema->declaration.decoupled && !stub->options.streams_take_turns &&
	                      size > TDI_SMALL_BYTES && holding == 0;
	td_status status = takes_its_turn ? await_share(job, until) : TD_OK;
	if (status != TD_OK) {
		return status;
	}
	tdi_need need = {.size = size, .holding = holding};
	tdi_claim claim = {0};
	status = try_to_alloc(job, need, NULL, buffer);
	while (status == TD_AGAIN && until != 0) {
		status = check_deadline(job) == TD_OK ? pause_job(job, until)
		                                      : tdi_no_room_for_bytes(&stub->endpoint, TD_RESOURCE_EXHAUSTED, size);
		if (status != TD_OK) {
			break;
		}
		status = try_to_alloc(job, need, &claim, buffer);
	}
	tdi_claim_end(&stub->endpoint, &claim);
	return status;
}

td_status td_job_alloc(td_job *job, size_t size_bytes, int64_t timeout_ns, td_view **view) {
	tdi_buffer *buffer = NULL;
	tdi_lock();
	td_status status = tdi_job_alloc(job, size_bytes, 0, tdi_until(timeout_ns), &buffer);
	if (status == TD_OK) {
		*view = tdi_view_in_place(buffer, buffer->block->offset, size_bytes, false);
	}
	tdi_unlock();
	return status;
}

static td_status await_reader(td_job *job, size_t backlog_bytes, int64_t until) {
	tdi_endpoint *endpoint = &job->stub->endpoint;
	tdi_endpoint_poll(endpoint); // for credit, and cancels
	td_status status = tdi_job_check(job);
	while (status == TD_OK && job->outbox_bytes > backlog_bytes) {
		// A backend that is stopped sends no cancel at its deadline.
		int64_t deadline =
			job->deadline == 0 ? TD_FOREVER : tdi_after(tdi_now(), TDI_MAX(job->deadline - tdi_unix_now(), 0));
		status =
			tdi_wait(endpoint, &job->stub->progress, (tdi_wait_plan){.until = TDI_MIN(until, deadline), .spins = true});
		if (status == TD_OK || (status == TD_AGAIN && deadline < until)) {
			status = tdi_job_check(job);
		}
	}
	return status;
}

td_status td_job_await_reader(td_job *job, size_t backlog_bytes, int64_t timeout_ns) {
	tdi_lock();
	td_status status = await_reader(job, backlog_bytes, tdi_until(timeout_ns));
	tdi_unlock();
	return status;
}

// Follows the user's last word on a job.
static void fail(td_job *job, td_status code, const char *message) {
	tdi_message_drop_data(job->inputs);
	tdi_outbox_fail(job, code > TD_OK ? code : TD_INTERNAL, message != NULL ? message : "");
}

static void finish(td_job *job) {
	if (job->stage >= TDI_CLOSING) {
		return;
	}
	if (!job->stub->schema->declaration.decoupled) {
		fail(job, TD_INTERNAL, "a model that is not decoupled must send a response");
		return;
	}
	tdi_message_drop_data(job->inputs);
	td_message *reply = tdi_reply_new(job);
	reply->flags = TDI_FINAL;
	tdi_outbox_post(job, reply);
}

void td_job_finish(td_job *job) {
	tdi_lock();
	finish(job);
	tdi_unlock();
}

void td_job_fail(td_job *job, td_status code, const char *message) {
	tdi_lock();
	fail(job, code, message);
	tdi_unlock();
}

bool td_job_report(td_job *job, td_status code, const char *message) {
	tdi_lock();
	const tdi_link *link = job->peer->link;
	if (job->stub->schema->declaration.decoupled && link != NULL && tdi_link_has(link, TDI_FEATURE_ERROR_RESPONSES)) {
		td_message *reply = tdi_reply_new(job);
		reply->code = code > TD_OK ? code : TD_INTERNAL;
		tdi_extensions_add_error(&reply->extensions, message != NULL ? message : "");
		job->has_reported = true;
		tdi_outbox_post(job, reply);
	} else {
		fail(job, code, message);
	}
	bool goes_on = job->stage < TDI_CLOSING;
	tdi_unlock();
	return goes_on;
}

void td_job_free(td_job *job) {
	if (job == NULL) {
		return;
	}
	tdi_lock();
	if (job->has_reported) {
		finish(job); // the model took its error to be the end, and a second error would only hide the first
	}
	fail(job, TD_INTERNAL, "the model dropped the request without a response or its final flag");
	tdi_queue_remove(job);
	tdi_job_release(job);
	tdi_unlock();
}
