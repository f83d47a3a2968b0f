// Handle: a td_model, and the making of requests.

#include "binding.h"

typedef struct handle {
	PyObject base;
	td_model *model;
	PyObject *names; // of the outputs, as a dict from the addresses of declarations to tuples; it only grows
} handle;

PyObject *tdpy_open_handle(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords) {
	static char *names[] = {"name", "socket", "budget_bytes", "wait_ns", "error_responses", NULL};
	td_options options = td_default_options();
	PyObject *name;
	Py_ssize_t budget_bytes;
	long long wait_ns;
	int error_responses;
	if (!PyArg_ParseTupleAndKeywords(args, keywords, "OynLp", names, &name, &options.socket, &budget_bytes, &wait_ns,
	                                 &error_responses)) {
		return NULL;
	}
	options.budget_bytes = (size_t)budget_bytes;
	options.wait_limit_ns = wait_ns;
	options.error_responses = error_responses;
	options.interruptible = true;
	const char *text = tdpy_read_name(name);
	handle *self = text == NULL ? NULL : tdpy_new(&tdpy_handle_class);
	if (self == NULL) {
		return NULL;
	}
	td_status status = td_model_new(text, &options, &self->model);
	if (status != TD_OK) {
		tdpy_raise(status);
	}
	self->names = status == TD_OK ? PyDict_New() : NULL;
	if (self->names == NULL) {
		Py_CLEAR(self);
	}
	return (PyObject *)self;
}

static void dealloc(handle *self) {
	td_model_free(self->model);
	Py_XDECREF(self->names);
	tdpy_delete(self);
}

tdpy_names tdpy_output_names(PyObject *object) {
	handle *self = (handle *)object;
	const td_declaration *declared = td_model_declaration(self->model);
	PyObject *key = declared == NULL ? NULL : PyLong_FromVoidPtr((void *)declared);
	PyObject *strings = key == NULL ? NULL : PyDict_GetItem(self->names, key);
	if (key != NULL && strings == NULL) {
		strings = PyObject_CallMethod(self->names, "setdefault", "ON", key,
		                              tdpy_intern_names(declared->outputs, declared->output_count));
		Py_XDECREF(strings); // the dict keeps it
	}
	Py_XDECREF(key);
	if (strings == NULL) {
		PyErr_Clear(); // names only save time
		return (tdpy_names){0};
	}
	return (tdpy_names){declared->outputs, strings};
}

// The arguments of `call`, in their order. `submit` has two or three more.
typedef struct call_arguments {
	PyObject *inputs, *outputs, *params, *id, *timeout, *donate;
	PyObject *promises; // one for all inputs, a dict of them by name, or NULL for TD_UNCHANGED
	PyObject *window;   // or NULL
	bool single, in_order;
} call_arguments;

enum { CALL_ARGUMENTS = 6 };

static call_arguments read_arguments(PyObject *const *args) {
	return (call_arguments){
		.inputs = args[0], .outputs = args[1], .params = args[2], .id = args[3], .timeout = args[4], .donate = args[5]};
}

static bool read_promise(PyObject *promises, PyObject *name, td_promise *promise) {
	if (promises == NULL) {
		*promise = TD_UNCHANGED;
		return true;
	}
	PyObject *number = PyLong_Check(promises) ? Py_NewRef(promises) : PyObject_GetItem(promises, name);
	long value = number == NULL ? -1 : PyLong_AsLong(number);
	Py_XDECREF(number);
	*promise = (td_promise)value;
	return value != -1;
}

static bool describe_input(handle *self, PyObject *name, PyObject *value, tdpy_outgoing *outgoing) {
	const td_declaration *declaration = PyArray_Check(value) ? NULL : td_model_declaration(self->model);
	if (declaration == NULL) {
		return tdpy_describe(name, value, 0, outgoing);
	}
	const td_spec *spec = tdpy_find_spec(declaration, TDPY_INPUTS, name);
	return spec != NULL && tdpy_describe(name, value, spec->datatype, outgoing);
}

// Unless the tensor is small, and so copied at once, it adds the object that holds the data to a list.
static bool add_input(handle *self, td_message *request, PyObject *promises, PyObject *name, PyObject *value,
                      PyObject **held) {
	td_promise promise;
	tdpy_outgoing outgoing;
	if (!read_promise(promises, name, &promise) || !describe_input(self, name, value, &outgoing)) {
		return false;
	}
	const td_tensor *tensor = &outgoing.tensor;
	bool is_small = tensor->size_bytes <= TDPY_INLINE_BYTES;
	td_status status;
	if (tensor->size_bytes > TDPY_LARGE_BYTES && (tensor->view == NULL || promise == TD_MAY_CHANGE)) {
		TDPY_WAIT(status, td_message_add(request, tensor, promise, 0));
	} else {
		status = td_message_add(request, tensor, is_small ? TD_MAY_CHANGE : promise, 0);
	}
	if (status != TD_OK) {
		tdpy_raise(status);
	}
	bool done = status == TD_OK && (is_small || tdpy_hold(held, outgoing.array));
	Py_DECREF(outgoing.array);
	return done;
}

static bool add_inputs(handle *self, td_message *request, const call_arguments *arguments, PyObject **held) {
	if (!PyDict_CheckExact(arguments->inputs) && !PyObject_HasAttrString(arguments->inputs, "keys")) {
		tdpy_wrong_type("inputs must be a dict from names to values, such as {'x': array}", arguments->inputs);
		return false;
	}
	PyObject *inputs = tdpy_steady_dict(arguments->inputs);
	PyObject *name, *value;
	bool done = inputs != NULL;
	for (Py_ssize_t at = 0; done && PyDict_Next(inputs, &at, &name, &value);) {
		Py_INCREF(name); // converting the value runs Python code, which could change the dict
		Py_INCREF(value);
		done = add_input(self, request, arguments->promises, name, value, held);
		Py_DECREF(name);
		Py_DECREF(value);
	}
	Py_XDECREF(inputs);
	return done;
}

// The requested outputs, as the library takes them.
typedef struct output_names {
	PyObject *tuple;
	const char **texts;
} output_names;

static bool read_outputs(PyObject *outputs, output_names *names, td_call_options *options) {
	if (outputs == Py_None) {
		return true;
	}
	if (PyUnicode_Check(outputs)) {
		tdpy_fail(TD_INVALID_ARGUMENT, "outputs must be a list of names, such as [%R]", outputs);
		return false;
	}
	names->tuple = PySequence_Tuple(outputs);
	if (names->tuple == NULL) {
		if (PyErr_ExceptionMatches(PyExc_TypeError)) {
			tdpy_restate(TD_INVALID_ARGUMENT, "outputs must be a list of names, not %.100R: %S", outputs);
		}
		return false;
	}
	size_t count = (size_t)PyTuple_Size(names->tuple);
	names->texts = PyMem_Malloc(count * sizeof *names->texts);
	if (names->texts == NULL) {
		PyErr_NoMemory();
		return false;
	}
	options->outputs = names->texts;
	options->output_count = count;
	for (size_t i = 0; i < count; i++) {
		names->texts[i] = tdpy_read_name(PyTuple_GetItem(names->tuple, (Py_ssize_t)i));
		if (names->texts[i] == NULL) {
			return false;
		}
	}
	return true;
}

// A timeout that has already run out becomes -1, since 0 means none.
static bool read_timeout(PyObject *timeout, int64_t *timeout_ns) {
	const double longest_seconds = 1e9;
	*timeout_ns = 0;
	if (timeout == Py_None) {
		return true;
	}
	double seconds = PyFloat_AsDouble(timeout);
	if (isnan(seconds) || (seconds == -1 && PyErr_Occurred() != NULL)) {
		PyErr_Clear();
		tdpy_fail(TD_INVALID_ARGUMENT, "timeout must be a number of seconds, or None, not %.100R", timeout);
		return false;
	}
	*timeout_ns = seconds < 1e-9 ? -1 : (int64_t)((seconds < longest_seconds ? seconds : longest_seconds) * 1e9);
	return true;
}

static bool read_options(const call_arguments *arguments, output_names *names, td_call_options *options) {
	int donate = PyObject_IsTrue(arguments->donate);
	*options = (td_call_options){.donate = donate > 0, .single = arguments->single, .in_order = arguments->in_order};
	return donate >= 0 && read_outputs(arguments->outputs, names, options) &&
	       read_timeout(arguments->timeout, &options->timeout_ns) &&
	       (arguments->id == Py_None || tdpy_read_text(arguments->id, "id", &options->id));
}

static bool set_window(td_message *request, PyObject *window) {
	Py_ssize_t responses = PyNumber_AsSsize_t(window, NULL);
	if (responses == -1 && PyErr_Occurred() != NULL) {
		tdpy_restate(TD_INVALID_ARGUMENT, "window must be a number of responses, not %.100R: %S", window);
		return false;
	}
	td_status status = td_request_set_window(request, responses);
	if (status != TD_OK) {
		tdpy_raise(status);
	}
	return status == TD_OK;
}

// Returns NULL with an exception set, or a call and the list of add_input, which may be NULL. That list
// must outlast a call that has promised TD_UNCHANGED.
static td_call *start_call(handle *self, const call_arguments *arguments, PyObject **held) {
	td_message *request = td_request_new(self->model);
	output_names names = {0};
	td_call_options options;
	td_call *started = NULL;
	*held = NULL;
	if (read_options(arguments, &names, &options) &&
	    (arguments->params == Py_None || tdpy_set_params(request, arguments->params)) &&
	    (arguments->window == NULL || set_window(request, arguments->window)) &&
	    add_inputs(self, request, arguments, held)) {
		td_status status = td_request_submit(request, &options, &started);
		if (options.donate && *held != NULL) {
			tdpy_seal_donated(*held);
		}
		if (status != TD_OK) {
			tdpy_raise(status);
		}
	} else {
		td_message_free(request);
	}
	if (started == NULL) {
		Py_CLEAR(*held);
	}
	PyMem_Free(names.texts);
	Py_XDECREF(names.tuple);
	return started;
}

static PyObject *call(handle *self, PyObject *const *args, Py_ssize_t count) {
	if (!tdpy_check_count(count, CALL_ARGUMENTS)) {
		return NULL;
	}
	call_arguments arguments = read_arguments(args);
	arguments.single = true;
	if (!td_model_linked(self->model)) {
		Py_RETURN_FALSE;
	}
	PyObject *held;
	td_call *started = start_call(self, &arguments, &held);
	if (started == NULL) {
		return NULL;
	}
	PyObject *response = tdpy_next_response(&self->base, started);
	td_call_free(started);
	Py_XDECREF(held);
	return response;
}

static bool has_unchanged(PyObject *promises) {
	return PyLong_Check(promises) && PyLong_AsLong(promises) == TD_UNCHANGED;
}

static PyObject *submit(handle *self, PyObject *const *args, Py_ssize_t count) {
	bool has_window = count == CALL_ARGUMENTS + 3;
	if (!has_window && !tdpy_check_count(count, CALL_ARGUMENTS + 2)) {
		return NULL;
	}
	call_arguments arguments = read_arguments(args);
	arguments.promises = args[CALL_ARGUMENTS];
	arguments.single = args[CALL_ARGUMENTS + 1] == Py_True;
	if (has_window && args[CALL_ARGUMENTS + 2] != Py_None) {
		arguments.window = args[CALL_ARGUMENTS + 2];
	}
	// Only a caller that stays with its call promises TD_UNCHANGED. Any other goes on, and may start more calls.
	arguments.in_order = !has_unchanged(arguments.promises);
	PyObject *held;
	td_call *started = start_call(self, &arguments, &held);
	if (started == NULL) {
		return NULL;
	}
	if (arguments.in_order) {
		Py_CLEAR(held);
	}
	return tdpy_pending_new(&self->base, started, held);
}

static PyObject *await_link(handle *self, PyObject *timeout) {
	int64_t limit_ns;
	if (!read_timeout(timeout, &limit_ns)) {
		return NULL;
	}
	td_call *linking;
	td_status status = td_model_await_link(self->model, limit_ns, &linking);
	return status == TD_OK ? tdpy_pending_new(&self->base, linking, NULL) : tdpy_raise(status);
}

static PyObject *reserve(handle *self, size_t size_bytes) {
	td_call *reserving;
	td_status status = td_model_reserve(self->model, size_bytes, &reserving);
	return status == TD_OK ? tdpy_pending_new(&self->base, reserving, NULL) : tdpy_raise(status);
}

static PyObject *empty(handle *self, PyObject *const *args, Py_ssize_t count) {
	tdpy_form form;
	size_t size_bytes;
	if (!tdpy_check_count(count, 2) || !tdpy_read_form(args[0], args[1], &form, &size_bytes)) {
		return NULL;
	}
	if (size_bytes == 0) {
		td_model_rouse(self->model);
		return tdpy_zeros(&form);
	}
	td_view *view;
	td_status status = td_model_alloc(self->model, size_bytes, 0, &view);
	if (status == TD_AGAIN) {
		Py_DECREF((PyObject *)form.dtype);
		return reserve(self, size_bytes);
	}
	return tdpy_array_over(status == TD_OK ? tdpy_view_new(view) : tdpy_raise(status), &form, true);
}

static PyObject *shape_of(const td_spec *spec) {
	if (spec->rank == TD_ANY_RANK) {
		Py_RETURN_NONE;
	}
	PyObject *shape = PyTuple_New(spec->rank);
	for (int i = 0; shape != NULL && i < spec->rank; i++) {
		PyObject *dimension = PyLong_FromLongLong(spec->shape[i]);
		if (dimension == NULL || PyTuple_SetItem(shape, i, dimension) != 0) {
			Py_CLEAR(shape);
		}
	}
	return shape;
}

static PyObject *specs_of(const td_spec *specs, size_t count) {
	PyObject *list = PyList_New((Py_ssize_t)count);
	for (size_t i = 0; list != NULL && i < count; i++) {
		PyObject *spec = Py_BuildValue("NiNO", tdpy_text(td_text_of(specs[i].name)), (int)specs[i].datatype,
		                               shape_of(&specs[i]), specs[i].optional ? Py_True : Py_False);
		if (spec == NULL || PyList_SetItem(list, (Py_ssize_t)i, spec) != 0) {
			Py_CLEAR(list);
		}
	}
	return list;
}

static PyObject *inputs(handle *self, PyObject *Py_UNUSED(none)) {
	const td_declaration *declared = td_model_declaration(self->model);
	return declared == NULL ? PyList_New(0) : specs_of(declared->inputs, declared->input_count);
}

static PyObject *outputs(handle *self, PyObject *Py_UNUSED(none)) {
	const td_declaration *declared = td_model_declaration(self->model);
	return declared == NULL ? PyList_New(0) : specs_of(declared->outputs, declared->output_count);
}

static PyObject *decoupled(handle *self, PyObject *Py_UNUSED(none)) {
	const td_declaration *declared = td_model_declaration(self->model);
	return PyBool_FromLong(declared != NULL && declared->decoupled);
}

static PyObject *linked(handle *self, PyObject *Py_UNUSED(none)) {
	return PyBool_FromLong(td_model_linked(self->model));
}

static PyObject *copies_kept_inputs(handle *self, PyObject *Py_UNUSED(none)) {
	return PyBool_FromLong(td_model_copies_kept_inputs(self->model));
}

static PyObject *close_handle(handle *self, PyObject *Py_UNUSED(none)) {
	td_model_close(self->model);
	Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
	TDPY_FAST("call", call),
	TDPY_FAST("submit", submit),
	TDPY_FAST("empty", empty),
	{"await_link", (PyCFunction)await_link, METH_O, NULL},
	{"inputs", (PyCFunction)inputs, METH_NOARGS, NULL},
	{"outputs", (PyCFunction)outputs, METH_NOARGS, NULL},
	{"decoupled", (PyCFunction)decoupled, METH_NOARGS, NULL},
	{"linked", (PyCFunction)linked, METH_NOARGS, NULL},
	{"copies_kept_inputs", (PyCFunction)copies_kept_inputs, METH_NOARGS, NULL},
	{"close", (PyCFunction)close_handle, METH_NOARGS, NULL},
	{NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, dealloc}, {Py_tp_methods, methods}, {0, NULL}};
tdpy_class tdpy_handle_class = TDPY_CLASS("Handle", handle, slots);
