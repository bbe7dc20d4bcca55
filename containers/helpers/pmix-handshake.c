/* Preloaded into the emulated ranks of a mixed Open MPI job. PMIx sends all in network byte order
 * but the length in its first message, which the native launcher then misreads. */
#define _GNU_SOURCE
#include <byteswap.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>

ssize_t send(int fd, const void *data, size_t length, int flags)
{
    uint32_t header[4];
    if (length > sizeof header && length < 4096) {
        memcpy(header, data, sizeof header);
        if (header[0] == UINT32_MAX && header[1] == UINT32_MAX &&
            header[2] == length - sizeof header) {
            char swapped[4096];
            header[2] = bswap_32(header[2]);
            memcpy(swapped, data, length);
            memcpy(swapped, header, sizeof header);
            return sendto(fd, swapped, length, flags, NULL, 0);
        }
    }
    return sendto(fd, data, length, flags, NULL, 0);
}
