// Arrays into the tensors of a record, as in _encode.py.

#include "express.h"

enum { MAX_COPY_BYTES = 1 << 20 }; // NumPy lets other threads run during a longer one

static PyObject *root_of(PyArrayObject *array) {
	PyObject *base = PyArray_BASE(array);
	while (base && PyArray_Check(base))
		base = PyArray_BASE((PyArrayObject *)base);
	return base ? base : Py_None;
}

static bool is_plain(PyObject *value) {
	PyArrayObject *array = (PyArrayObject *)value;
	return PyArray_CheckExact(value) && PyArray_IS_C_CONTIGUOUS(array) && PyArray_ISALIGNED(array) && PyArray_ISNOTSWAPPED(array);
}

// Encoder.add, for a name, dtype and shape that have passed before. Returns NULL to decline.
static PyObject *encode_one(PyObject *encoder, PyObject *name, PyArrayObject *array, PyObject *endpoint, PyObject *heap) {
	SCOPED shape = must(PyArray_IntTupleFromIntp(PyArray_NDIM(array), PyArray_DIMS(array)));
	SCOPED key = must(PyTuple_Pack(3, name, PyArray_DESCR(array), shape));
	SCOPED header = Py_XNewRef(PyDict_GetItem(GET(encoder, _headers), key));
	if (!header)
		return NULL;
	int64_t size = PyArray_NBYTES(array), length = PyBytes_GET_SIZE(header);
	if (size <= INLINE_BYTES) {
		PyObject *part = must(PyBytes_FromStringAndSize(NULL, length + ((size + 7) & -8)));
		char *bytes = PyBytes_AS_STRING(part);
		memset(bytes + PyBytes_GET_SIZE(part) - 8, 0, 8);
		memcpy(bytes, PyBytes_AS_STRING(header), length);
		memcpy(bytes + length, PyArray_DATA(array), size);
		return part;
	}
	PyObject *root = root_of(array);
	if (Py_IS_TYPE(root, View)) {
		int64_t offset = INT(root, offset) + ((int64_t)PyArray_DATA(array) - INT(root, address));
		return IS(root, donated) ? NULL : new_reference(header, GET(root, buffer), offset, size, GET(root, shared), false);
	}
	SCOPED buffer = Py_IS_TYPE(root, PrivateView) || size > MAX_COPY_BYTES ? NULL : take_warm(endpoint, heap, size);
	if (!buffer)
		return NULL;
	int64_t offset = INT(GET(buffer, token), offset);
	memcpy((char *)INT(GET(buffer, segment), address) + offset, PyArray_DATA(array), size);
	return new_reference(header, buffer, offset, size, Py_False, true);
}

// Returns the parts of all arrays in a dict, or None. The lock is not held.
PyObject *encode(PyObject *encoder, PyObject *arrays, PyObject *endpoint, PyObject *heap) {
	if (!PyDict_CheckExact(arrays) || PyDict_GET_SIZE(arrays) > MAX_TENSORS)
		Py_RETURN_NONE;
	SCOPED parts = must(PyList_New(0));
	PyObject *name, *value;
	for (Py_ssize_t at = 0; PyDict_Next(arrays, &at, &name, &value);) {
		SCOPED array = Py_NewRef(value); // a collection can let another thread change the dict
		SCOPED held = Py_NewRef(name);
		SCOPED part = is_plain(array) ? encode_one(encoder, held, (PyArrayObject *)array, endpoint, heap) : NULL;
		if (!part)
			Py_RETURN_NONE;
		check(PyList_Append(parts, part));
	}
	return Py_NewRef(parts);
}

// _ownership.give_up, for a dict that encode has taken.
static void give_up(PyObject *arrays) {
	PyObject *value;
	for (Py_ssize_t at = 0; PyDict_Next(arrays, &at, NULL, &value);) {
		PyObject *view = is_plain(value) ? root_of((PyArrayObject *)value) : Py_None;
		if (Py_IS_TYPE(view, View) && !IS(view, donated) && !IS(GET(view, buffer), retained)) {
			SET(view, donated, Py_True);
			ADD(GET(view, buffer), views, -1);
			PyArray_CLEARFLAGS((PyArrayObject *)value, NPY_ARRAY_WRITEABLE);
		}
	}
}

// _lend, Link.lend and Reference.hand_over. Returns the end of what it wrote.
static char *lend(PyObject *link, PyObject *part, uint32_t segment, bool shared, char *out) {
	PyObject *buffer = GET(part, buffer), *header = GET(part, header);
	bool copied = IS(part, copied), returned = GET(buffer, owner) == link;
	struct reference reference = {.offset = INT(part, offset), .segment = segment};
	if (returned) {
		reference.lease = PyLong_AsUnsignedLongLongMask(GET(buffer, token));
	} else {
		SCOPED lease = blank(Lease);
		SET(lease, buffer, buffer);
		SET(lease, offset, GET(part, offset));
		SET(lease, size, GET(part, size));
		SET(lease, shared, boolean(shared));
		SET_INT(lease, since, nanoseconds(CLOCK_REALTIME));
		SET_INT(link, _last_lease, reference.lease = INT(link, _last_lease) + 1);
		check(PyDict_SetItem(GET(link, _leases), GET(link, _last_lease), lease));
		row(link)[ROW_LENT] += INT(part, size);
	}
	SET(part, unsent, Py_False); // its place among the loans is now the lease's, or the lender's
	if (copied)
		WORDS(link, counters)[COPIED] += INT(part, size);
	memcpy(out, PyBytes_AS_STRING(header), PyBytes_GET_SIZE(header));
	out[5] = returned ? RETURNED : LENT;
	out[6] = shared;
	return mempcpy(out + PyBytes_GET_SIZE(header), &reference, sizeof reference);
}

// Finds the id of a part's segment, unless the peer lacks it.
static bool can_lend(PyObject *link, PyObject *part, uint32_t *segment) {
	PyObject *buffer = GET(part, buffer);
	if (GET(buffer, owner) == link)
		return true;
	SCOPED key = must(PyWeakref_NewRef(GET(buffer, segment), NULL));
	PyObject *id = PyDict_GetItem(GET(link, _announced), key);
	*segment = id ? as_int(id) : 0;
	return id != NULL;
}

// join and Link.send, under the lock. `donated` is the dict that the parts came from, or False.
// Returns the bytes of the payloads, or -1 to decline or with an exception.
int64_t send_parts(PyObject *link, struct frame header, PyObject *parts, PyObject *extensions, PyObject *donated) {
	uint32_t segments[MAX_TENSORS] = {0};
	int64_t count = PyList_GET_SIZE(parts), length = PyBytes_GET_SIZE(extensions), payload = 0, size;
	if (count > MAX_TENSORS)
		return -1;
	for (Py_ssize_t i = 0; i < count; i++) {
		PyObject *part = PyList_GET_ITEM(parts, i);
		bool whole = PyBytes_CheckExact(part);
		if (!whole && !can_lend(link, part, &segments[i]))
			return -1;
		PyObject *start = whole ? part : GET(part, header);
		memcpy(&size, PyBytes_AS_STRING(start) + 8, 8);
		length += PyBytes_GET_SIZE(start) + (whole ? 0 : sizeof(struct reference));
		payload += size;
	}
	char *out = length <= MAX_BODY_BYTES ? reserve(link, length) : NULL;
	if (!out)
		return -1;
	if (donated != Py_False && !(count == 1 && PyBytes_CheckExact(PyList_GET_ITEM(parts, 0))))
		give_up(donated);
	int shared[MAX_TENSORS];
	for (Py_ssize_t i = 0; i < count; i++) {
		PyObject *part = PyList_GET_ITEM(parts, i);
		shared[i] = PyBytes_CheckExact(part) ? 0 : leaves_shared(part);
		if (shared[i] < 0)
			return -1;
	}
	for (Py_ssize_t i = 0; i < count; i++) {
		PyObject *part = PyList_GET_ITEM(parts, i);
		out = PyBytes_CheckExact(part) ? mempcpy(out, PyBytes_AS_STRING(part), PyBytes_GET_SIZE(part))
		                               : lend(link, part, segments[i], shared[i], out);
	}
	memcpy(out, PyBytes_AS_STRING(extensions), PyBytes_GET_SIZE(extensions));
	header.tensors = count;
	publish(link, header, length);
	return payload;
}
