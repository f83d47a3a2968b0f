// Keeps a publisher linked to each subscriber, and sends messages as their credit allows.

#include <inttypes.h>

#include "topic.h"

static void let_go_of_draft(td_message *draft) {
	draft->holders--;
	if (draft->holders == 0) {
		tdi_message_free(draft);
	}
}

static td_message *take_kept(tdi_outlet *outlet) {
	td_message *draft = outlet->kept[outlet->first_kept];
	outlet->first_kept = (outlet->first_kept + 1) % outlet->depth;
	outlet->kept_count--;
	return draft;
}

static void say_full(tdi_outlet *outlet) {
	if (!outlet->said_full) {
		outlet->said_full = true;
		tdi_link_notify(outlet->link, (tdi_header){.kind = TDI_FULL});
	}
}

// It fails if the subscriber has all the segments or tensors that it may. The message then counts as missed.
static td_status send_on(tdi_outlet *outlet, td_message *draft) {
	tdi_link *link = outlet->link;
	td_status status = tdi_link_prepare(link, draft);
	if (status > TD_OK) {
		outlet->dropped++;
		return tdi_fail(status, "the subscriber with pid %d has missed the message: %s", outlet->pid, td_last_error());
	}
	if (status == TD_OK) {
		tdi_header header = {.kind = TDI_CALL, .arg = (uint32_t)TDI_MIN(outlet->dropped, UINT32_MAX)};
		tdi_link_broadcast(link, header, draft);
		tdi_count(&link->row[TDI_ROW_CALLS], 1);
		tdi_count(&link->row[TDI_ROW_PAYLOAD_BYTES], (int64_t)tdi_message_payload_bytes(draft));
	}
	outlet->credit--;
	outlet->dropped = 0;
	outlet->said_full = false;
	return TD_OK;
}

static void deliver_kept(tdi_outlet *outlet) {
	while (outlet->credit > 0 && outlet->kept_count > 0) {
		td_message *draft = take_kept(outlet);
		send_on(outlet, draft);
		let_go_of_draft(draft);
	}
	if (outlet->kept_count > 0) {
		say_full(outlet);
	}
}

static void keep_draft(tdi_outlet *outlet, td_message *draft) {
	if (outlet->kept_count == outlet->depth) {
		let_go_of_draft(take_kept(outlet));
		outlet->dropped++;
	}
	draft->holders++;
	outlet->kept[(outlet->first_kept + outlet->kept_count++) % outlet->depth] = draft;
	say_full(outlet);
}

// While messages are kept, credit must be heard of even though the user is busy elsewhere.
static void attend_to_kept(td_publisher *publisher) {
	tdi_endpoint *endpoint = &publisher->member.endpoint;
	bool any_kept = false;
	TDI_EACH (node, &publisher->outlets) {
		any_kept = any_kept || TDI_OWNER(node, tdi_outlet, node)->kept_count > 0;
	}
	if (any_kept && !endpoint->attentive) {
		tdi_endpoint_attend(endpoint);
	}
	endpoint->attentive = any_kept;
}

bool tdi_outlets_ask_for_room(td_publisher *publisher) {
	bool room = true;
	TDI_EACH (node, &publisher->outlets) {
		tdi_outlet *outlet = TDI_OWNER(node, tdi_outlet, node);
		if (outlet->link != NULL && !outlet->drops && outlet->credit == 0) {
			say_full(outlet);
			room = false;
		}
	}
	return room;
}

td_status tdi_outlets_send(td_publisher *publisher, td_message *draft) {
	tdi_failure loss = {0};
	draft->holders = 1;
	TDI_EACH (node, &publisher->outlets) {
		tdi_outlet *outlet = TDI_OWNER(node, tdi_outlet, node);
		if (outlet->link != NULL && outlet->credit == 0) {
			keep_draft(outlet, draft);
		} else if (outlet->link != NULL) {
			td_status status = send_on(outlet, draft);
			if (status != TD_OK && !outlet->drops) {
				tdi_failure_set(&loss, status, "%s", td_last_error());
			}
		}
	}
	tdi_count(&publisher->member.endpoint.counters[TDI_CALLS], 1);
	attend_to_kept(publisher);
	let_go_of_draft(draft);
	td_status status = loss.code == TD_OK ? TD_OK : tdi_failure_raise(&loss);
	tdi_failure_clear(&loss);
	return status;
}

void tdi_outlets_empty(td_publisher *publisher) {
	TDI_EACH (node, &publisher->outlets) {
		tdi_outlet *outlet = TDI_OWNER(node, tdi_outlet, node);
		outlet->credit += outlet->kept_count;
		deliver_kept(outlet);
	}
}

bool tdi_outlets_flushed(const td_publisher *publisher) {
	TDI_EACH (node, &publisher->outlets) {
		const tdi_outlet *outlet = TDI_OWNER(node, tdi_outlet, node);
		const tdi_link *link = outlet->link;
		if (link != NULL && tdi_link_open(link) && !outlet->drops && !tdi_list_empty(&link->backlog)) {
			return false;
		}
	}
	return true;
}

static td_status receive_from_subscriber(void *owner, tdi_header header, tdi_body body) {
	(void)body;
	tdi_outlet *outlet = owner;
	tdi_member *member = &outlet->publisher->member;
	if (header.kind != TDI_CREDIT) {
		return TDI_VIOLATION("a subscriber sent a record of kind %d", header.kind);
	}
	if (outlet->credit + header.arg > outlet->depth && !member->closed) {
		return TDI_VIOLATION("a subscriber gave credit for %" PRIu32 " more messages, beyond its depth of %zu",
		                     header.arg, outlet->depth);
	}
	outlet->credit += header.arg;
	if (outlet->kept_count > 0) {
		deliver_kept(outlet);
		attend_to_kept(outlet->publisher);
	}
	tdi_member_notify(member);
	return TD_OK;
}

void tdi_outlets_review_start(td_publisher *publisher) {
	bool ready = publisher->has_list;
	TDI_EACH (node, &publisher->outlets) {
		const tdi_outlet *outlet = TDI_OWNER(node, tdi_outlet, node);
		bool excused = outlet->drops && publisher->grace_over;
		ready = ready && (!outlet->late || excused);
	}
	if (ready) {
		tdi_member_start(&publisher->member);
	}
}

// Follows the end of a link, or of an attempt at one.
static void rest_outlet(tdi_outlet *outlet) {
	if (outlet->listed) {
		tdi_timer_by(&outlet->rest, tdi_pace_next(&outlet->pace));
		return;
	}
	tdi_timer_stop(&outlet->rest);
	tdi_dial_cancel(&outlet->dial);
	tdi_list_remove(&outlet->node);
	free(outlet);
}

static void on_subscriber_lost(void *owner, const tdi_failure *cause) {
	(void)cause;
	tdi_outlet *outlet = owner;
	td_publisher *publisher = outlet->publisher;
	while (outlet->kept_count > 0) {
		let_go_of_draft(take_kept(outlet));
	}
	free(outlet->kept);
	outlet->link = NULL;
	rest_outlet(outlet);
	attend_to_kept(publisher);
	tdi_member_notify(&publisher->member);
}

static void start_outlet(tdi_outlet *outlet, const tdi_introduction *introduction) {
	static const tdi_link_handler handler = {.receive = receive_from_subscriber, .ended = on_subscriber_lost};
	tdi_link *link = introduction->link;
	if (tdi_member_admit(&outlet->publisher->member, link) != TD_OK ||
	    tdi_link_start(link, &handler, outlet, introduction->link_id, introduction->pid) != TD_OK) {
		tdi_link_discard(link);
		return;
	}
	tdi_span subscription = tdi_proto_find(introduction->declaration, TDI_MODEL_SUBSCRIPTION).bytes;
	uint64_t depth = tdi_proto_find(subscription, TDI_SUBSCRIPTION_DEPTH).number;
	outlet->link = link;
	outlet->pid = introduction->pid;
	outlet->depth = TDI_MIN(TDI_MAX(depth, 1), TDI_MAX_DEPTH);
	outlet->credit = outlet->depth;
	outlet->drops = tdi_proto_find(subscription, TDI_SUBSCRIPTION_DROPS).number != 0;
	outlet->said_full = false;
	// A late subscriber has missed all that was sent without it.
	outlet->dropped = outlet->late ? tdi_load(&outlet->publisher->member.endpoint.counters[TDI_CALLS]) : 0;
	outlet->late = false;
	outlet->kept = outlet->drops ? tdi_alloc(outlet->depth * sizeof *outlet->kept) : NULL;
	outlet->first_kept = 0;
	tdi_link_notify(link, (tdi_header){.kind = TDI_JOIN, .id = outlet->publisher->id});
}

static void on_subscriber_dialled(tdi_dial *dial, const tdi_introduction *introduction) {
	tdi_outlet *outlet = TDI_OWNER(dial, tdi_outlet, dial);
	td_publisher *publisher = outlet->publisher;
	if (introduction != NULL) {
		start_outlet(outlet, introduction);
	}
	if (outlet->link == NULL) {
		rest_outlet(outlet);
	}
	if (publisher->session.state == TDI_SESSION_UP) {
		tdi_outlets_review_start(publisher);
	}
}

static void dial_subscriber(tdi_timer *timer) {
	tdi_dial_start(&TDI_OWNER(timer, tdi_outlet, rest)->dial, TDI_TOPIC_FEATURES);
}

static void list_subscriber(td_publisher *publisher, uint64_t instance, bool drops) {
	TDI_EACH (node, &publisher->outlets) {
		tdi_outlet *known = TDI_OWNER(node, tdi_outlet, node);
		if (known->dial.instance == instance) {
			known->listed = true;
			return;
		}
	}
	tdi_outlet *outlet = tdi_alloc(sizeof *outlet);
	*outlet = (tdi_outlet){
		.publisher = publisher,
		.listed = true,
		.late = !publisher->member.started,
		.drops = drops,
		.rest.fire = dial_subscriber,
	};
	tdi_dial_init(&outlet->dial, &publisher->session, instance, on_subscriber_dialled);
	tdi_list_append(&publisher->outlets, &outlet->node);
	rest_outlet(outlet);
}

// A subscriber that drops off the list keeps its link: the daemon may only have restarted.
void tdi_outlets_list(td_publisher *publisher, const tdi_subscribers *subscribers) {
	TDI_EACH (node, &publisher->outlets) {
		TDI_OWNER(node, tdi_outlet, node)->listed = false;
	}
	for (size_t i = 0; i < subscribers->count; i++) {
		uint64_t id = subscribers->ids[i];
		list_subscriber(publisher, id, tdi_is_among(id, subscribers->dropping_ids, subscribers->dropping_count));
	}
	TDI_EACH (node, &publisher->outlets) {
		tdi_outlet *outlet = TDI_OWNER(node, tdi_outlet, node);
		if (!outlet->listed && outlet->link == NULL) {
			rest_outlet(outlet);
		}
	}
	tdi_outlets_review_start(publisher);
}
