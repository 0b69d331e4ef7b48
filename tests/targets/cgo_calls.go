// Go calls C, which works, sleeps, and calls Go, which does the same and calls C again.
package main

/*
#include <time.h>
extern void backInGo(void);

static volatile long total;

static long cpu_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000000L + now.tv_nsec;
}

__attribute__((noipa)) static void c_work(void)
{
	for (long end = cpu_time() + 40000000; cpu_time() < end;)
		for (int i = 0; i < 200000; i++)
			total += i;
}

__attribute__((noipa)) static void c_sleep(void)
{
	struct timespec left = {0, 40000000};

	while (nanosleep(&left, &left))
		;
}

__attribute__((noipa)) static void c_again(void) { c_work(); total++; }
__attribute__((noipa)) static void c_library(void) { c_work(); c_sleep(); backInGo(); total++; }
*/
import "C"
import (
	"runtime"
	"time"
)

var total int

//go:noinline
func goWork() {
	for i := 0; i < 60_000_000; i++ {
		total += i
	}
}

// It moves the goroutine's stack while C is waiting for it.
//
//go:noinline
func grow(depth int) byte {
	var room [1024]byte
	room[total&1023] = byte(depth)
	if depth > 0 {
		return grow(depth-1) + room[depth]
	}
	return 0
}

//export backInGo
func backInGo() { callback() }

//go:noinline
func callback() {
	grow(100)
	goWork()
	time.Sleep(40 * time.Millisecond)
	C.c_again()
}

//go:noinline
func serve() { C.c_library() }

func main() {
	serve()
	for i := 0; i < 100; i++ {
		runtime.GC()
	}
}
