/* Preloaded into daemons that have no setting for their listen address: binds to 127.0.0.1. */
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
int bind(int fd, const struct sockaddr *addr, socklen_t len) {
    struct sockaddr_in in;
    if (addr && addr->sa_family == AF_INET && len >= sizeof in) {
        in = *(const struct sockaddr_in *)addr;
        if (in.sin_addr.s_addr == htonl(INADDR_ANY))
            in.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        return syscall(SYS_bind, fd, &in, sizeof in);
    }
    return syscall(SYS_bind, fd, addr, len);
}
