// A stub's one queue: its limits, its batches, and the holding back of callers that have too many replies.

#include <inttypes.h>

#include "extensions.h"
#include "stub.h"
#include "tensor.h"

static const td_queue_policy *policy_of(const td_stub *stub) { return &stub->options.queue; }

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
	stub->next_expiry = TD_FOREVER;
	stub->review.fire = on_queue_review;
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

static void enqueue(td_job *job, tdi_list *before) {
	tdi_list_remove(&job->node);
	tdi_list_insert(before, &job->node);
	job->place = TDI_JOB_QUEUED;
	tdi_event_signal_one(&job->stub->changed);
}

static size_t waiting_at(const td_stub *stub, uint64_t level) {
	if (stub->schema->scheduling.levels == 0) {
		return stub->waiting_count;
	}
	size_t count = 0;
	TDI_EACH (node, &stub->queue) {
		const td_job *job = TDI_OWNER(node, td_job, node);
		count += !job->started && job->level == level;
	}
	return count;
}

// A handle that states how long a call has waited applies the policy itself. A sequence's only wait that has
// limits is that for a seat, which is in a handle too.
static td_status apply_policy(td_job *job) {
	td_stub *stub = job->stub;
	const tdi_scheduling *scheduling = &stub->schema->scheduling;
	tdi_rank rank = tdi_rank_of(scheduling, job->inputs);
	tdi_queued queued;
	int64_t longest = rank.delay ? TD_FOREVER : rank.timeout_ns;
	if (tdi_extensions_queued(&job->inputs->extensions, &queued)) {
		job->waited_ns = queued.waited_ns;
		longest = queued.left_ns == 0 ? TD_FOREVER : queued.left_ns;
	} else if (!scheduling->sequences && rank.max_calls > 0 && waiting_at(stub, rank.level) >= rank.max_calls) {
		return tdi_queue_is_full(rank.max_calls);
	}
	job->level = rank.level;
	if (longest != TD_FOREVER && !scheduling->sequences) {
		job->arrived_at = tdi_now();
		job->expires_at = tdi_after(job->arrived_at, longest);
		stub->next_expiry = TDI_MIN(stub->next_expiry, job->expires_at);
		tdi_timer_by(&stub->review, job->expires_at);
	}
	return TD_OK;
}

td_status tdi_queue_admit(td_job *job) {
	td_stub *stub = job->stub;
	const tdi_scheduling *scheduling = &stub->schema->scheduling;
	if (scheduling->max_batch_rows > 0 && count_rows(job, scheduling->max_batch_rows) != TD_OK) {
		return TD_INVALID_ARGUMENT;
	}
	if (scheduling->sequences && job->rows > 1) {
		return tdi_fail(TD_INVALID_ARGUMENT,
		                "a request to model '%s' must specify batch-size 1, since it has sequences",
		                stub->schema->declaration.name);
	}
	// The clock is spared when a worker is about to read it.
	if (scheduling->batches || scheduling->sequences || stub->waiting_count >= stub->free_workers) {
		job->arrived_at = tdi_now();
	}
	bool is_plain = job->inputs->extensions.size == 0 && scheduling->policy_count == 0 && scheduling->levels == 0;
	return is_plain ? TD_OK : apply_policy(job);
}

void tdi_queue_enter(td_job *job, int64_t since) {
	tdi_list *queue = &job->stub->queue, *before = queue;
	while (before->previous != queue && TDI_OWNER(before->previous, td_job, node)->level > job->level &&
	       !job->stub->schema->scheduling.sequences) {
		before = before->previous;
	}
	job->queued_at = since;
	job->stub->waiting_count++;
	enqueue(job, before);
}

void tdi_queue_resume(td_job *job) { enqueue(job, &job->stub->queue); }

void tdi_queue_remove(td_job *job) {
	if (job->place == TDI_JOB_QUEUED || job->place == TDI_JOB_HELD) {
		job->place = TDI_JOB_ASIDE;
		job->stub->waiting_count -= !job->started;
	}
	tdi_list_remove(&job->node);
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
	bool unread = job->stage == TDI_AFTER_LARGE && job->credit < job->window;
	return unread || (!urged && held_bytes > budget->limit);
}

static void hold(td_job *job) {
	td_stub *stub = job->stub;
	tdi_list_remove(&job->node);
	tdi_list_append(&stub->held, &job->node);
	job->place = TDI_JOB_HELD;
	tdi_sharing_changed(stub);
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
			tdi_job_cancel(job, TD_UNAVAILABLE, TDI_TIMED_OUT_IN_QUEUE);
		} else if (!job->started) {
			stub->next_expiry = TDI_MIN(stub->next_expiry, job->expires_at);
		}
	}
}

void tdi_queue_review(td_stub *stub) {
	if (stub->next_expiry != TD_FOREVER) {
		if (tdi_now() >= stub->next_expiry) {
			stub->next_expiry = TD_FOREVER;
			expire(stub, &stub->queue);
			expire(stub, &stub->held);
		}
		tdi_timer_by(&stub->review, stub->next_expiry);
	}
	if (!tdi_list_empty(&stub->held)) {
		review_held(stub);
		tdi_sharing_changed(stub);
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
	bool same = !tdi_job_continues(first) && !tdi_job_continues(other) && first->inputs->count == other->inputs->count;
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
		if (gathered.count == capacity || tdi_job_continues(job)) {
			gathered.complete = true;
			return gathered;
		}
	}
	gathered.complete = rows >= largest_preferred;
	return gathered;
}

static int64_t oldest_in(const td_stub *stub, size_t count) {
	int64_t oldest = TD_FOREVER;
	for (const tdi_list *node = stub->queue.next; count > 0; count--, node = node->next) {
		oldest = TDI_MIN(oldest, TDI_OWNER(node, td_job, node)->queued_at);
	}
	return oldest;
}

static size_t choose_batch(td_stub *stub, size_t capacity, int64_t *look_again) {
	const td_queue_policy *policy = policy_of(stub);
	batch gathered = gather(stub, capacity);
	if (gathered.count == 0 || (stub->invited != NULL && policy->sequences.seats == 0)) {
		return 0;
	}
	int64_t due = tdi_after(oldest_in(stub, gathered.count), policy->batch_delay_ns);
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

// Brings the jobs that have the first one's form to the front of the queue.
static size_t choose_direct(td_stub *stub, size_t capacity, int64_t *look_again) {
	const td_queue_policy *policy = policy_of(stub);
	size_t most = TDI_MIN(capacity, (size_t)policy->max_batch_rows);
	size_t count = 0;
	tdi_list *last = &stub->queue;
	TDI_EACH (node, &stub->queue) {
		td_job *job = TDI_OWNER(node, td_job, node);
		if (tdi_queue_holds_back(job)) {
			hold(job);
		} else if (count == 0 || (count < most && have_same_form(TDI_OWNER(stub->queue.next, td_job, node), job))) {
			tdi_list_remove(node);
			tdi_list_insert(last->next, node);
			last = node;
			count++;
		}
	}
	bool full = count == most || (double)count >= policy->sequences.least_utilization * (double)policy->sequences.seats;
	if (count == 0 || full || stub->state != TDI_SERVING) {
		return count;
	}
	int64_t due = tdi_after(oldest_in(stub, count), policy->batch_delay_ns);
	if (tdi_now() >= due) {
		return count;
	}
	*look_again = TDI_MIN(*look_again, due);
	return 0;
}

// Returns how many jobs from the front of the queue are to run now.
static size_t choose(td_stub *stub, size_t capacity, int64_t *look_again) {
	const td_queue_policy *policy = policy_of(stub);
	if (!policy->batches) {
		return gather(stub, 1).count;
	}
	return policy->sequences.direct ? choose_direct(stub, capacity, look_again)
	                                : choose_batch(stub, capacity, look_again);
}

// Takes jobs from the front of the queue, and returns how many of them their callers still let start.
static size_t take_turns(td_stub *stub, td_job **jobs, size_t count) {
	size_t taken = 0;
	for (size_t i = 0; i < count; i++) {
		td_job *job = TDI_OWNER(stub->queue.next, td_job, node);
		tdi_queue_remove(job);
		if (job->started || tdi_link_take_turn(job->peer->link, tdi_slot_of(job->id))) {
			jobs[taken++] = job;
		} else {
			tdi_job_cancel(job, TD_CANCELLED, "the link to the backend is ending");
		}
	}
	return taken;
}

static int by_seat(const void *first, const void *second) {
	size_t a = (*(td_job *const *)first)->seat_number, b = (*(td_job *const *)second)->seat_number;
	return (a > b) - (a < b);
}

// Orders a batch, and returns its rows. A direct batch has one for every seat up to its last.
static uint32_t arrange(const td_stub *stub, td_job **jobs, size_t count) {
	if (policy_of(stub)->sequences.direct && policy_of(stub)->batches) {
		qsort(jobs, count, sizeof *jobs, by_seat);
		return (uint32_t)jobs[count - 1]->seat_number + 1;
	}
	int64_t rows = 0;
	for (size_t i = 0; i < count; i++) {
		rows += jobs[i]->rows;
	}
	return (uint32_t)rows;
}

size_t tdi_queue_take(td_stub *stub, td_job **jobs, size_t capacity, int64_t now, int64_t *look_again) {
	tdi_queue_review(stub);
	size_t count = 0;
	while (count == 0) {
		size_t chosen = choose(stub, capacity == 0 ? SIZE_MAX : capacity, look_again);
		if (chosen == 0 || capacity == 0) {
			return chosen;
		}
		count = take_turns(stub, jobs, chosen);
	}
	tdi_execution_begin(stub, jobs, count, arrange(stub, jobs, count), now == 0 ? tdi_now() : now);
	stub->last_bytes = tdi_message_payload_bytes(jobs[0]->inputs);
	if (stub->shared_links > 0) {
		tdi_sharing_shed(stub);
	}
	if (!tdi_list_empty(&stub->queue)) {
		tdi_event_signal_one(&stub->changed);
	}
	return count;
}
