// A NumPy data allocator (NEP 49) that gives chosen allocations the shared memory that was offered for them,
// and leaves all others to NumPy's own. tensorduct/_triton/placement.py chooses them.
//
// One thread makes offers, runs the model and settles them. NumPy may call the allocator's functions on any
// thread and without the GIL, so those never call Python.

#include "binding.h"

#include <pthread.h>

enum { SLOTS = 64, HISTORY = 256, LEAST_PAGE_BYTES = 4096 };

//	EMPTY ──▶ OFFERED ──▶ TAKEN ──▶ FREED      Settling makes OFFERED and FREED empty again. A slot whose
//	                        └─────▶ KEPT       array is still alive is KEPT, until that array is freed.
typedef enum slot_state { EMPTY, OFFERED, TAKEN, FREED, KEPT } slot_state;

// The array sees its block through a mirror, which can become private where it is.
typedef struct slot {
	_Atomic slot_state state;
	_Atomic(void *) address;
	td_view *mirror;
	size_t size;
	long turn;
} slot;

static slot slots[SLOTS];
static const PyDataMemAllocator *numpy;

// The watched thread's large allocations are numbered. Only that thread touches these two.
static long turns;
static struct {
	void *address;
	size_t size;
} history[HISTORY];
static _Atomic pthread_t watched;

// It is odd during a fork, which makes every mirror private.
static atomic_uint fork_steps;

static void count_fork_step(void) { fork_steps++; }

static bool change(slot *place, slot_state from, slot_state to) {
	return atomic_compare_exchange_strong(&place->state, &from, to);
}

static bool is_numbered(size_t size) { return size >= TDPY_OFFER_BYTES && pthread_equal(watched, pthread_self()); }

static void *record(void *address, size_t size) {
	history[turns % HISTORY].address = address;
	history[turns % HISTORY].size = size;
	turns++;
	return address;
}

static slot *slot_of(void *address) {
	if ((uintptr_t)address % LEAST_PAGE_BYTES != 0) {
		return NULL;
	}
	for (slot *place = slots; place < slots + SLOTS; place++) {
		slot_state state = place->state;
		if ((state == TAKEN || state == KEPT) && place->address == address) {
			return place;
		}
	}
	return NULL;
}

static void *allocate(void *Py_UNUSED(context), size_t size) {
	if (!is_numbered(size)) {
		return numpy->malloc(numpy->ctx, size);
	}
	for (slot *place = slots; place < slots + SLOTS; place++) {
		if (place->turn == turns && place->size == size && change(place, OFFERED, TAKEN)) {
			return record(place->address, size);
		}
	}
	return record(numpy->malloc(numpy->ctx, size), size);
}

// Arrays of objects come from here, and their pointers must not be where a peer can write.
static void *allocate_zeros(void *Py_UNUSED(context), size_t count, size_t size) {
	void *address = numpy->calloc(numpy->ctx, count, size);
	return is_numbered(count * size) ? record(address, 0) : address;
}

static void empty_slot(slot *place) {
	td_view *mirror = place->mirror;
	place->state = EMPTY;
	td_view_free(mirror);
}

static void release(void *Py_UNUSED(context), void *address, size_t size) {
	slot *place = slot_of(address);
	if (place == NULL) {
		numpy->free(numpy->ctx, address, size);
	} else if (!change(place, TAKEN, FREED)) {
		empty_slot(place);
	}
}

static void *resize(void *context, void *address, size_t size) {
	slot *place = slot_of(address);
	if (place == NULL) {
		return numpy->realloc(numpy->ctx, address, size);
	}
	void *moved = numpy->realloc(numpy->ctx, NULL, size); // unlike its malloc, this needs no GIL
	if (moved != NULL) {
		memcpy(moved, address, size < place->size ? size : place->size);
		release(context, address, 0);
	}
	return moved;
}

// Returns a borrowed reference. Arrays hold the capsule until the interpreter's very end.
static PyObject *handler_capsule(void) {
	static PyDataMem_Handler handler = {"tensorduct", 1, {NULL, allocate, allocate_zeros, resize, release}};
	static PyObject *capsule;
	if (capsule == NULL) {
		const PyDataMem_Handler *usual = PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler");
		if (usual == NULL) {
			return NULL;
		}
		numpy = &usual->allocator;
		capsule = PyCapsule_New(&handler, "mem_handler", NULL);
	}
	return capsule;
}

// Takes the reference to a handler. Any current exception stays.
static void restore_handler(PyObject *handler) {
	PyObject *type, *value, *traceback;
	PyErr_Fetch(&type, &value, &traceback);
	Py_XDECREF(PyDataMem_SetHandler(handler));
	Py_DECREF(handler);
	PyErr_Restore(type, value, traceback);
}

PyObject *tdpy_run_watched(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
	PyObject *ours = tdpy_check_count(count, 2) ? handler_capsule() : NULL;
	PyObject *previous = ours == NULL ? NULL : PyDataMem_SetHandler(ours);
	if (previous == NULL) {
		return NULL;
	}
	if (previous != PyDataMem_DefaultHandler) { // the program has an allocator of its own
		restore_handler(Py_NewRef(previous));
	}
	turns = 0;
	watched = pthread_self();
	PyObject *result = PyObject_CallFunctionObjArgs(args[0], args[1], NULL);
	restore_handler(previous);
	return result;
}

static PyArrayObject *as_array(PyObject *object) {
	if (!PyArray_Check(object)) {
		PyErr_SetString(PyExc_TypeError, "expected an array");
		return NULL;
	}
	return (PyArrayObject *)object;
}

PyObject *tdpy_allocation_turn(PyObject *Py_UNUSED(module), PyObject *object) {
	PyArrayObject *array = as_array(object);
	if (array == NULL) {
		return NULL;
	}
	for (long turn = turns - 1; turn >= 0 && turn >= turns - HISTORY; turn--) {
		if (history[turn % HISTORY].address == PyArray_DATA(array)) {
			return PyLong_FromLong(history[turn % HISTORY].size == (size_t)PyArray_NBYTES(array) ? turn : -1);
		}
	}
	return PyLong_FromLong(-1);
}

typedef struct offer {
	PyObject base;
	slot *slot;      // NULL once it is settled
	PyObject *block; // the base of arrays over the block
	td_view *view;   // which that owns
	unsigned fork_steps;
	bool claimed; // the block holds an output
} offer;

static void handle_forks(void) { pthread_atfork(count_fork_step, count_fork_step, count_fork_step); }

static slot *find_empty_slot(void) {
	for (slot *place = slots; place < slots + SLOTS; place++) {
		if (place->state == EMPTY) {
			return place;
		}
	}
	return NULL;
}

PyObject *tdpy_offer(PyObject *Py_UNUSED(module), PyObject *args) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	tdpy_job *job;
	long turn;
	Py_ssize_t size;
	if (!PyArg_ParseTuple(args, "O!ln", tdpy_job_class.type, &job, &turn, &size)) {
		return NULL;
	}
	pthread_once(&once, handle_forks);
	unsigned steps = fork_steps;
	slot *place = steps % 2 == 0 ? find_empty_slot() : NULL;
	td_view *view;
	if (place == NULL || td_job_alloc(job->job, (size_t)size, 0, &view) != TD_OK) {
		Py_RETURN_NONE;
	}
	PyObject *block = tdpy_view_new(view);
	offer *self = block == NULL ? NULL : tdpy_new(&tdpy_offer_class);
	if (self == NULL) {
		Py_XDECREF(block);
		return NULL;
	}
	self->block = block;
	self->view = view;
	self->fork_steps = steps;
	if (td_view_mirror(view, &place->mirror) != TD_OK) {
		Py_DECREF(&self->base);
		Py_RETURN_NONE;
	}
	self->slot = place;
	place->turn = turn;
	place->size = (size_t)size;
	place->address = td_view_data(place->mirror);
	place->state = OFFERED;
	return &self->base;
}

static PyObject *claim(offer *self, PyObject *object) {
	PyArrayObject *array = as_array(object);
	if (array == NULL) {
		return NULL;
	}
	const slot *place = self->slot;
	if (place == NULL || self->claimed || self->fork_steps != fork_steps || PyArray_DATA(array) != place->address ||
	    (size_t)PyArray_NBYTES(array) != place->size || !PyArray_IS_C_CONTIGUOUS(array)) {
		Py_RETURN_NONE;
	}
	self->claimed = true;
	tdpy_form form = {.class = &PyArray_Type, .dtype = PyArray_DESCR(array), .rank = PyArray_NDIM(array)};
	memcpy(form.shape, PyArray_DIMS(array), (size_t)form.rank * sizeof form.shape[0]);
	Py_INCREF((PyObject *)form.dtype);
	return tdpy_array_over(Py_NewRef(self->block), &form, true);
}

// Makes a living array private where it is, and gives the mirror to that array.
static void move_array(slot *place) {
	if (td_view_detach(place->mirror) != TD_OK) {
		fprintf(stderr, "CRITICAL no memory to move a kept array of %zu bytes out of its caller's reach\n",
		        place->size);
		_Exit(1);
	}
	if (!change(place, TAKEN, KEPT)) { // the array has just gone
		empty_slot(place);
	}
}

// Leaves no array in the block, and nothing there that was not claimed. Reports whether the guess was right.
static bool withdraw(offer *self) {
	slot *place = self->slot;
	self->slot = NULL;
	slot_state state = place->state; // only the thread that settles can take an offer
	if (state == TAKEN) {
		move_array(place);
	} else {
		empty_slot(place);
	}
	if (state != OFFERED && !self->claimed) {
		td_view_erase(self->view);
	}
	return state == (self->claimed ? FREED : OFFERED);
}

static PyObject *settle(offer *self, PyObject *Py_UNUSED(none)) {
	bool right = self->slot == NULL || withdraw(self);
	Py_CLEAR(self->block);
	return PyBool_FromLong(right);
}

static void dealloc(offer *self) {
	if (self->slot != NULL) {
		withdraw(self);
	}
	Py_XDECREF(self->block);
	tdpy_delete(self);
}

static PyMethodDef methods[] = {
	{"claim", (PyCFunction)claim, METH_O, NULL},
	{"settle", (PyCFunction)settle, METH_NOARGS, NULL},
	{NULL, NULL, 0, NULL},
};

static PyType_Slot offer_slots[] = {{Py_tp_dealloc, dealloc}, {Py_tp_methods, methods}, {0, NULL}};
tdpy_class tdpy_offer_class = TDPY_CLASS("Offer", offer, offer_slots);
