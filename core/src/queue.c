// A stub's one queue: its limits, its batches, and the holding back of callers that have too many replies.

#include <inttypes.h>

#include "stub.h"
#include "tensor.h"

static const td_queue_policy *policy_of(const td_stub *stub) { return &stub->options.queue; }

static bool has_timeouts(const td_queue_policy *policy) { return policy->max_wait_ns > 0 || policy->caller_timeouts; }

static void on_queue_review(tdi_timer *timer) {
	td_stub *stub = TDI_OWNER(timer, td_stub, review);
	tdi_endpoints_poll();
	tdi_queue_review(stub);
	if (stub->changed.watch.endpoint != NULL) {
		tdi_watch_fire(&stub->changed.watch); // an event loop has no timer of its own for a batch's delay
	}
}

td_status tdi_queue_init(td_stub *stub, const td_queue_policy *policy) {
	tdi_list_init(&stub->queue);
	tdi_list_init(&stub->held);
	stub->review.fire = on_queue_review;
	if (policy->max_batch_rows < 0 || policy->batch_delay_ns < 0 || policy->max_wait_ns < 0 ||
	    (policy->batches && policy->max_batch_rows == 0)) {
		return tdi_fail(TD_INVALID_ARGUMENT,
		                "the queue's policy has a negative number, or batches with no max_batch_rows");
	}
	for (size_t i = 0; i < policy->ragged_count; i++) {
		size_t index;
		td_status status = tdi_side_find_new(&stub->schema->inputs, &stub->ragged, policy->ragged_inputs[i], i, &index);
		if (status != TD_OK) {
			return status;
		}
		tdi_set_add(&stub->ragged, index);
	}
	stub->preferred_rows =
		tdi_duplicate(policy->preferred_rows, policy->preferred_count * sizeof *policy->preferred_rows);
	stub->endpoint.attentive =
		has_timeouts(policy) || policy->max_calls > 0; // it must see calls arrive while the model runs
	return TD_OK;
}

static int64_t rows_of(const td_tensor *tensor) { return tensor->rank > 0 ? tensor->shape[0] : 0; }

static td_status count_rows(td_job *job, int64_t most) {
	const td_message *inputs = job->inputs;
	job->rows = inputs->count == 0 ? 1 : rows_of(&inputs->entries[0].tensor);
	bool agreed = job->rows >= 1 && job->rows <= most;
	for (size_t i = 1; i < inputs->count; i++) {
		agreed = agreed && rows_of(&inputs->entries[i].tensor) == job->rows;
	}
	if (agreed) {
		return TD_OK;
	}
	tdi_phrase sizes = {""};
	for (size_t i = 0; i < inputs->count; i++) {
		const td_tensor *tensor = &inputs->entries[i].tensor;
		tdi_phrase_add(&sizes, "%s'%s': %" PRId64, i > 0 ? ", " : "", tensor->name, rows_of(tensor));
	}
	return tdi_fail(TD_INVALID_ARGUMENT, "the inputs' batch sizes are {%s}; they must agree, and be 1 to %" PRId64,
	                sizes.text, most);
}

// A call's own timeout can only shorten the default.
static int64_t longest_wait(const td_job *job, const td_queue_policy *policy) {
	int64_t longest = policy->max_wait_ns > 0 ? policy->max_wait_ns : TD_FOREVER;
	td_param own;
	bool has_own = policy->caller_timeouts && td_message_find_param(job->inputs, "timeout", &own) &&
	               (own.type == TD_PARAM_INT || own.type == TD_PARAM_UINT);
	if (has_own && own.value.integer > 0 && own.value.integer < longest / TDI_MICROSECOND) {
		return own.value.integer * TDI_MICROSECOND;
	}
	return longest;
}

static void enqueue(td_job *job, tdi_list *before) {
	tdi_list_remove(&job->node);
	tdi_list_insert(before, &job->node);
	job->place = TDI_JOB_QUEUED;
	tdi_event_signal_one(&job->stub->changed);
}

td_status tdi_queue_admit(td_job *job) {
	td_stub *stub = job->stub;
	const td_queue_policy *policy = policy_of(stub);
	if (policy->max_batch_rows > 0 && count_rows(job, policy->max_batch_rows) != TD_OK) {
		return TD_INVALID_ARGUMENT;
	}
	if (policy->max_calls > 0 && stub->waiting_count >= policy->max_calls) {
		return tdi_fail(TD_UNAVAILABLE, "the queue is at its max_queue_size of %zu", policy->max_calls);
	}
	job->expires_at = TD_FOREVER;
	if (policy->batches || stub->endpoint.attentive) {
		job->arrived_at = tdi_now();
		job->expires_at = tdi_after(job->arrived_at, longest_wait(job, policy));
		tdi_timer_by(&stub->review, job->expires_at);
	}
	stub->waiting_count++;
	enqueue(job, &stub->queue);
	return TD_OK;
}

void tdi_queue_resume(td_job *job) { enqueue(job, &job->stub->queue); }

void tdi_queue_remove(td_job *job) {
	if (tdi_listed(&job->node)) {
		tdi_list_remove(&job->node);
		job->place = TDI_JOB_ASIDE;
		job->stub->waiting_count -= !job->started;
	}
}

bool tdi_queue_holds_back(td_job *job) {
	tdi_budget *budget = job->stub->endpoint.budget;
	size_t held_bytes = tdi_peer_held_bytes(job->peer);
	if (job->cause.code != TD_OK || !tdi_over_share(budget, held_bytes)) {
		return false;
	}
	bool urged = job->urged || job->peer->urges_all;
	if (job->stage == TDI_NO_RESPONSE) {
		return !urged;
	}
	// A caller that keeps all that it reads is waited for too, once it has the whole budget.
	bool unread = job->stage == TDI_AFTER_LARGE && job->credit < TDI_WINDOW;
	return unread || (!urged && held_bytes > budget->limit);
}

static void hold(td_job *job) {
	td_stub *stub = job->stub;
	tdi_list_remove(&job->node);
	tdi_list_append(&stub->held, &job->node);
	job->place = TDI_JOB_HELD;
	tdi_timer_by(&stub->review, tdi_now() + TDI_RECHECK);
}

// A held job fails at its deadline or, if it has none, once its caller has long released nothing.
static void give_up_if_due(td_job *job) {
	tdi_peer *peer = job->peer;
	tdi_endpoint *endpoint = &job->stub->endpoint;
	bool stalled = tdi_stall_observe(&peer->stall, tdi_peer_held_bytes(peer)) >= endpoint->wait_limit_ns;
	if (job->deadline == 0 ? stalled : tdi_unix_now() >= job->deadline) {
		td_status code = tdi_no_room(endpoint, job->deadline == 0 ? TD_RESOURCE_EXHAUSTED : TD_DEADLINE_EXCEEDED,
		                             "more replies to this caller");
		tdi_job_cancel(job, code, td_last_error());
	}
}

// Jobs that may go on return to the front of the queue, in their order.
static void review_held(td_stub *stub) {
	tdi_list *front = stub->queue.next;
	TDI_EACH (node, &stub->held) {
		td_job *job = TDI_OWNER(node, td_job, node);
		if (tdi_queue_holds_back(job)) {
			give_up_if_due(job);
		} else {
			enqueue(job, front);
		}
	}
	if (!tdi_list_empty(&stub->held)) {
		tdi_timer_by(&stub->review, tdi_now() + TDI_RECHECK);
		return;
	}
	TDI_EACH (node, &stub->peers) {
		TDI_OWNER(node, tdi_peer, node)->stall = (tdi_stall){0};
	}
}

static void expire(td_stub *stub, tdi_list *jobs) {
	int64_t now = tdi_now();
	TDI_EACH (node, jobs) {
		td_job *job = TDI_OWNER(node, td_job, node);
		if (!job->started && now >= job->expires_at) {
			tdi_job_cancel(job, TD_UNAVAILABLE, "the request's timeout expired in the queue");
		} else if (!job->started) {
			tdi_timer_by(&stub->review, job->expires_at);
		}
	}
}

void tdi_queue_review(td_stub *stub) {
	if (has_timeouts(policy_of(stub))) {
		expire(stub, &stub->queue);
		expire(stub, &stub->held);
	}
	if (!tdi_list_empty(&stub->held)) {
		review_held(stub);
	}
}

static const td_tensor *input_at(const td_job *job, size_t index) {
	for (size_t i = 0; i < job->inputs->count; i++) {
		if (job->inputs->entries[i].index == index) {
			return &job->inputs->entries[i].tensor;
		}
	}
	return NULL;
}

// Reports whether two jobs have the same inputs, with the same shapes apart from their rows.
static bool have_same_form(const td_job *first, const td_job *other) {
	bool same = !first->started && !other->started && first->inputs->count == other->inputs->count;
	for (size_t i = 0; same && i < first->inputs->count; i++) {
		const tdi_entry *entry = &first->inputs->entries[i];
		const td_tensor *a = &entry->tensor;
		const td_tensor *b = input_at(other, entry->index);
		same =
			b != NULL &&
			(tdi_set_has(&first->stub->ragged, entry->index) ||
			 (a->rank == b->rank && memcmp(a->shape + 1, b->shape + 1, (size_t)(a->rank - 1) * sizeof *a->shape) == 0));
	}
	return same;
}

// What the front of the queue would make.
typedef struct batch {
	size_t count;
	size_t preferred_count; // of the jobs that make the largest preferred size
	bool complete;          // no more could join, or need to
} batch;

static bool is_preferred(const td_stub *stub, int64_t rows, int64_t *largest) {
	const td_queue_policy *policy = policy_of(stub);
	bool preferred = policy->preferred_count == 0 && rows == policy->max_batch_rows;
	*largest = policy->preferred_count == 0 ? policy->max_batch_rows : 0;
	for (size_t i = 0; i < policy->preferred_count; i++) {
		preferred = preferred || rows == stub->preferred_rows[i];
		*largest = TDI_MAX(*largest, stub->preferred_rows[i]);
	}
	return preferred;
}

// Sets aside the jobs on its way that are held back.
static batch gather(td_stub *stub, size_t capacity) {
	batch gathered = {0};
	int64_t rows = 0, largest_preferred = 0;
	TDI_EACH (node, &stub->queue) {
		td_job *job = TDI_OWNER(node, td_job, node);
		if (tdi_queue_holds_back(job)) {
			hold(job);
			continue;
		}
		const td_job *first = TDI_OWNER(stub->queue.next, td_job, node);
		if (job != first && (!have_same_form(first, job) || rows + job->rows > policy_of(stub)->max_batch_rows)) {
			gathered.complete = true;
			return gathered;
		}
		gathered.count++;
		rows += job->rows;
		if (is_preferred(stub, rows, &largest_preferred)) {
			gathered.preferred_count = gathered.count;
		}
		if (gathered.count == capacity || job->started) {
			gathered.complete = true;
			return gathered;
		}
	}
	gathered.complete = rows >= largest_preferred;
	return gathered;
}

// Returns how many jobs from the front of the queue are to run now.
static size_t choose(td_stub *stub, size_t capacity, int64_t *look_again) {
	const td_queue_policy *policy = policy_of(stub);
	batch gathered = gather(stub, policy->batches ? capacity : 1);
	if (!policy->batches || gathered.count == 0) {
		return gathered.count;
	}
	int64_t due = tdi_after(TDI_OWNER(stub->queue.next, td_job, node)->arrived_at, policy->batch_delay_ns);
	bool overdue = tdi_now() >= due;
	if (gathered.preferred_count > 0 && !(overdue && policy->batch_delay_ns > 0)) {
		return gathered.preferred_count;
	}
	if (gathered.complete || overdue || stub->state != TDI_SERVING) {
		return gathered.count;
	}
	*look_again = TDI_MIN(*look_again, due);
	return 0;
}

size_t tdi_queue_take(td_stub *stub, td_job **jobs, size_t capacity, int64_t now, int64_t *look_again) {
	tdi_queue_review(stub);
	size_t count = choose(stub, capacity == 0 ? SIZE_MAX : capacity, look_again);
	if (count == 0 || capacity == 0) {
		return count;
	}
	int64_t rows = 0;
	for (size_t i = 0; i < count; i++) {
		jobs[i] = TDI_OWNER(stub->queue.next, td_job, node);
		tdi_queue_remove(jobs[i]);
		rows += jobs[i]->rows;
	}
	now = now == 0 ? tdi_now() : now;
	for (size_t i = 0; i < count; i++) {
		tdi_job_begin_running(jobs[i], now, (uint32_t)count, (uint32_t)rows);
	}
	stub->last_bytes = tdi_message_payload_bytes(jobs[0]->inputs);
	if (!tdi_list_empty(&stub->queue)) {
		tdi_event_signal_one(&stub->changed);
	}
	return count;
}
