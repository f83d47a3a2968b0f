// Job, which is a td_job, and Reply, which is a response of that job's that is ready to be sent.

#include "binding.h"

typedef struct reply {
	PyObject base;
	_Atomic(td_message *) message; // NULL once it is sent
	tdpy_job *job;
	size_t size_bytes;    // of its tensors
	size_t largest_bytes; // of those that were in ordinary memory
} reply;

PyObject *tdpy_job_new(tdpy_server *server, td_job *job) {
	tdpy_job *self = tdpy_new(&tdpy_job_class);
	if (self == NULL) {
		td_job_free(job);
		return NULL;
	}
	self->job = job;
	self->server = (tdpy_server *)Py_NewRef(&server->base);
	return &self->base;
}

static void dealloc_job(tdpy_job *self) {
	td_job_free(self->job);
	Py_DECREF(&self->server->base);
	tdpy_delete(self);
}

static PyObject *take_inputs(tdpy_job *self, PyObject *Py_UNUSED(none)) {
	if (atomic_flag_test_and_set(&self->inputs_taken)) {
		return tdpy_fail(TD_FAILED_PRECONDITION, "the job's inputs have been taken");
	}
	PyObject *arrays = PyDict_New();
	if (arrays != NULL && !tdpy_receive(td_job_inputs(self->job), self->server->access, TD_INVALID_ARGUMENT, arrays)) {
		Py_CLEAR(arrays);
	}
	return arrays;
}

static PyObject *wants(tdpy_job *self, PyObject *name) {
	Py_ssize_t size;
	const char *text = PyUnicode_Check(name) ? PyUnicode_AsUTF8AndSize(name, &size) : NULL;
	PyErr_Clear(); // what is not Unicode text is no output's name
	return PyBool_FromLong(text != NULL && strlen(text) == (size_t)size && td_job_wants(self->job, text));
}

static PyObject *params(tdpy_job *self, PyObject *Py_UNUSED(none)) { return tdpy_params(td_job_inputs(self->job)); }

static PyObject *id(tdpy_job *self, PyObject *Py_UNUSED(none)) { return tdpy_text(td_job_get_info(self->job).id); }

static PyObject *deadline_ns(tdpy_job *self, PyObject *Py_UNUSED(none)) {
	return PyLong_FromLongLong(td_job_get_info(self->job).deadline_ns);
}

static PyObject *serial(tdpy_job *self, PyObject *Py_UNUSED(none)) {
	return PyLong_FromUnsignedLongLong(td_job_get_info(self->job).serial);
}

static PyObject *caller(tdpy_job *self, PyObject *Py_UNUSED(none)) {
	return PyLong_FromUnsignedLongLong(td_job_get_info(self->job).caller);
}

static PyObject *usage(tdpy_job *self, PyObject *Py_UNUSED(none)) {
	td_stub_usage figures = td_stub_get_usage(self->server->stub);
	return Py_BuildValue("nnK", (Py_ssize_t)figures.budget_bytes, (Py_ssize_t)figures.used_bytes,
	                     (unsigned long long)figures.callers_ever);
}

static PyObject *why_cancelled(tdpy_job *self, PyObject *Py_UNUSED(none)) {
	td_status status = td_job_check(self->job);
	return status == TD_OK ? Py_NewRef(Py_None) : tdpy_last_error(status);
}

static PyObject *empty(tdpy_job *self, PyObject *const *args, Py_ssize_t count) {
	tdpy_form form;
	size_t size_bytes;
	if (!tdpy_check_count(count, 2) || !tdpy_read_form(args[0], args[1], &form, &size_bytes)) {
		return NULL;
	}
	if (size_bytes == 0) {
		return tdpy_zeros(&form);
	}
	td_view *view;
	td_status status = td_job_alloc(self->job, size_bytes, 0, &view);
	if (status == TD_AGAIN) {
		TDPY_WAIT(status, td_job_alloc(self->job, size_bytes, TD_FOREVER, &view));
	}
	return tdpy_array_over(status == TD_OK ? tdpy_view_new(view) : tdpy_raise(status), &form, true);
}

static td_status add_tensor(reply *prepared, const td_tensor *tensor) {
	td_message *message = atomic_load_explicit(&prepared->message, memory_order_relaxed);
	bool is_quick = tensor->view != NULL || tensor->size_bytes <= TDPY_LARGE_BYTES;
	td_status status = is_quick ? td_message_add(message, tensor, TD_MAY_CHANGE, 0) : TD_AGAIN;
	if (status == TD_AGAIN) {
		TDPY_WAIT(status, td_message_add(message, tensor, TD_MAY_CHANGE, TD_FOREVER));
	}
	prepared->size_bytes += tensor->size_bytes;
	if (tensor->view == NULL && tensor->size_bytes > prepared->largest_bytes) {
		prepared->largest_bytes = tensor->size_bytes;
	}
	return status;
}

static bool add_output(reply *prepared, PyObject *name, PyObject *value) {
	tdpy_job *job = prepared->job;
	const td_spec *spec = tdpy_find_spec(&job->server->declaration, TDPY_OUTPUTS, name);
	if (spec == NULL || value == Py_None || !td_job_wants(job->job, spec->name)) {
		return spec != NULL;
	}
	tdpy_outgoing outgoing;
	if (!tdpy_describe(name, value, spec->datatype, &outgoing)) {
		return false;
	}
	td_status status = add_tensor(prepared, &outgoing.tensor);
	if (status != TD_OK) {
		tdpy_raise(status);
	}
	Py_DECREF(outgoing.array);
	return status == TD_OK;
}

static bool add_outputs(reply *prepared, PyObject *outputs) {
	PyObject *items = PyDict_Items(outputs);
	bool done = items != NULL;
	for (Py_ssize_t i = 0; done && i < PyList_Size(items); i++) {
		PyObject *item = PyList_GetItem(items, i);
		done = add_output(prepared, PyTuple_GetItem(item, 0), PyTuple_GetItem(item, 1));
	}
	Py_XDECREF(items);
	return done;
}

static PyObject *prepare(tdpy_job *self, PyObject *outputs) {
	reply *prepared = tdpy_new(&tdpy_reply_class);
	if (prepared == NULL) {
		return NULL;
	}
	atomic_init(&prepared->message, td_reply_new(self->job));
	prepared->job = (tdpy_job *)Py_NewRef(&self->base);
	if (!add_outputs(prepared, outputs)) {
		Py_CLEAR(prepared);
	}
	return (PyObject *)prepared;
}

static PyObject *finish(tdpy_job *self, PyObject *Py_UNUSED(none)) {
	td_job_finish(self->job);
	Py_RETURN_NONE;
}

static PyObject *fail(tdpy_job *self, PyObject *args) {
	int code;
	const char *message;
	if (!PyArg_ParseTuple(args, "iy", &code, &message)) {
		return NULL;
	}
	td_job_fail(self->job, (td_status)code, message);
	Py_RETURN_NONE;
}

static PyObject *report(tdpy_job *self, PyObject *args) {
	int code;
	const char *message;
	if (!PyArg_ParseTuple(args, "iy", &code, &message)) {
		return NULL;
	}
	return PyBool_FromLong(td_job_report(self->job, (td_status)code, message));
}

static PyObject *await_reader(tdpy_job *self, PyObject *backlog) {
	size_t backlog_bytes = PyLong_AsSize_t(backlog);
	if (PyErr_Occurred() != NULL) {
		return NULL;
	}
	td_status status = td_job_await_reader(self->job, backlog_bytes, 0);
	if (status == TD_AGAIN) {
		TDPY_WAIT(status, td_job_await_reader(self->job, backlog_bytes, TD_FOREVER));
	}
	return status == TD_OK ? Py_NewRef(Py_None) : tdpy_raise(status);
}

static PyObject *requeue(tdpy_job *self, PyObject *Py_UNUSED(none)) {
	td_job_requeue(self->job);
	Py_RETURN_NONE;
}

static PyObject *set_aside(tdpy_job *self, PyObject *Py_UNUSED(none)) {
	td_job_set_aside(self->job);
	Py_RETURN_NONE;
}

static PyMethodDef job_methods[] = {
	{"take_inputs", (PyCFunction)take_inputs, METH_NOARGS, NULL},
	{"wants", (PyCFunction)wants, METH_O, NULL},
	{"params", (PyCFunction)params, METH_NOARGS, NULL},
	{"id", (PyCFunction)id, METH_NOARGS, NULL},
	{"deadline_ns", (PyCFunction)deadline_ns, METH_NOARGS, NULL},
	{"serial", (PyCFunction)serial, METH_NOARGS, NULL},
	{"caller", (PyCFunction)caller, METH_NOARGS, NULL},
	{"usage", (PyCFunction)usage, METH_NOARGS, NULL},
	{"why_cancelled", (PyCFunction)why_cancelled, METH_NOARGS, NULL},
	TDPY_FAST("empty", empty),
	{"prepare", (PyCFunction)prepare, METH_O, NULL},
	{"finish", (PyCFunction)finish, METH_NOARGS, NULL},
	{"fail", (PyCFunction)fail, METH_VARARGS, NULL},
	{"report", (PyCFunction)report, METH_VARARGS, NULL},
	{"await_reader", (PyCFunction)await_reader, METH_O, NULL},
	{"requeue", (PyCFunction)requeue, METH_NOARGS, NULL},
	{"set_aside", (PyCFunction)set_aside, METH_NOARGS, NULL},
	{NULL, NULL, 0, NULL},
};

static PyType_Slot job_slots[] = {{Py_tp_dealloc, dealloc_job}, {Py_tp_methods, job_methods}, {0, NULL}};
tdpy_class tdpy_job_class = TDPY_CLASS("Job", tdpy_job, job_slots);

static void dealloc_reply(reply *self) {
	td_message_free(self->message);
	Py_DECREF(&self->job->base);
	tdpy_delete(self);
}

// A message is for one thread at a time, so its user takes it out of the object.
static td_message *take_message(reply *self) {
	td_message *message = atomic_exchange(&self->message, NULL);
	return message != NULL ? message : tdpy_fail(TD_FAILED_PRECONDITION, "the reply has been sent");
}

static PyObject *set_params(reply *self, PyObject *given) {
	td_message *message = take_message(self);
	if (message == NULL) {
		return NULL;
	}
	bool done = tdpy_set_params(message, given);
	self->message = message;
	return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *send_reply(reply *self, PyObject *final) {
	td_finality finality = final == Py_True ? TD_FINAL : TD_MORE;
	td_message *message = take_message(self);
	if (message == NULL) {
		return NULL;
	}
	td_status status = self->size_bytes <= TDPY_LARGE_BYTES ? td_reply_send(message, finality, 0) : TD_AGAIN;
	if (status == TD_AGAIN) {
		TDPY_WAIT(status, td_reply_send(message, finality, TD_FOREVER));
	}
	if (status == TD_INTERRUPTED) {
		self->message = message;
		return NULL;
	}
	return PyBool_FromLong(status == TD_OK);
}

static PyObject *largest_copy(reply *self, PyObject *Py_UNUSED(none)) { return PyLong_FromSize_t(self->largest_bytes); }

static PyMethodDef reply_methods[] = {
	{"set_params", (PyCFunction)set_params, METH_O, NULL},
	{"send", (PyCFunction)send_reply, METH_O, NULL},
	{"largest_copy", (PyCFunction)largest_copy, METH_NOARGS, NULL},
	{NULL, NULL, 0, NULL},
};

static PyType_Slot reply_slots[] = {{Py_tp_dealloc, dealloc_reply}, {Py_tp_methods, reply_methods}, {0, NULL}};
tdpy_class tdpy_reply_class = TDPY_CLASS("Reply", reply, reply_slots);
