/* Loads plug-ins on command, a line each, and answers with what `work(7)` returned.
 *   load PATH | call | unload | swap NEW PATH (unload, overwrite PATH in place keeping its times,
 *   load and call, with no pause) | replace NEW PATH (the same by a rename) | patch */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static void *plugin;
static long (*work)(long);

static void load(const char *path)
{
	if (!(plugin = dlopen(path, RTLD_NOW)) || !(work = dlsym(plugin, "work")))
		exit(3);
}

static void copy(const char *from, const char *to)
{
	static char bytes[1 << 20];
	struct stat before = {0};
	int source = open(from, O_RDONLY), existed = !stat(to, &before);
	int target = open(to, O_WRONLY | O_CREAT | O_TRUNC, 0755);
	ssize_t size = read(source, bytes, sizeof(bytes));

	if (size <= 0 || write(target, bytes, size) != size)
		exit(4);
	if (existed)
		futimens(target, (struct timespec[]){before.st_atim, before.st_mtim});
	close(source);
	close(target);
}

int main(void)
{
	char line[1024], verb[16], first[480], second[480], spare[500];

	while (fgets(line, sizeof(line), stdin)) {
		long answer = 0;

		sscanf(line, "%15s %479s %479s", verb, first, second);
		if (!strcmp(verb, "load")) {
			load(first);
		} else if (!strcmp(verb, "call")) {
			answer = work(7);
		} else if (!strcmp(verb, "unload")) {
			dlclose(plugin);
		} else if (!strcmp(verb, "swap")) {
			dlclose(plugin);
			copy(first, second);
			load(second);
			answer = work(7);
		} else if (!strcmp(verb, "replace")) {
			dlclose(plugin);
			sprintf(spare, "%s.new", second);
			copy(first, spare);
			rename(spare, second);
			load(second);
		} else if (!strcmp(verb, "patch")) {
			mprotect((void *)((uintptr_t)work & ~4095ul), 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
			memcpy(work, "\x31\xc0\xc3", 3); /* return 0 */
			mprotect((void *)((uintptr_t)work & ~4095ul), 4096, PROT_READ | PROT_EXEC);
		}
		printf("%ld\n", answer);
		fflush(stdout);
	}
}
