/* Calls `handle` without a pause, and for each line of standard input says how many watchpoints it
 * can set inside a slow call. */
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REGISTERS 4
static long watched[REGISTERS];

__attribute__((noipa)) int handle(int is_slow)
{
    if (!is_slow)
        return 0;
    usleep(200000);
    int events[REGISTERS], count = 0;
    for (int i = 0; i < REGISTERS; i++) {
        struct perf_event_attr attr = {
            .type = PERF_TYPE_BREAKPOINT,
            .size = sizeof attr,
            .bp_type = HW_BREAKPOINT_W,
            .bp_addr = (long)&watched[i],
            .bp_len = sizeof(long),
            .exclude_kernel = 1,
        };
        events[count] = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
        count += events[count] >= 0;
    }
    for (int i = 0; i < count; i++)
        close(events[i]);
    return count;
}

int main(void)
{
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    for (char line[16];;) {
        for (int i = 0; i < 10000; i++)
            handle(0);
        if (poll(&input, 1, 1)) {
            if (!fgets(line, sizeof line, stdin))
                return 0;
            printf("%d\n", handle(1));
            fflush(stdout);
        }
    }
}
