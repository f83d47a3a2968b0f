// Names, ids and parameters.

#include "binding.h"

bool tdpy_read_text(PyObject *object, const char *what, td_text *text) {
	if (!PyUnicode_CheckExact(object) && !PyUnicode_Check(object)) { // the first is no call into the interpreter
		tdpy_fail(TD_INVALID_ARGUMENT, "%s must be a str, not %.100R", what, object);
		return false;
	}
	Py_ssize_t size;
	const char *data = PyUnicode_AsUTF8AndSize(object, &size);
	if (data == NULL) {
		tdpy_restate(TD_INVALID_ARGUMENT, "%.100R is not Unicode text: %S", object);
		return false;
	}
	*text = (td_text){data, (size_t)size};
	return true;
}

const char *tdpy_read_name(PyObject *object) {
	td_text text;
	if (!tdpy_read_text(object, "a name", &text)) {
		return NULL;
	}
	if (strlen(text.data) != text.size_bytes) {
		return tdpy_fail(TD_INVALID_ARGUMENT, "the name %.100R has a null character", object);
	}
	return text.data;
}

PyObject *tdpy_text(td_text text) { return PyUnicode_DecodeUTF8(text.data, (Py_ssize_t)text.size_bytes, "replace"); }

// Reports whether an int fits 64 bits, with or without a sign. It sets no exception.
static bool read_integer(PyObject *value, td_param *param) {
	int overflow;
	param->type = TD_PARAM_INT;
	param->value.integer = PyLong_AsLongLongAndOverflow(value, &overflow);
	if (overflow <= 0) {
		return overflow == 0;
	}
	param->type = TD_PARAM_UINT;
	param->value.natural = PyLong_AsUnsignedLongLong(value);
	bool fits = PyErr_Occurred() == NULL;
	PyErr_Clear();
	return fits;
}

static bool read_value(PyObject *key, PyObject *value, td_param *param) {
	if (PyBool_Check(value)) {
		param->type = TD_PARAM_BOOL;
		param->value.boolean = value == Py_True;
		return true;
	}
	if (PyLong_Check(value) && read_integer(value, param)) {
		return true;
	}
	if (PyFloat_Check(value)) {
		param->type = TD_PARAM_FLOAT;
		param->value.real = PyFloat_AsDouble(value);
		return true;
	}
	if (PyUnicode_Check(value)) {
		param->type = TD_PARAM_STRING;
		return tdpy_read_text(value, "a parameter", &param->value.string);
	}
	PyObject *type = tdpy_type_name(value);
	if (type != NULL) {
		tdpy_fail(TD_INVALID_ARGUMENT, "parameter %R is a %S; it must be a bool, a 64-bit int, a float or a str", key,
		          type);
		Py_DECREF(type);
	}
	return false;
}

static bool set_param(td_message *message, PyObject *item) {
	PyObject *key, *given;
	td_param param;
	if (!PyArg_ParseTuple(item, "OO", &key, &given) || !tdpy_read_text(key, "a parameter's name", &param.key)) {
		return false;
	}
	PyObject *value = PyArray_IsScalar(given, Generic) ? PyObject_CallMethod(given, "item", NULL) : Py_NewRef(given);
	bool done = value != NULL && read_value(key, value, &param);
	td_status status = done ? td_message_set_param(message, &param) : TD_OK;
	if (status != TD_OK) {
		tdpy_raise(status);
	}
	Py_XDECREF(value);
	return done && status == TD_OK;
}

bool tdpy_set_params(td_message *message, PyObject *params) {
	if (!PyDict_Check(params) && !PyObject_HasAttrString(params, "items")) {
		tdpy_wrong_type("params must be a dict", params);
		return false;
	}
	PyObject *items = PyMapping_Items(params);
	bool done = items != NULL;
	for (Py_ssize_t i = 0; done && i < PyList_Size(items); i++) {
		done = set_param(message, PyList_GetItem(items, i));
	}
	Py_XDECREF(items);
	return done;
}

static PyObject *value_of(const td_param *param) {
	switch (param->type) {
	case TD_PARAM_BOOL:
		return PyBool_FromLong(param->value.boolean);
	case TD_PARAM_INT:
		return PyLong_FromLongLong(param->value.integer);
	case TD_PARAM_UINT:
		return PyLong_FromUnsignedLongLong(param->value.natural);
	case TD_PARAM_FLOAT:
		return PyFloat_FromDouble(param->value.real);
	case TD_PARAM_STRING:
		break;
	}
	return tdpy_text(param->value.string);
}

PyObject *tdpy_params(const td_message *message) {
	PyObject *params = PyDict_New();
	td_param param;
	for (size_t cursor = 0; params != NULL && td_message_next_param(message, &cursor, &param);) {
		PyObject *key = tdpy_text(param.key);
		PyObject *value = key == NULL ? NULL : value_of(&param);
		if (value == NULL || PyDict_SetItem(params, key, value) != 0) {
			Py_CLEAR(params);
		}
		Py_XDECREF(key);
		Py_XDECREF(value);
	}
	return params;
}
