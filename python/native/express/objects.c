// Access to the package's objects.

#include "express.h"

#include <structmember.h>

PyTypeObject *Buffer, *Call, *Conn, *Extensions, *Lease, *Peer, *Pending, *PrivateView, *Reference, *Response, *Segment, *View;
PyObject *forks, *leaves_shared_rule;

static PyObject *import(const char *module, const char *name) {
	SCOPED imported = PyImport_ImportModule(module);
	return imported ? PyObject_GetAttrString(imported, name) : NULL;
}

#define CLASS(module, name) (name = (PyTypeObject *)import("tensorduct." #module, #name))

bool find_classes(void) {
	return CLASS(_buffers, Buffer) && CLASS(_buffers, View) && CLASS(_call, Call) && CLASS(_conn, Conn) &&
	       CLASS(_conn, Pending) && CLASS(_conn, Response) && CLASS(_ownership, Reference) && CLASS(_link, Lease) &&
	       CLASS(_peer, Peer) && CLASS(_private, PrivateView) && CLASS(_shm, Segment) &&
	       CLASS(_extensions, Extensions) && (forks = import("tensorduct._fork", "forks")) &&
	       (leaves_shared_rule = import("tensorduct._ownership", "leaves_shared"));
}

static PyObject *name_of(struct site *site) {
	return site->name ? site->name : (site->name = must(PyUnicode_InternFromString(site->text)));
}

// Returns NULL if the attribute is not a slot.
static PyObject **slot(PyObject *object, struct site *site) {
	if (site->type != Py_TYPE(object)) {
		PyObject *found = _PyType_Lookup(Py_TYPE(object), name_of(site));
		bool is_slot = found && Py_IS_TYPE(found, &PyMemberDescr_Type);
		site->type = Py_TYPE(object);
		site->offset = is_slot ? ((PyMemberDescrObject *)found)->d_member->offset : 0;
	}
	return site->offset ? (PyObject **)((char *)object + site->offset) : NULL;
}

PyObject *search(PyObject *object, struct site *site) {
	PyObject **place = slot(object, site);
	if (place)
		return *place;
	SCOPED value = PyObject_GetAttr(object, site->name); // never a property's, so the object holds it too
	return value;
}

void put(PyObject *object, struct site *site, PyObject *value) {
	PyObject **place = slot(object, site);
	if (place) {
		Py_XSETREF(*place, value);
	} else {
		check(PyObject_SetAttr(object, site->name, value));
		Py_DECREF(value);
	}
}

PyObject *invoke(PyObject *object, struct site *method, PyObject *argument) {
	PyObject *arguments[] = {object, argument};
	return PyObject_VectorcallMethod(name_of(method), arguments, argument ? 2 : 1, NULL);
}

int64_t as_int(PyObject *number) {
	int overflow;
	int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow);
	return overflow ? INT64_MAX : value;
}

PyObject *lookup(PyObject *dict, uint64_t key) {
	SCOPED boxed = number(key);
	return PyDict_GetItemWithError(dict, boxed);
}

int64_t nanoseconds(clockid_t clock) {
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

// Even a comparison of keys counts as recursion, and would fail halfway through a shortcut.
bool can_recurse(void) {
	enum { NEEDED = 4 };
	int depth = 0;
	while (depth < NEEDED && !Py_EnterRecursiveCall(""))
		depth++;
	for (int i = 0; i < depth; i++)
		Py_LeaveRecursiveCall();
	if (depth < NEEDED)
		PyErr_Clear();
	return depth == NEEDED;
}
