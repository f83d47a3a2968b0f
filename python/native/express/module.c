// The extension's entry points. _express.py has their types, which callers are trusted to keep to.

#define IMPORTS_NUMPY
#include "express.h"

#define ENTRY(name) static PyObject *name##_entry(PyObject *module, PyObject *const *a, Py_ssize_t count)

ENTRY(start) {
	if (!find_classes())
		return NULL;
	take_over_finalizers();
	Py_RETURN_NONE;
}

ENTRY(drain) {
	int done = drain(a[0], false);
	return done < 0 ? NULL : PyBool_FromLong(done);
}

ENTRY(spin) { return spin(a[0], as_int(a[1])); }
ENTRY(empty) { return empty(a[0], a[1], a[2], a[3]); }
ENTRY(encode) { return encode(a[0], a[1], a[2], a[3]); }
ENTRY(call) { return send_call(a[0], a[1], a[2], a[3], a[4]); }
ENTRY(reply) { return PyBool_FromLong(send_reply(a[0], a[1], a[2])); }

#define METHOD(name) {#name, (PyCFunction)(void *)name##_entry, METH_FASTCALL}

static PyMethodDef methods[] = {
	METHOD(start), METHOD(drain), METHOD(spin), METHOD(empty), METHOD(encode), METHOD(call), METHOD(reply), {0},
};

PyMODINIT_FUNC PyInit__native(void) {
	static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, methods};
	import_array();
	PyObject *module = PyModule_Create(&definition);
	if (module)
		check(PyModule_AddStringConstant(module, "sources", SOURCES));
	return module;
}
