/*
 * The poller of internal/poll, with its waiters, its listener and its timer, on one link.
 * link.pml shows that an armed link brings a wake. This shows that somebody is there to take it.
 * A ring of the bell counts as a wake on the socket.
 *
 * Each stretch of code under the poller's lock is one step. Time is left out: a spin may end, a wait
 * may count as frequent, and a tick or an alarm may come, at any moment. A tick comes only if the code
 * has set the timer, so it hides no lost wake-up. Nobody can count on an alarm, on another wait or on
 * another record. The model asserts that:
 *   - once nothing more has to happen, the ring and the socket have been read, and every waiter that
 *     was signalled has returned;
 *   - while any goroutine is blocked, a record does not have to wait for a tick;
 *   - the poller's counts of waiters are right.
 *
 * tests/spec/check breaks the poller in each of these ways, and requires a failed assertion:
 *   NO_RECHECK    the ring is not read again after arming
 *   NO_REARM      a sleep number is used again after its wake
 *   NO_HANDOVER   a waiter that leaves does not give the sockets to the listener
 *   SELFISH       a waiter leaves the poller standing by while others are blocked
 *   NO_TICK       a waiter leaves the poller standing by, and sets no timer
 *   NO_LAST_ARM   the last tick does not arm the links
 *   DEAF_TICK     a tick does not give the sockets to the listener
 *   NO_NUDGE      a signal does not stop the spinner
 *   NO_INTERRUPT  a signal does not wake the sleeper
 *   NO_RESUME     the sleeper does not take back the interrupt that woke it
 *   NO_UNPARK     a signal does not wake a parked waiter
 */

#define WAITERS 3
#ifndef WAITS
#define WAITS 4  /* that the waiters may begin between them */
#endif
#ifndef EVENTS
#define EVENTS 3 /* records, and calls of Signal, Expect and RequestTick from outside */
#endif
#define NOBODY WAITERS

mtype = { armed, standingBy, spinning, closed }
mtype = { elsewhere, onRings, onSockets, onChannel, onItsWay }
mtype = { away, inAwait, spinsBriefly, spinsLong, inEpoll, foundNothing, foundAWake, parked }

/* The link. */
byte ring;   /* a bit for each waiter that has a record */
bool asking; /* the sleep word is not zero */
bool spent;  /* the peer has sent the wake for this sleep number */
bool waking; /* the peer has published, and has yet to look at the sleep word */
byte wakes;  /* in the socket */

/* The poller. */
mtype state = armed;
byte spinner = NOBODY, sleeper = NOBODY;
byte dependents, roused;
bool nudged, ticking, inUse, interrupted;
bool listening = true;

/* The waiters. place is the code's field; at is where the goroutine has let go of the lock. */
mtype place[WAITERS] = elsewhere;
mtype at[WAITERS] = away;
bool signalled[WAITERS], expects[WAITERS];

byte waitsLeft = WAITS, eventsLeft = EVENTS;
hidden byte i;

inline rouse(w) {
	if
#ifndef NO_NUDGE
	:: place[w] == onRings -> nudged = true
#endif
	:: place[w] == onSockets ->
		place[w] = onItsWay; roused++
#ifndef NO_INTERRUPT
		interrupted = true
#endif
#ifndef NO_UNPARK
	:: place[w] == onChannel -> place[w] = onItsWay; roused++; dependents--
#endif
	:: else
	fi
}

/* Wait begins by forgetting any earlier signal. */
inline signal(w) { signalled[w] = at[w] != away && at[w] != inAwait; rouse(w) }

inline poll() {
	d_step {
		for (i : 0 .. WAITERS - 1) {
			if
			:: state != closed && (ring & 1 << i) -> ring = ring & ~(1 << i); signal(i)
			:: else
			fi
		}
		skip
	}
}

inline publish() {
	eventsLeft--
	if
	:: ring = ring | 1
	:: ring = ring | 2
	:: ring = ring | 4
	fi
}

inline arm() {
	if
	:: state == standingBy ->
		if /* The peer needs no lock, and may send just before it is asked for a wake. */
		:: eventsLeft > 0 -> publish()
		:: true
		fi
		state = armed; asking = true
#ifndef NO_RECHECK
		poll()
#endif
	:: else
	fi
}

inline standBy() {
	if
	:: state == armed -> state = standingBy; asking = false; spent = false
	:: else
	fi
}

inline assignSockets() { listening = sleeper == NOBODY }

/* Link.ReadSocket, on a socket that is readable. */
inline serve() {
	wakes--
#ifndef NO_REARM
	spent = false
#endif
	poll()
}

#define maySpin (roused == 0 && state != closed && spinner == NOBODY)

inline beginSpin(length) {
	standBy()
	state = spinning; spinner = me; place[me] = onRings; at[me] = length
}

inline leave() {
	at[me] = away; signalled[me] = false; expects[me] = false
	if
	:: frequent = true
	:: !ticking
	fi
#ifndef NO_TICK
	inUse = inUse || frequent; ticking = frequent
#endif
	if
#ifdef SELFISH
	:: frequent -> standBy()
#else
	:: frequent && dependents == 0 && sleeper == NOBODY -> standBy()
#endif
	:: else ->
		arm()
#ifndef NO_HANDOVER
		assignSockets()
#endif
	fi
	frequent = false
}

/* The rest of Wait, up to where it next lets go of the lock. */
inline waitSlowly() {
	if
	:: !signalled[me] && expects[me] && maySpin -> expects[me] = false; beginSpin(spinsBriefly)
	:: true ->
		if
		:: !signalled[me] && expects[me] -> expects[me] = false /* its time has passed */
		:: true
		fi
		if
		:: !signalled[me] -> arm()
		:: else
		fi
		if
		:: signalled[me] -> leave()
		:: !signalled[me] && sleeper == NOBODY && state != closed ->
			assert(!interrupted) /* or it would never block again */
			sleeper = me; place[me] = onSockets; at[me] = inEpoll
			assignSockets()
		:: else -> place[me] = onChannel; at[me] = parked; dependents++
		fi
	fi
}

/* What makes a waiter's goroutine run. A long spin stands for one whose limit must not be needed. */
#define spinIsOver(w)  (at[w] == spinsBriefly || at[w] == spinsLong && (ring != 0 && state != closed || nudged))
#define epollIsOver(w) (at[w] == inEpoll && (wakes > 0 || interrupted || state == closed))
#define leftEpoll(w)   (at[w] == foundNothing || at[w] == foundAWake)
#define unparked(w)    (at[w] == parked && place[w] == onItsWay)
#define runs(w)        (spinIsOver(w) || epollIsOver(w) || leftEpoll(w) || unparked(w))

proctype waiter(byte me) {
	bool frequent
end:
	do
	:: atomic { at[me] == away && waitsLeft > 0 -> /* Wait */
			waitsLeft--
			at[me] = spinsBriefly /* so that a signal counts */
			poll()
			if
			:: !signalled[me] && maySpin -> beginSpin(spinsBriefly)
			:: !signalled[me] && maySpin -> beginSpin(spinsLong)
			:: true -> waitSlowly()
			fi
		}
	:: atomic { spinIsOver(me) ->
			place[me] = elsewhere; nudged = false
			poll()
			if
			:: !signalled[me] && state == spinning -> place[me] = onRings
			:: signalled[me] || state != spinning || at[me] == spinsBriefly ->
				spinner = NOBODY
				state = (state == spinning -> standingBy : state)
				waitSlowly()
			fi
		}
	:: atomic { epollIsOver(me) || at[me] == inEpoll && expects[me] -> /* with no lock */
			if
			:: wakes > 0 -> at[me] = foundAWake
			:: wakes == 0 || interrupted || state == closed -> at[me] = foundNothing
			fi
		}
	:: atomic { leftEpoll(me) ->
			if
			:: place[me] == onItsWay ->
				roused--
#ifndef NO_RESUME
				interrupted = false
#endif
			:: else
			fi
			sleeper = NOBODY; place[me] = elsewhere
			if
			:: at[me] == foundAWake && state != closed -> serve()
			:: else
			fi
			waitSlowly()
		}
	:: atomic { unparked(me) -> place[me] = elsewhere; roused--; waitSlowly() }
	:: atomic { at[me] == away && waitsLeft > 0 -> /* Await */
			waitsLeft--
			at[me] = inAwait; dependents++
			arm()
			assignSockets()
		}
	:: atomic { at[me] == inAwait -> at[me] = away; dependents-- }
	od
}

#define listenerRuns (listening && wakes > 0 && state != closed)

proctype listener() {
end:
	do
	:: atomic { listenerRuns -> assert(sleeper == NOBODY); serve() }
	od
}

proctype timer() {
end:
	do
	:: atomic { ticking ->
			ticking = inUse; inUse = false
#ifndef NO_LAST_ARM
			if
			:: !ticking -> arm()
			:: else
			fi
#endif
#ifndef DEAF_TICK
			assignSockets()
#endif
		}
	od
}

proctype peer() {
end:
	do
	:: atomic { !waking && eventsLeft > 0 -> publish(); waking = true }
	:: d_step { waking -> waking = false; wakes = wakes + (asking && !spent); spent = asking }
	od
}

/* The poller's owner, on goroutines that do not wait. The waiters are alike, so it needs only one. */
proctype owner() {
end:
	do
	:: atomic { eventsLeft > 0 ->
			eventsLeft--
			if
			:: signal(0)
			:: !ticking -> expects[0] = true; rouse(0)
			:: ticking = true
			fi
		}
	:: atomic { state != closed -> poll(); state = closed; nudged = true }
	od
}

#define total(is)     (is(0) + is(1) + is(2))
#define isDependent(w) (place[w] == onChannel || at[w] == inAwait)
#define isRoused(w)   (place[w] == onItsWay)
#define isSignalled(w) signalled[w]

#define atRest        (!waking && !ticking && !listenerRuns && total(runs) == 0)
#define unread        (state != closed && (ring != 0 || wakes > 0))
#define someoneBlocks (dependents > 0 || sleeper != NOBODY)
#define unattended    (state == standingBy || state == armed && sleeper == NOBODY && !listening)

init {
	atomic {
		asking = true
		run waiter(0); run waiter(1); run waiter(2)
		run listener(); run timer(); run peer(); run owner()
	}
end:
	if
	:: atomic { atRest && (unread || total(isSignalled) > 0) -> assert(!atRest) }
	:: atomic { someoneBlocks && unattended -> assert(!unattended) }
	:: atomic { dependents != total(isDependent) || roused != total(isRoused) -> assert(false) }
	fi
}
