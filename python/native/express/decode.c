// The tensors of a record into arrays, as in _decode.py. The endpoint's lock is held.

#include "express.h"

// A tensor that has been checked. Its objects are borrowed from what the lock guards.
struct tensor {
	PyObject *layout;
	const char *header, *rest; // the rest is a payload or a reference
	struct reference reference;
	PyObject *source; // the segment if it is lent, or the buffer if it is returned
	bool shared;
};

// The checks of Decoder._view, for a tensor that needs no protection.
static bool resolve(PyObject *link, PyObject *decoder, struct tensor *t) {
	memcpy(&t->reference, t->rest, sizeof t->reference);
	uint64_t start = 64, end, offset = t->reference.offset;
	t->shared = IS(t->layout, shared);
	if (t->header[5] == LENT) {
		t->source = lookup(GET(link, _mapped), t->reference.segment);
		if (!t->source || !Py_IS_TYPE(t->source, Segment))
			return false;
		end = INT(t->source, size);
	} else {
		PyObject *lease = lookup(GET(link, _leases), t->reference.lease);
		if (!lease)
			return false;
		t->source = GET(lease, buffer);
		t->shared |= IS(lease, shared);
		if (IS(t->source, retained) || (!t->shared && !has_one_holder(t->source)))
			return false;
		start = INT(lease, offset);
		end = start + INT(lease, size);
	}
	return start <= offset && offset <= end && (uint64_t)INT(t->layout, size) <= end - offset &&
	       offset % INT(t->layout, alignment) == 0 && !(t->shared && IS(decoder, _model));
}

// Finds the plain layout of the tensor at a place in a body, and returns its end, or NULL.
static const char *parse(PyObject *link, PyObject *decoder, const char *at, const char *end, struct tensor *t) {
	if (end - at < 16 || end - at < 16 + 8 * (uint8_t)at[4])
		return NULL;
	*t = (struct tensor){.header = at, .rest = at + 16 + 8 * (uint8_t)at[4]};
	SCOPED key = must(PyBytes_FromStringAndSize(at, t->rest - at));
	t->layout = PyDict_GetItem(GET(decoder, _layouts), key);
	if (!t->layout || !IS(t->layout, plain) || INT(t->layout, length) > end - at)
		return NULL;
	return at[5] == INLINE || resolve(link, decoder, t) ? at + INT(t->layout, length) : NULL;
}

static PyObject *make_array(PyObject *link, const struct tensor *t) {
	PyObject *dtype = GET(t->layout, dtype);
	const npy_intp *dims = (const npy_intp *)(t->header + 16);
	int64_t rank = t->header[4], size = INT(t->layout, size);
	if (t->header[5] == RETURNED)
		return new_array(t->source, t->reference.offset, t->shared, dtype, rank, dims);
	if (t->header[5] == LENT) { // Link.borrow
		SCOPED lease = number(t->reference.lease);
		SCOPED buffer = new_buffer(t->source, link, lease, size);
		row(link)[ROW_BORROWED] += size;
		return new_array(buffer, t->reference.offset, t->shared, dtype, rank, dims);
	}
	PyObject *array = must(PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(dtype), rank, dims, NULL, NULL, 0, NULL));
	memcpy(PyArray_DATA((PyArrayObject *)array), t->rest, size);
	return array;
}

// Decoder.decode, for a record whose tensors have distinct names in a set. It fills a dict, and sets
// the extensions if there are any; with no place for those, it declines. Returns the bytes of the payloads, or -1.
int64_t decode(PyObject *link, PyObject *decoder, const struct frame *header, const char *body, PyObject *names,
               PyObject *arrays, PyObject **extensions) {
	struct tensor tensors[MAX_TENSORS];
	const char *end = body + header->length - 16;
	for (int i = 0; i < header->tensors; i++) {
		if (i == MAX_TENSORS || !(body = parse(link, decoder, body, end, &tensors[i])) ||
		    PySet_Contains(names, GET(tensors[i].layout, name)) != 1)
			return -1;
		// Two views of one returned buffer would have to be marked as shared.
		for (int j = 0; j < i; j++)
			if (!memcmp(tensors[i].header, tensors[j].header, 2) ||
			    (tensors[i].header[5] == RETURNED && tensors[i].source == tensors[j].source))
				return -1;
	}
	if (body != end && !extensions)
		return -1;
	if (body != end)
		*extensions = must(PyBytes_FromStringAndSize(body, end - body));
	int64_t payload = 0;
	for (int i = 0; i < header->tensors; i++) {
		SCOPED array = make_array(link, &tensors[i]);
		check(PyDict_SetItem(arrays, GET(tensors[i].layout, name), array));
		payload += INT(tensors[i].layout, size);
	}
	return payload;
}
