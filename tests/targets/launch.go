// Calls that begin as soon as the program does. With "again", the last of them execs the program.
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

func main() {
	first := 10 * len(os.Args)
	var others sync.WaitGroup
	for id := first + 1; id < first+4; id++ {
		others.Add(1)
		go func(id int) { timed(id); others.Done() }(id)
	}
	timed(first)
	others.Wait()
	if len(os.Args) > 1 {
		serve(99, func() { panic(syscall.Exec(os.Args[0], os.Args[:1], os.Environ())) })
	}
}
