/* Preloaded into the gateway, this makes every disk sync take 5 ms longer. */
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) {
    usleep(5000);
    return (int)syscall(SYS_fsync, file);
}

int fdatasync(int file) {
    usleep(5000);
    return (int)syscall(SYS_fdatasync, file);
}
