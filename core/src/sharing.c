// An instance's part in its model's one queue: it publishes its room, invites the calls that handles hold, and
// hands back those that it cannot start.

#include "stub.h"

// How long room is kept for a caller that may be stopped.
#define INVITATION_TIME (20 * TDI_MILLISECOND)

static bool has_free_worker(const td_stub *stub) { return stub->busy_workers < stub->workers; }

static int64_t idle_room(const td_stub *stub) {
	const tdi_scheduling *scheduling = &stub->schema->scheduling;
	if (scheduling->sequences) {
		return (int64_t)stub->options.queue.sequences.seats;
	}
	return scheduling->batches ? scheduling->max_batch_rows : (int64_t)stub->workers;
}

// A stream that takes turns takes no room, or else it would keep new calls out for as long as it lasts.
static int64_t room_of(const td_stub *stub) {
	const tdi_scheduling *scheduling = &stub->schema->scheduling;
	if (stub->state != TDI_SERVING || (!scheduling->sequences && !has_free_worker(stub))) {
		return 0;
	}
	if (scheduling->sequences) {
		return idle_room(stub) - (int64_t)stub->seats.live;
	}
	int64_t room = scheduling->batches ? idle_room(stub) : idle_room(stub) - (int64_t)stub->busy_workers;
	for (const tdi_list *node = stub->queue.next; room > 0 && node != &stub->queue; node = node->next) {
		const td_job *job = TDI_OWNER(node, td_job, node);
		if (!tdi_job_continues(job)) {
			room -= scheduling->batches ? job->rows : 1;
		}
	}
	return room;
}

// Returns the caller whose first call is the most urgent, or NULL.
static tdi_peer *most_urgent(td_stub *stub) {
	tdi_peer *best = NULL;
	uint64_t best_level = 0, best_since = 0;
	TDI_EACH (node, &stub->holders) {
		tdi_peer *peer = TDI_OWNER(node, tdi_peer, among_holders);
		const tdi_word *words = tdi_link_peer_counters(peer->link);
		if (tdi_load(&words[TDI_HELD]) == 0) {
			tdi_list_remove(node);
			continue;
		}
		uint64_t level = tdi_load(&words[TDI_FIRST_LEVEL]), since = tdi_load(&words[TDI_FIRST_SINCE]);
		bool better = best == NULL || level < best_level || (level == best_level && since < best_since);
		if (better && peer->shared && !peer->owes_answer) {
			best = peer;
			best_level = level;
			best_since = since;
		}
	}
	return best;
}

static void invite(td_stub *stub, int64_t room) {
	tdi_peer *peer = most_urgent(stub);
	if (peer == NULL) {
		return;
	}
	uint64_t held = tdi_load(&tdi_link_peer_counters(peer->link)[TDI_HELD]);
	uint64_t most = tdi_gathers(&stub->schema->scheduling) ? INT32_MAX : TDI_MIN(held, INT32_MAX);
	stub->invited = peer;
	stub->invited_room = TDI_MIN(room, (int64_t)most);
	peer->owes_answer = true;
	tdi_link_notify(peer->link, (tdi_header){.kind = TDI_INVITE, .arg = (uint32_t)stub->invited_room});
	tdi_timer_by(&stub->invitation_end, tdi_now() + INVITATION_TIME);
}

static bool is_gathering(const td_stub *stub) {
	return stub->schema->scheduling.batches && has_free_worker(stub) && !tdi_list_empty(&stub->queue);
}

static void publish_room(td_stub *stub, int64_t room, bool gathering) {
	tdi_update(&stub->endpoint.counters[TDI_GATHERING], gathering);
	tdi_update(&stub->endpoint.counters[TDI_ROOM], (uint64_t)TDI_MIN(TDI_MAX(room, 0), INT32_MAX));
}

void tdi_sharing_publish_idle(td_stub *stub) {
	if (stub->shared_links == 0) {
		publish_room(stub, idle_room(stub), false);
	}
}

void tdi_sharing_review_room(td_stub *stub) {
	int64_t room = room_of(stub);
	if (room > 0 && stub->invited == NULL) {
		invite(stub, room);
	}
	publish_room(stub, room - stub->invited_room, is_gathering(stub));
}

void tdi_sharing_note_arrival(tdi_peer *peer) {
	td_stub *stub = peer->stub;
	tdi_word *received = &peer->link->row[TDI_ROW_RECEIVED];
	if (tdi_gathers(&stub->schema->scheduling)) { // so that a handle never finds too little room
		tdi_update(&stub->endpoint.counters[TDI_GATHERING], is_gathering(stub));
		tdi_update(received, peer->received);
	}
	tdi_sharing_shed(stub);
	tdi_update(received, peer->received);
}

void tdi_hand_back(td_job *job) {
	tdi_link *link = job->peer->link;
	tdi_queue_remove(job);
	tdi_link_pass_turn(link, tdi_slot_of(job->id));
	tdi_link_notify(
		link,
		(tdi_header){.kind = TDI_REPLY, .flags = TDI_FINAL | TDI_HANDED_BACK, .arg = TD_UNAVAILABLE, .id = job->id});
	tdi_count(&job->stub->endpoint.counters[TDI_WAITING], -1);
	tdi_job_vacate(job); // whose releases follow the reply
}

void tdi_sharing_shed(td_stub *stub) {
	if (!stub->schema->scheduling.sequences && !has_free_worker(stub)) {
		TDI_EACH (node, &stub->queue) {
			td_job *job = TDI_OWNER(node, td_job, node);
			if (!job->started && job->peer->shared) {
				tdi_hand_back(job);
			}
		}
	}
	tdi_sharing_review_room(stub);
}

static void close_invitation(td_stub *stub) {
	stub->invited = NULL;
	stub->invited_room = 0;
	tdi_timer_stop(&stub->invitation_end);
	if (!tdi_list_empty(&stub->queue)) {
		tdi_event_signal_one(&stub->changed); // a batch may have been waiting for the answer
	}
}

static void on_invitation_end(tdi_timer *timer) {
	td_stub *stub = TDI_OWNER(timer, td_stub, invitation_end);
	close_invitation(stub);
	tdi_sharing_changed(stub);
}

void tdi_sharing_init(td_stub *stub) {
	tdi_list_init(&stub->holders);
	stub->invitation_end.fire = on_invitation_end;
	stub->workers = 1;
}

// A stub must see calls arrive while its model runs, if it is to hand them back or to apply limits to them.
void tdi_sharing_choose_attention(td_stub *stub) {
	stub->endpoint.attentive = stub->shared_links > 0 || stub->schema->scheduling.policy_count > 0;
}

static void set_shared(tdi_peer *peer, bool shared) {
	td_stub *stub = peer->stub;
	if (shared == peer->shared) {
		return;
	}
	peer->shared = shared;
	stub->shared_links = shared ? stub->shared_links + 1 : stub->shared_links - 1;
	tdi_sharing_choose_attention(stub);
	tdi_endpoint_attend(&stub->endpoint);
	tdi_sharing_publish_idle(stub);
}

static bool is_recalled(const td_job *job, const tdi_peer *peer) { return job->peer == peer && !job->started; }

// Hands back a caller's part of a batch, for another instance to gather.
static void recall(tdi_peer *peer) {
	td_stub *stub = peer->stub;
	bool any_stays = false;
	TDI_EACH (node, &stub->queue) {
		any_stays = any_stays || !is_recalled(TDI_OWNER(node, td_job, node), peer);
	}
	tdi_update(&stub->endpoint.counters[TDI_GATHERING], any_stays && is_gathering(stub));
	TDI_EACH (node, &stub->queue) {
		td_job *job = TDI_OWNER(node, td_job, node);
		if (is_recalled(job, peer)) {
			tdi_hand_back(job);
		}
	}
}

void tdi_sharing_receive(tdi_peer *peer, tdi_header header) {
	td_stub *stub = peer->stub;
	if (header.kind == TDI_SHARE) {
		set_shared(peer, header.arg != 0);
	} else if (header.kind == TDI_OFFER && !tdi_listed(&peer->among_holders)) {
		tdi_list_append(&stub->holders, &peer->among_holders);
	} else if (header.kind == TDI_RECALL && peer->shared && tdi_gathers(&stub->schema->scheduling)) {
		recall(peer);
	} else if (header.kind == TDI_ANSWER) {
		peer->owes_answer = false;
		if (stub->invited == peer) {
			close_invitation(stub);
		}
		if (header.arg == 0) {
			tdi_list_remove(&peer->among_holders);
		}
	}
	if (stub->shared_links > 0) {
		tdi_sharing_shed(stub);
	}
}

void tdi_sharing_forget(tdi_peer *peer) {
	set_shared(peer, false);
	tdi_list_remove(&peer->among_holders);
	if (peer->stub->invited == peer) {
		close_invitation(peer->stub);
	}
}
