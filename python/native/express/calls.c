// The four steps of a call, as in _conn.py and _peer.py. The endpoint's lock is held.

#include "express.h"

// Caller._send and Conn.send. Returns a Pending, None to decline, or NULL with an exception.
PyObject *send_call(PyObject *conn, PyObject *plan, PyObject *parts, PyObject *extensions, PyObject *donated) {
	PyObject *link = GET(conn, link), *calls = GET(conn, calls), *free = GET(conn, _free_slots);
	Py_ssize_t spare = PyList_GET_SIZE(free);
	PyObject *plan_id = PyDict_GetItem(GET(conn, plans), plan);
	if (!spare || !plan_id || GET(conn, _on_retire) == Py_None)
		Py_RETURN_NONE;
	int64_t serial = INT(conn, _serial) + 1, now = nanoseconds(CLOCK_MONOTONIC);
	struct frame header = {.kind = CALL, .id = serial << 16 | as_int(PyList_GET_ITEM(free, spare - 1))};
	header.arg = as_int(plan_id);
	int64_t payload = send_parts(link, header, parts, extensions, donated);
	if (payload < 0)
		return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);

	SCOPED id = number(header.id);
	SCOPED sent_at = number(now);
	SET_INT(conn, _serial, serial);
	check(PyList_SetSlice(free, spare - 1, spare, NULL));
	check(PyDict_SetItem(GET(conn, _sent_at), id, sent_at));
	// If that is interrupted, the call stands as one that its caller has given up.
	PyObject *pending = PyObject_CallFunctionObjArgs((PyObject *)Pending, conn, id, plan, NULL), *error[3];
	PyErr_Fetch(&error[0], &error[1], &error[2]);
	check(PyDict_SetItem(calls, id, pending ? pending : Py_None));
	WORDS(link, counters)[IN_FLIGHT] += 1;
	row(link)[ROW_PAYLOAD] += payload;
	row(link)[ROW_IN_FLIGHT] = PyDict_GET_SIZE(calls);
	PyErr_Restore(error[0], error[1], error[2]);
	return pending;
}

// Peer.receive, for a call. Returns 1 if it is queued, 0 to decline, or -1 with an exception.
int receive_call(PyObject *link, PyObject *peer, const struct frame *header, const char *body) {
	PyObject *slots = GET(peer, _slots), *plan = lookup(GET(peer, _plans), header->arg);
	uint16_t index = header->id;
	if (!plan || index >= MAX_CALLS || lookup(slots, index))
		return 0;
	PyObject *names = PyTuple_GET_ITEM(plan, 0);
	SCOPED inputs = must(PyDict_New());
	SCOPED rest = NULL;
	if (header->tensors != PySet_GET_SIZE(names) || decode(link, GET(peer, _decoder), header, body, names, inputs, &rest) < 0)
		return 0;
	SCOPED id = number(header->id);
	SCOPED slot = number(index);
	SCOPED call = PyObject_CallFunctionObjArgs((PyObject *)Call, peer, id, plan, inputs, NULL);
	SCOPED extensions = call && rest ? PyObject_CallOneArg((PyObject *)Extensions, rest) : NULL;
	if (!call || (rest && !extensions))
		return -1;
	if (extensions)
		SET(call, _extensions, extensions);
	if (header->flags & TIMED)
		SET(call, _timed, Py_True);
	check(PyDict_SetItem(slots, slot, call));
	WORDS(link, counters)[IN_FLIGHT] += 1;
	row(link)[ROW_IN_FLIGHT] = PyDict_GET_SIZE(slots);
	SCOPED queued = invoke(GET(peer, _queue), SITE(append), call);
	return queued ? 1 : -1;
}

// The counters that both ends keep of a call that has ended.
static void count_end(PyObject *link, PyObject *in_flight) {
	volatile uint64_t *counters = WORDS(link, counters), *own = row(link);
	counters[IN_FLIGHT] -= 1;
	counters[CALLS] += 1;
	own[ROW_IN_FLIGHT] = PyDict_GET_SIZE(in_flight);
	own[ROW_CALLS] += 1;
}

// stage, emit and Peer.finish, for a final response whose tensors nobody else holds, to a call with no shared input.
bool send_reply(PyObject *call, PyObject *parts, PyObject *extensions) {
	if (IS(call, _regions) || IS(call, _mappings))
		return false;
	for (Py_ssize_t i = 0; i < PyList_GET_SIZE(parts); i++) {
		PyObject *part = PyList_GET_ITEM(parts, i);
		if (Py_IS_TYPE(part, Reference) && !has_one_holder(GET(part, buffer)))
			return false;
	}
	PyObject *peer = GET(call, _peer), *link = GET(peer, link);
	struct frame header = {.kind = REPLY, .flags = FINAL_RESPONSE, .id = PyLong_AsUnsignedLongLongMask(GET(call, _ident))};
	SCOPED slot = number((uint16_t)header.id);
	if (GET(link, error) != Py_None || PyDict_GetItem(GET(peer, _slots), slot) != call ||
	    send_parts(link, header, parts, extensions, Py_False) < 0)
		return false;
	check(PyDict_DelItem(GET(peer, _slots), slot));
	count_end(link, GET(peer, _slots));
	return true;
}

// _counters.latency_word
static int latency_word(uint64_t nanoseconds) {
	uint64_t units = nanoseconds >> 6;
	int shift = units < 16 ? 0 : 60 - __builtin_clzll(units);
	return Py_MIN(ROW_LATENCIES + 8 * shift + (int)(units >> shift), ROW_WORDS - 1);
}

// Conn.receive, for a final response that a thread waits for.
bool receive_reply(PyObject *link, PyObject *conn, const struct frame *header, const char *body) {
	PyObject *calls = GET(conn, calls);
	SCOPED id = number(header->id);
	SCOPED pending = Py_XNewRef(PyDict_GetItem(calls, id));
	if (header->flags != FINAL_RESPONSE || header->arg || !pending || pending == Py_None ||
	    GET(pending, waker) != Py_None || GET(conn, _on_retire) == Py_None)
		return false;
	SCOPED response = must(PyObject_CallNoArgs((PyObject *)Response));
	PyObject *names = PyTuple_GET_ITEM(GET(pending, plan), 1);
	int64_t payload = decode(link, GET(conn, _decoder), header, body, names, response, NULL);
	if (payload < 0)
		return false;
	Py_DECREF(must(invoke(GET(pending, responses), SITE(append), response)));
	SET(pending, conn, Py_None);
	SCOPED slot = number((uint16_t)header->id);
	check(PyList_Append(GET(conn, _free_slots), slot));
	check(PyDict_DelItem(calls, id));
	count_end(link, calls);
	PyObject *sent_at = GET(conn, _sent_at);
	volatile uint64_t *own = row(link);
	own[ROW_PAYLOAD] += payload;
	own[latency_word(nanoseconds(CLOCK_MONOTONIC) - as_int(must(PyDict_GetItem(sent_at, id))))] += 1;
	check(PyDict_DelItem(sent_at, id));
	return true;
}
