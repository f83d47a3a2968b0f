// Job, which is a td_job, and Reply, which is a response of that job's that is ready to be sent.

#include "binding.h"

typedef struct reply_sizes {
	size_t total_bytes;
	size_t largest_copy_bytes; // of the tensors that were in ordinary memory
} reply_sizes;

typedef struct reply {
	PyObject base;
	_Atomic(td_message *) message; // NULL once it is sent
	tdpy_job *job;
	reply_sizes sizes;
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

static bool has_views(const td_message *inputs) {
	for (size_t i = 0; i < td_message_count(inputs); i++) {
		if (td_message_tensor(inputs, i)->view != NULL) {
			return true;
		}
	}
	return false;
}

static bool receive_inputs(tdpy_job *self, PyObject *arrays) {
	if (atomic_flag_test_and_set(&self->inputs_taken)) {
		tdpy_fail(TD_FAILED_PRECONDITION, "the job's inputs have been taken");
		return false;
	}
	const tdpy_server *server = self->server;
	atomic_store_explicit(&self->shares_inputs, has_views(td_job_inputs(self->job)), memory_order_relaxed);
	return tdpy_receive(td_job_inputs(self->job), server->input_names, server->access, TD_INVALID_ARGUMENT, arrays);
}

static PyObject *take_inputs(tdpy_job *self, PyObject *Py_UNUSED(none)) {
	PyObject *arrays = PyDict_New();
	if (arrays != NULL && !receive_inputs(self, arrays)) {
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

static PyObject *sequence(tdpy_job *self, PyObject *Py_UNUSED(none)) {
	td_sequence_info info;
	if (!td_job_get_sequence(self->job, &info)) {
		return tdpy_fail(TD_FAILED_PRECONDITION, "model '%s' has no sequences", self->server->declaration.name);
	}
	PyObject *name = info.text.size_bytes > 0 ? tdpy_text(info.text) : PyLong_FromUnsignedLongLong(info.number);
	return Py_BuildValue("NOOnK", name, info.start ? Py_True : Py_False, info.end ? Py_True : Py_False,
	                     (Py_ssize_t)info.seat, (unsigned long long)info.generation);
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

static td_status add_tensor(td_message *message, const td_tensor *tensor, reply_sizes *sizes) {
	bool is_quick = tensor->view != NULL || tensor->size_bytes <= TDPY_LARGE_BYTES;
	td_status status = is_quick ? td_message_add(message, tensor, TD_MAY_CHANGE, 0) : TD_AGAIN;
	if (status == TD_AGAIN) {
		TDPY_WAIT(status, td_message_add(message, tensor, TD_MAY_CHANGE, TD_FOREVER));
	}
	sizes->total_bytes += tensor->size_bytes;
	if (tensor->view == NULL && tensor->size_bytes > sizes->largest_copy_bytes) {
		sizes->largest_copy_bytes = tensor->size_bytes;
	}
	return status;
}

static bool add_output(tdpy_job *self, td_message *message, PyObject *name, PyObject *value, reply_sizes *sizes) {
	const td_spec *spec = tdpy_find_spec(&self->server->declaration, TDPY_OUTPUTS, name);
	if (spec == NULL || value == Py_None || !td_job_wants(self->job, spec->name)) {
		return spec != NULL;
	}
	tdpy_outgoing outgoing;
	if (!tdpy_describe(name, value, spec->datatype, &outgoing)) {
		return false;
	}
	td_status status = add_tensor(message, &outgoing.tensor, sizes);
	if (status != TD_OK) {
		tdpy_raise(status);
	}
	Py_DECREF(outgoing.array);
	return status == TD_OK;
}

// Returns a reply with the requested outputs, or NULL with an exception set.
static td_message *fill_reply(tdpy_job *self, PyObject *outputs, reply_sizes *sizes) {
	PyObject *steady = tdpy_steady_dict(outputs);
	if (steady == NULL) {
		return NULL;
	}
	td_message *message = td_reply_new(self->job);
	PyObject *name, *value;
	for (Py_ssize_t at = 0; message != NULL && PyDict_Next(steady, &at, &name, &value);) {
		Py_INCREF(name); // converting the value runs Python code, which could change the dict
		Py_INCREF(value);
		if (!add_output(self, message, name, value, sizes)) {
			tdpy_blame_model();
			td_message_free(message);
			message = NULL;
		}
		Py_DECREF(name);
		Py_DECREF(value);
	}
	Py_DECREF(steady);
	return message;
}

// The message is still the caller's only after TD_INTERRUPTED.
static td_status send_message(td_message *message, td_finality finality, reply_sizes sizes) {
	td_status status = sizes.total_bytes <= TDPY_LARGE_BYTES ? td_reply_send(message, finality, 0) : TD_AGAIN;
	if (status == TD_AGAIN) {
		TDPY_WAIT(status, td_reply_send(message, finality, TD_FOREVER));
	}
	return status;
}

static PyObject *prepare(tdpy_job *self, PyObject *outputs) {
	reply *prepared = tdpy_new(&tdpy_reply_class);
	if (prepared == NULL) {
		return NULL;
	}
	prepared->job = (tdpy_job *)Py_NewRef(&self->base);
	td_message *message = fill_reply(self, outputs, &prepared->sizes);
	atomic_init(&prepared->message, message);
	if (message == NULL) {
		Py_CLEAR(prepared);
	}
	return (PyObject *)prepared;
}

// Returns a function's result as a dict. It takes the reference to the result, which may be NULL after a failure.
static PyObject *outputs_of(PyObject *result, PyObject *as_outputs) {
	if (result == NULL || PyDict_CheckExact(result)) {
		return result;
	}
	PyObject *outputs = PyObject_CallFunctionObjArgs(as_outputs, result, NULL);
	Py_DECREF(result);
	return outputs;
}

static bool add_params(td_message *message, PyObject *given) {
	return PyDict_Size(given) == 0 || tdpy_set_params(message, given);
}

// Arrays in shared memory must be dropped before the reply is sent, since one that still lives is the
// model's, and is copied. If there are none, the caller need not wait for any dropping.
static bool shares_memory(tdpy_job *self, reply_sizes sizes) {
	return self->shares_inputs || sizes.total_bytes > TDPY_INLINE_BYTES;
}

static PyObject *answer(tdpy_job *self, PyObject *const *args, Py_ssize_t count) {
	if (!tdpy_check_count(count, 4)) {
		return NULL;
	}
	PyObject *function = args[0], *arguments = args[1], *as_outputs = args[2], *response_params = args[3];
	if (!PyDict_CheckExact(arguments) || !PyDict_CheckExact(response_params)) {
		return PyErr_Format(PyExc_TypeError, "expected two dicts");
	}
	PyObject *none = receive_inputs(self, arguments) ? PyTuple_New(0) : NULL;
	PyObject *outputs = none == NULL ? NULL : outputs_of(PyObject_Call(function, none, arguments), as_outputs);
	Py_XDECREF(none);
	reply_sizes sizes = {0};
	td_message *message = outputs == NULL ? NULL : fill_reply(self, outputs, &sizes);
	if (message != NULL && !add_params(message, response_params)) {
		td_message_free(message);
		message = NULL;
	}
	if (message == NULL || shares_memory(self, sizes)) {
		PyDict_Clear(arguments);
		Py_CLEAR(outputs);
	}
	if (message == NULL) {
		return NULL;
	}
	td_status status = send_message(message, TD_FINAL, sizes);
	Py_XDECREF(outputs);
	if (status == TD_INTERRUPTED) {
		td_message_free(message);
		return NULL;
	}
	Py_RETURN_NONE;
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

static PyObject *reschedule(tdpy_job *self, PyObject *Py_UNUSED(none)) {
	td_job_reschedule(self->job);
	Py_RETURN_NONE;
}

static PyObject *set_aside(tdpy_job *self, PyObject *Py_UNUSED(none)) {
	td_job_set_aside(self->job);
	Py_RETURN_NONE;
}

static PyMethodDef job_methods[] = {
	{"take_inputs", (PyCFunction)take_inputs, METH_NOARGS, NULL},
	TDPY_FAST("answer", answer),
	{"wants", (PyCFunction)wants, METH_O, NULL},
	{"params", (PyCFunction)params, METH_NOARGS, NULL},
	{"id", (PyCFunction)id, METH_NOARGS, NULL},
	{"deadline_ns", (PyCFunction)deadline_ns, METH_NOARGS, NULL},
	{"serial", (PyCFunction)serial, METH_NOARGS, NULL},
	{"caller", (PyCFunction)caller, METH_NOARGS, NULL},
	{"sequence", (PyCFunction)sequence, METH_NOARGS, NULL},
	{"usage", (PyCFunction)usage, METH_NOARGS, NULL},
	{"why_cancelled", (PyCFunction)why_cancelled, METH_NOARGS, NULL},
	TDPY_FAST("empty", empty),
	{"prepare", (PyCFunction)prepare, METH_O, NULL},
	{"finish", (PyCFunction)finish, METH_NOARGS, NULL},
	{"fail", (PyCFunction)fail, METH_VARARGS, NULL},
	{"report", (PyCFunction)report, METH_VARARGS, NULL},
	{"await_reader", (PyCFunction)await_reader, METH_O, NULL},
	{"requeue", (PyCFunction)requeue, METH_NOARGS, NULL},
	{"reschedule", (PyCFunction)reschedule, METH_NOARGS, NULL},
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
	td_status status = send_message(message, finality, self->sizes);
	if (status == TD_INTERRUPTED) {
		self->message = message;
		return NULL;
	}
	return PyBool_FromLong(status == TD_OK);
}

static PyObject *send_if_small(reply *self, PyObject *Py_UNUSED(none)) {
	if (shares_memory(self->job, self->sizes)) {
		Py_RETURN_FALSE;
	}
	PyObject *sent = send_reply(self, Py_True);
	Py_XDECREF(sent);
	return sent == NULL ? NULL : Py_NewRef(Py_True);
}

static PyObject *largest_copy(reply *self, PyObject *Py_UNUSED(none)) {
	return PyLong_FromSize_t(self->sizes.largest_copy_bytes);
}

static PyMethodDef reply_methods[] = {
	{"set_params", (PyCFunction)set_params, METH_O, NULL},
	{"send", (PyCFunction)send_reply, METH_O, NULL},
	{"send_if_small", (PyCFunction)send_if_small, METH_NOARGS, NULL},
	{"largest_copy", (PyCFunction)largest_copy, METH_NOARGS, NULL},
	{NULL, NULL, 0, NULL},
};

static PyType_Slot reply_slots[] = {{Py_tp_dealloc, dealloc_reply}, {Py_tp_methods, reply_methods}, {0, NULL}};
tdpy_class tdpy_reply_class = TDPY_CLASS("Reply", reply, reply_slots);
