// Calls that begin as soon as the program does. With "again", the last of them execs the program.
// With "thread", another thread than the main one does, and the new program waits for a line.
package main

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
)

func init() { runtime.LockOSThread() }

//go:noinline
func serve(id int, then func()) {
	time.Sleep(300 * time.Millisecond)
	then()
}

func timed(id int) {
	start := time.Now()
	serve(id, func() {})
	fmt.Println(id, time.Since(start).Nanoseconds())
}

func exec() { panic(syscall.Exec(os.Args[0], os.Args[:1], os.Environ())) }

func main() {
	if os.Getenv("LAUNCH_WAITS") != "" {
		fmt.Println("waiting", os.Getpid())
		fmt.Scanln()
	}
	first := 10 * len(os.Args)
	var others sync.WaitGroup
	for id := first + 1; id < first+4; id++ {
		others.Add(1)
		go func(id int) { timed(id); others.Done() }(id)
	}
	timed(first)
	others.Wait()
	if len(os.Args) > 1 && os.Args[1] == "thread" {
		os.Setenv("LAUNCH_WAITS", "1")
		go serve(99, exec)
		select {}
	} else if len(os.Args) > 1 {
		serve(99, exec)
	}
}
