// Messages with descriptors, on Unix sockets that keep message boundaries. Nothing here waits, or needs the lock.

#ifndef TDI_SOCKET_H
#define TDI_SOCKET_H

#include "base.h"

enum { TDI_MAX_PACKET_BYTES = 1024, TDI_MAX_PACKET_FDS = 8 };

typedef struct tdi_packet {
	uint8_t bytes[TDI_MAX_PACKET_BYTES];
	size_t size; // at least 1
	int fds[TDI_MAX_PACKET_FDS];
	size_t fd_count;
} tdi_packet;

// These return TD_AGAIN if the socket is not ready, and TD_END if the peer has gone.
td_status tdi_socket_send(int socket, const void *bytes, size_t size, const int *fds, size_t fd_count);
td_status tdi_socket_receive(int socket, tdi_packet *packet);

// Sends a message whose loss shows in some other way. It leaves td_last_error as it is.
void tdi_socket_tell(int socket, const void *bytes, size_t size);

// Returns a descriptor, which the packet no longer owns.
int tdi_packet_take(tdi_packet *packet, size_t index);
// Closes the descriptors that were not taken.
void tdi_packet_close(tdi_packet *packet);

#endif
