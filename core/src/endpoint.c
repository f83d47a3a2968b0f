#include "endpoint.h"

#include <sched.h>
#include <sys/epoll.h>

#include "link.h"
#include "memory.h"

// While waits keep ending, the keeper looks in this often. An idle endpoint has no timer.
#define TICK (20 * TDI_MILLISECOND)

tdi_word tdi_no_counters[TDI_ROW_WORDS];
tdi_list tdi_endpoints = TDI_EMPTY_LIST(tdi_endpoints);

// Closing is not enough, since another process may have a copy of the descriptor.
static void unwatch(tdi_endpoint *endpoint, int fd) {
	if (fd >= 0) {
		epoll_ctl(endpoint->epoll, EPOLL_CTL_DEL, fd, NULL);
	}
}

static void remove_link(tdi_endpoint *endpoint, tdi_link *link, td_status code, const char *why) {
	tdi_link_fail(link, code, why);
	tdi_list_remove(&link->node);
	unwatch(endpoint, link->socket);
	unwatch(endpoint, link->peer_bell);
	tdi_link_end(link);
	if (endpoint->spinner == NULL) {
		tdi_link_discard(link);
	} else {
		tdi_list_append(&endpoint->ended, &link->node);
		endpoint->nudged = true;
	}
}

// Takes the result of reading a link.
static void conclude(tdi_endpoint *endpoint, tdi_link *link, td_status status) {
	if (status != TD_OK || !tdi_link_open(link)) {
		remove_link(endpoint, link, status, td_last_error());
	}
}

void tdi_endpoint_poll(tdi_endpoint *endpoint) {
	TDI_EACH (node, &endpoint->links) {
		tdi_link *link = TDI_OWNER(node, tdi_link, node);
		conclude(endpoint, link, tdi_link_read_ring(link));
	}
}

void tdi_endpoints_poll(void) {
	TDI_EACH (node, &tdi_endpoints) {
		tdi_endpoint_poll(TDI_OWNER(node, tdi_endpoint, node));
	}
}

static bool has_event(const struct epoll_event *events, int count, int fd) {
	for (int i = 0; i < count; i++) {
		if (events[i].data.fd == fd) {
			return true;
		}
	}
	return false;
}

void tdi_endpoint_serve(tdi_endpoint *endpoint, const struct epoll_event *events, int count) {
	TDI_EACH (node, &endpoint->links) {
		tdi_link *link = TDI_OWNER(node, tdi_link, node);
		td_status status = has_event(events, count, link->peer_bell) ? tdi_link_rung(link) : TD_OK;
		if (status == TD_OK && has_event(events, count, link->socket)) {
			status = tdi_link_read_socket(link);
		}
		conclude(endpoint, link, status);
	}
}

void tdi_endpoint_look(tdi_endpoint *endpoint) {
	if (tdi_endpoint_is_open(endpoint)) {
		struct epoll_event events[TDI_EVENTS];
		tdi_endpoint_serve(endpoint, events, epoll_wait(endpoint->epoll, events, TDI_EVENTS, 0));
	}
}

void tdi_endpoint_arm(tdi_endpoint *endpoint) {
	if (endpoint->state == TDI_STANDING_BY) {
		endpoint->state = TDI_ARMED;
		TDI_EACH (node, &endpoint->links) {
			tdi_link_arm(TDI_OWNER(node, tdi_link, node));
		}
		tdi_endpoint_poll(endpoint); // a record that was published earlier brings no wake
	}
}

void tdi_endpoint_stand_by(tdi_endpoint *endpoint) {
	if (endpoint->state == TDI_ARMED) {
		endpoint->state = TDI_STANDING_BY;
		TDI_EACH (node, &endpoint->links) {
			tdi_link_disarm(TDI_OWNER(node, tdi_link, node));
		}
	}
}

void tdi_endpoint_listen(tdi_endpoint *endpoint, bool listening) {
	if (listening != endpoint->listening && tdi_endpoint_is_open(endpoint)) {
		endpoint->listening = listening;
		tdi_port_change(&endpoint->listener, listening ? EPOLLIN : 0);
	}
}

static void take_over(tdi_endpoint *endpoint) {
	tdi_endpoint_arm(endpoint);
	tdi_endpoint_listen(endpoint, endpoint->sleeper == NULL);
}

static void on_attention(tdi_chore *chore) {
	tdi_endpoint *endpoint = TDI_OWNER(chore, tdi_endpoint, attention);
	if (endpoint->state == TDI_ARMED) {
		tdi_endpoint_poll(endpoint); // for a link that is new
	}
	take_over(endpoint);
}

void tdi_endpoint_attend(tdi_endpoint *endpoint) {
	if (tdi_endpoint_is_open(endpoint)) {
		tdi_chore_request(&endpoint->attention);
	}
}

static void on_readable(tdi_port *port) {
	tdi_endpoint_look(TDI_OWNER(port, tdi_endpoint, listener));
	tdi_shortage_review_soon();
}

void tdi_endpoint_request_tick(tdi_endpoint *endpoint) {
	if (!tdi_timer_set(&endpoint->tick) && tdi_endpoint_is_open(endpoint)) {
		tdi_timer_by(&endpoint->tick, tdi_now() + TICK);
	}
}

static void on_tick(tdi_timer *timer) {
	tdi_endpoint *endpoint = TDI_OWNER(timer, tdi_endpoint, tick);
	if (endpoint->sleeper == NULL) {
		tdi_endpoint_look(endpoint); // a spinner does not see a peer's death
	}
	tdi_endpoint_poll(endpoint);
	TDI_EACH (node, &endpoint->links) {
		tdi_link *link = TDI_OWNER(node, tdi_link, node);
		tdi_link_release_room(link);
		tdi_link_remind(link);
		tdi_link_date_leases(link);
	}
	if (endpoint->used || endpoint->state == TDI_SPINNING) {
		tdi_endpoint_request_tick(endpoint);
	} else {
		take_over(endpoint);
	}
	endpoint->used = false;
	tdi_shortage_review_soon();
}

// On one core, spinning keeps the peer from running.
static bool has_several_cores(void) {
	cpu_set_t cores;
	return sched_getaffinity(0, sizeof cores, &cores) != 0 || CPU_COUNT(&cores) > 1;
}

td_status tdi_endpoint_init(tdi_endpoint *endpoint, const tdi_role *role, const td_options *options) {
	if (options->spin_ns < 0 || options->wait_limit_ns < 0 || options->drain_ns < 0) {
		return tdi_fail(TD_INVALID_ARGUMENT, "a time in the options is negative");
	}
	*endpoint = (tdi_endpoint){
		.role = role,
		.budget_bytes = options->budget_bytes,
		.spin_ns = has_several_cores() ? TDI_MIN(options->spin_ns, TD_FOREVER / 4) : 0,
		.wait_limit_ns = options->wait_limit_ns,
		.interruptible = options->interruptible,
		.nested = options->nested && !role->serves,
		.counters = tdi_no_counters,
		.epoll = -1,
		.bell = -1,
		.listener = {.fd = -1, .ready = on_readable},
		.tick.fire = on_tick,
		.attention.run = on_attention,
	};
	tdi_list_init(&endpoint->links);
	tdi_list_init(&endpoint->ended);
	tdi_list_init(&endpoint->parked);
	tdi_handle_forks();
	return tdi_resolve_socket(options->socket, &endpoint->socket_path);
}

static td_status watch(tdi_endpoint *endpoint, int fd, uint32_t events) {
	struct epoll_event event = {.events = events, .data.fd = fd};
	return epoll_ctl(endpoint->epoll, EPOLL_CTL_ADD, fd, &event) == 0
			   ? TD_OK
			   : tdi_fail_errno(TD_RESOURCE_EXHAUSTED, "watching a descriptor");
}

td_status tdi_endpoint_watch_bell(tdi_endpoint *endpoint, int bell) { return watch(endpoint, bell, EPOLLIN | EPOLLET); }

static td_status open_descriptors(tdi_endpoint *endpoint) {
	endpoint->epoll = epoll_create1(EPOLL_CLOEXEC);
	endpoint->bell = tdi_bell_new();
	if (endpoint->epoll < 0 || endpoint->bell < 0) {
		return tdi_fail_errno(TD_RESOURCE_EXHAUSTED, "making descriptors to wait on");
	}
	td_status status = watch(endpoint, endpoint->bell, EPOLLIN);
	if (status == TD_OK) {
		status = tdi_segment_create(TDI_COUNTERS_BYTES, TD_READ, &endpoint->counters_segment);
	}
	return status == TD_OK ? tdi_port_watch(&endpoint->listener, endpoint->epoll, EPOLLIN) : status;
}

static void close_descriptors(tdi_endpoint *endpoint) {
	tdi_port_forget(&endpoint->listener);
	tdi_segment_release(endpoint->counters_segment);
	endpoint->counters_segment = NULL;
	endpoint->counters = tdi_no_counters;
	tdi_endpoint_tidy(endpoint);
	tdi_keeper_release();
}

td_status tdi_endpoint_open(tdi_endpoint *endpoint) {
	tdi_endpoint_destroy(endpoint); // what a forked child has inherited
	td_status status = tdi_budget_open(endpoint->budget_bytes, tdi_memory_on_room, &endpoint->budget);
	if (status == TD_OK) {
		status = tdi_keeper_retain();
	}
	if (status != TD_OK) {
		return status;
	}
	status = open_descriptors(endpoint);
	if (status != TD_OK) {
		close_descriptors(endpoint);
		return tdi_fail(status, "starting a %s: %s", endpoint->role->name, td_last_error());
	}
	endpoint->counters = tdi_word_at(endpoint->counters_segment, 0);
	endpoint->nested = endpoint->nested || (!endpoint->role->serves && endpoint->budget->ledger != NULL);
	endpoint->state = TDI_ARMED;
	endpoint->listening = true;
	tdi_list_append(&tdi_endpoints, &endpoint->node);
	return TD_OK;
}

void tdi_endpoint_close(tdi_endpoint *endpoint, td_status code, const char *why) {
	if (!tdi_endpoint_is_open(endpoint)) {
		return;
	}
	if (endpoint->state != TDI_INHERITED) {
		tdi_endpoint_poll(endpoint); // a release that has arrived saves abandoning its block
	}
	tdi_list_remove(&endpoint->node);
	TDI_EACH (node, &endpoint->links) {
		remove_link(endpoint, TDI_OWNER(node, tdi_link, node), code, why);
	}
	endpoint->state = TDI_CLOSED;
	tdi_timer_stop(&endpoint->tick);
	tdi_chore_cancel(&endpoint->attention);
	tdi_pollers_forget(endpoint);
	tdi_rouse_readers(endpoint);
	close_descriptors(endpoint);
}

void tdi_endpoint_tidy(tdi_endpoint *endpoint) {
	if (endpoint->spinner == NULL) {
		TDI_EACH (node, &endpoint->ended) {
			tdi_list_remove(node);
			tdi_link_discard(TDI_OWNER(node, tdi_link, node));
		}
	}
	if (endpoint->state == TDI_CLOSED && endpoint->sleeper == NULL) {
		tdi_close(&endpoint->epoll);
		tdi_close(&endpoint->bell);
	}
}

void tdi_endpoint_destroy(tdi_endpoint *endpoint) {
	if (endpoint->budget != NULL) {
		tdi_budget_release(endpoint->budget);
		endpoint->budget = NULL;
	}
	free(endpoint->marks);
	endpoint->marks = NULL;
	endpoint->mark_capacity = 0;
}

td_status tdi_endpoint_open_row(tdi_endpoint *endpoint, size_t *result) {
	size_t rows = tdi_load(&endpoint->counters[TDI_ROW_COUNT]);
	size_t index = 0;
	while (index < rows && tdi_load(&tdi_row_at(endpoint->counters, index)[TDI_ROW_OPEN]) != 0) {
		index++;
	}
	if (index == TDI_MAX_LINKS) {
		return tdi_fail(TD_RESOURCE_EXHAUSTED, "the limit of %d links is reached", TDI_MAX_LINKS);
	}
	tdi_word *row = tdi_row_at(endpoint->counters, index);
	for (size_t i = 0; i < TDI_ROW_WORDS; i++) {
		atomic_store_explicit(&row[i], 0, memory_order_relaxed);
	}
	tdi_store(&row[TDI_ROW_OPEN], 1);
	tdi_store(&endpoint->counters[TDI_ROW_COUNT], TDI_MAX(rows, index + 1));
	*result = index;
	return TD_OK;
}

td_status tdi_endpoint_add(tdi_endpoint *endpoint, tdi_link *link) {
	td_status status = watch(endpoint, link->socket, EPOLLIN);
	if (status != TD_OK) {
		return status;
	}
	tdi_list_append(&endpoint->links, &link->node);
	if (endpoint->state == TDI_ARMED) {
		tdi_link_arm(link);
	}
	endpoint->nudged = true;
	tdi_endpoint_attend(endpoint);
	return TD_OK;
}
