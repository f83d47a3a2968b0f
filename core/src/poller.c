// One descriptor for an event loop. It is an epoll of a bell and of the endpoints' own epolls, so the
// loop's thread reads its own replies, and the bell rings only for those that another thread has read.

#include <sys/epoll.h>

#include "endpoint.h"

struct td_poller {
	int epoll; // -1 in a forked child
	int bell;
	enum { SILENT, RUNG, COLLECTING } state;
	tdi_list pending, fired; // watches
	tdi_endpoint **endpoints;
	size_t endpoint_count, endpoint_capacity;
	tdi_list node;
};

static tdi_list pollers = TDI_EMPTY_LIST(pollers);

static void close_poller(td_poller *poller) {
	tdi_close(&poller->epoll);
	tdi_close(&poller->bell);
	poller->endpoint_count = 0;
}

td_status td_poller_new(td_poller **result) {
	tdi_handle_forks();
	td_poller *poller = tdi_alloc(sizeof *poller);
	tdi_lock();
	*poller = (td_poller){.epoll = epoll_create1(EPOLL_CLOEXEC), .bell = tdi_bell_new()};
	struct epoll_event event = {.events = EPOLLIN};
	td_status status = TD_OK;
	if (poller->epoll < 0 || poller->bell < 0 || epoll_ctl(poller->epoll, EPOLL_CTL_ADD, poller->bell, &event) != 0) {
		status = tdi_fail_errno(TD_RESOURCE_EXHAUSTED, "making a poller");
		close_poller(poller);
		free(poller);
	} else {
		tdi_list_init(&poller->pending);
		tdi_list_init(&poller->fired);
		tdi_list_append(&pollers, &poller->node);
		*result = poller;
	}
	tdi_unlock();
	return status;
}

int td_poller_fd(const td_poller *poller) { return poller->epoll; }

static size_t find_endpoint(const td_poller *poller, const tdi_endpoint *endpoint) {
	size_t index = 0;
	while (index < poller->endpoint_count && poller->endpoints[index] != endpoint) {
		index++;
	}
	return index;
}

static td_status add_endpoint(td_poller *poller, tdi_endpoint *endpoint) {
	if (!tdi_endpoint_is_open(endpoint) || find_endpoint(poller, endpoint) < poller->endpoint_count) {
		return TD_OK;
	}
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = endpoint};
	if (epoll_ctl(poller->epoll, EPOLL_CTL_ADD, endpoint->epoll, &event) != 0) {
		return tdi_fail_errno(TD_RESOURCE_EXHAUSTED, "adding to a poller");
	}
	TDI_RESERVE(poller->endpoints, poller->endpoint_capacity, poller->endpoint_count + 1);
	poller->endpoints[poller->endpoint_count++] = endpoint;
	return TD_OK;
}

static void remove_endpoint(td_poller *poller, tdi_endpoint *endpoint) {
	size_t index = find_endpoint(poller, endpoint);
	if (index < poller->endpoint_count) {
		epoll_ctl(poller->epoll, EPOLL_CTL_DEL, endpoint->epoll, NULL);
		poller->endpoints[index] = poller->endpoints[--poller->endpoint_count];
	}
}

static void leave_list(tdi_watch *watch) {
	if (watch->endpoint != NULL) {
		watch->endpoint->watches--;
		watch->endpoint = NULL;
	}
	tdi_list_remove(&watch->node);
}

void tdi_watch_stop(tdi_watch *watch) {
	leave_list(watch);
	watch->poller = NULL;
}

td_status tdi_watch_start(td_poller *poller, tdi_endpoint *endpoint, tdi_event *event, uint64_t tag) {
	if (poller->epoll < 0) {
		return tdi_fail(TD_FAILED_PRECONDITION, "the poller is from before this process was forked");
	}
	td_status status = add_endpoint(poller, endpoint);
	if (status != TD_OK) {
		return status;
	}
	tdi_watch_stop(&event->watch);
	event->watch = (tdi_watch){.poller = poller, .endpoint = endpoint, .tag = tag};
	tdi_list_append(&poller->pending, &event->watch.node);
	endpoint->watches++;
	endpoint->used = true;
	tdi_endpoint_request_tick(endpoint); // which gives the sockets back to the keeper, should the loop stop
	tdi_endpoint_listen(endpoint, false);
	tdi_endpoint_arm(endpoint);
	return TD_OK;
}

static void ring(td_poller *poller) {
	if (poller->state == SILENT && poller->bell >= 0) {
		poller->state = RUNG;
		tdi_bell_ring(poller->bell);
	}
}

void tdi_watch_fire(tdi_watch *watch) {
	leave_list(watch);
	tdi_list_append(&watch->poller->fired, &watch->node);
	ring(watch->poller);
}

static void read_endpoints(td_poller *poller) {
	struct epoll_event events[TDI_EVENTS];
	int count = epoll_wait(poller->epoll, events, TDI_EVENTS, 0);
	for (int i = 0; i < count; i++) {
		tdi_endpoint *endpoint = events[i].data.ptr;
		if (endpoint != NULL && endpoint->watches == 0) {
			remove_endpoint(poller, endpoint); // its traffic is other threads' affair
		} else if (endpoint != NULL) {
			tdi_endpoint_look(endpoint);
		}
	}
	tdi_run_chores();
}

size_t td_poller_collect(td_poller *poller, uint64_t *tags, size_t capacity) {
	tdi_lock();
	if (poller->state == RUNG) {
		tdi_bell_silence(poller->bell);
	}
	poller->state = COLLECTING;
	read_endpoints(poller);
	size_t count = 0;
	while (count < capacity && !tdi_list_empty(&poller->fired)) {
		tdi_watch *watch = TDI_OWNER(poller->fired.next, tdi_watch, node);
		tags[count++] = watch->tag;
		tdi_watch_stop(watch);
	}
	poller->state = SILENT;
	if (!tdi_list_empty(&poller->fired)) {
		ring(poller);
	}
	tdi_unlock();
	return count;
}

void td_poller_free(td_poller *poller) {
	if (poller == NULL) {
		return;
	}
	tdi_lock();
	TDI_EACH (node, &poller->pending) {
		tdi_watch_stop(TDI_OWNER(node, tdi_watch, node));
	}
	TDI_EACH (node, &poller->fired) {
		tdi_watch_stop(TDI_OWNER(node, tdi_watch, node));
	}
	tdi_list_remove(&poller->node);
	close_poller(poller);
	tdi_unlock();
	free(poller->endpoints);
	free(poller);
}

void tdi_pollers_forget(tdi_endpoint *endpoint) {
	TDI_EACH (node, &pollers) {
		remove_endpoint(TDI_OWNER(node, td_poller, node), endpoint);
	}
}

void tdi_pollers_forked(void) {
	TDI_EACH (node, &pollers) {
		close_poller(TDI_OWNER(node, td_poller, node));
	}
}
