// The lock, and the library's one thread.
//
// One lock guards all state of the library, so a tensor can pass between any two links, and a fork finds
// everything in order. It is not held while waiting, spinning, or copying a tensor that has room. Every
// tdi_ function needs it unless it says otherwise.
//
// The keeper is a thread that is never on a call's path. It runs timers and the control channel, and reads
// links that nobody waits on. With nothing to do, it sleeps with no timer.

#ifndef TDI_KEEPER_H
#define TDI_KEEPER_H

#include <pthread.h>

#include "base.h"

extern pthread_mutex_t tdi_mutex;

static inline void tdi_lock(void) { pthread_mutex_lock(&tdi_mutex); }
// Runs the chores first.
void tdi_unlock(void);

// A chore is work that must not run in the middle of whatever has caused it. It runs once, before the lock
// is next let go, on the thread that holds the lock.
typedef struct tdi_chore {
	tdi_list node;
	void (*run)(struct tdi_chore *chore);
} tdi_chore;

void tdi_chore_request(tdi_chore *chore);
static inline void tdi_chore_cancel(tdi_chore *chore) { tdi_list_remove(&chore->node); }
// Leaves td_last_error as it is.
void tdi_run_chores(void);

// The keeper runs while it has users.
td_status tdi_keeper_retain(void);
void tdi_keeper_release(void);
// In a forked child, forgets the thread, its users and its timers.
void tdi_keeper_forked(void);

// A timer fires once, on the keeper.
typedef struct tdi_timer {
	tdi_list node;
	int64_t at;
	void (*fire)(struct tdi_timer *timer);
} tdi_timer;

// Has the timer fire at a time, unless it is set to fire sooner.
void tdi_timer_by(tdi_timer *timer, int64_t at);
static inline bool tdi_timer_set(const tdi_timer *timer) { return tdi_listed(&timer->node); }
static inline void tdi_timer_stop(tdi_timer *timer) { tdi_list_remove(&timer->node); }

// A port is a descriptor that the keeper watches.
typedef struct tdi_port {
	int fd; // -1 while it is not watched
	void (*ready)(struct tdi_port *port);
} tdi_port;

// events are those of epoll.
td_status tdi_port_watch(tdi_port *port, int fd, uint32_t events);
void tdi_port_change(tdi_port *port, uint32_t events);
// Stops watching, and leaves the descriptor open.
void tdi_port_forget(tdi_port *port);
void tdi_port_close(tdi_port *port);

// A bell is an eventfd that does not block. These need no lock.
int tdi_bell_new(void);
void tdi_bell_ring(int bell);
void tdi_bell_silence(int bell);

// Closes a descriptor unless it is -1, and leaves -1.
void tdi_close(int *fd);

#endif
