// The tensors and extensions of one call or reply, being built or received.

#ifndef TDI_MESSAGE_H
#define TDI_MESSAGE_H

#include "buffer.h"
#include "schema.h"

// Where the payload of a tensor that is being sent is.
typedef enum tdi_storage {
	TDI_IN_RECORD,
	TDI_IN_BUFFER, // of which the entry is a loan
	TDI_UNPLACED,  // in private memory, until there is room for a copy
	TDI_UNWANTED,  // in private memory, and never sent
} tdi_storage;

typedef struct tdi_entry {
	td_tensor tensor; // whose view the entry owns, if it was received
	size_t index;     // in the model's list

	// For a tensor that is being sent.
	tdi_storage storage;
	td_promise promise;
	tdi_buffer *buffer;
	size_t offset;
	uint64_t lease_id; // that its loan has become, or 0
	bool shared;       // it came to this process so
	bool fresh;        // its block was allocated for this message
	bool overdraws;    // it copies shared memory, which may itself be what fills the budget
	td_view *donor;    // that it lies in, until the request is submitted
	void *own_memory;  // from malloc
} tdi_entry;

// What a message is for. Requests, replies and drafts can be filled.
typedef struct tdi_message_class {
	td_status (*alloc)(td_message *message, td_tensor *tensor, int64_t timeout_ns);
	td_status (*add)(td_message *message, const td_tensor *tensor, td_promise promise, int64_t timeout_ns);
	void (*disown)(td_message *message); // lets go of its owner
} tdi_message_class;

typedef struct tdi_chunk tdi_chunk;

struct td_message {
	const tdi_message_class *class;
	void *owner; // a model, a job, a publisher, or the inlet of an unread message
	tdi_entry *entries;
	size_t count, capacity;
	tdi_bytes extensions;
	tdi_chunk *scratch; // behind names, shapes and inline payloads
	size_t inline_bytes;
	uint64_t job;   // the serial of the job whose inputs these are, or 0
	bool mapped;    // one of those inputs was taken as a mapping
	tdi_set made;   // a reply's outputs, wanted or not
	uint8_t flags;  // of a reply's record
	td_status code; // likewise
	tdi_list node;  // for its owner
	size_t holders; // of a draft that was sent
};

td_message *tdi_message_new(const tdi_message_class *class, void *owner);
// Lets go of the tensors' memory, and leaves their descriptions.
void tdi_message_drop_data(td_message *message);
void tdi_message_free(td_message *message);

// The functions from here on need no lock unless they say so.

// Returns memory, aligned to 8, that lasts as long as the message.
void *tdi_message_scratch(td_message *message, size_t size);
// Adds an entry of zeros, which lasts until the next is added.
tdi_entry *tdi_message_push(td_message *message);
// Adds an entry for a complete tensor, with its own copy of the name, the shape and the strides.
tdi_entry *tdi_message_describe(td_message *message, const td_tensor *tensor, td_promise promise);
// Removes the last entry, which holds no buffer.
void tdi_message_pop(td_message *message);

// Gives an entry memory in the record, if it is small enough, and reports whether it was. With `source`,
// the memory holds that tensor's elements, and otherwise zeros.
bool tdi_entry_inline(td_message *message, tdi_entry *entry, const td_tensor *source);
// Gives an entry private memory. `source` is as above, but without it the memory is not initialized.
td_status tdi_entry_own_memory(tdi_entry *entry, const td_tensor *source);
// Makes an entry a loan of its tensor's view, if that can go by reference. It needs the lock.
bool tdi_entry_refer(tdi_entry *entry, td_view *view, td_promise promise, uint64_t job);
// Makes an entry a loan of a buffer that was allocated for it, with nothing copied yet. It needs the lock.
void tdi_entry_give_buffer(tdi_entry *entry, tdi_buffer *buffer);
// Copies a tensor into the buffer that an entry was given. It lets go of the lock for a large one.
void tdi_entry_fill(tdi_entry *entry, const td_tensor *source);

// Completes a copy of a tensor that a user gives. A failure names the tensor.
td_status tdi_message_admit(const td_tensor *given, bool has_data, td_tensor *tensor);

size_t tdi_message_payload_bytes(const td_message *message);
// Returns the size of the blocks that were allocated for the message.
size_t tdi_message_fresh_bytes(const td_message *message);
// Has those blocks take no more of the budget than they must. It needs the lock.
void tdi_message_tighten(td_message *message);

// Checks the contents of a received tensor, whose size is right, and converts it to this host's byte order.
// Call it without the lock. A failure does not name the tensor.
td_status tdi_entry_accept(tdi_entry *entry);
// Replaces a received tensor with a private copy. Call it without the lock.
td_status tdi_entry_make_private(tdi_entry *entry);

#endif
