// Failures as exceptions.

#include "binding.h"

// Takes the reference to the message, which may be NULL after a failure.
static PyObject *error_with(td_status code, PyObject *message) {
	return message == NULL ? NULL : PyObject_CallFunction(tdpy_package.error, "iN", (int)code, message);
}

// Takes the reference to the error, which may be NULL after a failure.
static void *set_error(PyObject *error) {
	if (error != NULL) {
		PyErr_SetObject((PyObject *)Py_TYPE(error), error);
		Py_DECREF(error);
	}
	return NULL;
}

PyObject *tdpy_last_error(td_status status) { return error_with(status, tdpy_text(td_text_of(td_last_error()))); }

void *tdpy_raise(td_status status) { return status == TD_INTERRUPTED ? NULL : set_error(tdpy_last_error(status)); }

void *tdpy_fail(td_status code, const char *format, ...) {
	va_list arguments;
	va_start(arguments, format);
	PyObject *message = PyUnicode_FromFormatV(format, arguments);
	va_end(arguments);
	return set_error(error_with(code, message));
}

void *tdpy_restate(td_status code, const char *format, PyObject *subject) {
	PyObject *type, *cause, *traceback;
	PyErr_Fetch(&type, &cause, &traceback);
	PyErr_NormalizeException(&type, &cause, &traceback);
	tdpy_fail(code, format, subject, cause);
	Py_XDECREF(type);
	Py_XDECREF(cause);
	Py_XDECREF(traceback);
	return NULL;
}

void tdpy_blame_model(void) {
	if (!PyErr_ExceptionMatches(tdpy_package.error)) {
		return;
	}
	PyObject *type, *error, *traceback;
	PyErr_Fetch(&type, &error, &traceback);
	PyErr_NormalizeException(&type, &error, &traceback);
	set_error(PyObject_CallMethod(error, "_as_wrong_output", NULL));
	Py_XDECREF(type);
	Py_XDECREF(error);
	Py_XDECREF(traceback);
}

void *tdpy_unknown_name(const char *model, const char *noun, PyObject *name, const td_spec *specs, size_t count) {
	PyObject *names = PyList_New((Py_ssize_t)count);
	for (size_t i = 0; names != NULL && i < count; i++) {
		PyObject *declared = tdpy_text(td_text_of(specs[i].name));
		if (declared == NULL || PyList_SetItem(names, (Py_ssize_t)i, declared) != 0) {
			Py_CLEAR(names);
		}
	}
	if (names != NULL) {
		tdpy_fail(TD_INVALID_ARGUMENT, "model '%s' has no %s %R; its %ss are %R", model, noun, name, noun, names);
		Py_DECREF(names);
	}
	return NULL;
}

PyObject *tdpy_type_name(PyObject *object) { return PyObject_GetAttrString((PyObject *)Py_TYPE(object), "__name__"); }

void *tdpy_wrong_type(const char *wanted, PyObject *given) {
	PyObject *name = tdpy_type_name(given);
	if (name != NULL) {
		tdpy_fail(TD_INVALID_ARGUMENT, "%s, not a value of type %S", wanted, name);
		Py_DECREF(name);
	}
	return NULL;
}
