// The extension's entry points. _express.py has their types, which callers are trusted to keep to.

#define IMPORTS_NUMPY
#include "express.h"

#define ENTRY(name) static PyObject *name##_entry(PyObject *module, PyObject *const *a, Py_ssize_t count)

ENTRY(start) {
	if (!find_classes())
		return NULL;
	take_over_finalizers();
	take_over_reference_finalizer();
	Py_RETURN_NONE;
}

ENTRY(drain) {
	int done = can_recurse() ? drain(a[0], false) : 0;
	return done < 0 ? NULL : PyBool_FromLong(done);
}

#define SHORTCUT(name, result) ENTRY(name) { return can_recurse() ? result : Py_NewRef(Py_None); }

SHORTCUT(spin, spin(a[0], as_int(a[1])))
SHORTCUT(empty, empty(a[0], a[1], a[2], a[3]))
SHORTCUT(encode, encode(a[0], a[1], a[2], a[3]))
SHORTCUT(call, send_call(a[0], a[1], a[2], a[3], a[4]))

ENTRY(reply) {
	bool sent = can_recurse() && send_reply(a[0], a[1], a[2]);
	return PyErr_Occurred() ? NULL : PyBool_FromLong(sent);
}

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
