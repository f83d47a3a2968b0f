// Keeps a forked child from harming its parent's links, and from hiding the parent's death.

#include "link.h"

static void before_fork(void) {
	tdi_lock();
	tdi_buffers_forking();
	tdi_run_chores();
}

// With no descriptors, a link sends no wake and no bye, and its rings are by now private.
static void cut_off(tdi_endpoint *endpoint) {
	endpoint->state = TDI_INHERITED;
	tdi_close(&endpoint->epoll);
	tdi_close(&endpoint->bell);
	TDI_EACH (node, &endpoint->links) {
		tdi_link *link = TDI_OWNER(node, tdi_link, node);
		tdi_link_close_descriptors(link);
		tdi_link_fail(link, TD_FAILED_PRECONDITION, "the call was made before this process was forked");
	}
}

static void in_child(void) {
	tdi_keeper_forked();
	tdi_waiters_forked();
	tdi_pollers_forked();
	tdi_shortage_forked();
	tdi_segments_forked();
	tdi_mappings_forked();
	tdi_budgets_forked();
	// All are cut off first, since ending one link can release a tensor that was borrowed on another.
	TDI_EACH (node, &tdi_endpoints) {
		cut_off(TDI_OWNER(node, tdi_endpoint, node));
	}
	TDI_EACH (node, &tdi_endpoints) {
		tdi_endpoint *endpoint = TDI_OWNER(node, tdi_endpoint, node);
		endpoint->role->forked(endpoint);
	}
	tdi_unlock();
}

static void install(void) { pthread_atfork(before_fork, tdi_unlock, in_child); }

void tdi_handle_forks(void) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, install);
}
