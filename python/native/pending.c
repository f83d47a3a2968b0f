// Pending, which is a td_call, and Poller, through which an event loop waits for any number of those.

#include "binding.h"

typedef struct pending {
	PyObject base;
	td_call *call;
	PyObject *handle;
	_Atomic(PyObject *) inputs; // that the library may read until the call ends
} pending;

PyObject *tdpy_pending_new(PyObject *handle, td_call *call, PyObject *inputs) {
	pending *self = tdpy_new(&tdpy_pending_class);
	if (self == NULL) {
		td_call_free(call);
		Py_XDECREF(inputs);
		return NULL;
	}
	self->call = call;
	self->handle = Py_NewRef(handle);
	atomic_init(&self->inputs, inputs);
	return &self->base;
}

static void drop_inputs(pending *self) {
	PyObject *inputs = atomic_exchange(&self->inputs, NULL);
	Py_XDECREF(inputs);
}

static void dealloc_pending(pending *self) {
	td_call_free(self->call);
	drop_inputs(self);
	Py_DECREF(self->handle);
	tdpy_delete(self);
}

// Takes the reference to the value, which may be NULL after a failure.
static bool set_attribute(PyObject *response, const char *name, PyObject *value) {
	bool done = value != NULL && PyObject_SetAttrString(response, name, value) == 0;
	Py_XDECREF(value);
	return done;
}

bool tdpy_fill_response(PyObject *response, td_message *message, tdpy_names names) {
	td_status reported = td_response_error(message);
	if (reported != TD_OK) {
		return set_attribute(response, "error", tdpy_last_error(reported));
	}
	size_t cursor = 0;
	td_param first;
	return tdpy_receive(message, names, TD_READ, TD_INTERNAL, response) &&
	       (!td_message_next_param(message, &cursor, &first) ||
	        set_attribute(response, "params", tdpy_params(message)));
}

// What needs no response is done first, while the model works.
PyObject *tdpy_next_response(PyObject *handle, td_call *call) {
	tdpy_names names = tdpy_output_names(handle);
	PyObject *response = PyObject_CallNoArgs(tdpy_package.response);
	if (response == NULL) {
		return NULL;
	}
	td_message *message = NULL;
	td_status status;
	TDPY_WAIT(status, td_call_next(call, TD_FOREVER, &message));
	if (status != TD_OK) {
		PyObject *result = status == TD_END ? Py_NewRef(Py_None) : tdpy_raise(status);
		Py_DECREF(response);
		return result;
	}
	if (!tdpy_fill_response(response, message, names)) {
		Py_CLEAR(response);
	}
	td_message_free(message);
	return response;
}

static PyObject *next(pending *self, PyObject *Py_UNUSED(none)) {
	PyObject *response = tdpy_next_response(self->handle, self->call);
	if (response == NULL) {
		td_call_cancel(self->call);
	}
	drop_inputs(self); // the call has been sent, or has ended
	return response;
}

static PyObject *ready(pending *self, PyObject *Py_UNUSED(none)) {
	PyThreadState *thread = PyEval_SaveThread();
	bool is_ready = td_call_ready(self->call);
	PyEval_RestoreThread(thread);
	return PyBool_FromLong(is_ready);
}

static PyObject *cancel(pending *self, PyObject *Py_UNUSED(none)) {
	td_call_cancel(self->call);
	drop_inputs(self);
	Py_RETURN_NONE;
}

static PyMethodDef pending_methods[] = {
	{"next", (PyCFunction)next, METH_NOARGS, NULL},
	{"ready", (PyCFunction)ready, METH_NOARGS, NULL},
	{"cancel", (PyCFunction)cancel, METH_NOARGS, NULL},
	{NULL, NULL, 0, NULL},
};

static PyType_Slot pending_slots[] = {{Py_tp_dealloc, dealloc_pending}, {Py_tp_methods, pending_methods}, {0, NULL}};
tdpy_class tdpy_pending_class = TDPY_CLASS("Pending", pending, pending_slots);

typedef struct poller {
	PyObject base;
	td_poller *poller;
} poller;

PyObject *tdpy_open_poller(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
	poller *self = tdpy_new(&tdpy_poller_class);
	if (self == NULL) {
		return NULL;
	}
	td_status status = td_poller_new(&self->poller);
	if (status != TD_OK) {
		tdpy_raise(status);
		Py_CLEAR(self);
	}
	return (PyObject *)self;
}

static void dealloc_poller(poller *self) {
	td_poller_free(self->poller);
	tdpy_delete(self);
}

static PyObject *descriptor(poller *self, PyObject *Py_UNUSED(none)) {
	return PyLong_FromLong(td_poller_fd(self->poller));
}

static PyObject *watch(poller *self, PyObject *args) {
	PyObject *watched;
	unsigned long long tag;
	if (!PyArg_ParseTuple(args, "OK", &watched, &tag)) {
		return NULL;
	}
	td_status status;
	if (Py_TYPE(watched) == tdpy_publisher_class.type) {
		status = td_poller_watch_publisher(self->poller, ((tdpy_publisher *)watched)->publisher, tag);
	} else if (Py_TYPE(watched) == tdpy_subscriber_class.type) {
		status = td_poller_watch_subscriber(self->poller, ((tdpy_subscriber *)watched)->subscriber, tag);
	} else if (tdpy_check_class(watched, &tdpy_pending_class)) {
		status = td_poller_watch_call(self->poller, ((pending *)watched)->call, tag);
	} else {
		return NULL;
	}
	return status == TD_OK ? Py_NewRef(Py_None) : tdpy_raise(status);
}

static PyObject *collect(poller *self, PyObject *Py_UNUSED(none)) {
	uint64_t tags[256];
	size_t count = td_poller_collect(self->poller, tags, sizeof tags / sizeof tags[0]);
	PyObject *list = PyList_New((Py_ssize_t)count);
	for (size_t i = 0; list != NULL && i < count; i++) {
		PyObject *tag = PyLong_FromUnsignedLongLong(tags[i]);
		if (tag == NULL || PyList_SetItem(list, (Py_ssize_t)i, tag) != 0) {
			Py_CLEAR(list);
		}
	}
	return list;
}

static PyMethodDef poller_methods[] = {
	{"fileno", (PyCFunction)descriptor, METH_NOARGS, NULL},
	{"watch", (PyCFunction)watch, METH_VARARGS, NULL},
	{"collect", (PyCFunction)collect, METH_NOARGS, NULL},
	{NULL, NULL, 0, NULL},
};

static PyType_Slot poller_slots[] = {{Py_tp_dealloc, dealloc_poller}, {Py_tp_methods, poller_methods}, {0, NULL}};
tdpy_class tdpy_poller_class = TDPY_CLASS("Poller", poller, poller_slots);
