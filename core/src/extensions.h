// What follows a record's tensors: deadline, request id, parameters, error text and timing. It needs no lock.

#ifndef TDI_EXTENSIONS_H
#define TDI_EXTENSIONS_H

#include "base.h"

// Makes the end of a record, whose size is a multiple of 8, safe for the functions that read it.
td_status tdi_extensions_check(const uint8_t *data, size_t size);

void tdi_extensions_add_deadline(tdi_bytes *extensions, int64_t unix_time);
void tdi_extensions_add_window(tdi_bytes *extensions, uint32_t responses);
td_status tdi_extensions_add_id(tdi_bytes *extensions, td_text id);
td_status tdi_extensions_add_param(tdi_bytes *extensions, const td_param *param);
// Cuts the text to a bounded length.
void tdi_extensions_add_error(tdi_bytes *extensions, const char *text);
void tdi_extensions_add_timing(tdi_bytes *extensions, td_timing timing);
// Makes room for the names of a topic's tensors, which the caller fills in.
td_status tdi_extensions_add_names(tdi_bytes *extensions, size_t size, uint8_t **body);

// How long a call has waited in its handle, and how much longer it may wait, or 0 for any time.
typedef struct tdi_queued {
	int64_t waited_ns, left_ns;
} tdi_queued;

void tdi_extensions_set_queued(tdi_bytes *extensions, tdi_queued queued);
// Reports whether the call states it.
bool tdi_extensions_queued(const tdi_bytes *extensions, tdi_queued *queued);

// Each of these returns zeros, or an empty text, if there is no such extension.
int64_t tdi_extensions_deadline(const tdi_bytes *extensions);
uint32_t tdi_extensions_window(const tdi_bytes *extensions);
td_text tdi_extensions_id(const tdi_bytes *extensions);
td_text tdi_extensions_error(const tdi_bytes *extensions);
td_text tdi_extensions_names(const tdi_bytes *extensions);
td_timing tdi_extensions_timing(const tdi_bytes *extensions);

bool tdi_extensions_next_param(const tdi_bytes *extensions, size_t *cursor, td_param *param);

#endif
