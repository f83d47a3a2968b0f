// What all links of a stub, or of a model's handle, share: counters, a budget, and waiting.
//
// No thread is set aside to read the links, since waking one costs more than a call. Whoever waits for a
// record reads them for all: first spinning, and then asleep on their sockets. Each state that is open
// says who will read the next record.
//
//	state        the links   the next record is read by
//	STANDING_BY  disarmed    the next waiter, or else the keeper's tick
//	SPINNING     disarmed    the one waiter that spins
//	ARMED        armed       the one waiter that sleeps on the sockets, an event loop, or else the keeper
//
//	             a wait begins, or its signal falls due
//	STANDING_BY ───────────────────────────────────────▶ SPINNING
//	  │   ▲     ◀───────────────────────────────────────  ▲   │
//	  │   │                  a wait ends                  │   │ the spin's time is up, or the
//	  │   │ a wait ends, and nobody else waits     a wait │   │ wait ends and others still wait
//	  │   └──────────────────────────────── ARMED ────────┘   │
//	  └───────────────────────────────────▶       ◀───────────┘
//	    a whole tick passes with no wait, or a wait may not spin

#ifndef TDI_ENDPOINT_H
#define TDI_ENDPOINT_H

#include "counters.h"
#include "heap.h"
#include "ring.h"
#include "settings.h"

typedef struct tdi_link tdi_link;
typedef struct tdi_endpoint tdi_endpoint;
typedef struct tdi_waiter tdi_waiter;

typedef struct tdi_role {
	const char *name;
	bool serves;
	// Follows the freeing of memory that someone waits for.
	void (*room)(tdi_endpoint *endpoint);
	// Must close the endpoint, in a forked child. Its state is then TDI_INHERITED, so that no peer hears of it.
	void (*forked)(tdi_endpoint *endpoint);
} tdi_role;

typedef enum tdi_endpoint_state {
	TDI_CLOSED,
	TDI_STANDING_BY,
	TDI_SPINNING,
	TDI_ARMED,
	TDI_INHERITED
} tdi_endpoint_state;

// Stops spinning while that does not pay. After each miss in a row, it sits out twice as many waits.
typedef struct tdi_pacing {
	int misses, skips;
} tdi_pacing;

// A word that the spinner watches, and its value when the spinner let go of the lock.
typedef struct tdi_mark {
	const tdi_word *word;
	uint64_t value;
	const tdi_ring *ring; // if the word is its tail
} tdi_mark;

struct tdi_endpoint {
	// Fixed by tdi_endpoint_init.
	const tdi_role *role;
	tdi_socket_path socket_path;
	size_t budget_bytes; // as the user has asked
	int64_t spin_ns, wait_limit_ns;
	bool interruptible;
	bool attentive; // records must be read as they come, even while nobody waits

	tdi_endpoint_state state;
	tdi_list node;  // among those that are open
	tdi_list links; // that have been started
	tdi_list ended; // links that the spinner may still be looking at
	tdi_segment *counters_segment;
	tdi_word *counters;
	tdi_budget *budget;
	bool nested; // its calls are parts of running calls

	int epoll;         // of the links' sockets and bells, and of the next
	int bell;          // rouses the sleeper
	tdi_port listener; // is the same epoll, as the keeper watches it
	bool listening;
	tdi_timer tick;
	bool used; // a wait has ended since the last tick
	tdi_chore attention;

	tdi_waiter *spinner, *sleeper;
	tdi_list parked;    // waiters for whom someone else reads
	size_t roused;      // waiters that were woken, and have yet to run
	size_t watches;     // by event loops
	atomic_bool nudged; // the spinner is to take the lock and look round
	tdi_mark *marks;
	size_t mark_capacity;
	tdi_pacing eager, timed; // of the spins that begin a wait, and of those around a due time
	int64_t last_wait_end;   // roughly
	int64_t last_wait_gap;   // between that and the end before it
	bool resuming;           // the last wait was interrupted, and the next goes on from there
};

extern tdi_list tdi_endpoints;

// endpoint.c

// Applies the options. It needs no lock, and leaves nothing to free.
td_status tdi_endpoint_init(tdi_endpoint *endpoint, const tdi_role *role, const td_options *options);
td_status tdi_endpoint_open(tdi_endpoint *endpoint);
// Ends every link. The budget stays, for whoever has yet to notice.
void tdi_endpoint_close(tdi_endpoint *endpoint, td_status code, const char *why);
// Follows the last use of an endpoint that is closed.
void tdi_endpoint_destroy(tdi_endpoint *endpoint);
static inline bool tdi_endpoint_is_open(const tdi_endpoint *endpoint) { return tdi_listed(&endpoint->node); }

// Takes a row of counters, at zero, for a new link.
td_status tdi_endpoint_open_row(tdi_endpoint *endpoint, size_t *row);
td_status tdi_endpoint_add(tdi_endpoint *endpoint, tdi_link *link);
// Has each ring of a peer's bell reported once. Whoever collects that event must serve it.
td_status tdi_endpoint_watch_bell(tdi_endpoint *endpoint, int bell);

// Handles the records that have arrived.
void tdi_endpoint_poll(tdi_endpoint *endpoint);
// Does so for every endpoint. It is for those who wait for memory, since a release wakes nobody.
void tdi_endpoints_poll(void);
// Handles the sockets that are readable, and so any death.
void tdi_endpoint_look(tdi_endpoint *endpoint);
// Has each record read as soon as it comes, until the next wait.
void tdi_endpoint_attend(tdi_endpoint *endpoint);
void tdi_endpoint_request_tick(tdi_endpoint *endpoint);

// These are for wait.c and poller.c.
struct epoll_event;
enum { TDI_EVENTS = 32 }; // that are collected at once
void tdi_endpoint_serve(tdi_endpoint *endpoint, const struct epoll_event *events, int count);
void tdi_endpoint_arm(tdi_endpoint *endpoint);
void tdi_endpoint_stand_by(tdi_endpoint *endpoint);
// Gives the sockets to the keeper, or takes them back.
void tdi_endpoint_listen(tdi_endpoint *endpoint, bool listening);
// Frees what was kept for a spinner or a sleeper that has now left.
void tdi_endpoint_tidy(tdi_endpoint *endpoint);

// wait.c

// An event loop's interest in an event.
typedef struct tdi_watch {
	td_poller *poller;      // NULL if there is none
	tdi_endpoint *endpoint; // NULL once the event has come
	uint64_t tag;
	tdi_list node; // in one of the poller's lists
} tdi_watch;

// Something that threads wait for, as on a condition variable.
typedef struct tdi_event {
	tdi_list waiters;
	tdi_watch watch;
	int64_t opens, closes; // of the time in which the signal is expected; closes is 0 if there is none
} tdi_event;

static inline void tdi_event_init(tdi_event *event) {
	*event = (tdi_event){0};
	tdi_list_init(&event->waiters);
}
void tdi_event_signal(tdi_event *event);
// Signals the waiter that came last, which is the likeliest to be awake.
void tdi_event_signal_one(tdi_event *event);
// Says that the signal is likely when a usual time has passed since a start. A waiter then sleeps until
// shortly before, and spins until shortly after.
void tdi_event_expect(tdi_endpoint *endpoint, tdi_event *event, int64_t start, int64_t usual);

typedef struct tdi_wait_plan {
	int64_t until;         // as from tdi_until
	bool spins;            // the signal may well come within microseconds
	bool only_spins;       // and the wait ends with the spin
	size_t payload_bytes;  // that the peer is expected to read or write first
	int64_t *signalled_at; // unless this is NULL, a spin that sees the signal stores its latest reading of the clock
} tdi_wait_plan;

// Lets go of the lock until a signal. Call it in a loop on a condition. It returns TD_OK, TD_AGAIN or TD_INTERRUPTED.
td_status tdi_wait(tdi_endpoint *endpoint, tdi_event *event, tdi_wait_plan plan);
// Makes the spinner and the sleeper look round.
void tdi_rouse_readers(tdi_endpoint *endpoint);
// In a forked child, forgets the waiters, which were other threads.
void tdi_waiters_forked(void);

// poller.c

td_status tdi_watch_start(td_poller *poller, tdi_endpoint *endpoint, tdi_event *event, uint64_t tag);
void tdi_watch_fire(tdi_watch *watch);
void tdi_watch_stop(tdi_watch *watch);
void tdi_pollers_forget(tdi_endpoint *endpoint);
void tdi_pollers_forked(void);

// fork.c: installs the handlers, once. Call it without the lock.
void tdi_handle_forks(void);

// shortage.c

// Follows any activity, after which memory may be piling up in garbage.
void tdi_shortage_review_soon(void);
void tdi_shortage_forked(void);

#endif
