// Buffers and their views, from allocation to release.

#include "express.h"

// The endpoint whose lock this thread holds while it lets go of a lease.
static _Thread_local PyObject *entered;

// Takes an endpoint's lock if that needs no wait, and nothing deferred must come first.
static bool enter(PyObject *endpoint) {
	if (IS(endpoint, closed) || IS(endpoint, _deferred))
		return false;
	SCOPED acquired = must(invoke(GET(endpoint, lock), SITE(acquire), Py_False));
	return acquired == Py_True;
}

static void leave(PyObject *endpoint) { Py_DECREF(must(invoke(GET(endpoint, lock), SITE(release), NULL))); }

// Buffer.__init__
PyObject *new_buffer(PyObject *segment, PyObject *owner, PyObject *token, int64_t size) {
	PyObject *buffer = blank(Buffer);
	SET(buffer, segment, segment);
	SET(buffer, owner, owner);
	SET(buffer, token, token);
	SET_INT(buffer, size, size);
	SET_INT(buffer, views, 0);
	SET_INT(buffer, loans, 0);
	SET(buffer, abandoned, Py_False);
	SET(buffer, retained, Py_False);
	SET(buffer, forks, PyList_GET_ITEM(forks, 0));
	return buffer;
}

// Buffer.out_of_reach
bool out_of_reach(PyObject *buffer) {
	return IS(buffer, abandoned) || INT(buffer, forks) != as_int(PyList_GET_ITEM(forks, 0));
}

// View(buffer, offset, shared).array(dims, dtype)
PyObject *new_array(PyObject *buffer, int64_t offset, bool shared, PyObject *dtype, int rank, const npy_intp *dims) {
	int64_t address = INT(GET(buffer, segment), address) + offset;
	PyObject *view = blank(View);
	SET(view, buffer, buffer);
	SET_INT(view, address, address);
	SET_INT(view, offset, offset);
	SET(view, shared, boolean(shared));
	SET(view, donated, Py_False);
	ADD(buffer, views, 1);
	PyObject *array = must(PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(dtype), rank, dims, NULL,
	                                            (void *)address, shared ? 0 : NPY_ARRAY_WRITEABLE, NULL));
	check(PyArray_SetBaseObject((PyArrayObject *)array, view));
	return array;
}

static void count_in_use(PyObject *heap, int64_t delta) {
	ADD(GET(heap, budget), in_use, delta);
	ADD(heap, in_use, delta);
}

// Memory.alloc, if nobody waits, the budget is under half used, and a block is warm. It takes the lock.
PyObject *take_warm(PyObject *endpoint, PyObject *heap, int64_t size) {
	int64_t pages = (size + 4095) & -4096, step = 1LL << (60 - __builtin_clzll(pages)), rounded = (pages + step - 1) & -step;
	if (!enter(endpoint))
		return NULL;
	PyObject *budget = GET(heap, budget), *warm = lookup(GET(heap, _warm), rounded), *buffer = NULL;
	if (warm && PyList_GET_SIZE(warm) && !IS(heap, closed) && !IS(GET(endpoint, memory), _waiters) &&
	    2 * (INT(budget, in_use) + 2 * rounded) <= INT(budget, limit)) {
		SCOPED block = must(invoke(warm, SITE(pop), NULL));
		count_in_use(heap, rounded);
		buffer = new_buffer(GET(GET(block, arena), segment), endpoint, block, size);
	}
	leave(endpoint);
	return buffer;
}

// _call.empty, for a size or a tuple of sizes, and a NumPy dtype of numbers.
PyObject *empty(PyObject *endpoint, PyObject *heap, PyObject *shape, PyObject *dtype) {
	PyArray_Descr *descr = (PyArray_Descr *)dtype;
	if (!PyArray_DescrCheck(dtype) || !(PyDataType_ISINTEGER(descr) || PyDataType_ISFLOAT(descr)))
		Py_RETURN_NONE;
	bool tuple = PyTuple_CheckExact(shape);
	Py_ssize_t rank = tuple ? PyTuple_GET_SIZE(shape) : 1;
	npy_intp dims[8], size = PyDataType_ELSIZE(descr);
	for (Py_ssize_t i = 0; i < rank; i++) {
		PyObject *dim = tuple ? PyTuple_GET_ITEM(shape, i) : shape;
		if (i == 8 || !PyLong_CheckExact(dim) || (dims[i] = as_int(dim)) < 1 ||
		    __builtin_mul_overflow(size, dims[i], &size) || size > 1LL << 46)
			Py_RETURN_NONE;
	}
	if (size <= INLINE_BYTES)
		return PyArray_Zeros(rank, dims, (PyArray_Descr *)Py_NewRef(dtype), 0);
	SCOPED buffer = take_warm(endpoint, heap, size);
	return buffer ? new_array(buffer, INT(GET(buffer, token), offset), false, dtype, rank, dims) : Py_NewRef(Py_None);
}

// Memory.free, for a block that stays warm.
static bool free_block(PyObject *endpoint, PyObject *block) {
	if (IS(GET(block, arena), retired) || IS(GET(endpoint, memory), _waiters))
		return false;
	PyObject *heap = GET(block, heap);
	count_in_use(heap, -INT(block, size));
	SET_NEW(block, freed_at, PyFloat_FromDouble(nanoseconds(CLOCK_MONOTONIC) / 1e9));
	SCOPED warm = must(PyObject_GetItem(GET(heap, _warm), GET(block, size)));
	check(PyList_Append(warm, block));
	return true;
}

// Link._repay
static bool repay(PyObject *link, PyObject *buffer) {
	if (!reserve(link, 0))
		return false;
	row(link)[ROW_BORROWED] -= INT(buffer, size);
	publish(link, (struct frame){.kind = RELEASE, .id = PyLong_AsUnsignedLongLongMask(GET(buffer, token))}, 0);
	return true;
}

// Returns NULL for a link that tests have made with no endpoint.
static PyObject *endpoint_of(PyObject *link) {
	PyObject *later = GET(link, _later);
	return PyMethod_Check(later) ? PyMethod_GET_SELF(later) : NULL;
}

// Link._receive_own, for a release. The lock is held.
bool end_lease(PyObject *link, uint64_t id) {
	SCOPED key = number(id);
	PyObject *lease = PyDict_GetItemWithError(GET(link, _leases), key);
	if (!lease)
		return false;
	row(link)[ROW_LENT] -= INT(lease, size);
	ADD(GET(lease, buffer), loans, -1);
	entered = endpoint_of(link);
	check(PyDict_DelItem(GET(link, _leases), key));
	entered = NULL;
	return true;
}

// Buffer.__del__
static bool give_back(PyObject *buffer, PyObject *locked) {
	if (PyErr_Occurred() || !can_recurse() || !HAS(buffer, forks) || out_of_reach(buffer))
		return false;
	PyObject *owner = GET(buffer, owner), *token = GET(buffer, token);
	bool borrowed = PyLong_CheckExact(token);
	PyObject *endpoint = borrowed ? endpoint_of(owner) : owner;
	if (!endpoint || (endpoint != locked && !enter(endpoint)))
		return false;
	bool done = borrowed ? repay(owner, buffer) : free_block(endpoint, token);
	if (endpoint != locked)
		leave(endpoint);
	return done;
}

static destructor buffer_del, view_del;

static void finalize_buffer(PyObject *buffer) {
	PyObject *locked = entered;
	entered = NULL; // whatever runs within this is not at a safe point
	if (!give_back(buffer, locked))
		buffer_del(buffer);
}

// View.__del__
static void finalize_view(PyObject *view) {
	if (PyErr_Occurred() || !HAS(view, donated))
		view_del(view);
	else if (!IS(view, donated))
		ADD(GET(view, buffer), views, -1);
}

void take_over_finalizers(void) {
	if (Buffer->tp_finalize == finalize_buffer)
		return;
	buffer_del = Buffer->tp_finalize;
	view_del = View->tp_finalize;
	Buffer->tp_finalize = finalize_buffer;
	View->tp_finalize = finalize_view;
}
