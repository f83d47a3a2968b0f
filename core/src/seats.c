// A stub's live sequences. Each has a seat, and lets one job at a time into the queue.

#include "stub.h"

struct tdi_seat {
	size_t number;
	uint64_t key; // that is published, or 0 if no call can find the sequence
	tdi_sequence_id id;
	uint64_t generation;
	bool open;       // it takes calls that do not start it again
	td_job *current; // that is queued or running
	tdi_list later;  // jobs behind that one
	tdi_list among_idle;
	int64_t idle_since;
};

static const td_sequence_policy *sequence_policy_of(const td_stub *stub) { return &stub->options.queue.sequences; }

static void publish_key(td_stub *stub, tdi_seat *seat, uint64_t key) {
	seat->key = key;
	tdi_store(&stub->endpoint.counters[TDI_SEATS_USED], stub->seats.used);
	if (stub->endpoint.counters != tdi_no_counters) {
		tdi_store(&stub->endpoint.counters[TDI_FIRST_SEAT + seat->number], key);
	}
}

static tdi_seat *find_seat(const td_stub *stub, tdi_sequence_id id) {
	uint64_t key = tdi_sequence_key(id);
	for (size_t i = 0; i < stub->seats.used; i++) {
		tdi_seat *seat = stub->seats.all[i];
		if (seat != NULL && seat->key == key && tdi_sequence_id_equal(seat->id, id)) {
			return seat;
		}
	}
	return NULL;
}

// Takes the lowest seat that is free, which keeps direct batches short.
static tdi_seat *take_seat(td_stub *stub, tdi_sequence_id id) {
	tdi_seats *seats = &stub->seats;
	size_t number = 0;
	while (number < seats->used && seats->all[number] != NULL) {
		number++;
	}
	TDI_RESERVE(seats->all, seats->capacity, number + 1);
	seats->used = TDI_MAX(seats->used, number + 1);
	seats->live++;
	tdi_seat *seat = tdi_alloc(sizeof *seat);
	*seat = (tdi_seat){.number = number, .id = tdi_sequence_id_copy(id)};
	tdi_list_init(&seat->later);
	seats->all[number] = seat;
	if (tdi_names_sequence(id)) {
		publish_key(stub, seat, tdi_sequence_key(id));
	}
	return seat;
}

static void free_seat(td_stub *stub, tdi_seat *seat) {
	stub->seats.all[seat->number] = NULL;
	stub->seats.live--;
	free((void *)seat->id.text.data);
	free(seat);
}

static void start_idling(td_stub *stub, tdi_seat *seat) {
	int64_t limit = sequence_policy_of(stub)->max_idle_ns;
	if (limit > 0 && stub->state != TDI_STOPPED) {
		seat->idle_since = tdi_now();
		tdi_list_append(&stub->seats.idle, &seat->among_idle);
		tdi_timer_by(&stub->seats.expiry, tdi_after(seat->idle_since, limit));
	}
}

// Queues a sequence's next job once none is queued or running. With no job left, the sequence idles or ends.
static void move_on(td_stub *stub, tdi_seat *seat) {
	tdi_list_remove(&seat->among_idle);
	if (seat->current != NULL) {
		return;
	}
	if (!tdi_list_empty(&seat->later)) {
		td_job *job = TDI_OWNER(seat->later.next, td_job, node);
		seat->current = job;
		if (job->step.start) {
			seat->generation = ++stub->seats.generations;
		}
		job->generation = seat->generation;
		tdi_queue_enter(job, tdi_now());
	} else if (seat->open) {
		start_idling(stub, seat);
	} else {
		publish_key(stub, seat, 0);
		free_seat(stub, seat);
		tdi_stub_note_progress(stub);
	}
}

static void on_expiry(tdi_timer *timer) {
	td_stub *stub = TDI_OWNER(timer, td_stub, seats.expiry);
	tdi_endpoint_poll(&stub->endpoint); // the next call may have come
	int64_t now = tdi_now();
	TDI_EACH (node, &stub->seats.idle) {
		tdi_seat *seat = TDI_OWNER(node, tdi_seat, among_idle);
		int64_t due = tdi_after(seat->idle_since, sequence_policy_of(stub)->max_idle_ns);
		if (due > now) {
			tdi_timer_by(timer, due);
			break;
		}
		seat->open = false;
		move_on(stub, seat);
	}
	tdi_sharing_changed(stub);
}

void tdi_seats_init(td_stub *stub) {
	tdi_list_init(&stub->seats.idle);
	stub->seats.expiry.fire = on_expiry;
}

void tdi_seats_free(td_stub *stub) {
	for (size_t i = 0; i < stub->seats.used; i++) {
		if (stub->seats.all[i] != NULL) {
			free_seat(stub, stub->seats.all[i]);
		}
	}
	free(stub->seats.all);
}

// Finds the seat for a call that opens a sequence. It returns TD_AGAIN if the call is to go back to its handle.
static td_status open_sequence(td_job *job, tdi_seat **seat) {
	td_stub *stub = job->stub;
	tdi_link *link = job->peer->link;
	if (stub->state != TDI_SERVING) {
		if (*seat != NULL) {
			(*seat)->open = false;
			publish_key(stub, *seat, 0);
			move_on(stub, *seat);
		}
		return tdi_link_has(link, TDI_FEATURE_QUEUE) ? TD_AGAIN : tdi_fail(TD_UNAVAILABLE, "the stub is stopping");
	}
	if (*seat == NULL && stub->seats.live == sequence_policy_of(stub)->seats) {
		return job->peer->shared ? TD_AGAIN
		                         : tdi_fail(TD_UNAVAILABLE, "model '%s' has its limit of %zu live sequences",
		                                    stub->schema->declaration.name, stub->seats.live);
	}
	if (*seat == NULL) {
		*seat = take_seat(stub, job->step.id);
	}
	if (tdi_link_has(link, TDI_FEATURE_QUEUE)) {
		tdi_link_notify(link, (tdi_header){.kind = TDI_SEATED, .id = job->id});
	}
	return TD_OK;
}

td_status tdi_seats_admit(td_job *job) {
	td_stub *stub = job->stub;
	const char *model = stub->schema->declaration.name;
	bool iterative = stub->schema->scheduling.iterative;
	tdi_step *step = &job->step;
	bool named = tdi_names_sequence(step->id);
	tdi_seat *seat = named ? find_seat(stub, step->id) : NULL;
	td_status status = TD_OK;
	if (step->start) {
		status = open_sequence(job, &seat);
	} else if (seat == NULL || !seat->open) {
		status = tdi_sequence_not_started(model, step->id);
	}
	if (status != TD_OK) {
		return status;
	}
	if (!named) {
		step->id.number = ++stub->seats.last_own_id;
	}
	seat->open = !step->end && !iterative;
	job->seat = seat;
	job->seat_number = seat->number;
	tdi_list_append(&seat->later, &job->node);
	move_on(stub, seat);
	return TD_OK;
}

// The calls behind one that the model has not seen would run on a state with a gap. They fail, up to the next start.
static void fail_behind(tdi_seat *seat, const td_job *failed, td_status code, const char *why) {
	tdi_failure failure = {0};
	tdi_sequence_broken(&failure, seat->id, code, why);
	bool starts_again = false;
	TDI_EACH (node, &seat->later) {
		td_job *job = TDI_OWNER(node, td_job, node);
		if (job->serial < failed->serial) {
			continue;
		}
		if (job->step.start) {
			starts_again = true;
			break;
		}
		job->seat = NULL;
		tdi_job_cancel(job, failure.code, failure.text);
	}
	seat->open = seat->open && starts_again;
	tdi_failure_clear(&failure);
}

void tdi_seats_leave(td_job *job, td_status gap, const char *why) {
	tdi_seat *seat = job->seat;
	if (seat == NULL) {
		return;
	}
	job->seat = NULL;
	if (gap != TD_OK) {
		fail_behind(seat, job, gap, why);
	}
	if (seat->current == job) {
		seat->current = NULL;
	}
	move_on(job->stub, seat);
}

bool td_job_get_sequence(const td_job *job, td_sequence_info *info) {
	if (!job->stub->schema->scheduling.sequences) {
		return false;
	}
	const tdi_step *step = &job->step;
	bool first_run = !job->resumed || tdi_job_continues(job);
	*info = (td_sequence_info){step->id.number,        step->id.text,    step->start && first_run,
	                           step->end && first_run, job->seat_number, job->generation};
	return true;
}
