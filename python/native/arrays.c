// NumPy arrays over the library's memory. An array's base owns a td_view, so the memory lasts as long as
// Python holds the array or any view of it.

#include "binding.h"

#include <pthread.h>

typedef struct view_object {
	PyObject base;
	td_view *view;
} view_object;

static void view_dealloc(view_object *self) {
	td_view_free(self->view);
	tdpy_delete(self);
}

static PyType_Slot view_slots[] = {{Py_tp_dealloc, view_dealloc}, {0, NULL}};
tdpy_class tdpy_view_class = TDPY_CLASS("View", view_object, view_slots);

// Garbage can hold shared memory only once there are views, so the first starts the thread that collects it.
static atomic_bool sweeping;

static void forget_sweeper(void) { sweeping = false; }

static void handle_forks(void) { pthread_atfork(NULL, NULL, forget_sweeper); }

static bool ensure_sweeper(void) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	if (sweeping) {
		return true;
	}
	pthread_once(&once, handle_forks);
	PyObject *none = PyObject_CallNoArgs(tdpy_package.start_sweeper);
	sweeping = none != NULL;
	Py_XDECREF(none);
	return none != NULL;
}

PyObject *tdpy_view_new(td_view *view) {
	view_object *self = ensure_sweeper() ? tdpy_new(&tdpy_view_class) : NULL;
	if (self == NULL) {
		td_view_free(view);
		return NULL;
	}
	self->view = view;
	return &self->base;
}

td_view *tdpy_view_of(PyArrayObject *array) {
	PyObject *base = PyArray_BASE(array);
	while (base != NULL && Py_TYPE(base) != tdpy_view_class.type) {
		base = PyArray_Check(base) ? PyArray_BASE((PyArrayObject *)base) : NULL;
	}
	return base == NULL ? NULL : ((view_object *)base)->view;
}

td_datatype tdpy_datatype_of(const PyArray_Descr *dtype) {
	switch (dtype->type_num) {
	case NPY_BOOL:
		return TD_BOOL;
	case NPY_UBYTE:
		return TD_UINT8;
	case NPY_USHORT:
		return TD_UINT16;
	case NPY_UINT:
		return TD_UINT32;
	case NPY_ULONG:
		return sizeof(long) == 8 ? TD_UINT64 : TD_UINT32;
	case NPY_ULONGLONG:
		return TD_UINT64;
	case NPY_BYTE:
		return TD_INT8;
	case NPY_SHORT:
		return TD_INT16;
	case NPY_INT:
		return TD_INT32;
	case NPY_LONG:
		return sizeof(long) == 8 ? TD_INT64 : TD_INT32;
	case NPY_LONGLONG:
		return TD_INT64;
	case NPY_HALF:
		return TD_FP16;
	case NPY_FLOAT:
		return TD_FP32;
	case NPY_DOUBLE:
		return TD_FP64;
	default:
		return 0;
	}
}

// Takes the reference to a tuple of an array's class and its dtype, which may be NULL after a failure.
static bool take_kind(PyObject *pair, tdpy_form *form) {
	bool done =
		pair != NULL && PyArg_ParseTuple(pair, "O!O!", &PyType_Type, &form->class, &PyArrayDescr_Type, &form->dtype);
	if (done) {
		Py_INCREF((PyObject *)form->dtype);
	}
	Py_XDECREF(pair);
	return done;
}

bool tdpy_form_of(const td_tensor *tensor, tdpy_form *form) {
	static const int numpy_types[] = {
		[TD_BOOL] = NPY_BOOL,     [TD_UINT8] = NPY_UINT8,  [TD_UINT16] = NPY_UINT16, [TD_UINT32] = NPY_UINT32,
		[TD_UINT64] = NPY_UINT64, [TD_INT8] = NPY_INT8,    [TD_INT16] = NPY_INT16,   [TD_INT32] = NPY_INT32,
		[TD_INT64] = NPY_INT64,   [TD_FP16] = NPY_FLOAT16, [TD_FP32] = NPY_FLOAT32,  [TD_FP64] = NPY_FLOAT64,
		[TD_BYTES] = NPY_OBJECT,
	};
	form->rank = tensor->rank;
	for (int i = 0; i < tensor->rank; i++) {
		form->shape[i] = (npy_intp)tensor->shape[i];
	}
	if (tensor->datatype == TD_BF16) {
		return take_kind(PyObject_CallNoArgs(tdpy_package.bfloat16), form);
	}
	form->class = &PyArray_Type;
	form->dtype = PyArray_DescrFromType(numpy_types[tensor->datatype]);
	return form->dtype != NULL;
}

static bool read_dimension(PyObject *number, npy_intp *dimension) {
	*dimension = PyNumber_AsSsize_t(number, PyExc_ValueError);
	return *dimension != -1 || PyErr_Occurred() == NULL;
}

static bool read_shape(PyObject *shape, tdpy_form *form) {
	if (PyLong_CheckExact(shape) || (PyIndex_Check(shape) && !PySequence_Check(shape))) {
		form->rank = 1;
		return read_dimension(shape, &form->shape[0]);
	}
	PyObject *dimensions = PySequence_Tuple(shape);
	if (dimensions == NULL) {
		return false;
	}
	Py_ssize_t rank = PyTuple_Size(dimensions);
	bool done = rank <= TD_MAX_RANK;
	if (!done) {
		PyErr_Format(PyExc_ValueError, "the shape has %zd dimensions, the limit is %d", rank, TD_MAX_RANK);
	}
	form->rank = (int)rank;
	for (int i = 0; done && i < form->rank; i++) {
		done = read_dimension(PyTuple_GetItem(dimensions, i), &form->shape[i]);
	}
	Py_DECREF(dimensions);
	return done;
}

// A shape that is negative or too large also gets 0, so that NumPy refuses it in its own words.
static size_t shared_bytes(const tdpy_form *form) {
	char kind = form->dtype->kind;
	if (kind == 'O' || kind == 'S' || kind == 'U' || kind == 'T') {
		return 0;
	}
	npy_intp size = PyDataType_ELSIZE(form->dtype);
	for (int i = 0; i < form->rank; i++) {
		if (form->shape[i] < 0 || __builtin_mul_overflow(size, form->shape[i], &size)) {
			return 0;
		}
	}
	return size <= TDPY_INLINE_BYTES ? 0 : (size_t)size;
}

bool tdpy_read_form(PyObject *shape, PyObject *dtype, tdpy_form *form, size_t *size_bytes) {
	if (!read_shape(shape, form)) {
		return false;
	}
	if (PyArray_DescrCheck(dtype) && tdpy_datatype_of((PyArray_Descr *)dtype) != 0) {
		form->class = &PyArray_Type;
		form->dtype = (PyArray_Descr *)Py_NewRef(dtype);
	} else if (!take_kind(PyObject_CallFunctionObjArgs(tdpy_package.kind_for, dtype, NULL), form)) {
		return false;
	}
	*size_bytes = shared_bytes(form);
	return true;
}

PyObject *tdpy_zeros(tdpy_form *form) {
	PyObject *zeros = PyArray_Zeros(form->rank, form->shape, form->dtype, 0);
	if (zeros == NULL || form->class == &PyArray_Type) {
		return zeros;
	}
	PyObject *typed = PyArray_View((PyArrayObject *)zeros, NULL, form->class);
	Py_DECREF(zeros);
	return typed;
}

PyObject *tdpy_array_over(PyObject *base, tdpy_form *form, bool writable) {
	if (base == NULL) {
		Py_DECREF((PyObject *)form->dtype);
		return NULL;
	}
	PyObject *array =
		PyArray_NewFromDescr(form->class, form->dtype, form->rank, form->shape, NULL,
		                     td_view_data(((view_object *)base)->view), writable ? NPY_ARRAY_WRITEABLE : 0, NULL);
	if (array == NULL) {
		Py_DECREF(base);
	} else if (PyArray_SetBaseObject((PyArrayObject *)array, base) != 0) {
		Py_CLEAR(array);
	}
	return array;
}

bool tdpy_hold(PyObject **held, PyObject *array) {
	if (*held == NULL) {
		*held = PyList_New(0);
	}
	return *held != NULL && PyList_Append(*held, array) == 0;
}

void tdpy_seal_donated(PyObject *held) {
	for (Py_ssize_t i = 0; i < PyList_Size(held); i++) {
		PyObject *array = PyList_GetItem(held, i);
		td_view *view = PyArray_Check(array) ? tdpy_view_of((PyArrayObject *)array) : NULL;
		while (view != NULL && td_view_donated(view) && Py_TYPE(array) != tdpy_view_class.type) {
			PyArray_CLEARFLAGS((PyArrayObject *)array, NPY_ARRAY_WRITEABLE);
			array = PyArray_BASE((PyArrayObject *)array);
		}
	}
}
