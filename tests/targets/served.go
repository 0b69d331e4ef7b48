// Serves HTTP/1, TLS and HTTP/2. For each line of input it sends itself a concurrent load, and
// prints the method, path, trace ID and client's nanoseconds of every request.
package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"time"
)

func handle(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/hijacked" {
		time.Sleep(60 * time.Millisecond)
		connection, _, _ := w.(http.Hijacker).Hijack()
		time.Sleep(150 * time.Millisecond)
		connection.Close()
	} else if strings.HasPrefix(r.URL.Path, "/slow") {
		r.URL.Path = "/rewritten"
		time.Sleep(120 * time.Millisecond)
	}
}

func send(server *httptest.Server, method, path string, id, headers int) {
	request, _ := http.NewRequest(method, server.URL+path+"?token=secret", nil)
	trace := "none"
	if headers > 0 {
		trace = fmt.Sprintf("%032x", id)
		request.Header.Set("traceparent", "00-"+trace+"-00000000000000ab-01")
	}
	for i := 1; i < headers; i++ {
		request.Header.Set(fmt.Sprintf("X-Filler-%02d", i), "secret")
	}
	start := time.Now()
	if reply, err := server.Client().Do(request); err == nil {
		io.Copy(io.Discard, reply.Body)
		reply.Body.Close()
	}
	fmt.Println(method, path, trace, time.Since(start).Nanoseconds())
}

func main() {
	handler := http.HandlerFunc(handle)
	http2 := httptest.NewUnstartedServer(handler)
	http2.EnableHTTP2 = true
	http2.StartTLS()
	servers := []*httptest.Server{httptest.NewServer(handler), httptest.NewTLSServer(handler), http2}
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); fmt.Println("done") {
		var clients sync.WaitGroup
		for client := 0; client < 12; client++ {
			clients.Add(1)
			go func(client int) {
				defer clients.Done()
				server, headers := servers[client%3], []int{0, 1, 12, 60}[client%4]
				for i := 1; i <= 20; i++ {
					id, method, kind := client*100+i, "GET", "fast"
					if i%10 == 5 {
						method, kind = []string{"GET", "POST"}[i/10], "slow"
					}
					send(server, method, fmt.Sprintf("/%s/%d", kind, id), id, headers)
				}
			}(client)
		}
		send(servers[0], "POST", "/hijacked", 0, 0)
		clients.Wait()
	}
}
