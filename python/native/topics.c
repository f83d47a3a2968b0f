// Publisher, Draft and Subscriber: the two ends of a topic, and a message that is ready to be published.
//
// A method that takes timeout_ns returns False once that has passed, having changed nothing.

#include "binding.h"

typedef struct draft {
	PyObject base;
	_Atomic(td_message *) message; // NULL once it is sent
	PyObject *publisher;
	PyObject *given; // a list of its arrays in shared memory, or NULL
} draft;

static bool read_timeout(PyObject *number, int64_t *timeout_ns) {
	*timeout_ns = PyLong_AsLong(number); // PyLong_AsLongLong takes a slow path for a number as large as TD_FOREVER
	return *timeout_ns != -1 || PyErr_Occurred() == NULL;
}

// Is TDPY_WAIT for an expression that uses `left_ns`, which is what remains of a timeout.
#define WAIT_WITHIN(timeout_ns, status, expression)                                                                    \
	do {                                                                                                               \
		int64_t left_ns, end_ns = end_of(timeout_ns);                                                                  \
		TDPY_WAIT(status, (left_ns = left_until(end_ns), expression));                                                 \
	} while (0)

static int64_t now_ns(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static int64_t end_of(int64_t timeout_ns) { return timeout_ns > TD_FOREVER / 2 ? TD_FOREVER : now_ns() + timeout_ns; }

static int64_t left_until(int64_t end_ns) {
	int64_t left_ns = end_ns == TD_FOREVER ? TD_FOREVER : end_ns - now_ns();
	return left_ns > 0 ? left_ns : 0;
}

static PyObject *outcome_of(td_status status) {
	return status == TD_OK || status == TD_AGAIN ? PyBool_FromLong(status == TD_OK) : tdpy_raise(status);
}

PyObject *tdpy_open_publisher(PyObject *Py_UNUSED(module), PyObject *args) {
	td_options options = td_default_options();
	PyObject *name;
	Py_ssize_t budget_bytes;
	long long wait_ns;
	if (!PyArg_ParseTuple(args, "OynL", &name, &options.socket, &budget_bytes, &wait_ns)) {
		return NULL;
	}
	options.budget_bytes = (size_t)budget_bytes;
	options.wait_limit_ns = wait_ns;
	options.interruptible = true;
	const char *topic = tdpy_read_name(name);
	tdpy_publisher *self = topic == NULL ? NULL : tdpy_new(&tdpy_publisher_class);
	td_status status = self == NULL ? TD_OK : td_publisher_new(topic, &options, &self->publisher);
	if (status != TD_OK) {
		tdpy_raise(status);
		Py_CLEAR(self);
	}
	return (PyObject *)self;
}

static void dealloc_publisher(tdpy_publisher *self) {
	PyThreadState *thread = PyEval_SaveThread();
	td_publisher_free(self->publisher);
	PyEval_RestoreThread(thread);
	tdpy_delete(self);
}

static PyObject *close_publisher(tdpy_publisher *self, PyObject *Py_UNUSED(none)) {
	PyThreadState *thread = PyEval_SaveThread();
	td_publisher_close(self->publisher);
	PyEval_RestoreThread(thread);
	Py_RETURN_NONE;
}

static PyObject *start_publisher(tdpy_publisher *self, PyObject *timeout) {
	int64_t timeout_ns;
	if (!read_timeout(timeout, &timeout_ns)) {
		return NULL;
	}
	td_status status;
	WAIT_WITHIN(timeout_ns, status, td_publisher_await_start(self->publisher, left_ns));
	return outcome_of(status);
}

static PyObject *subscribers(tdpy_publisher *self, PyObject *Py_UNUSED(none)) {
	return PyLong_FromSize_t(td_publisher_subscribers(self->publisher));
}

static PyObject *empty(tdpy_publisher *self, PyObject *const *args, Py_ssize_t count) {
	tdpy_form form;
	size_t size_bytes;
	int64_t timeout_ns;
	if (!tdpy_check_count(count, 3) || !read_timeout(args[2], &timeout_ns) ||
	    !tdpy_read_form(args[0], args[1], &form, &size_bytes)) {
		return NULL;
	}
	if (size_bytes == 0) {
		return tdpy_zeros(&form);
	}
	td_view *view;
	td_status status = td_publisher_alloc(self->publisher, size_bytes, 0, &view);
	if (status == TD_AGAIN && timeout_ns > 0) {
		WAIT_WITHIN(timeout_ns, status, td_publisher_alloc(self->publisher, size_bytes, left_ns, &view));
	}
	if (status != TD_OK) {
		PyObject *outcome = outcome_of(status);
		Py_DECREF((PyObject *)form.dtype);
		return outcome;
	}
	return tdpy_array_over(tdpy_view_new(view), &form, true);
}

// TD_INTERRUPTED stands for any exception.
static td_status add_tensor(draft *self, td_message *message, PyObject *name, PyObject *value, int64_t timeout_ns) {
	tdpy_outgoing outgoing;
	if (!tdpy_describe(name, value, 0, &outgoing)) {
		return TD_INTERRUPTED;
	}
	const td_tensor *tensor = &outgoing.tensor;
	bool is_quick = tensor->view != NULL || tensor->size_bytes <= TDPY_LARGE_BYTES;
	td_status status = is_quick ? td_message_add(message, tensor, TD_NOT_BY_SENDER, 0) : TD_AGAIN;
	if (status == TD_AGAIN) {
		WAIT_WITHIN(timeout_ns, status, td_message_add(message, tensor, TD_NOT_BY_SENDER, left_ns));
	}
	if (status != TD_OK && status != TD_AGAIN) {
		tdpy_raise(status);
		status = TD_INTERRUPTED;
	}
	if (status == TD_OK && tensor->view != NULL && !tdpy_hold(&self->given, outgoing.array)) {
		status = TD_INTERRUPTED;
	}
	Py_DECREF(outgoing.array);
	return status;
}

static td_status add_tensors(draft *self, td_message *message, PyObject *tensors, int64_t timeout_ns) {
	PyObject *steady = tdpy_steady_dict(tensors);
	PyObject *name, *value;
	td_status status = steady == NULL ? TD_INTERRUPTED : TD_OK;
	for (Py_ssize_t at = 0; status == TD_OK && PyDict_Next(steady, &at, &name, &value);) {
		Py_INCREF(name); // converting the value runs Python code, which could change the dict
		Py_INCREF(value);
		status = add_tensor(self, message, name, value, timeout_ns);
		Py_DECREF(name);
		Py_DECREF(value);
	}
	Py_XDECREF(steady);
	return status;
}

static PyObject *prepare(tdpy_publisher *self, PyObject *const *args, Py_ssize_t count) {
	int64_t timeout_ns;
	if (!tdpy_check_count(count, 3) || !read_timeout(args[2], &timeout_ns)) {
		return NULL;
	}
	PyObject *tensors = args[0], *params = args[1];
	if (!PyDict_CheckExact(tensors) && !PyObject_HasAttrString(tensors, "keys")) {
		return tdpy_wrong_type("a message must be a dict from names to values, such as {'x': array}", tensors);
	}
	draft *prepared = tdpy_new(&tdpy_draft_class);
	if (prepared == NULL) {
		return NULL;
	}
	td_message *message = td_draft_new(self->publisher);
	atomic_init(&prepared->message, message);
	prepared->publisher = Py_NewRef(&self->base);
	bool has_params = params == Py_None || tdpy_set_params(message, params);
	td_status status = has_params ? add_tensors(prepared, message, tensors, timeout_ns) : TD_INTERRUPTED;
	if (status == TD_OK) {
		return &prepared->base;
	}
	Py_DECREF(&prepared->base);
	return outcome_of(status);
}

static PyMethodDef publisher_methods[] = {
	{"start", (PyCFunction)start_publisher, METH_O, NULL},
	{"subscribers", (PyCFunction)subscribers, METH_NOARGS, NULL},
	TDPY_FAST("empty", empty),
	TDPY_FAST("prepare", prepare),
	{"close", (PyCFunction)close_publisher, METH_NOARGS, NULL},
	{NULL, NULL, 0, NULL},
};

static PyType_Slot publisher_slots[] = {
	{Py_tp_dealloc, dealloc_publisher}, {Py_tp_methods, publisher_methods}, {0, NULL}};
tdpy_class tdpy_publisher_class = TDPY_CLASS("Publisher", tdpy_publisher, publisher_slots);

static void dealloc_draft(draft *self) {
	td_message_free(self->message);
	Py_XDECREF(self->given);
	Py_DECREF(self->publisher);
	tdpy_delete(self);
}

// A read-only view, as np.broadcast_to makes, may be of an array that can be written.
static bool can_be_written(PyObject *array) {
	for (; PyArray_Check(array); array = PyArray_BASE((PyArrayObject *)array)) {
		if (PyArray_ISWRITEABLE((PyArrayObject *)array)) {
			return true;
		}
	}
	return false;
}

// Arrays that nobody can write to are only passed on, and may be sent again.
static bool gives_away(const draft *self) {
	for (Py_ssize_t i = 0; self->given != NULL && i < PyList_Size(self->given); i++) {
		if (can_be_written(PyList_GetItem(self->given, i))) {
			return true;
		}
	}
	return false;
}

static PyObject *send_draft(draft *self, PyObject *timeout) {
	int64_t timeout_ns;
	if (!read_timeout(timeout, &timeout_ns)) {
		return NULL;
	}
	td_message *message = atomic_exchange(&self->message, NULL);
	if (message == NULL) {
		return tdpy_fail(TD_FAILED_PRECONDITION, "the draft has been sent");
	}
	bool donate = gives_away(self);
	td_status status = td_draft_send(message, donate, 0);
	if (status == TD_AGAIN && timeout_ns > 0) {
		WAIT_WITHIN(timeout_ns, status, td_draft_send(message, donate, left_ns));
	}
	if (status == TD_AGAIN || status == TD_INTERRUPTED) {
		self->message = message;
	} else if (donate) {
		tdpy_seal_donated(self->given);
	}
	return outcome_of(status);
}

static PyMethodDef draft_methods[] = {{"send", (PyCFunction)send_draft, METH_O, NULL}, {NULL, NULL, 0, NULL}};
static PyType_Slot draft_slots[] = {{Py_tp_dealloc, dealloc_draft}, {Py_tp_methods, draft_methods}, {0, NULL}};
tdpy_class tdpy_draft_class = TDPY_CLASS("Draft", draft, draft_slots);

PyObject *tdpy_open_subscriber(PyObject *Py_UNUSED(module), PyObject *args) {
	td_options options = td_default_options();
	PyObject *name;
	Py_ssize_t depth;
	long long wait_ns;
	int drops;
	if (!PyArg_ParseTuple(args, "OyLnp", &name, &options.socket, &wait_ns, &depth, &drops)) {
		return NULL;
	}
	options.wait_limit_ns = wait_ns;
	options.interruptible = true;
	td_subscription subscription = {(size_t)depth, drops ? TD_DROP : TD_WAIT};
	const char *topic = tdpy_read_name(name);
	tdpy_subscriber *self = topic == NULL ? NULL : tdpy_new(&tdpy_subscriber_class);
	td_status status = self == NULL ? TD_OK : td_subscriber_new(topic, &subscription, &options, &self->subscriber);
	if (status != TD_OK) {
		tdpy_raise(status);
		Py_CLEAR(self);
	}
	return (PyObject *)self;
}

static void dealloc_subscriber(tdpy_subscriber *self) {
	td_subscriber_free(self->subscriber);
	tdpy_delete(self);
}

static PyObject *start_subscriber(tdpy_subscriber *self, PyObject *timeout) {
	int64_t timeout_ns;
	if (!read_timeout(timeout, &timeout_ns)) {
		return NULL;
	}
	td_status status;
	WAIT_WITHIN(timeout_ns, status, td_subscriber_await_start(self->subscriber, left_ns));
	return outcome_of(status);
}

// A small tensor is a copy, but whether an array can be written should not depend on its size.
static void make_read_only(PyObject *arrays) {
	PyObject *array;
	for (Py_ssize_t at = 0; PyDict_Next(arrays, &at, NULL, &array);) {
		PyArray_CLEARFLAGS((PyArrayObject *)array, NPY_ARRAY_WRITEABLE);
	}
}

static PyObject *next(tdpy_subscriber *self, PyObject *timeout) {
	int64_t timeout_ns;
	PyObject *arrays = read_timeout(timeout, &timeout_ns) ? PyObject_CallNoArgs(tdpy_package.response) : NULL;
	if (arrays == NULL) {
		return NULL;
	}
	td_message *message = NULL;
	td_status status;
	WAIT_WITHIN(timeout_ns, status, td_subscriber_next(self->subscriber, left_ns, &message));
	if (status != TD_OK) {
		PyObject *outcome = status == TD_END ? Py_NewRef(Py_None) : outcome_of(status);
		Py_DECREF(arrays);
		return outcome;
	}
	if (tdpy_fill_response(arrays, message, (tdpy_names){0})) {
		make_read_only(arrays);
	} else {
		Py_CLEAR(arrays);
	}
	td_message_free(message);
	return arrays;
}

static PyObject *missed(tdpy_subscriber *self, PyObject *Py_UNUSED(none)) {
	return PyLong_FromUnsignedLongLong(td_subscriber_missed(self->subscriber));
}

static PyObject *close_subscriber(tdpy_subscriber *self, PyObject *Py_UNUSED(none)) {
	td_subscriber_close(self->subscriber);
	Py_RETURN_NONE;
}

static PyMethodDef subscriber_methods[] = {
	{"start", (PyCFunction)start_subscriber, METH_O, NULL},
	{"next", (PyCFunction)next, METH_O, NULL},
	{"missed", (PyCFunction)missed, METH_NOARGS, NULL},
	{"close", (PyCFunction)close_subscriber, METH_NOARGS, NULL},
	{NULL, NULL, 0, NULL},
};

static PyType_Slot subscriber_slots[] = {
	{Py_tp_dealloc, dealloc_subscriber}, {Py_tp_methods, subscriber_methods}, {0, NULL}};
tdpy_class tdpy_subscriber_class = TDPY_CLASS("Subscriber", tdpy_subscriber, subscriber_slots);
