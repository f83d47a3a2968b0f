// A stub's link to one caller: its plans, and the arrival of its calls.

#include <inttypes.h>

#include "extensions.h"
#include "stub.h"
#include "tensor.h"

static uint64_t last_serial; // of this process's jobs

void tdi_peer_release(tdi_peer *peer) {
	peer->references--;
	if (peer->references == 0) {
		free(peer->plans);
		free(peer);
	}
}

size_t tdi_peer_held_bytes(const tdi_peer *peer) {
	return peer->link == NULL ? 0 : TDI_MAX(tdi_heap_in_use(peer->heap), peer->link->leases.lent_bytes);
}

// Returns a plan's position, or plan_count. Ids only rise, so the plans are in their order.
static size_t find_plan(const tdi_peer *peer, uint32_t id) {
	size_t low = 0, high = peer->plan_count;
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (peer->plans[middle].id < id) {
			low = middle + 1;
		} else {
			high = middle;
		}
	}
	return low < peer->plan_count && peer->plans[low].id == id ? low : peer->plan_count;
}

static void forget_plan(tdi_peer *peer, uint32_t id) {
	size_t at = find_plan(peer, id);
	if (at < peer->plan_count) {
		peer->plan_count--;
		memmove(&peer->plans[at], &peer->plans[at + 1], (peer->plan_count - at) * sizeof *peer->plans);
	}
}

static td_status add_plan(tdi_peer *peer, const tdi_plan *plan, uint64_t *id) {
	if (peer->plan_count == TDI_MAX_PLANS || peer->last_plan_id == UINT32_MAX) {
		return tdi_fail(TD_RESOURCE_EXHAUSTED, "the link has used up its plans; the limit is %d at once",
		                TDI_MAX_PLANS);
	}
	TDI_RESERVE(peer->plans, peer->plan_capacity, peer->plan_count + 1);
	peer->last_plan_id++;
	peer->plans[peer->plan_count++] = (tdi_numbered_plan){peer->last_plan_id, *plan};
	*id = peer->last_plan_id;
	return TD_OK;
}

td_status tdi_peer_add_plan(td_stub *stub, uint64_t link_id, tdi_span message, uint64_t *id) {
	tdi_plan plan;
	td_status status = tdi_plan_decode(stub->schema, message, &plan);
	if (status != TD_OK) {
		return status;
	}
	tdi_endpoint_poll(&stub->endpoint); // for forget records
	TDI_EACH (node, &stub->peers) {
		tdi_peer *peer = TDI_OWNER(node, tdi_peer, node);
		if (peer->id == link_id) {
			return add_plan(peer, &plan, id);
		}
	}
	return tdi_fail(TD_NOT_FOUND, "link %016" PRIx64 " is not open", link_id);
}

// This and tdi_job_accept are the one place where inputs are checked, whoever has sent them.
static td_status check_inputs(const td_job *job, const tdi_plan *plan) {
	const tdi_side *side = &job->stub->schema->inputs;
	tdi_set sent = {0};
	for (size_t i = 0; i < job->inputs->count; i++) {
		const tdi_entry *entry = &job->inputs->entries[i];
		if (tdi_set_has(&sent, entry->index)) {
			return tdi_fail(TD_INVALID_ARGUMENT, "input '%s' came twice", entry->tensor.name);
		}
		tdi_set_add(&sent, entry->index);
		if (tdi_tensor_check_size(&entry->tensor) != TD_OK ||
		    tdi_spec_check(&side->specs[entry->index], &entry->tensor) != TD_OK) {
			return tdi_blame(TD_INVALID_ARGUMENT, entry->tensor.name);
		}
	}
	if (!tdi_set_equal(&sent, &plan->inputs)) {
		return tdi_fail(TD_INVALID_ARGUMENT, "the call has the inputs %s, but its plan has %s",
		                tdi_side_names(side, &sent).text, tdi_side_names(side, &plan->inputs).text);
	}
	return TD_OK;
}

// Notes the inputs that the caller can still see.
static void note_shared_inputs(td_job *job) {
	for (size_t i = 0; i < job->inputs->count; i++) {
		const td_tensor *tensor = &job->inputs->entries[i].tensor;
		if (!tensor->read_only) {
			continue;
		}
		tdi_buffer *buffer = tensor->view->buffer;
		buffer->retained = true;
		buffer->job = job->serial;
		if (tdi_is_region(buffer->segment)) {
			TDI_RESERVE(job->regions, job->region_capacity, job->region_count + 1);
			job->regions[job->region_count++] = tdi_segment_retain(buffer->segment);
		}
	}
}

static td_job *new_job(tdi_peer *peer, tdi_header header, const tdi_plan *plan, td_message *inputs) {
	td_job *job = tdi_stock_take(&tdi_spare_jobs, sizeof *job);
	tdi_clear(job, sizeof *job);
	job->references = 1;
	job->stub = peer->stub;
	job->peer = peer;
	job->id = header.id;
	job->serial = ++last_serial;
	job->inputs = inputs;
	job->wanted = plan->outputs;
	job->deadline = inputs->extensions.size == 0 ? 0 : tdi_extensions_deadline(&inputs->extensions);
	job->timed = (header.flags & TDI_TIMED) != 0 && !peer->stub->schema->declaration.decoupled;
	job->place = TDI_JOB_ASIDE;
	job->expires_at = TD_FOREVER;
	job->window = inputs->extensions.size == 0 ? TDI_WINDOW : tdi_extensions_window(&inputs->extensions);
	job->credit = job->window;
	tdi_list_init(&job->outbox);
	inputs->job = job->serial;
	note_shared_inputs(job);
	peer->references++;
	peer->stub->references++;
	peer->slots[tdi_slot_of(header.id)] = job;
	tdi_count(&peer->link->row[TDI_ROW_IN_FLIGHT], 1);
	tdi_count(&peer->stub->endpoint.counters[TDI_IN_FLIGHT], 1);
	tdi_count(&peer->stub->endpoint.counters[TDI_WAITING], 1);
	return job;
}

// Puts a job in the queue, or else in its sequence, whether or not it is valid.
static td_status find_place(td_job *job, const tdi_plan *plan) {
	const tdi_schema *schema = job->stub->schema;
	td_status status = schema->scheduling.sequences ? tdi_seats_admit(job) : TD_OK;
	if (status == TD_OK) {
		status = check_inputs(job, plan);
	}
	if (status == TD_OK) {
		status = tdi_queue_admit(job);
	}
	if (status == TD_OK && !schema->scheduling.sequences) {
		tdi_queue_enter(job, job->arrived_at - job->waited_ns);
	}
	return status;
}

// It may end the job at once.
static void admit(td_job *job, const tdi_plan *plan) {
	tdi_peer *peer = job->peer;
	td_stub *stub = job->stub;
	const tdi_scheduling *scheduling = &stub->schema->scheduling;
	td_status status = TD_OK;
	if (scheduling->sequences) {
		status = tdi_step_parse(stub->schema->declaration.name, scheduling->iterative, job->inputs, &job->step);
	}
	if (peer->shared) {
		peer->received += tdi_call_size(scheduling, job->inputs, job->step.start);
	}
	if (status == TD_OK) {
		status = find_place(job, plan);
	}
	if (status == TD_AGAIN) {
		tdi_hand_back(job);
	} else if (status != TD_OK) {
		tdi_job_refuse(job, status, td_last_error());
	}
	if (stub->shared_links > 0) {
		tdi_sharing_note_arrival(peer);
	}
}

static td_status receive_call(tdi_peer *peer, tdi_header header, tdi_body body) {
	static const tdi_message_class inputs_class;
	size_t slot = tdi_slot_of(header.id);
	size_t plan_index = find_plan(peer, header.arg);
	td_message *inputs = tdi_message_new(&inputs_class, NULL);
	td_status status = tdi_link_decode(peer->link, header, body, &peer->stub->schema->inputs, inputs);
	if (status == TD_OK && (slot >= TDI_MAX_CALLS || peer->slots[slot] != NULL)) {
		status = TDI_VIOLATION("call %#" PRIx64 " takes slot %zu, which is in use or not below %d", header.id, slot,
		                       TDI_MAX_CALLS);
	}
	if (status == TD_OK && plan_index == peer->plan_count) {
		status =
			TDI_VIOLATION("call %#" PRIx64 " names plan %" PRIu32 ", which is not prepared", header.id, header.arg);
	}
	if (status != TD_OK) {
		tdi_message_free(inputs);
		return status;
	}
	const tdi_plan *plan = &peer->plans[plan_index].plan;
	admit(new_job(peer, header, plan, inputs), plan);
	return TD_OK;
}

static void receive_credit(td_job *job, uint32_t responses) {
	job->credit += responses;
	if (job->place == TDI_JOB_PARKED && job->credit > 0) {
		tdi_queue_resume(job);
	} else if (job->place == TDI_JOB_HELD) {
		tdi_event_signal_one(&job->stub->changed);
	}
	tdi_event_signal(&job->stub->progress);
	tdi_outbox_flush(job);
}

static td_status receive_from_caller(void *owner, tdi_header header, tdi_body body) {
	tdi_peer *peer = owner;
	size_t slot = tdi_slot_of(header.id);
	// A cancel, a credit or an urge can cross the call's final reply.
	td_job *job = slot < TDI_MAX_CALLS && peer->slots[slot] != NULL && peer->slots[slot]->id == header.id
	                  ? peer->slots[slot]
	                  : NULL;
	switch (header.kind) {
	case TDI_CALL:
		return receive_call(peer, header, body);
	case TDI_CANCEL:
		if (job != NULL) {
			tdi_job_cancel(job, TD_CANCELLED, "the caller cancelled the call");
		}
		return TD_OK;
	case TDI_CREDIT:
		if (job != NULL) {
			receive_credit(job, header.arg);
		}
		return TD_OK;
	case TDI_URGE:
		if (header.id == 0) {
			peer->urges_all = true;
		} else if (job != NULL) {
			job->urged = true;
		}
		return TD_OK;
	case TDI_FORGET:
		forget_plan(peer, header.arg);
		return TD_OK;
	case TDI_SHARE:
	case TDI_OFFER:
	case TDI_ANSWER:
	case TDI_RECALL:
		tdi_sharing_receive(peer, header);
		return TD_OK;
	case TDI_EXPECT:
		tdi_event_expect(&peer->stub->endpoint, &peer->stub->changed, tdi_now(), header.arg);
		return TD_OK;
	}
	return TDI_VIOLATION("a backend sent a record of kind %d", header.kind);
}

static void on_caller_lost(void *owner, const tdi_failure *cause) {
	tdi_peer *peer = owner;
	td_stub *stub = peer->stub;
	if (cause->code != TD_UNAVAILABLE) {
		tdi_stub_notice(stub, "closed the link to the backend with pid %d: %s", peer->pid, cause->text);
	}
	tdi_sharing_forget(peer);
	tdi_heap_close(peer->heap);
	peer->heap = NULL;
	peer->link = NULL;
	tdi_phrase why = {""};
	tdi_phrase_add(&why, "lost the link to the backend (pid %d): %s", peer->pid, cause->text);
	for (size_t i = 0; i < TDI_MAX_CALLS; i++) {
		if (peer->slots[i] != NULL) {
			tdi_job_cancel(peer->slots[i], TD_CANCELLED, why.text);
		}
	}
	tdi_list_remove(&peer->node);
	tdi_peer_release(peer);
	tdi_sharing_changed(stub);
	tdi_stub_note_progress(stub);
}

td_status tdi_peer_accept(td_stub *stub, int socket, int pid, uint64_t *id) {
	static const tdi_link_handler handler = {.receive = receive_from_caller, .ended = on_caller_lost};
	tdi_endpoint *endpoint = &stub->endpoint;
	uint64_t features = TDI_COMMON_FEATURES | TDI_FEATURE_ERROR_RESPONSES;
	tdi_link *link = NULL;
	td_status status =
		tdi_link_offer(endpoint, socket, endpoint->spin_ns > 0 ? features | TDI_FEATURE_EXPECT : features, &link);
	if (status != TD_OK) {
		return status;
	}
	tdi_peer *peer = tdi_alloc(sizeof *peer);
	*peer = (tdi_peer){.references = 1, .stub = stub, .id = tdi_random_id(), .pid = pid, .link = link};
	status = tdi_link_accept(link);
	if (status == TD_OK) {
		status = tdi_link_start(link, &handler, peer, peer->id, pid);
	}
	if (status != TD_OK) {
		tdi_link_discard(link);
		free(peer);
		return status;
	}
	peer->heap = tdi_heap_new(endpoint->budget, endpoint->counters);
	tdi_list_append(&stub->peers, &peer->node);
	stub->peers_ever++;
	if (stub->state == TDI_DRAINING) {
		tdi_link_notify(link, (tdi_header){.kind = TDI_DRAIN});
	}
	*id = peer->id;
	return TD_OK;
}
