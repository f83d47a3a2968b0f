/*
 * Publishing, sleeping, waking and back-pressure on one link ("Sleeping and waking" in
 * docs/format.md). Each end follows internal/link or python/tensorduct, in every pairing, and has
 * a thread that sends and one that reads. Nothing has a timer, so nothing hides a lost wake-up.
 *
 * Each access to a shared word is one step, in a single order, as the format's barriers ensure.
 * spec/check breaks the protocol in each of these ways, and requires a lost wake-up:
 *   NO_RECHECK   the ring is not read again between asking for a wake and sleeping
 *   NO_RETRY     a full ring is not tried again after asking for room
 *   NO_REARM     a sleep number is used again after its wake
 *   LATE_FLAG    Go's sender tells its reader of a backlog only after asking for room
 *   EARLY_FLUSH  the backlog is moved along before the ring is read, not after
 */

#ifndef RING
#define RING 1    /* records that a ring holds */
#endif
#ifndef RECORDS
#define RECORDS 3 /* that the ends may send between them */
#endif
#define SOCKET 2  /* wakes that a socket holds; more are dropped */

#define peer (1 - me)

/* Shared. Only the differences of cursors matter. */
byte unread[2];     /* tail, less what the peer has read */
byte used[2];       /* what is written, less head */
byte sleep[2];
bool wantRoom[2];
byte wakes[2];      /* in this end's socket */

/* Private to an end. */
bool python[2];
bool locked[2];     /* Go's tx, or Python's one lock */
bool backlogged[2]; /* how Go's reader learns of a backlog without tx */
byte backlog[2];
byte woken[2];      /* the peer's last sleep number that a wake was sent for */
byte loaded[4];     /* the peer's sleep number, in each thread's register */

byte left = RECORDS;

inline lock() { atomic { !locked[me] -> locked[me] = true } }
inline unlock() { locked[me] = false }

/* Sleep numbers are only compared, so one that nobody remembers is as good as a new one. */
inline arm() {
	d_step {
		n = 1
		do
		:: n == woken[peer] || n == loaded[2 * peer] || n == loaded[2 * peer + 1] -> n++
		:: else -> break
		od
		sleep[me] = n
		n = 0
	}
}

inline wake() {
	loaded[thread] = sleep[peer]
	if
	:: d_step { loaded[thread] != 0 && loaded[thread] != woken[me] -> woken[me] = loaded[thread]; loaded[thread] = 0 }
		wakes[peer] = (wakes[peer] < SOCKET -> wakes[peer] + 1 : SOCKET)
	:: d_step { loaded[thread] == 0 || loaded[thread] == woken[me] -> loaded[thread] = 0 }
	fi
}

/* The next two need the lock. */
inline publish() {
	if
	:: backlog[me] > 0 ->
#ifndef LATE_FLAG
		backlogged[me] = true
#endif
		wantRoom[me] = true
		do
#ifdef NO_RETRY
		:: d_step { !fresh && backlog[me] > 0 && used[me] < RING -> backlog[me]--; used[me]++; written++ }
		:: fresh || backlog[me] == 0 || used[me] == RING -> fresh = false; break
#else
		:: d_step { backlog[me] > 0 && used[me] < RING -> backlog[me]--; used[me]++; written++ }
		:: backlog[me] == 0 || used[me] == RING -> break
#endif
		od
		wantRoom[me] = backlog[me] > 0
		backlogged[me] = backlog[me] > 0
	:: else
	fi
	d_step { unread[me] = unread[me] + written; written = 0; assert(unread[me] <= RING) }
	wake()
}

inline send() {
	d_step {
		if
		:: backlog[me] == 0 && used[me] < RING -> used[me]++; written++
		:: else ->
			backlog[me]++
#ifdef NO_RETRY
			fresh = true
#endif
		fi
	}
	publish()
}

inline flush() {
	if
	:: !python[me] && backlogged[me] -> lock(); publish(); unlock()
	:: python[me] && backlog[me] > 0 -> publish()
	:: else
	fi
}

/* Reads the ring, and then moves the backlog along: reading can take the wake that told of room. */
inline drain() {
#ifdef EARLY_FLUSH
	flush()
#endif
	do
	:: d_step { unread[peer] > 0 -> unread[peer]--; taken++; found = python[me] }
		if
		:: skip
		:: d_step { wakes[me] > 0 -> wakes[me]-- } /* on the way to a segment's descriptor */
			rearm()
		:: d_step { left > 0 && (python[me] || !locked[me]) -> left--; locked[me] = true } /* a release or a refusal */
			send()
			locked[me] = python[me]
		fi
	:: unread[peer] == 0 || python[me] && taken > 0 -> break /* Python loads tail only once */
	od
	if
	:: d_step { taken > 0 -> used[peer] = used[peer] - taken; taken = 0 }
		if
		:: wantRoom[peer] -> wake()
		:: else
		fi
	:: taken == 0
	fi
#ifndef EARLY_FLUSH
	flush()
#endif
}

/* Follows taking a wake, which spends the sleep number. Python goes round its loop instead. */
inline rearm() {
#ifdef NO_REARM
	skip
#else
	if
	:: !python[me] && sleep[me] != 0 -> arm()
	:: else
	fi
#endif
}

proctype sender(bit me; byte thread) {
	byte written
	bool fresh
end:
	do
	:: d_step { left > 0 && !locked[me] -> left--; locked[me] = true }
		send()
		unlock()
	od
}

proctype reader(bit me; byte thread) {
	byte written, taken, n
	bool fresh, found, polling
	if
	:: python[me] -> lock()
	:: else
	fi
awake:
	if
	:: d_step { sleep[me] = 0; polling = true }
	:: arm()
#ifdef NO_RECHECK
		goto asleep
#endif
	fi
look:
	drain()
	if
	:: d_step { polling || found -> polling = false; found = false }
		goto awake
	:: else
	fi
asleep:
	if
	:: python[me] -> unlock()
	:: else
	fi
end:
	d_step { wakes[me] > 0 && !(python[me] && locked[me]) -> wakes[me]--; locked[me] = locked[me] || python[me]; polling = python[me] }
	rearm()
	if
	:: goto look
	:: !python[me] -> goto awake /* its waiter has what it wanted, and comes back for more */
	fi
}

/* Once both readers sleep and no thread is in the middle of a send, all that was sent has been read. */
#define asleep(i) (reader[2 * i + 2]@end && wakes[i] == 0 && !locked[i])

init {
	atomic {
		if
		:: skip
		:: python[1] = true
		:: python[0] = true; python[1] = true
		fi
		run sender(0, 0); run reader(0, 1); run sender(1, 2); run reader(1, 3)
	}
end:
	atomic { asleep(0) && asleep(1) && used[0] + used[1] + backlog[0] + backlog[1] > 0 -> assert(false) }
}
