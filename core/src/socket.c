#include "socket.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

// The most that Linux puts in a message. Given less room, qemu leaves open those that do not fit.
enum { KERNEL_MAX_FDS = 253 };

typedef union rights {
	struct cmsghdr alignment;
	char bytes[CMSG_SPACE(KERNEL_MAX_FDS * sizeof(int))];
} rights;

static td_status explain(const char *action) {
	switch (errno) {
	case EAGAIN:
	case ETOOMANYREFS: // too many descriptors are on their way, until their receivers read
		return TD_AGAIN;
	case EPIPE:
	case ECONNRESET:
		return TD_END;
	}
	return tdi_fail_errno(TD_UNAVAILABLE, action);
}

td_status tdi_socket_send(int socket, const void *bytes, size_t size, const int *fds, size_t fd_count) {
	struct iovec vector = {(void *)bytes, size};
	struct msghdr message = {.msg_iov = &vector, .msg_iovlen = 1};
	rights control = {0};
	if (fd_count > 0) {
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
		struct cmsghdr *header = CMSG_FIRSTHDR(&message);
		header->cmsg_level = SOL_SOCKET;
		header->cmsg_type = SCM_RIGHTS;
		header->cmsg_len = CMSG_LEN(fd_count * sizeof(int));
		memcpy(CMSG_DATA(header), fds, fd_count * sizeof(int));
	}
	return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 ? TD_OK : explain("sendmsg");
}

void tdi_socket_tell(int socket, const void *bytes, size_t size) {
	send(socket, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL);
}

// Keeps as many descriptors as a packet holds, closes the others, and returns how many came.
static size_t collect_fds(struct msghdr *message, tdi_packet *packet) {
	size_t total = 0;
	for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header != NULL; header = CMSG_NXTHDR(message, header)) {
		if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) {
			continue;
		}
		for (size_t i = 0; i < (header->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++, total++) {
			int fd;
			memcpy(&fd, CMSG_DATA(header) + i * sizeof fd, sizeof fd);
			if (packet->fd_count < TDI_MAX_PACKET_FDS) {
				packet->fds[packet->fd_count++] = fd;
			} else {
				close(fd);
			}
		}
	}
	return total;
}

td_status tdi_socket_receive(int socket, tdi_packet *packet) {
	rights control;
	struct iovec vector = {packet->bytes, sizeof packet->bytes};
	struct msghdr message = {
		.msg_iov = &vector, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
	packet->fd_count = 0;
	ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	if (size < 0 && errno == ECONNRESET) {
		// The peer left our messages unread. The kernel says so once, ahead of the peer's own.
		size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	}
	if (size < 0) {
		return explain("recvmsg");
	}
	packet->size = (size_t)size;
	size_t fd_count = collect_fds(&message, packet);
	td_status status = TD_OK;
	if (message.msg_flags & MSG_CTRUNC) {
		status = tdi_fail(TD_RESOURCE_EXHAUSTED,
		                  "a message's descriptors were lost: this process is at its limit of open files");
	} else if (fd_count > TDI_MAX_PACKET_FDS) {
		status = TDI_VIOLATION("a message has %zu descriptors, more than %d", fd_count, TDI_MAX_PACKET_FDS);
	} else if (size == 0) {
		status = TD_END;
	}
	if (status != TD_OK) {
		tdi_packet_close(packet);
	}
	return status;
}

int tdi_packet_take(tdi_packet *packet, size_t index) {
	int fd = packet->fds[index];
	packet->fds[index] = -1;
	return fd;
}

void tdi_packet_close(tdi_packet *packet) {
	for (size_t i = 0; i < packet->fd_count; i++) {
		if (packet->fds[i] >= 0) {
			close(tdi_packet_take(packet, i));
		}
	}
}
