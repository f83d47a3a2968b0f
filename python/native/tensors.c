// Python's values as the tensors of a message, and a message's tensors as arrays.

#include "binding.h"

enum { LENGTH_BYTES = 4 }; // before each BYTES element

const td_spec *tdpy_find_spec(const td_declaration *declaration, tdpy_side side, PyObject *name) {
	const td_spec *specs = side == TDPY_INPUTS ? declaration->inputs : declaration->outputs;
	size_t count = side == TDPY_INPUTS ? declaration->input_count : declaration->output_count;
	const char *text = tdpy_read_name(name);
	if (text == NULL) {
		return NULL;
	}
	for (size_t i = 0; i < count; i++) {
		if (strcmp(specs[i].name, text) == 0) {
			return &specs[i];
		}
	}
	return tdpy_unknown_name(declaration->name, side == TDPY_INPUTS ? "input" : "output", name, specs, count);
}

PyObject *tdpy_steady_dict(PyObject *mapping) {
#ifndef Py_GIL_DISABLED
	if (PyDict_CheckExact(mapping)) {
		return Py_NewRef(mapping);
	}
#endif
	PyObject *copy = PyDict_New();
	if (copy != NULL && PyDict_Merge(copy, mapping, true) != 0) {
		Py_CLEAR(copy);
	}
	return copy;
}

static bool is_plain(PyObject *value) {
	return PyArray_CheckExact(value) && tdpy_datatype_of(PyArray_DESCR((PyArrayObject *)value)) != 0;
}

PyObject *tdpy_is_dense(PyObject *Py_UNUSED(module), PyObject *value) {
	return PyBool_FromLong(is_plain(value) && PyArray_IS_C_CONTIGUOUS((PyArrayObject *)value));
}

static void describe_array(PyArrayObject *array, td_datatype datatype, tdpy_outgoing *outgoing) {
	td_byte_order other = NPY_BYTE_ORDER == NPY_LITTLE_ENDIAN ? TD_BIG_ENDIAN : TD_LITTLE_ENDIAN;
	for (int i = 0; i < PyArray_NDIM(array); i++) {
		outgoing->shape[i] = PyArray_DIM(array, i);
		outgoing->strides[i] = PyArray_STRIDE(array, i);
	}
	outgoing->array = Py_NewRef((PyObject *)array);
	outgoing->tensor = (td_tensor){
		.datatype = datatype,
		.order = PyArray_ISBYTESWAPPED(array) ? other : TD_HOST_ORDER,
		.rank = PyArray_NDIM(array),
		.shape = outgoing->shape,
		.strides = PyArray_IS_C_CONTIGUOUS(array) ? NULL : outgoing->strides,
		.data = PyArray_DATA(array),
		.size_bytes = (size_t)PyArray_NBYTES(array),
		.view = tdpy_view_of(array),
	};
}

// `convert` returns an array, its datatype, and for BYTES the payload.
static bool describe_converted(PyObject *converted, tdpy_outgoing *outgoing) {
	PyArrayObject *array;
	int datatype;
	PyObject *payload;
	if (!PyArg_ParseTuple(converted, "O!iO", &PyArray_Type, &array, &datatype, &payload) ||
	    (datatype == TD_BYTES && PyBytes_Size(payload) < 0)) {
		return false;
	}
	describe_array(array, (td_datatype)datatype, outgoing);
	if (datatype == TD_BYTES) {
		Py_DECREF(outgoing->array);
		outgoing->array = Py_NewRef(payload);
		outgoing->tensor.order = TD_HOST_ORDER;
		outgoing->tensor.strides = NULL;
		outgoing->tensor.data = PyBytes_AsString(payload);
		outgoing->tensor.size_bytes = (size_t)PyBytes_Size(payload);
		outgoing->tensor.view = NULL;
	}
	return true;
}

bool tdpy_describe(PyObject *name, PyObject *value, td_datatype declared, tdpy_outgoing *outgoing) {
	const char *text = tdpy_read_name(name);
	if (text == NULL) {
		return false;
	}
	if (is_plain(value)) {
		PyArrayObject *array = (PyArrayObject *)value;
		describe_array(array, tdpy_datatype_of(PyArray_DESCR(array)), outgoing);
	} else {
		PyObject *converted = PyObject_CallFunction(tdpy_package.convert, "OOi", name, value, (int)declared);
		bool done = converted != NULL && describe_converted(converted, outgoing);
		Py_XDECREF(converted);
		if (!done) {
			return false;
		}
	}
	outgoing->tensor.name = text;
	return true;
}

// The library has checked the lengths, but a faulty peer can change them afterwards.
static bool fill_strings(PyArrayObject *array, const td_tensor *tensor) {
	PyObject **elements = PyArray_DATA(array);
	const volatile uint8_t *at = tensor->data;
	size_t left = tensor->size_bytes;
	for (npy_intp i = 0, count = PyArray_SIZE(array); i < count; i++) {
		size_t length = left < LENGTH_BYTES ? 0 : at[0] | at[1] << 8 | at[2] << 16 | (size_t)at[3] << 24;
		if (left < LENGTH_BYTES || length > left - LENGTH_BYTES) {
			PyErr_Format(PyExc_ValueError, "BYTES element %zd has changed since it was sent", (Py_ssize_t)i);
			return false;
		}
		elements[i] = PyBytes_FromStringAndSize((const char *)at + LENGTH_BYTES, (Py_ssize_t)length);
		if (elements[i] == NULL) {
			return false;
		}
		at += LENGTH_BYTES + length;
		left -= LENGTH_BYTES + length;
	}
	return true;
}

static PyObject *copy_of(const td_tensor *tensor, tdpy_form *form) {
	PyObject *array = PyArray_NewFromDescr(form->class, form->dtype, form->rank, form->shape, NULL, NULL, 0, NULL);
	if (array == NULL) {
		return NULL;
	}
	if (tensor->datatype != TD_BYTES && tensor->size_bytes > 0) {
		memcpy(PyArray_DATA((PyArrayObject *)array), tensor->data, tensor->size_bytes);
	} else if (tensor->datatype == TD_BYTES && !fill_strings((PyArrayObject *)array, tensor)) {
		Py_CLEAR(array);
	}
	return array;
}

// Lets a caller have the memory of a decoded tensor back, without waiting for the message's end.
static void release_early(td_message *message, size_t index) {
	td_tensor taken;
	const td_tensor *tensor = td_message_tensor(message, index);
	if (tensor->view != NULL && !tensor->read_only && td_message_take(message, index, TD_READ, &taken) == TD_OK) {
		td_view_free(taken.view);
	}
}

static PyObject *array_of(td_message *message, size_t index, td_access access) {
	const td_tensor *tensor = td_message_tensor(message, index);
	tdpy_form form;
	if (!tdpy_form_of(tensor, &form)) {
		return NULL;
	}
	if (tensor->view == NULL || tensor->datatype == TD_BYTES) {
		PyObject *array = copy_of(tensor, &form);
		release_early(message, index);
		return array;
	}
	td_tensor taken = {0};
	td_status status = td_message_take(message, index, access, &taken);
	PyObject *base = status == TD_OK ? tdpy_view_new(taken.view) : tdpy_raise(status);
	return tdpy_array_over(base, &form, !taken.read_only);
}

PyObject *tdpy_intern_names(const td_spec *specs, size_t count) {
	PyObject *strings = PyTuple_New((Py_ssize_t)count);
	for (size_t i = 0; strings != NULL && i < count; i++) {
		PyObject *string = PyUnicode_InternFromString(specs[i].name);
		if (string == NULL || PyTuple_SetItem(strings, (Py_ssize_t)i, string) != 0) {
			Py_CLEAR(strings);
		}
	}
	return strings;
}

// Tensors usually come in the order of their declaration. For any other, a search would cost more than a new string.
static PyObject *name_of(const td_tensor *tensor, size_t index, tdpy_names names) {
	if (names.strings != NULL && (Py_ssize_t)index < Py_SIZE(names.strings) &&
	    strcmp(names.specs[index].name, tensor->name) == 0) {
		return Py_NewRef(PyTuple_GetItem(names.strings, (Py_ssize_t)index));
	}
	return tdpy_text(td_text_of(tensor->name));
}

bool tdpy_receive(td_message *message, tdpy_names names, td_access access, td_status fault, PyObject *arrays) {
	bool done = true;
	for (size_t i = 0; done && i < td_message_count(message); i++) {
		PyObject *name = name_of(td_message_tensor(message, i), i, names);
		PyObject *array = name == NULL ? NULL : array_of(message, i, access);
		if (name != NULL && array == NULL && PyErr_ExceptionMatches(PyExc_ValueError)) {
			tdpy_restate(fault, "tensor %R: %S", name); // NumPy 1 has fewer dimensions than the format
		}
		done = array != NULL && PyDict_SetItem(arrays, name, array) == 0;
		Py_XDECREF(name);
		Py_XDECREF(array);
	}
	return done;
}
