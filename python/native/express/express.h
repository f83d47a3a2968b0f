// Shortcuts through the Python package, for the usual call.
//
// The package is complete without them, and owns all state. Each function here names the Python
// code that it stands for. It has that code's effect, or else it declines before having any, and
// that code runs. So nothing here validates a tensor, waits, or reports an error: it takes only
// what Python has accepted before, as found in Python's own caches.
//
// _express.py loads only a build of the very sources that it runs, so a missing attribute is a bug.
// That, and no memory for a small object, end the process, which peers survive.

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL td_numpy
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#ifndef __x86_64__
#error "only on amd64 does the package expose the address of its control words"
#endif

// docs/format.md: kinds of record, flags, places, and words by their offset over 8.
enum { CALL = 1, REPLY = 2, RELEASE = 7, TIMED = 1, FINAL_RESPONSE = 3, MAX_CALLS = 1024 };
enum { INLINE, LENT, RETURNED };
enum { TAIL = 16, HEAD = 32, SLEEP = 48, WANT_ROOM = 49, RING = 64 };
enum { IN_FLIGHT = 16, CALLS = 32, COPIED = 35 };
enum { ROW_CALLS = 2, ROW_IN_FLIGHT, ROW_LENT, ROW_BORROWED, ROW_PAYLOAD = 7, ROW_LATENCIES = 16, ROW_WORDS = 256 };

struct frame {
	uint32_t length, reserved; // of the record, which is the rest of this and a body
	uint8_t kind, flags;
	uint16_t tensors;
	uint32_t arg;
	uint64_t id;
};

struct reference {
	uint64_t lease, offset;
	uint32_t segment, reserved;
};

enum { INLINE_BYTES = 512, MAX_TENSORS = 16, MAX_BODY_BYTES = 16 << 10 }; // past the last two, it declines

// objects.c: the package's classes, and their attributes.

extern PyTypeObject *Buffer, *Call, *Conn, *Extensions, *Lease, *Peer, *Pending, *PrivateView, *Reference, *Response, *Segment, *View;
extern PyObject *forks, *leaves_shared_rule;
bool find_classes(void);

// One place in this code that names an attribute. It remembers where a slot is, so the
// classes have slots for what is read here on every call.
struct site {
	const char *text;
	PyObject *name;
	PyTypeObject *type;
	Py_ssize_t offset;
};

#define SITE(name) ({ static struct site site = {#name}; &site; })
#define GET(object, name) must(find(object, SITE(name))) // borrowed
#define HAS(object, name) (find(object, SITE(name)) != NULL)
#define IS(object, name) is_true(GET(object, name))
#define INT(object, name) as_int(GET(object, name))
#define SET(object, name, value) put(object, SITE(name), Py_NewRef(value))
#define SET_NEW(object, name, value) put(object, SITE(name), must(value)) // takes the reference
#define SET_INT(object, name, value) SET_NEW(object, name, PyLong_FromLongLong(value))
#define ADD(object, name, delta) SET_INT(object, name, INT(object, name) + (delta))
#define WORDS(object, name) ((volatile uint64_t *)PyMemoryView_GET_BUFFER(GET(object, name))->buf)
#define SCOPED __attribute__((cleanup(drop))) PyObject * // a new reference, dropped at the end of its block

PyObject *search(PyObject *object, struct site *site);
void put(PyObject *object, struct site *site, PyObject *value);
PyObject *invoke(PyObject *object, struct site *method, PyObject *argument); // which may be NULL
int64_t as_int(PyObject *number);
PyObject *lookup(PyObject *dict, uint64_t key); // borrowed, or NULL
int64_t nanoseconds(clockid_t clock);
bool can_recurse(void);

static inline void drop(PyObject **object) { Py_XDECREF(*object); }

static inline PyObject *must(PyObject *object) {
	if (!object)
		Py_FatalError("an attribute is missing, or memory is");
	return object;
}

static inline PyObject *find(PyObject *object, struct site *site) {
	return site->type == Py_TYPE(object) && site->offset ? *(PyObject **)((char *)object + site->offset) : search(object, site);
}

static inline bool is_true(PyObject *value) { return value == Py_True || (value != Py_False && PyObject_IsTrue(value) == 1); }
static inline void check(int status) { must(status < 0 ? NULL : Py_None); }
static inline PyObject *blank(PyTypeObject *type) { return must(type->tp_alloc(type, 0)); }
static inline PyObject *number(uint64_t value) { return must(PyLong_FromUnsignedLongLong(value)); }
static inline PyObject *boolean(bool value) { return value ? Py_True : Py_False; }
static inline volatile uint64_t *row(PyObject *link) { return WORDS(link, counters) + INT(link, row); }

// ring.c
char *reserve(PyObject *link, size_t body_bytes);
void publish(PyObject *link, struct frame header, size_t body_bytes);
int drain(PyObject *link, bool releases_only);
PyObject *spin(PyObject *endpoint, int64_t limit_ns);

// memory.c
PyObject *new_buffer(PyObject *segment, PyObject *owner, PyObject *token, int64_t size);
PyObject *new_array(PyObject *buffer, int64_t offset, bool shared, PyObject *dtype, int rank, const npy_intp *dims);
PyObject *take_warm(PyObject *endpoint, PyObject *heap, int64_t size);
PyObject *empty(PyObject *endpoint, PyObject *heap, PyObject *shape, PyObject *dtype);
bool out_of_reach(PyObject *buffer);
bool end_lease(PyObject *link, uint64_t id);
void take_over_finalizers(void);

// ownership.c
bool has_one_holder(PyObject *buffer);
int leaves_shared(PyObject *part);
PyObject *new_reference(PyObject *header, PyObject *buffer, int64_t offset, int64_t size, PyObject *shared, bool copied);
void take_over_reference_finalizer(void);

// encode.c
PyObject *encode(PyObject *encoder, PyObject *arrays, PyObject *endpoint, PyObject *heap);
int64_t send_parts(PyObject *link, struct frame header, PyObject *parts, PyObject *extensions, PyObject *donated);

// decode.c
int64_t decode(PyObject *link, PyObject *decoder, const struct frame *header, const char *body, PyObject *names,
               PyObject *arrays, PyObject **extensions);

// calls.c
PyObject *send_call(PyObject *conn, PyObject *plan, PyObject *parts, PyObject *extensions, PyObject *donated);
int receive_call(PyObject *link, PyObject *peer, const struct frame *header, const char *body);
bool send_reply(PyObject *call, PyObject *parts, PyObject *extensions);
bool receive_reply(PyObject *link, PyObject *conn, const struct frame *header, const char *body);
