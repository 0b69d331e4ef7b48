// A net/http server whose slow requests compute, grow their stack, collect garbage and park.
package main

import (
	"fmt"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"time"
)

var sink int

//go:noinline
func spin(length time.Duration) {
	for end := time.Now().Add(length); time.Now().Before(end); {
		for i := 0; i < 20000; i++ {
			sink += i
		}
	}
}

//go:noinline
func grow(depth int) int {
	var frame [128]int
	frame[depth%128] = depth
	if depth == 0 {
		return 0
	}
	return grow(depth-1) + frame[sink&127]
}

//go:noinline
func crunch() { spin(5 * time.Millisecond) }

//go:noinline
func await(length time.Duration) { time.Sleep(length) }

//go:noinline
func bystander() { spin(time.Millisecond) }

//go:noinline
func serve(id int, kind string) {
	if kind == "fast" {
		return
	}
	crunch()
	grow(200)
	if id%50 == 0 {
		runtime.GC()
	}
	await(300 * time.Millisecond)
	if kind == "panic" {
		panic(http.ErrAbortHandler)
	}
	if kind == "goexit" {
		runtime.Goexit()
	}
	if kind == "hang" {
		await(time.Hour)
	}
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	go func() {
		for {
			bystander()
			time.Sleep(5 * time.Millisecond)
		}
	}()
	fmt.Println(listener.Addr())
	http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, _ := strconv.Atoi(r.FormValue("id"))
		start := time.Now()
		serve(id, r.FormValue("kind"))
		fmt.Fprint(w, time.Since(start).Nanoseconds())
	}))
}
