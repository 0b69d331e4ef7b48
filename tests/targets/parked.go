// One call of handle for each way in which a goroutine parks. Prints what each one's peer is.
package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

const wait = 120 * time.Millisecond

var (
	mutex   sync.Mutex
	results = make(chan int)
	address string
)

//go:noinline
func handle(step func()) { step() }

//go:noinline
func fetchPrices() { time.Sleep(wait) }

//go:noinline
func sumPrices() {
	for end := time.Now().Add(wait); time.Now().Before(end); {
	}
}

func sleeps()      { time.Sleep(wait) }
func awaitsTimer() { <-time.After(wait) }
func locks()       { mutex.Lock(); mutex.Unlock() }
func receives()    { <-results }

func reads() {
	connection, err := net.Dial("tcp", address)
	check(err)
	fmt.Fprint(connection, "GET / HTTP/1.0\r\n\r\n")
	_, err = io.ReadAll(connection)
	check(err)
}

func gets() {
	response, err := http.Get("http://" + address)
	check(err)
	response.Body.Close()
}

func getsAgain() { gets() }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func play(name string, step func(), peer string) {
	time.Sleep(5 * time.Millisecond)
	handle(step)
	fmt.Println(name, peer)
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	address = listener.Addr().String()
	go http.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(wait) }))

	play("sleeps", sleeps, "")
	play("awaitsTimer", awaitsTimer, "")
	play("reads", reads, address)
	play("gets", gets, address)
	play("getsAgain", getsAgain, address)
	mutex.Lock()
	go func() { fetchPrices(); mutex.Unlock() }()
	play("locks", locks, "")
	go func() { sumPrices(); results <- 1 }()
	play("receives", receives, "")
}
