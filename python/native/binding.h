// The extension module tensorduct._core, which is the C library as Python objects. tensorduct/_core.pyi
// documents each of them. The binding uses only the library's public header, and CPython 3.10's stable ABI.
//
// A function that returns an object returns a new reference, or NULL with an exception set. One that
// returns a bool returns false with an exception set. Python's reference counts keep each of the library's
// objects from being freed while it is in use, and any other state that threads share is atomic, so the
// module needs no GIL.

#ifndef TDPY_BINDING_H
#define TDPY_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL tdpy_numpy_api
#ifndef TDPY_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <stdatomic.h>

#include "tensorduct.h"

enum {
	TDPY_INLINE_BYTES = 512,     // up to which a tensor rides in its record, so that shared memory would save nothing
	TDPY_LARGE_BYTES = 64 << 10, // above which a tensor is copied without the GIL
};

// module.c

// The parts that are written in Python. The package passes them to `configure` when it is imported.
typedef struct tdpy_package_parts {
	PyObject *error, *response, *convert, *kind_for, *bfloat16, *start_sweeper;
} tdpy_package_parts;

extern tdpy_package_parts tdpy_package;

typedef struct tdpy_class {
	PyType_Spec spec;
	PyTypeObject *type;
} tdpy_class;

// Only this module makes instances of its classes.
#define TDPY_CLASS(name, layout, slots)                                                                                \
	{{"tensorduct._core." name, sizeof(layout), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots}, NULL}

extern tdpy_class tdpy_view_class, tdpy_handle_class, tdpy_pending_class, tdpy_poller_class, tdpy_server_class,
	tdpy_job_class, tdpy_reply_class, tdpy_offer_class, tdpy_publisher_class, tdpy_draft_class, tdpy_subscriber_class;

// Returns an instance whose fields are zero.
void *tdpy_new(const tdpy_class *class);
// Ends an instance's `dealloc`.
void tdpy_delete(void *object);

// The entry of a method table for a function that takes its arguments as an array.
#define TDPY_FAST(name, function) {name, (PyCFunction)(void (*)(void))(function), METH_FASTCALL, NULL}
#define TDPY_KEYWORDS(name, function)                                                                                  \
	{name, (PyCFunction)(void (*)(void))(function), METH_VARARGS | METH_KEYWORDS, NULL}

bool tdpy_check_count(Py_ssize_t count, Py_ssize_t wanted);
bool tdpy_check_class(PyObject *object, const tdpy_class *class);

// errors.c

// Each of these sets an exception, and returns NULL.

// Raises a tensorduct.Error. The format is that of PyUnicode_FromFormat.
void *tdpy_fail(td_status code, const char *format, ...);
// Raises the library's latest failure. After TD_INTERRUPTED, a signal's handler has raised its own exception.
void *tdpy_raise(td_status status);
// Replaces the current exception with an error that ends with the exception's text.
void *tdpy_restate(td_status code, const char *format, PyObject *subject);
// Makes a current error for an invalid argument the model's own fault.
void tdpy_blame_model(void);
// Says that a model has no such input or output.
void *tdpy_unknown_name(const char *model, const char *noun, PyObject *name, const td_spec *specs, size_t count);

// Returns the library's latest failure as a tensorduct.Error.
PyObject *tdpy_last_error(td_status status);
// Returns the name of an object's type.
PyObject *tdpy_type_name(PyObject *object);
// Says what an argument must be, and what it is.
void *tdpy_wrong_type(const char *wanted, PyObject *given);

// Runs an expression of the library's without the GIL, and again after each signal whose handler raises nothing.
#define TDPY_WAIT(status, expression)                                                                                  \
	do {                                                                                                               \
		PyThreadState *thread = PyEval_SaveThread();                                                                   \
		(status) = (expression);                                                                                       \
		PyEval_RestoreThread(thread);                                                                                  \
	} while ((status) == TD_INTERRUPTED && PyErr_CheckSignals() == 0)

// texts.c

// The texts that these return last as long as their objects.
bool tdpy_read_text(PyObject *object, const char *what, td_text *text);
const char *tdpy_read_name(PyObject *object);

PyObject *tdpy_text(td_text text);
bool tdpy_set_params(td_message *message, PyObject *params);
// Returns a dict.
PyObject *tdpy_params(const td_message *message);

// arrays.c

// Returns the base of arrays over a view, which it takes over even if it fails.
PyObject *tdpy_view_new(td_view *view);
td_view *tdpy_view_of(PyArrayObject *array);

// The form of an array that is yet to be made.
typedef struct tdpy_form {
	PyTypeObject *class;
	PyArray_Descr *dtype; // a reference of its own, which making the array takes
	int rank;
	npy_intp shape[TD_MAX_RANK];
} tdpy_form;

// Reads the arguments of `empty`. *size_bytes is 0 unless the array belongs in shared memory.
bool tdpy_read_form(PyObject *shape, PyObject *dtype, tdpy_form *form, size_t *size_bytes);
PyObject *tdpy_zeros(tdpy_form *form);
// Returns an array over a base from tdpy_view_new, whose reference it takes. The base may be NULL, after a failure.
PyObject *tdpy_array_over(PyObject *base, tdpy_form *form, bool writable);
// Returns 0 unless the dtype is one of NumPy's own for a datatype other than BYTES.
td_datatype tdpy_datatype_of(const PyArray_Descr *dtype);
bool tdpy_form_of(const td_tensor *tensor, tdpy_form *form);
// Adds an array to a list, which it makes if *held is NULL.
bool tdpy_hold(PyObject **held, PyObject *array);
// Makes read-only the arrays of such a list that were donated, and the arrays that those are views of.
void tdpy_seal_donated(PyObject *held);

// tensors.c

// A value that is being sent, as a tensor.
typedef struct tdpy_outgoing {
	td_tensor tensor;
	PyObject *array; // a reference of its own, to what holds the data
	int64_t shape[TD_MAX_RANK], strides[TD_MAX_RANK];
} tdpy_outgoing;

typedef enum tdpy_side { TDPY_INPUTS, TDPY_OUTPUTS } tdpy_side;

// Finds what a model declares for a name, or else raises an error that lists its names.
const td_spec *tdpy_find_spec(const td_declaration *declaration, tdpy_side side, PyObject *name);
PyObject *tdpy_is_dense(PyObject *module, PyObject *value);
// `declared` is the datatype for Python's own values, or 0 if that is not known.
bool tdpy_describe(PyObject *name, PyObject *value, td_datatype declared, tdpy_outgoing *outgoing);

// The names of a model's inputs or outputs as interned strings, which are quicker keys than new ones.
typedef struct tdpy_names {
	const td_spec *specs;
	PyObject *strings; // a tuple, or NULL if there are none
} tdpy_names;

PyObject *tdpy_intern_names(const td_spec *specs, size_t count);
// Returns a dict of the same items as a mapping, which no other thread changes while PyDict_Next reads it.
PyObject *tdpy_steady_dict(PyObject *mapping);

// Puts the tensors of a received message in a dict. `fault` is the code for a tensor that NumPy cannot hold.
bool tdpy_receive(td_message *message, tdpy_names names, td_access access, td_status fault, PyObject *arrays);

// handle.c

PyObject *tdpy_open_handle(PyObject *module, PyObject *args, PyObject *keywords);
// The names last as long as the handle. There are none before its first link.
tdpy_names tdpy_output_names(PyObject *handle);

// pending.c

// Takes over a call, and the reference to its inputs, which may be NULL. It keeps the handle open.
PyObject *tdpy_pending_new(PyObject *handle, td_call *call, PyObject *inputs);
// Waits for a call's next response. It returns None after the last.
PyObject *tdpy_next_response(PyObject *handle, td_call *call);
bool tdpy_fill_response(PyObject *response, td_message *message, tdpy_names names);
PyObject *tdpy_open_poller(PyObject *module, PyObject *unused);

// server.c

typedef struct tdpy_server {
	PyObject base;
	td_stub *stub;
	td_declaration declaration;
	PyObject *memory; // a list of the objects that the declaration points into
	PyObject *log;
	tdpy_names input_names;
	td_access access; // to inputs
	size_t batch_capacity;
	bool resumes; // a job may come back
} tdpy_server;

PyObject *tdpy_open_server(PyObject *module, PyObject *args, PyObject *keywords);

// answer.c

typedef struct tdpy_job {
	PyObject base;
	td_job *job;
	tdpy_server *server;
	atomic_flag inputs_taken;
	atomic_bool shares_inputs; // some are in shared memory
} tdpy_job;

// Takes over a job, even if it fails.
PyObject *tdpy_job_new(tdpy_server *server, td_job *job);

// topics.c

typedef struct tdpy_publisher {
	PyObject base;
	td_publisher *publisher;
} tdpy_publisher;

typedef struct tdpy_subscriber {
	PyObject base;
	td_subscriber *subscriber;
} tdpy_subscriber;

PyObject *tdpy_open_publisher(PyObject *module, PyObject *args);
PyObject *tdpy_open_subscriber(PyObject *module, PyObject *args);

// allocator.c

PyObject *tdpy_run_watched(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *tdpy_allocation_turn(PyObject *module, PyObject *array);
PyObject *tdpy_offer(PyObject *module, PyObject *args);

// The least size of an allocation that can take an offer. At half of it, an offer costs about what a copy does.
enum { TDPY_OFFER_BYTES = 2 << 20 };

#endif
