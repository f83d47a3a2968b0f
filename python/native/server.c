// Server: a td_stub.

#include "binding.h"

// The first bounds the array that a batch is taken into, which up to the second is on the stack.
enum { MOST_BATCH_CALLS = 1 << 16, USUAL_BATCH_CALLS = 64 };

// Takes the reference to an object, which may be NULL after a failure, and keeps it for as long as the server.
static PyObject *keep(tdpy_server *self, PyObject *object) {
	bool kept = object != NULL && PyList_Append(self->memory, object) == 0;
	Py_XDECREF(object);
	return kept ? object : NULL;
}

static void *allocate(tdpy_server *self, Py_ssize_t count, size_t element_bytes) {
	PyObject *memory = keep(self, PyByteArray_FromStringAndSize(NULL, (count + 1) * (Py_ssize_t)element_bytes));
	return memory == NULL ? NULL : PyByteArray_AsString(memory);
}

static const char *read_name(tdpy_server *self, PyObject *name) {
	return keep(self, Py_NewRef(name)) == NULL ? NULL : tdpy_read_name(name);
}

static bool read_numbers(tdpy_server *self, PyObject *tuple, const int64_t **result, size_t *count) {
	Py_ssize_t size = PyTuple_Size(tuple);
	int64_t *numbers = size < 0 ? NULL : allocate(self, size, sizeof *numbers);
	for (Py_ssize_t i = 0; numbers != NULL && i < size; i++) {
		numbers[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
		if (numbers[i] == -1 && PyErr_Occurred() != NULL) {
			tdpy_restate(TD_INVALID_ARGUMENT, "%.200R must be 64-bit integers: %S", tuple);
			return false;
		}
	}
	*result = numbers;
	*count = (size_t)size;
	return numbers != NULL;
}

static bool read_names(tdpy_server *self, PyObject *tuple, const char *const **result, size_t *count) {
	Py_ssize_t size = PyTuple_Size(tuple);
	const char **names = size < 0 ? NULL : allocate(self, size, sizeof *names);
	for (Py_ssize_t i = 0; names != NULL && i < size; i++) {
		names[i] = read_name(self, PyTuple_GetItem(tuple, i));
		if (names[i] == NULL) {
			return false;
		}
	}
	*result = names;
	*count = (size_t)size;
	return names != NULL;
}

static bool read_spec(tdpy_server *self, PyObject *fields, td_spec *spec) {
	PyObject *name, *shape;
	int datatype, optional;
	if (!PyArg_ParseTuple(fields, "OiOp", &name, &datatype, &shape, &optional)) {
		return false;
	}
	*spec = (td_spec){.name = read_name(self, name), .datatype = (td_datatype)datatype, .optional = optional};
	size_t rank = 0;
	if (spec->name == NULL || (shape != Py_None && !read_numbers(self, shape, &spec->shape, &rank))) {
		return false;
	}
	spec->rank = shape == Py_None ? TD_ANY_RANK : (int)rank;
	return true;
}

static bool read_specs(tdpy_server *self, PyObject *tuple, const td_spec **result, size_t *count) {
	Py_ssize_t size = PyTuple_Size(tuple);
	td_spec *specs = size < 0 ? NULL : allocate(self, size, sizeof *specs);
	for (Py_ssize_t i = 0; specs != NULL && i < size; i++) {
		if (!read_spec(self, PyTuple_GetItem(tuple, i), &specs[i])) {
			return false;
		}
	}
	*result = specs;
	*count = (size_t)size;
	return specs != NULL;
}

static bool read_declaration(tdpy_server *self, PyObject *fields) {
	td_declaration *declaration = &self->declaration;
	PyObject *name, *inputs, *outputs;
	int decoupled;
	if (!PyArg_ParseTuple(fields, "OOOp", &name, &inputs, &outputs, &decoupled)) {
		return false;
	}
	declaration->decoupled = decoupled;
	declaration->name = read_name(self, name);
	return declaration->name != NULL && read_specs(self, inputs, &declaration->inputs, &declaration->input_count) &&
	       read_specs(self, outputs, &declaration->outputs, &declaration->output_count);
}

static bool read_limits(PyObject *fields, td_level_policy *limits) {
	unsigned long long level, max_calls;
	long long max_wait_ns;
	int caller_timeouts, delay;
	if (!PyArg_ParseTuple(fields, "KKLpp", &level, &max_calls, &max_wait_ns, &caller_timeouts, &delay)) {
		return false;
	}
	*limits = (td_level_policy){level, (size_t)max_calls, max_wait_ns, caller_timeouts, delay};
	return true;
}

static bool read_levels(tdpy_server *self, PyObject *tuple, td_queue_policy *policy) {
	Py_ssize_t size = PyTuple_Size(tuple);
	td_level_policy *levels = size < 0 ? NULL : allocate(self, size, sizeof *levels);
	for (Py_ssize_t i = 0; levels != NULL && i < size; i++) {
		if (!read_limits(PyTuple_GetItem(tuple, i), &levels[i])) {
			return false;
		}
	}
	policy->level_policies = levels;
	policy->level_policy_count = (size_t)size;
	return levels != NULL;
}

static bool read_sequences(PyObject *fields, td_sequence_policy *policy) {
	Py_ssize_t seats;
	long long max_idle_ns;
	double least_utilization;
	int direct, iterative;
	if (!PyArg_ParseTuple(fields, "nLpdp", &seats, &max_idle_ns, &direct, &least_utilization, &iterative)) {
		return false;
	}
	*policy = (td_sequence_policy){(size_t)seats, max_idle_ns, direct, least_utilization, iterative};
	return true;
}

// The fields are those of QueuePolicy, in tensorduct/_serving/policies.py.
static bool read_policy(tdpy_server *self, PyObject *fields, td_queue_policy *policy) {
	long long max_batch_rows, batch_delay_ns;
	unsigned long long priority_levels, default_priority;
	int batches, preserve_ordering;
	PyObject *preferred_rows, *ragged_inputs, *default_limits, *levels, *sequences;
	td_level_policy limits;
	if (!PyArg_ParseTuple(fields, "LpLOOOKKOpO", &max_batch_rows, &batches, &batch_delay_ns, &preferred_rows,
	                      &ragged_inputs, &default_limits, &priority_levels, &default_priority, &levels,
	                      &preserve_ordering, &sequences) ||
	    !read_limits(default_limits, &limits)) {
		return false;
	}
	*policy = (td_queue_policy){
		.max_batch_rows = max_batch_rows,
		.batches = batches,
		.batch_delay_ns = batch_delay_ns,
		.max_calls = limits.max_calls,
		.max_wait_ns = limits.max_wait_ns,
		.caller_timeouts = limits.caller_timeouts,
		.delay = limits.delay,
		.priority_levels = priority_levels,
		.default_priority = default_priority,
		.preserve_ordering = preserve_ordering,
	};
	return read_numbers(self, preferred_rows, &policy->preferred_rows, &policy->preferred_count) &&
	       read_names(self, ragged_inputs, &policy->ragged_inputs, &policy->ragged_count) &&
	       read_levels(self, levels, policy) && read_sequences(sequences, &policy->sequences);
}

static bool start(tdpy_server *self, PyObject *args, PyObject *keywords) {
	static char *names[] = {"declaration", "socket",          "budget_bytes",     "drain_ns",           "log",
	                        "queue",       "lenient_outputs", "read_only_inputs", "streams_take_turns", NULL};
	td_options options = td_default_options();
	PyObject *declaration, *log, *queue = Py_None;
	Py_ssize_t budget_bytes;
	long long drain_ns;
	int lenient_outputs = false, read_only_inputs = false, streams_take_turns = false;
	if (!PyArg_ParseTupleAndKeywords(args, keywords, "OynLO|Oppp", names, &declaration, &options.socket, &budget_bytes,
	                                 &drain_ns, &log, &queue, &lenient_outputs, &read_only_inputs,
	                                 &streams_take_turns) ||
	    !read_declaration(self, declaration) || (queue != Py_None && !read_policy(self, queue, &options.queue))) {
		return false;
	}
	self->input_names.specs = self->declaration.inputs;
	self->input_names.strings = keep(self, tdpy_intern_names(self->declaration.inputs, self->declaration.input_count));
	if (self->input_names.strings == NULL) {
		return false;
	}
	options.budget_bytes = (size_t)budget_bytes;
	options.drain_ns = drain_ns;
	options.lenient_outputs = lenient_outputs;
	options.streams_take_turns = streams_take_turns;
	options.interruptible = true;
	self->log = Py_NewRef(log);
	self->access = read_only_inputs ? TD_READ : TD_WRITE;
	self->resumes = options.queue.sequences.iterative || (streams_take_turns && self->declaration.decoupled);
	int64_t most_calls = options.queue.batches ? options.queue.max_batch_rows : 1;
	self->batch_capacity = most_calls < MOST_BATCH_CALLS ? (size_t)most_calls : MOST_BATCH_CALLS;
	td_status status = td_stub_open(&self->declaration, &options, &self->stub);
	if (status != TD_OK) {
		tdpy_raise(status);
	}
	return status == TD_OK;
}

PyObject *tdpy_open_server(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords) {
	tdpy_server *self = tdpy_new(&tdpy_server_class);
	if (self == NULL) {
		return NULL;
	}
	self->memory = PyList_New(0);
	if (self->memory == NULL || !start(self, args, keywords)) {
		Py_CLEAR(self);
	}
	return (PyObject *)self;
}

static void dealloc(tdpy_server *self) {
	td_stub_free(self->stub);
	Py_XDECREF(self->memory);
	Py_XDECREF(self->log);
	tdpy_delete(self);
}

static bool log_notices(tdpy_server *self) {
	char line[2048];
	while (td_stub_notice(self->stub, line, sizeof line)) {
		PyObject *none = PyObject_CallFunction(self->log, "N", tdpy_text(td_text_of(line)));
		if (none == NULL) {
			return false;
		}
		Py_DECREF(none);
	}
	return true;
}

// Returns the number of jobs, which is 0 once the stub has stopped, or -1 with an exception set.
static Py_ssize_t await_jobs(tdpy_server *self, td_job **jobs, size_t capacity) {
	size_t count = 0;
	td_status status;
	do {
		PyThreadState *thread = PyEval_SaveThread();
		status = td_stub_next_batch(self->stub, TD_FOREVER, jobs, capacity, &count);
		PyEval_RestoreThread(thread);
	} while (status == TD_INTERRUPTED && log_notices(self) && PyErr_CheckSignals() == 0);
	if (status != TD_OK && status != TD_END) {
		tdpy_raise(status);
		return -1;
	}
	return (Py_ssize_t)count;
}

// A job that has come back has an object already, which Python finds by the serial.
static PyObject *object_of(tdpy_server *self, td_job *job) {
	td_job_info info = self->resumes ? td_job_get_info(job) : (td_job_info){0};
	return info.resumed ? PyLong_FromUnsignedLongLong(info.serial) : tdpy_job_new(self, job);
}

static PyObject *next(tdpy_server *self, PyObject *Py_UNUSED(none)) {
	td_job *job;
	Py_ssize_t count = await_jobs(self, &job, 1);
	if (count <= 0) {
		return count == 0 ? Py_NewRef(Py_None) : NULL;
	}
	return object_of(self, job);
}

// Takes over the jobs, even if it fails.
static PyObject *list_of(tdpy_server *self, td_job **jobs, Py_ssize_t count) {
	PyObject *list = PyList_New(count);
	for (Py_ssize_t i = 0; i < count; i++) {
		PyObject *job = object_of(self, jobs[i]);
		if (list == NULL) {
			Py_XDECREF(job);
		} else if (job == NULL || PyList_SetItem(list, i, job) != 0) {
			Py_CLEAR(list);
		}
	}
	return list;
}

static PyObject *next_batch(tdpy_server *self, PyObject *Py_UNUSED(none)) {
	td_job *few[USUAL_BATCH_CALLS];
	td_job **jobs = self->batch_capacity <= USUAL_BATCH_CALLS ? few : PyMem_Malloc(self->batch_capacity * sizeof *jobs);
	if (jobs == NULL) {
		return PyErr_NoMemory();
	}
	Py_ssize_t count = await_jobs(self, jobs, self->batch_capacity);
	PyObject *list = count < 0 ? NULL : list_of(self, jobs, count);
	if (jobs != few) {
		PyMem_Free(jobs);
	}
	return list;
}

static PyObject *stop(tdpy_server *self, PyObject *Py_UNUSED(none)) {
	td_stub_stop(self->stub);
	Py_RETURN_NONE;
}

static PyObject *close_server(tdpy_server *self, PyObject *Py_UNUSED(none)) {
	td_stub_close(self->stub);
	Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
	{"next", (PyCFunction)next, METH_NOARGS, NULL},
	{"next_batch", (PyCFunction)next_batch, METH_NOARGS, NULL},
	{"stop", (PyCFunction)stop, METH_NOARGS, NULL},
	{"close", (PyCFunction)close_server, METH_NOARGS, NULL},
	{NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, dealloc}, {Py_tp_methods, methods}, {0, NULL}};
tdpy_class tdpy_server_class = TDPY_CLASS("Server", tdpy_server, slots);
