// A publisher's life, and its memory.

#include "topic.h"

// Attempts to allocate that are further apart than this are not one wait.
#define LONGEST_RETRY_GAP TDI_SECOND
// How long the start waits for a subscriber that drops, which may be stopped.
#define DROPPING_GRACE TDI_SECOND

// The fields of proto/tensorduct_control.proto.
enum { WATCH_TOPIC = 1, WATCH_COUNTERS = 2, WATCH_PUBLISHER = 3 };
enum { EVENT_SUBSCRIBERS = 1, EVENT_IS_TOPIC = 3, EVENT_DROPPING = 5 };

static td_publisher *publisher_of(tdi_endpoint *endpoint) { return TDI_OWNER(endpoint, td_publisher, member.endpoint); }

static size_t read_subscriber_ids(tdi_span event, uint32_t field, uint64_t *ids) {
	size_t count = tdi_proto_numbers(event, field, ids, TDI_MAX_LINKS);
	return TDI_MIN(count, TDI_MAX_LINKS);
}

static void on_subscribers(tdi_rpc *rpc, tdi_span event) {
	td_publisher *publisher = TDI_OWNER(rpc, td_publisher, watch);
	if (tdi_proto_find(event, EVENT_IS_TOPIC).number == 0) {
		tdi_member_refuse(&publisher->member, tdi_fail(TD_UNIMPLEMENTED, "the daemon has no topics; upgrade it"));
		return;
	}
	tdi_subscribers subscribers;
	subscribers.count = read_subscriber_ids(event, EVENT_SUBSCRIBERS, subscribers.ids);
	subscribers.dropping_count = read_subscriber_ids(event, EVENT_DROPPING, subscribers.dropping_ids);
	if (!publisher->has_list && !publisher->member.started) {
		int64_t grace_ns = TDI_MIN(DROPPING_GRACE, publisher->member.endpoint.wait_limit_ns / 2);
		publisher->grace_over = false;
		tdi_timer_by(&publisher->grace, tdi_now() + grace_ns);
	}
	publisher->has_list = true;
	publisher->member.absentee = "a subscriber";
	tdi_outlets_list(publisher, &subscribers);
}

static void on_grace_over(tdi_timer *timer) {
	td_publisher *publisher = TDI_OWNER(timer, td_publisher, grace);
	publisher->grace_over = true;
	tdi_outlets_review_start(publisher);
}

static void on_topic_watch_failed(tdi_rpc *rpc, td_status code) {
	td_publisher *publisher = TDI_OWNER(rpc, td_publisher, watch);
	if (code == TD_INVALID_ARGUMENT || code == TD_ALREADY_EXISTS) {
		tdi_member_refuse(&publisher->member, code);
	}
	tdi_session_restart(&publisher->session, TD_UNAVAILABLE);
}

static void watch_topic(tdi_session *session, tdi_span ticket) {
	td_publisher *publisher = TDI_OWNER(session, td_publisher, session);
	tdi_bytes request = {0};
	tdi_proto_put_string(&request, WATCH_TOPIC, publisher->member.topic);
	tdi_proto_put_bytes(&request, WATCH_COUNTERS, ticket);
	tdi_proto_put_number(&request, WATCH_PUBLISHER, publisher->id);
	tdi_rpc_start(session, &publisher->watch, "Watch", &request);
}

static void forget_subscribers(tdi_session *session) {
	td_publisher *publisher = TDI_OWNER(session, td_publisher, session);
	publisher->has_list = false;
	tdi_timer_stop(&publisher->grace);
	tdi_outlets_list(publisher, &(tdi_subscribers){0});
	tdi_member_review_session(&publisher->member);
}

static void shut_publisher(tdi_endpoint *endpoint) {
	td_publisher *publisher = publisher_of(endpoint);
	if (publisher->heap != NULL) {
		tdi_session_stop(&publisher->session);
		forget_subscribers(&publisher->session);
		tdi_timer_stop(&publisher->recheck);
		tdi_heap_close(publisher->heap);
		publisher->heap = NULL;
		tdi_member_close(&publisher->member);
	}
}

static void on_publisher_room(tdi_endpoint *endpoint) { tdi_member_notify(&publisher_of(endpoint)->member); }

static void on_publisher_recheck(tdi_timer *timer) {
	tdi_member_notify(&TDI_OWNER(timer, td_publisher, recheck)->member);
}

td_status tdi_publisher_use(td_publisher *publisher) {
	tdi_member *member = &publisher->member;
	if (member->closed || publisher->heap != NULL) {
		return tdi_member_check(member);
	}
	td_status status = tdi_member_open(member);
	if (status == TD_OK) {
		publisher->id = tdi_random_id();
		publisher->heap = tdi_heap_new(member->endpoint.budget, member->endpoint.counters);
		publisher->watch = (tdi_rpc){.message = on_subscribers, .failed = on_topic_watch_failed};
		publisher->session =
			(tdi_session){.endpoint = &member->endpoint, .up = watch_topic, .down = forget_subscribers};
		tdi_session_start(&publisher->session);
	}
	return status;
}

void tdi_publisher_release(td_publisher *publisher) {
	publisher->references--;
	if (publisher->references == 0) {
		tdi_member_destroy(&publisher->member);
		free(publisher);
	}
}

td_status td_publisher_new(const char *topic, const td_options *options, td_publisher **result) {
	static const tdi_role publishing = {.name = "publisher", .room = on_publisher_room, .forked = shut_publisher};
	td_publisher *publisher = tdi_alloc(sizeof *publisher);
	*publisher = (td_publisher){.references = 1, .grace.fire = on_grace_over, .recheck.fire = on_publisher_recheck};
	tdi_list_init(&publisher->outlets);
	td_status status = tdi_member_init(&publisher->member, topic, &publishing, options, &publisher->session);
	tdi_lock();
	if (status == TD_OK) {
		status = tdi_publisher_use(publisher);
	}
	if (status == TD_OK) {
		*result = publisher;
	} else {
		tdi_publisher_release(publisher);
	}
	tdi_unlock();
	return status;
}

td_status td_publisher_await_start(td_publisher *publisher, int64_t timeout_ns) {
	tdi_lock();
	td_status status = tdi_publisher_use(publisher);
	if (status == TD_OK) {
		status = tdi_member_await_start(&publisher->member, tdi_until(timeout_ns));
	}
	tdi_unlock();
	return status;
}

td_status td_publisher_open(const char *topic, const td_options *options, td_publisher **result) {
	td_publisher *publisher = NULL;
	td_status status = td_publisher_new(topic, options, &publisher);
	if (status != TD_OK) {
		return status;
	}
	do {
		status = td_publisher_await_start(publisher, TD_FOREVER);
	} while (status == TD_INTERRUPTED);
	if (status == TD_OK) {
		*result = publisher;
	} else {
		td_publisher_free(publisher);
	}
	return status;
}

size_t td_publisher_subscribers(td_publisher *publisher) {
	size_t count = 0;
	tdi_lock();
	TDI_EACH (node, &publisher->outlets) {
		count += TDI_OWNER(node, tdi_outlet, node)->link != NULL;
	}
	tdi_unlock();
	return count;
}

// Takes note that there is no room, and reports whether that has been so for the whole wait limit.
static bool has_starved(td_publisher *publisher) {
	int64_t now = tdi_now();
	if (publisher->last_starved == 0 || now - publisher->last_starved > LONGEST_RETRY_GAP) {
		publisher->starved_since = now;
	}
	publisher->last_starved = now;
	return now - publisher->starved_since >= publisher->member.endpoint.wait_limit_ns;
}

static td_status try_for_message(td_publisher *publisher, tdi_need need, tdi_claim *claim, tdi_buffer **buffer) {
	td_status status = tdi_publisher_use(publisher);
	need.heap = publisher->heap;
	return status == TD_OK ? tdi_memory_try(&publisher->member.endpoint, need, claim, buffer) : status;
}

td_status tdi_publisher_alloc(td_publisher *publisher, tdi_need need, int64_t until, tdi_buffer **buffer) {
	tdi_endpoint *endpoint = &publisher->member.endpoint;
	tdi_endpoint_poll(endpoint); // a block that has just been released is the warmest
	tdi_claim claim = {0};
	td_status status = try_for_message(publisher, need, NULL, buffer);
	td_status waited = TD_OK;
	while (status == TD_AGAIN && waited == TD_OK) {
		tdi_endpoints_poll();
		status = try_for_message(publisher, need, &claim, buffer);
		if (status == TD_AGAIN && has_starved(publisher)) {
			status = tdi_no_room_for_bytes(endpoint, TD_RESOURCE_EXHAUSTED, need.size);
		} else if (status == TD_AGAIN) {
			tdi_timer_by(&publisher->recheck, tdi_now() + TDI_RECHECK);
			waited = tdi_wait(endpoint, &publisher->member.changed, (tdi_wait_plan){.until = until});
		}
	}
	tdi_claim_end(endpoint, &claim);
	if (status != TD_AGAIN) {
		publisher->last_starved = 0;
	}
	return status == TD_AGAIN ? waited : status;
}

td_status td_publisher_alloc(td_publisher *publisher, size_t size_bytes, int64_t timeout_ns, td_view **view) {
	tdi_buffer *buffer = NULL;
	tdi_lock();
	td_status status = tdi_publisher_alloc(publisher, (tdi_need){.size = size_bytes}, tdi_until(timeout_ns), &buffer);
	if (status == TD_OK) {
		*view = tdi_view_in_place(buffer, buffer->block->offset, size_bytes, false);
	}
	tdi_unlock();
	return status;
}

td_status td_poller_watch_publisher(td_poller *poller, td_publisher *publisher, uint64_t tag) {
	tdi_lock();
	td_status status = tdi_member_watch(&publisher->member, poller, tag, false);
	tdi_unlock();
	return status;
}

static void close_publisher(td_publisher *publisher) {
	tdi_member *member = &publisher->member;
	member->closed = true;
	tdi_member_notify(member);
	tdi_outlets_empty(publisher);
	int64_t limit = tdi_after(tdi_now(), member->endpoint.wait_limit_ns);
	while (!tdi_outlets_flushed(publisher) && tdi_now() < limit) {
		tdi_wait(&member->endpoint, &member->changed, (tdi_wait_plan){.until = tdi_now() + TDI_MILLISECOND});
	}
	shut_publisher(&member->endpoint);
}

void td_publisher_close(td_publisher *publisher) {
	tdi_lock();
	close_publisher(publisher);
	tdi_unlock();
}

void td_publisher_free(td_publisher *publisher) {
	if (publisher != NULL) {
		tdi_lock();
		close_publisher(publisher);
		tdi_watch_stop(&publisher->member.changed.watch);
		tdi_publisher_release(publisher);
		tdi_unlock();
	}
}
