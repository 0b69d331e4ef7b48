/*
 * Publishes OpenTelemetry's thread context. Each line of input is "SPAN FLAGS VALID", and is served
 * on a new thread. With -DLIBRARY this is only the publishing; with -DLOADER, only the rest.
 */
#include <dlfcn.h>
#include <endian.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#ifndef PADDING
#define PADDING 3
#endif

struct record {
	uint64_t trace[2], span;
	uint8_t valid, flags;
	uint16_t attribute_bytes;
};

#ifndef LOADER
__thread char initialised[PADDING] __attribute__((aligned(32))) = {1};
__thread struct record *otel_thread_ctx_v1;

void publish(struct record *record)
{
	otel_thread_ctx_v1 = record;
}
#endif

#ifndef LIBRARY
static void (*publisher)(struct record *);

__attribute__((noipa)) void handle(void)
{
	usleep(40000);
	asm volatile("");
}

static void *serve(void *record)
{
	if (((struct record *)record)->span)
		publisher(record);
	handle();
	printf("%d\n", getpid());
	fflush(stdout);
	return NULL;
}

int main(int count __attribute__((unused)), char **arguments __attribute__((unused)))
{
	unsigned span, flags, valid;
	pthread_t thread;

#ifdef LOADER
	publisher = dlsym(dlopen(arguments[1], RTLD_NOW), "publish");
#else
	publisher = publish;
#endif
	puts("ready");
	fflush(stdout);
	while (scanf("%u %u %u", &span, &flags, &valid) == 3) {
		struct record record = {{htobe64(0xab), htobe64(getpid())}, htobe64(span), valid, flags, 0};

		pthread_create(&thread, NULL, serve, &record);
		pthread_join(thread, NULL);
	}
	return 0;
}
#endif
