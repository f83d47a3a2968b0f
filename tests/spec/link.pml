/*
 * Publishing, sleeping, waking and back-pressure on one link ("Sleeping and waking" in
 * docs/format.md). Each end follows internal/link or python/tensorduct, in every pairing, and has
 * a thread that sends and one that reads. The one timer is Go's reminder of a release that woke
 * nobody. An end need never set it, so it hides no other lost wake-up.
 *
 * Each access to a shared word is one step, in a single order, as the format's barriers ensure.
 * Private work, and taking or leaving a lock, join the step next to them.
 * tests/spec/check breaks the protocol in each of these ways, and requires a lost wake-up:
 *   NO_RECHECK   the ring is not read again between asking for a wake and sleeping
 *   NO_RETRY     a full ring is not tried again after asking for room
 *   NO_REARM     a sleep number is used again after its wake
 *   LATE_FLAG    Go's sender tells its reader of a backlog only after asking for room
 *   EARLY_FLUSH  the backlog is moved along before the ring is read, not after
 *   KEEPS_ROOM   Go's reader, which stores its head late, does not store it before sleeping
 *   NO_REMINDER  Go's release leaves a peer asleep, and sets no reminder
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
bool reminder[2];   /* Go's timer is set */
byte backlog[2];
byte woken[2];      /* the peer's last sleep number that a wake was sent for */
byte loaded[4];     /* the peer's sleep number, in each thread's register */

byte left = RECORDS;

/* Sleep numbers are only compared, so one that nobody remembers is as good as a new one. */
inline arm() {
	sleep[me] = 1
	do
	:: sleep[me] == woken[peer] || sleep[me] == loaded[2 * peer] || sleep[me] == loaded[2 * peer + 1] -> sleep[me]++
	:: else -> break
	od
	skip
}

/* Taking a wake spends the sleep number. Go takes another at once; Python goes round its loop. */
inline takeWake() {
	wakes[me]--
#ifndef NO_REARM
	if
	:: !python[me] && sleep[me] != 0 -> arm()
	:: else
	fi
#endif
}

inline wake(unlock) {
	if
	:: d_step { sleep[peer] == 0 -> locked[me] = locked[me] && !(unlock) }
	:: d_step { sleep[peer] != 0 -> loaded[thread] = sleep[peer] }
		d_step {
			wakes[peer] = wakes[peer] + (loaded[thread] != woken[me] && wakes[peer] < SOCKET)
			woken[me] = loaded[thread]
			loaded[thread] = 0
			locked[me] = locked[me] && !(unlock)
		}
	fi
}

inline storeTail() { unread[me] = unread[me] + written; written = 0; assert(unread[me] <= RING) }

/* Takes the lock, and puts a record in the ring or else in the backlog. */
inline write() {
	left--
	locked[me] = true
	if
	:: backlog[me] == 0 && used[me] < RING -> used[me]++; written++
	:: else ->
		backlog[me]++
#ifdef NO_RETRY
		tried = true
#endif
	fi
}

inline publish(unlock) {
	if
	:: d_step { backlog[me] == 0 -> storeTail() }
	:: d_step {
			backlog[me] > 0 ->
#ifndef LATE_FLAG
			backlogged[me] = true
#endif
			wantRoom[me] = true
		}
		do
		:: d_step { !tried && backlog[me] > 0 && used[me] < RING -> backlog[me]--; used[me]++; written++ }
		:: d_step { tried || backlog[me] == 0 || used[me] == RING -> wantRoom[me] = backlog[me] > 0; tried = false }
			break
		od
		atomic { backlogged[me] = backlog[me] > 0; storeTail() }
	fi
	wake(unlock)
}

/* Go's release, which leaves a sleeping peer to the reminder. It follows write, with no backlog. */
inline publishQuietly() {
	d_step { backlog[me] == 0 && !python[me] -> storeTail() }
	loaded[thread] = sleep[peer]
	d_step {
#ifndef NO_REMINDER
		reminder[me] = reminder[me] || loaded[thread] != 0 && loaded[thread] != woken[me]
#endif
		loaded[thread] = 0
		locked[me] = false
	}
}

inline remind() {
	d_step { reminder[me] && !locked[me] -> reminder[me] = false; locked[me] = true }
	if
	:: used[me] > 0 -> wake(true)
	:: d_step { used[me] == 0 -> locked[me] = false }
	fi
}

/* Python's reader holds the lock unless it is asleep. Go's takes it to write. */
#define mayWrite (python[me] || !locked[me])

inline flush() {
	if
	:: d_step { backlogged[me] && mayWrite -> locked[me] = true }
		publish(!python[me])
	:: !backlogged[me]
	fi
}

/* Go's reader may keep the room of what it has read while it polls, until the peer wants room. */
#ifdef KEEPS_ROOM
#define mayKeepRoom (!python[me] && !wantRoom[peer])
#else
#define mayKeepRoom (!python[me] && !wantRoom[peer] && sleep[me] == 0)
#endif

/* Reads the ring, and then moves the backlog along: reading can take the wake that told of room. */
inline drain() {
#ifdef EARLY_FLUSH
	flush()
#endif
	do
	:: d_step { unread[peer] > 0 -> unread[peer]--; taken++; again = again || python[me] }
	:: d_step { unread[peer] > 0 && wakes[me] > 0 -> unread[peer]--; taken++; again = again || python[me]; takeWake() } /* on the way to a segment */
	:: d_step { taken > 0 && left > 0 && mayWrite -> write() } /* a release, or a refusal */
		publish(!python[me])
	:: unread[peer] == 0 && (taken == 0 || mayKeepRoom) -> break
	:: taken > 0 && (unread[peer] == 0 || python[me]) -> /* Python loads tail only once */
		d_step { used[peer] = used[peer] - taken; taken = 0 }
		if
		:: wantRoom[peer] -> wake(false)
		:: else
		fi
		break
	od
#ifndef EARLY_FLUSH
	flush()
#endif
}

proctype sender(bit me; byte thread) {
	byte written
	bool tried
end:
	do
	:: d_step { left > 0 && !locked[me] -> write() }
		if
		:: publish(true)
		:: publishQuietly()
		fi
	:: remind()
	od
}

proctype reader(bit me; byte thread) {
	byte written, taken
	bool tried, again = true
	do
	:: atomic { again -> /* it polls, or prepares to sleep */
			if
			:: sleep[me] = 0
			:: d_step { arm(); again = false }
#ifdef NO_RECHECK
				goto idle
#endif
			fi
		}
look:
		drain()
	:: atomic { !again ->
idle:
			locked[me] = locked[me] && !python[me]
		}
end:
		atomic {
			wakes[me] > 0 && !(python[me] && locked[me]) ->
			d_step { takeWake(); locked[me] = locked[me] || python[me] }
			if
			:: again = true /* its waiter has what it wanted, and comes back for more */
			:: again = python[me]
			fi
		}
		goto look
	od
}

/* Once both readers sleep and no send is under way or waits for its reminder, all that was sent has been read. */
#define asleep(i) (reader[2 * i + 2]@end && wakes[i] == 0 && !locked[i] && !reminder[i])

init {
	atomic {
		if
		:: skip
		:: python[1] = true
		:: python[0] = true; python[1] = true
		fi
		locked[0] = python[0]; locked[1] = python[1]
		run sender(0, 0); run reader(0, 1); run sender(1, 2); run reader(1, 3)
	}
end:
	atomic { asleep(0) && asleep(1) && used[0] + used[1] + backlog[0] + backlog[1] > 0 -> assert(false) }
}
