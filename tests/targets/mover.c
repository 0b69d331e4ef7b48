/* Replaces the code of `handle` with a copy, as programs do to get it onto huge pages, and then
 * calls it once for each line of standard input.
 *
 * -DBY_MREMAP, -DBY_MMAP, -DBY_MEMFD or -DBY_SYSCALL says how. With none of them it is a JIT, which
 * leaves its code alone. -DLIBRARY builds `handle` alone, and -DIN_LIBRARY the rest. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE 4096
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

#ifndef IN_LIBRARY
/* Each on a page of its own, so that the mover does not pull the ground from under itself. */
__attribute__((noipa, aligned(PAGE), section("moved"))) int handle(int calls)
{
    usleep(30000);
    return calls + 1;
}
__asm__(".pushsection moved, \"ax\"; .subsection 1; .balign 4096; .popsection");
#endif

#ifndef LIBRARY
static void replace(char *page)
{
    char *copy = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, PRIVATE, -1, 0);
    memcpy(copy, page, PAGE);
#if defined BY_MREMAP
    mprotect(copy, PAGE, PROT_READ | PROT_EXEC);
    copy = mremap(copy, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page);
#elif defined BY_SYSCALL
    syscall(SYS_mprotect, copy, PAGE, PROT_READ | PROT_EXEC);
    copy = (char *)syscall(SYS_mremap, copy, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page);
#elif defined BY_MMAP
    copy = memcpy(mmap(page, PAGE, PROT_READ | PROT_WRITE, PRIVATE | MAP_FIXED, -1, 0), copy, PAGE);
    mprotect(page, PAGE, PROT_READ | PROT_EXEC);
#elif defined BY_MEMFD
    int file = memfd_create("code", 0);
    if (write(file, copy, PAGE) != PAGE)
        abort();
    copy = mmap(page, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file, 0);
#else
    copy = mremap(copy, PAGE, 2 * PAGE, MREMAP_MAYMOVE);
    mprotect(copy, PAGE, PROT_READ | PROT_EXEC);
    page = copy;
#endif
    if (copy != page)
        abort();
}

int main(int count, char **arguments)
{
#ifdef IN_LIBRARY
    int (*handle)(int) = dlsym(RTLD_DEFAULT, "handle");
#endif
    if (count == 1 || strcmp(arguments[1], "stay"))
        replace((char *)((uintptr_t)handle & -PAGE));
    puts("ready");
    fflush(stdout);
    char line[16];
    for (int calls = 0; fgets(line, sizeof line, stdin); fflush(stdout))
        printf("%d\n", calls = handle(calls));
}
#endif
