#include "keeper.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

pthread_mutex_t tdi_mutex = PTHREAD_MUTEX_INITIALIZER;

static tdi_list chores = TDI_EMPTY_LIST(chores);
static tdi_list timers = TDI_EMPTY_LIST(timers);

static struct {
	size_t users;
	int epoll;        // -1 unless the thread is running
	int alarm;        // a timerfd, since setting one wakes nobody
	int64_t alarm_at; // TD_FOREVER if it is off
} keeper = {.epoll = -1, .alarm = -1, .alarm_at = TD_FOREVER};

void tdi_unlock(void) {
	tdi_run_chores();
	pthread_mutex_unlock(&tdi_mutex);
}

void tdi_chore_request(tdi_chore *chore) {
	if (!tdi_listed(&chore->node)) {
		tdi_list_append(&chores, &chore->node);
	}
}

void tdi_run_chores(void) {
	if (tdi_list_empty(&chores)) {
		return;
	}
	char *error = tdi_duplicate_string(td_last_error());
	while (!tdi_list_empty(&chores)) {
		tdi_chore *chore = TDI_OWNER(chores.next, tdi_chore, node);
		tdi_list_remove(&chore->node);
		chore->run(chore);
	}
	tdi_fail(TD_OK, "%s", error);
	free(error);
}

static void set_alarm_by(int64_t at) {
	if (at >= keeper.alarm_at || keeper.alarm < 0) {
		return;
	}
	keeper.alarm_at = at;
	at = TDI_MAX(at, 1); // zero would turn it off
	struct itimerspec setting = {.it_value = {at / TDI_SECOND, at % TDI_SECOND}};
	timerfd_settime(keeper.alarm, TFD_TIMER_ABSTIME, &setting, NULL);
}

void tdi_timer_by(tdi_timer *timer, int64_t at) {
	if (at == TD_FOREVER || (tdi_timer_set(timer) && timer->at <= at)) {
		return;
	}
	if (!tdi_timer_set(timer)) {
		tdi_list_append(&timers, &timer->node);
	}
	timer->at = at;
	set_alarm_by(at);
}

static void fire_timers(void) {
	tdi_bell_silence(keeper.alarm);
	keeper.alarm_at = 0; // so that no timer sets the alarm until all have fired
	int64_t now = tdi_now();
	tdi_list due = TDI_EMPTY_LIST(due);
	TDI_EACH (node, &timers) {
		if (TDI_OWNER(node, tdi_timer, node)->at <= now) {
			tdi_list_remove(node);
			tdi_list_append(&due, node);
		}
	}
	while (!tdi_list_empty(&due)) {
		tdi_timer *timer = TDI_OWNER(due.next, tdi_timer, node);
		tdi_list_remove(&timer->node);
		timer->fire(timer);
	}
	int64_t next = TD_FOREVER;
	TDI_EACH (node, &timers) {
		next = TDI_MIN(next, TDI_OWNER(node, tdi_timer, node)->at);
	}
	keeper.alarm_at = TD_FOREVER;
	set_alarm_by(next);
}

static void close_keeper(void) {
	tdi_close(&keeper.epoll);
	tdi_close(&keeper.alarm);
	keeper.alarm_at = TD_FOREVER;
}

static void *keep(void *unused) {
	tdi_lock();
	while (keeper.users > 0) {
		// An event is collected under the lock, and alone, so that its port cannot have been freed.
		struct pollfd any = {.fd = keeper.epoll, .events = POLLIN};
		tdi_unlock();
		poll(&any, 1, -1);
		tdi_lock();
		struct epoll_event event;
		if (epoll_wait(keeper.epoll, &event, 1, 0) != 1) {
			continue;
		}
		tdi_port *port = event.data.ptr;
		if (port == NULL) {
			fire_timers();
		} else {
			port->ready(port);
		}
	}
	close_keeper();
	tdi_unlock();
	return unused;
}

// Returns an error number.
static int start_thread(void) {
	sigset_t all, before;
	sigfillset(&all);
	sigdelset(&all, SIGBUS); // the keeper may copy from a region, and a fault that is blocked kills
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pthread_t thread;
	int error = pthread_create(&thread, NULL, keep, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (error == 0) {
		pthread_setname_np(thread, "tensorduct");
		pthread_detach(thread);
	}
	return error;
}

td_status tdi_keeper_retain(void) {
	if (keeper.epoll < 0) {
		keeper.epoll = epoll_create1(EPOLL_CLOEXEC);
		keeper.alarm = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
		struct epoll_event event = {.events = EPOLLIN};
		bool ready =
			keeper.epoll >= 0 && keeper.alarm >= 0 && epoll_ctl(keeper.epoll, EPOLL_CTL_ADD, keeper.alarm, &event) == 0;
		int error = ready ? start_thread() : errno;
		if (error != 0) {
			close_keeper();
			return tdi_fail(TD_RESOURCE_EXHAUSTED, "starting the library's thread: %s", strerror(error));
		}
		set_alarm_by(0); // for timers that have outlasted an earlier thread
	}
	keeper.users++;
	return TD_OK;
}

void tdi_keeper_release(void) {
	if (keeper.epoll < 0) {
		return; // in a forked child
	}
	keeper.users--;
	if (keeper.users == 0) {
		set_alarm_by(0);
	}
}

void tdi_keeper_forked(void) {
	close_keeper();
	keeper.users = 0;
	TDI_EACH (node, &timers) {
		tdi_list_remove(node);
	}
}

td_status tdi_port_watch(tdi_port *port, int fd, uint32_t events) {
	struct epoll_event event = {.events = events, .data.ptr = port};
	if (epoll_ctl(keeper.epoll, EPOLL_CTL_ADD, fd, &event) != 0) {
		return tdi_fail_errno(TD_RESOURCE_EXHAUSTED, "watching a descriptor");
	}
	port->fd = fd;
	return TD_OK;
}

void tdi_port_change(tdi_port *port, uint32_t events) {
	struct epoll_event event = {.events = events, .data.ptr = port};
	epoll_ctl(keeper.epoll, EPOLL_CTL_MOD, port->fd, &event); // a change needs no memory, and cannot fail
}

void tdi_port_forget(tdi_port *port) {
	if (port->fd >= 0 && keeper.epoll >= 0) {
		epoll_ctl(keeper.epoll, EPOLL_CTL_DEL, port->fd, NULL);
	}
	port->fd = -1;
}

void tdi_port_close(tdi_port *port) {
	int fd = port->fd;
	tdi_port_forget(port);
	tdi_close(&fd);
}

int tdi_bell_new(void) { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }

void tdi_bell_ring(int bell) { eventfd_write(bell, 1); }

void tdi_bell_silence(int bell) {
	eventfd_t count;
	eventfd_read(bell, &count);
}

void tdi_close(int *fd) {
	if (*fd >= 0) {
		close(*fd);
		*fd = -1;
	}
}
