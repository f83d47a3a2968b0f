// A link's rings, as in _link.py. The endpoint's lock is held.

#include "express.h"

#include <sys/socket.h>

enum { RING_BYTES = 256 << 10 };

// Returns where the next record's body goes, or NULL if Link.send would take its checked path.
char *reserve(PyObject *link, size_t body_bytes) {
	int64_t written = INT(link, _written);
	if (written + sizeof(struct frame) + body_bytes > (uint64_t)INT(link, _clear_to))
		return NULL;
	return (char *)(WORDS(link, _words) + RING) + written % RING_BYTES + sizeof(struct frame);
}

// Link._wake
static void wake(PyObject *link) {
	atomic_thread_fence(memory_order_seq_cst);
	uint64_t epoch = WORDS(link, peer_words)[SLEEP];
	if (epoch && epoch != PyLong_AsUnsignedLongLongMask(GET(link, _woken_epoch))) {
		SET_NEW(link, _woken_epoch, number(epoch));
		(void)send(PyObject_AsFileDescriptor(GET(link, socket)), "\2", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
	}
}

// The rest of Link.send, once the reserved body is filled.
void publish(PyObject *link, struct frame header, size_t body_bytes) {
	volatile uint64_t *words = WORDS(link, _words);
	int64_t written = INT(link, _written);
	header.length = 16 + body_bytes;
	memcpy((char *)(words + RING) + written % RING_BYTES, &header, sizeof header);
	written += (sizeof header + body_bytes + 63) & -64;
	atomic_thread_fence(memory_order_release);
	words[TAIL] = written;
	SET_INT(link, _written, written);
	wake(link);
}

// Returns 1 if it took the record, 0 if it declined, or -1 with an exception.
static int dispatch(PyObject *link, const struct frame *header, const char *body) {
	PyObject *handler = GET(link, handler);
	if (header->kind == RELEASE)
		return !header->flags && end_lease(link, header->id);
	if (header->kind == CALL && Py_IS_TYPE(handler, Peer))
		return receive_call(link, handler, header, body);
	return header->kind == REPLY && Py_IS_TYPE(handler, Conn) && receive_reply(link, handler, header, body);
}

// Link.drain, up to the first record that it declines. Returns 1 if that leaves nothing to do.
int drain(PyObject *link, bool releases_only) {
	if (!PyMemoryView_Check(GET(link, peer_words)) || GET(link, error) != Py_None)
		return 0;
	volatile uint64_t *peer = WORDS(link, peer_words);
	uint64_t size = INT(link, _peer_size), read = INT(link, read), tail = peer[TAIL];
	atomic_thread_fence(memory_order_acquire);
	if (tail - read > size || tail % 64)
		return 0;
	while (read != tail) {
		// The copies are what gets checked.
		struct frame header;
		_Alignas(8) char body[MAX_BODY_BYTES];
		const char *start = (const char *)(peer + RING) + (read & (size - 1));
		memcpy(&header, start, sizeof header);
		atomic_signal_fence(memory_order_seq_cst);
		uint64_t length = header.length, end = (read + length + 71) & -64;
		if (length % 8 || length < 16 || length > sizeof body || end > tail || (read & (size - 1)) + length >= size)
			return 0;
		if (releases_only && header.kind != RELEASE)
			return 0;
		memcpy(body, start + sizeof header, length - 16);
		atomic_signal_fence(memory_order_seq_cst);
		int taken = dispatch(link, &header, body);
		if (taken != 0)
			SET_INT(link, read, read = end);
		if (taken != 1)
			return taken;
	}
	WORDS(link, _words)[HEAD] = read;
	atomic_thread_fence(memory_order_seq_cst);
	return !peer[WANT_ROOM] && !IS(link, backlog);
}

// Endpoint._watch. It goes on past releases, since one that somebody waits for is deferred.
PyObject *spin(PyObject *endpoint, int64_t limit_ns) {
	PyObject *links = GET(endpoint, _links);
	int rounds = 1 + 32 / (1 + PyList_GET_SIZE(links));
	for (int64_t end = nanoseconds(CLOCK_MONOTONIC) + limit_ns; nanoseconds(CLOCK_MONOTONIC) < end;)
		for (Py_ssize_t i = 0; i < PyList_GET_SIZE(links); i++) {
			PyObject *link = PyList_GET_ITEM(links, i);
			volatile uint64_t *tail = WORDS(link, peer_words) + TAIL;
			uint64_t read = INT(link, read);
			for (int round = 0; round < rounds && *tail == read; round++)
				__builtin_ia32_pause();
			if (*tail != read && (!drain(link, true) || IS(endpoint, _deferred)))
				return Py_NewRef(link);
		}
	Py_RETURN_NONE;
}
