// How threads wait for records. endpoint.h describes the states.

#include <linux/futex.h>
#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "link.h"

// Around a due time. The least covers what a timer takes to wake a thread on an idle core.
#define LEAST_MARGIN (200 * TDI_MICROSECOND)
#define MOST_MARGIN TDI_MILLISECOND
// Waits that end closer together than this are left to the spin that begins each.
#define FREQUENT TDI_MILLISECOND
// More than a yield takes if nothing else wants the core.
#define LONE_YIELD (10 * TDI_MICROSECOND)

enum { MAX_SPIN_SKIPS = 128 };
enum { LOOKS_PER_READING = 512 }; // of rings, between two readings of the clock

typedef enum place {
	ELSEWHERE,  // it has the lock
	ON_RINGS,   // spinning
	ON_SOCKETS, // asleep, as the endpoint's sleeper
	ON_FUTEX,   // parked, while someone else reads the links
	ON_ITS_WAY, // woken from the sockets or the futex, and yet to take the lock
} place;

struct tdi_waiter {
	tdi_endpoint *endpoint;
	tdi_event *event;
	tdi_list in_event; // until it is signalled
	tdi_list in_parked, in_process;
	place place;
	bool signalled;
	_Atomic uint32_t unparked;
};

static tdi_list waiters = TDI_EMPTY_LIST(waiters);
// A second spinner in the process would only take a core from the peers.
static bool process_spins;

static void rouse(tdi_waiter *waiter) {
	tdi_endpoint *endpoint = waiter->endpoint;
	if (waiter->place == ON_RINGS) {
		endpoint->nudged = true;
	} else if (waiter->place == ON_SOCKETS) {
		waiter->place = ON_ITS_WAY;
		endpoint->roused++;
		tdi_bell_ring(endpoint->bell);
	} else if (waiter->place == ON_FUTEX) {
		waiter->place = ON_ITS_WAY;
		endpoint->roused++;
		tdi_list_remove(&waiter->in_parked);
		waiter->unparked = 1;
		syscall(SYS_futex, &waiter->unparked, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
	}
}

void tdi_rouse_readers(tdi_endpoint *endpoint) {
	endpoint->nudged = true;
	if (endpoint->sleeper != NULL) {
		rouse(endpoint->sleeper);
	}
}

static void signal_waiter(tdi_list *node) {
	tdi_waiter *waiter = TDI_OWNER(node, tdi_waiter, in_event);
	tdi_list_remove(node);
	waiter->signalled = true;
	rouse(waiter);
}

void tdi_event_signal_one(tdi_event *event) {
	event->closes = 0;
	if (!tdi_list_empty(&event->waiters)) {
		signal_waiter(event->waiters.previous);
	}
	if (event->watch.endpoint != NULL) {
		tdi_watch_fire(&event->watch);
	}
}

void tdi_event_signal(tdi_event *event) {
	do {
		tdi_event_signal_one(event);
	} while (!tdi_list_empty(&event->waiters));
}

// Counts a wait, and reports whether the wait may spin.
static bool is_due(tdi_pacing *pacing) {
	if (pacing->skips > 0) {
		pacing->skips--;
		return false;
	}
	return true;
}

static void record(tdi_pacing *pacing, bool hit) {
	if (hit) {
		pacing->misses = 0;
		return;
	}
	pacing->skips = (1 << pacing->misses) / 4;
	if (pacing->skips < MAX_SPIN_SKIPS) {
		pacing->misses++;
	}
}

void tdi_event_expect(tdi_endpoint *endpoint, tdi_event *event, int64_t start, int64_t usual) {
	// Windows that are this far apart also bound the time that is spent in them.
	if (endpoint->spin_ns == 0 || start + usual - endpoint->last_wait_end < FREQUENT || !is_due(&endpoint->timed)) {
		return;
	}
	int64_t margin = TDI_MIN(LEAST_MARGIN + usual / 32, MOST_MARGIN); // a longer wait varies more
	event->opens = start + usual - margin;
	event->closes = start + usual + margin;
	if (!tdi_list_empty(&event->waiters)) {
		rouse(TDI_OWNER(event->waiters.previous, tdi_waiter, in_event));
	}
}

static void read_links(tdi_endpoint *endpoint) {
	tdi_endpoint_poll(endpoint);
	tdi_run_chores();
}

// A waiter that was woken needs a core more than a spinner does.
static bool may_spin(const tdi_endpoint *endpoint) {
	return endpoint->spin_ns > 0 && endpoint->roused == 0 && !process_spins && tdi_endpoint_is_open(endpoint);
}

// Lists the words whose change means work, and returns their number.
static size_t mark_links(tdi_endpoint *endpoint) {
	size_t count = 0;
	TDI_EACH (node, &endpoint->links) {
		tdi_link *link = TDI_OWNER(node, tdi_link, node);
		tdi_link_release_room(link);
		TDI_RESERVE(endpoint->marks, endpoint->mark_capacity, count + 2);
		endpoint->marks[count++] = (tdi_mark){link->reader.ring.tail, link->reader.read, &link->reader.ring};
		if (!tdi_list_empty(&link->backlog)) {
			endpoint->marks[count++] = (tdi_mark){link->writer.ring.head, link->writer.seen_head, NULL};
		}
	}
	return count;
}

typedef struct spin_clock {
	int64_t now, yield_from, end;
	bool crowded; // another thread wanted the core
} spin_clock;

// Runs without the lock, until there is something to look at or the time is up.
static void watch_marks(const tdi_endpoint *endpoint, const tdi_mark *marks, size_t count, spin_clock *clock) {
	for (;;) {
		for (size_t looks = 0; looks < LOOKS_PER_READING; looks += count + 1) {
			for (size_t i = 0; i < count; i++) {
				uint64_t value = tdi_load(marks[i].word);
				if (value != marks[i].value) {
					if (marks[i].ring != NULL) {
						tdi_ring_prefetch(marks[i].ring, marks[i].value, value);
					}
					return;
				}
			}
		}
		clock->now = tdi_now();
		if (clock->now >= clock->end || endpoint->nudged) {
			return;
		}
		if (clock->now >= clock->yield_from) {
			sched_yield();
			clock->crowded = clock->crowded || tdi_now() - clock->now > LONE_YIELD;
		}
	}
}

// Reads the rings until the waiter is signalled, or a span has passed, or `until`. It leaves the endpoint
// standing by, and returns a recent reading of the clock.
static int64_t spin(tdi_waiter *waiter, int64_t span, int64_t until, tdi_pacing *pacing) {
	tdi_endpoint *endpoint = waiter->endpoint;
	tdi_endpoint_stand_by(endpoint);
	endpoint->state = TDI_SPINNING;
	endpoint->spinner = waiter;
	process_spins = true;
	int64_t start = tdi_now();
	spin_clock clock = {.now = start, .yield_from = start, .end = TDI_MIN(start + span, until)};
	// After a pause the kernel often wakes the peer on this very core, so the spin yields from its start. In a
	// tight loop a yield would delay most replies.
	if (endpoint->last_wait_gap < FREQUENT && start - endpoint->last_wait_end < FREQUENT) {
		clock.yield_from += endpoint->spin_ns;
	}
	while (!waiter->signalled && clock.now < clock.end && endpoint->state == TDI_SPINNING) {
		size_t count = mark_links(endpoint);
		const tdi_mark *marks = endpoint->marks;
		atomic_store_explicit(&endpoint->nudged, false, memory_order_relaxed);
		waiter->place = ON_RINGS;
		tdi_unlock();
		watch_marks(endpoint, marks, count, &clock);
		tdi_lock();
		waiter->place = ELSEWHERE;
		read_links(endpoint);
		if (!waiter->signalled) {
			clock.now = tdi_now();
		}
	}
	process_spins = false;
	endpoint->spinner = NULL;
	if (endpoint->state == TDI_SPINNING) {
		endpoint->state = TDI_STANDING_BY;
	}
	tdi_endpoint_tidy(endpoint);
	if (waiter->signalled || clock.end < until) {
		record(pacing, waiter->signalled && !clock.crowded);
	}
	return clock.now;
}

static struct timespec span_of(int64_t nanoseconds) {
	return (struct timespec){nanoseconds / TDI_SECOND, nanoseconds % TDI_SECOND};
}

static void arrive(tdi_waiter *waiter) {
	if (waiter->place == ON_ITS_WAY) {
		waiter->endpoint->roused--;
	}
	waiter->place = ELSEWHERE;
}

static int await_events(int epoll, struct epoll_event *events, int64_t span) {
	if (span == TD_FOREVER) {
		return epoll_wait(epoll, events, TDI_EVENTS, -1);
	}
	// epoll_wait counts in milliseconds.
	struct pollfd any = {.fd = epoll, .events = POLLIN};
	struct timespec timeout = span_of(span);
	int ready = ppoll(&any, 1, &timeout, NULL);
	return ready <= 0 ? ready : epoll_wait(epoll, events, TDI_EVENTS, 0);
}

// Blocks on the sockets, once, and serves them.
static void sleep_on_sockets(tdi_waiter *waiter, int64_t span) {
	tdi_endpoint *endpoint = waiter->endpoint;
	endpoint->sleeper = waiter;
	waiter->place = ON_SOCKETS;
	tdi_endpoint_listen(endpoint, false);
	int epoll = endpoint->epoll;
	tdi_unlock();
	struct epoll_event events[TDI_EVENTS];
	int count = await_events(epoll, events, span);
	tdi_lock();
	if (waiter->place == ON_ITS_WAY) {
		tdi_bell_silence(endpoint->bell);
	}
	arrive(waiter);
	endpoint->sleeper = NULL;
	tdi_endpoint_tidy(endpoint);
	tdi_endpoint_serve(endpoint, events, count);
	tdi_run_chores();
}

// Blocks until the waiter is roused, or a signal's handler has run.
static void park(tdi_waiter *waiter, int64_t span) {
	waiter->place = ON_FUTEX;
	waiter->unparked = 0;
	tdi_list_append(&waiter->endpoint->parked, &waiter->in_parked);
	tdi_unlock();
	struct timespec timeout = span_of(TDI_MIN(span, 3600 * TDI_SECOND)); // with none, SA_RESTART would hide a signal
	syscall(SYS_futex, &waiter->unparked, FUTEX_WAIT_PRIVATE, 0, &timeout, NULL, 0);
	tdi_lock();
	tdi_list_remove(&waiter->in_parked);
	arrive(waiter);
}

// Makes one step of a wait that has outlasted its first spin. It reports whether a signal's handler may have run,
// which is so after any sleep: one that an event has ended does not tell of a signal that came with it.
static bool wait_slowly(tdi_waiter *waiter, int64_t now, int64_t until) {
	tdi_endpoint *endpoint = waiter->endpoint;
	tdi_event *event = waiter->event;
	if (event->closes != 0 && now >= event->opens) {
		int64_t left = event->closes - now;
		event->closes = 0;
		bool spins = left > 0 && may_spin(endpoint);
		if (spins) {
			spin(waiter, left, until, &endpoint->timed);
		}
		return spins;
	}
	tdi_endpoint_arm(endpoint);
	tdi_run_chores();
	if (waiter->signalled) {
		return false;
	}
	if (event->closes != 0) {
		until = TDI_MIN(until, TDI_MAX(event->opens, now));
	}
	int64_t span = until == TD_FOREVER ? TD_FOREVER : until - now;
	bool reads = endpoint->state == TDI_ARMED && endpoint->sleeper == NULL;
	if (reads) {
		sleep_on_sockets(waiter, span);
	} else {
		park(waiter, span);
	}
	return true;
}

// Decides who reads the links after a wait has ended.
static void leave(tdi_endpoint *endpoint) {
	endpoint->used = true;
	tdi_endpoint_request_tick(endpoint);
	bool others_wait = endpoint->sleeper != NULL || !tdi_list_empty(&endpoint->parked);
	if (!others_wait && endpoint->watches == 0 && !endpoint->attentive) {
		tdi_endpoint_stand_by(endpoint);
		return;
	}
	tdi_endpoint_arm(endpoint);
	if (endpoint->sleeper == NULL && endpoint->spinner == NULL && !tdi_list_empty(&endpoint->parked)) {
		rouse(TDI_OWNER(endpoint->parked.previous, tdi_waiter, in_parked)); // to sleep on the sockets
	} else if (endpoint->attentive) {
		tdi_endpoint_listen(endpoint, endpoint->sleeper == NULL);
	}
}

// About what one pass over a payload and one over its answer take. A peer that does no more is spun for,
// since two wake-ups would add a fifth to its time. Past a millisecond they add little.
static int64_t pass_time(size_t payload_bytes) { return (int64_t)TDI_MIN(payload_bytes / 4, TDI_MILLISECOND); }

static void note_wait_end(tdi_endpoint *endpoint, int64_t now) {
	endpoint->last_wait_gap = now - endpoint->last_wait_end;
	endpoint->last_wait_end = now;
}

static td_status wait_for_signal(tdi_waiter *waiter, tdi_wait_plan plan) {
	tdi_endpoint *endpoint = waiter->endpoint;
	bool resuming = endpoint->resuming;
	endpoint->resuming = false;
	bool may_be_interrupted = false;
	if (plan.spins && !resuming && may_spin(endpoint) && is_due(&endpoint->eager)) {
		int64_t now = spin(waiter, endpoint->spin_ns + pass_time(plan.payload_bytes), plan.until, &endpoint->eager);
		if (waiter->signalled) {
			note_wait_end(endpoint, now);
			if (plan.signalled_at != NULL) {
				*plan.signalled_at = now;
			}
			return TD_OK;
		}
		may_be_interrupted = true;
	}
	while (!waiter->signalled) {
		int64_t now = tdi_now();
		if (now >= plan.until || plan.only_spins) {
			return TD_AGAIN;
		}
		if (may_be_interrupted && endpoint->interruptible) {
			endpoint->resuming = true;
			return TD_INTERRUPTED;
		}
		may_be_interrupted = wait_slowly(waiter, now, plan.until);
	}
	note_wait_end(endpoint, tdi_now());
	return TD_OK;
}

td_status tdi_wait(tdi_endpoint *endpoint, tdi_event *event, tdi_wait_plan plan) {
	tdi_waiter waiter = {.endpoint = endpoint, .event = event};
	tdi_list_append(&event->waiters, &waiter.in_event);
	tdi_list_append(&waiters, &waiter.in_process);
	read_links(endpoint);
	td_status status = TD_OK;
	if (!waiter.signalled) {
		status = plan.until == 0 ? TD_AGAIN : wait_for_signal(&waiter, plan);
	}
	leave(endpoint);
	tdi_list_remove(&waiter.in_event);
	tdi_list_remove(&waiter.in_process);
	return waiter.signalled ? TD_OK : status;
}

void tdi_waiters_forked(void) {
	TDI_EACH (node, &waiters) {
		tdi_waiter *waiter = TDI_OWNER(node, tdi_waiter, in_process);
		tdi_endpoint *endpoint = waiter->endpoint;
		endpoint->spinner = NULL;
		endpoint->sleeper = NULL;
		endpoint->roused = 0;
		tdi_list_remove(&waiter->in_event);
		tdi_list_remove(&waiter->in_parked);
		tdi_list_remove(node);
	}
	process_spins = false;
}
