// The module itself, and what its classes share.

#define TDPY_IMPORTS_NUMPY
#include "binding.h"

tdpy_package_parts tdpy_package;

void *tdpy_new(const tdpy_class *class) { return PyType_GenericAlloc(class->type, 0); }

void tdpy_delete(void *object) {
	PyObject *type = (PyObject *)Py_TYPE((PyObject *)object);
	PyObject_Free(object);
	Py_DECREF(type);
}

bool tdpy_check_count(Py_ssize_t count, Py_ssize_t wanted) {
	if (count != wanted) {
		PyErr_Format(PyExc_TypeError, "expected %zd arguments, got %zd", wanted, count);
	}
	return count == wanted;
}

bool tdpy_check_class(PyObject *object, const tdpy_class *class) {
	if (Py_TYPE(object) != class->type) {
		PyErr_Format(PyExc_TypeError, "expected a %s", class->spec.name);
		return false;
	}
	return true;
}

// The parts are never released, since any thread may be using them.
static PyObject *configure(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords) {
	static char *names[] = {"error", "response", "convert", "kind_for", "bfloat16", "start_sweeper", NULL};
	tdpy_package_parts parts;
	if (!PyArg_ParseTupleAndKeywords(args, keywords, "OOOOOO", names, &parts.error, &parts.response, &parts.convert,
	                                 &parts.kind_for, &parts.bfloat16, &parts.start_sweeper)) {
		return NULL;
	}
	Py_INCREF(parts.error);
	Py_INCREF(parts.response);
	Py_INCREF(parts.convert);
	Py_INCREF(parts.kind_for);
	Py_INCREF(parts.bfloat16);
	Py_INCREF(parts.start_sweeper);
	tdpy_package = parts;
	Py_RETURN_NONE;
}

static PyObject *parse_size(PyObject *Py_UNUSED(module), PyObject *object) {
	const char *text = tdpy_read_name(object);
	if (text == NULL) {
		return NULL;
	}
	size_t size_bytes;
	td_status status = td_parse_size(text, &size_bytes);
	return status == TD_OK ? PyLong_FromSize_t(size_bytes) : tdpy_raise(status);
}

static PyObject *await_shortage(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
	PyThreadState *thread = PyEval_SaveThread();
	td_await_shortage();
	PyEval_RestoreThread(thread);
	Py_RETURN_NONE;
}

static PyObject *held_bytes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
	return PyLong_FromSize_t(td_held_bytes());
}

static PyMethodDef functions[] = {
	TDPY_KEYWORDS("configure", configure),
	TDPY_KEYWORDS("open_handle", tdpy_open_handle),
	TDPY_KEYWORDS("open_server", tdpy_open_server),
	{"open_publisher", tdpy_open_publisher, METH_VARARGS, NULL},
	{"open_subscriber", tdpy_open_subscriber, METH_VARARGS, NULL},
	{"open_poller", tdpy_open_poller, METH_NOARGS, NULL},
	{"is_dense", tdpy_is_dense, METH_O, NULL},
	{"parse_size", parse_size, METH_O, NULL},
	{"await_shortage", await_shortage, METH_NOARGS, NULL},
	{"held_bytes", held_bytes, METH_NOARGS, NULL},
	TDPY_FAST("run_watched", tdpy_run_watched),
	{"allocation_turn", tdpy_allocation_turn, METH_O, NULL},
	{"offer", tdpy_offer, METH_VARARGS, NULL},
	{NULL, NULL, 0, NULL},
};

// The classes belong to the process, as the library's state does.
static int add_classes(PyObject *module) {
	tdpy_class *classes[] = {&tdpy_view_class,      &tdpy_handle_class, &tdpy_pending_class,   &tdpy_poller_class,
	                         &tdpy_server_class,    &tdpy_job_class,    &tdpy_reply_class,     &tdpy_offer_class,
	                         &tdpy_publisher_class, &tdpy_draft_class,  &tdpy_subscriber_class};
	for (size_t i = 0; i < sizeof classes / sizeof classes[0]; i++) {
		if (classes[i]->type == NULL) {
			classes[i]->type = (PyTypeObject *)PyType_FromSpec(&classes[i]->spec);
		}
		if (classes[i]->type == NULL || PyModule_AddType(module, classes[i]->type) != 0) {
			return -1;
		}
	}
	return 0;
}

static int execute(PyObject *module) {
	bool failed = _import_array() != 0 || add_classes(module) != 0 ||
	              PyModule_AddIntConstant(module, "MAY_CHANGE", TD_MAY_CHANGE) != 0 ||
	              PyModule_AddIntConstant(module, "NOT_BY_SENDER", TD_NOT_BY_SENDER) != 0 ||
	              PyModule_AddIntConstant(module, "UNCHANGED", TD_UNCHANGED) != 0 ||
	              PyModule_AddIntConstant(module, "OFFER_BYTES", TDPY_OFFER_BYTES) != 0;
	return failed ? -1 : 0;
}

static PyModuleDef_Slot slots[] = {
	{Py_mod_exec, execute},
#ifdef Py_GIL_DISABLED
	{Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
	{0, NULL},
};

static PyModuleDef definition = {
	.m_base = PyModuleDef_HEAD_INIT,
	.m_name = "tensorduct._core",
	.m_doc = "The C library, as Python objects.",
	.m_methods = functions,
	.m_slots = slots,
};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
