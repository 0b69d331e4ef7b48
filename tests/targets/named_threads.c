/* For each argument, a process of that name makes one call of `handle` that sleeps within. */
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static long long now(clockid_t clock)
{
    struct timespec time;
    syscall(SYS_clock_gettime, clock, &time); /* perf cannot always unwind from the vDSO */
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

KEEP static void spin(long long microseconds)
{
    long long end = now(CLOCK_THREAD_CPUTIME_ID) + microseconds * 1000;
    while (now(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int i = 0; i < 5000; i++) {
        }
}

KEEP static void handle(void)
{
    spin(4000);
    usleep(10000);
    spin(150); /* often too short for a sample */
    usleep(10000);
    spin(4000);
    __asm__ volatile("");
}

int main(int count, char **names)
{
    for (int i = 1; i < count; i++) {
        if (!fork()) {
            prctl(PR_SET_NAME, names[i]);
            spin(2000);
            long long start = now(CLOCK_MONOTONIC);
            handle();
            printf("%d %lld\n", getpid(), now(CLOCK_MONOTONIC) - start);
            spin(2000);
            return 0;
        }
        wait(NULL);
    }
}
